"""Scores computed from kept predictions, so that a new metric costs no fit.

``metric`` turns a user's ``scoring`` argument into ``Metric`` objects. A metric knows which
response it needs (``predict``, ``predict_proba``...), or that it needs the fitted model.

``clinical`` has the few metrics that dcv adds to scikit-learn's.

``info`` has a row of facts for each named metric: its range, what a test set of one row does to it,
and which of the array functions in ``formulas`` computes it. The rest of dcv reads ``Metric.info``.
To describe or speed up such a metric, add a row; tests/scoring/test_formulas.py checks it. A metric
from ``make_scorer`` needs no row: ``info`` finds its range from its function.

``predictions`` scores many test sets at once. It uses the metric's formula where there is one.
Otherwise, and wherever the formula gives no number, it calls scikit-learn's scorer with a stand-in
that replays the kept predictions. The scorer is the reference for every formula.

``outputs`` turns predictions of many outputs into one test set for each output. ``resampling``
scores many resamples of one test set, for the bootstrap and the jackknife.
"""
