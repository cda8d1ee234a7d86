"""Scores computed from kept predictions, so that a new metric costs no fit.

``metric`` turns a user's ``scoring`` argument into ``Metric`` objects. A metric knows which
response it needs (``predict``, ``predict_proba``...), or that it needs the fitted model.

``info`` holds one table with a row of facts for each of scikit-learn's named metrics: its range,
what a test set of one row does to it, and which of the array functions in ``formulas`` computes
it. The rest of dcv reads ``Metric.info``. A new row describes or speeds up a metric that
scikit-learn names, and tests/scoring/test_formulas.py checks it. Any other metric is passed
as a ``make_scorer(...)``, and needs no row: ``ranges`` finds its range from its function.

``predictions`` scores many test sets at once. It uses the metric's formula where there is one.
Otherwise, and wherever the formula gives no number, it calls scikit-learn's scorer with a stand-in
that replays the kept predictions. The scorer is the reference for every formula.

``outputs`` turns predictions of many outputs into one test set for each output.

``reweighting`` scores many resamples of one test set, for the bootstrap. ``pooling`` is the public
``dcv.pooled``, by which a search asks for one score over all its predictions.
"""
