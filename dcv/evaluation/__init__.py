"""The functions that cross-validate: ``evaluate``, ``load``, and scikit-learn's as drop-ins.

``evaluate`` takes three steps:

1. ``plan`` checks the call. ``arguments`` gives the data, the metrics and the models, with
   ``routing`` for what the scorers request.
2. It has ``engine.preparing`` draw the splits, and opens a run.
3. ``running`` submits one round of every model on every split, and wraps its records in a
   ``Result``. It adds a rebalanced round if a ranking metric needs one.

``loading`` fills the same records from a store, and fits nothing. ``check_shortcut`` compares two
calls of ``evaluate``.

``validation``, ``curves`` and ``permutation`` hold the drop-in functions. They use the same engine
through ``dcv.compat``, and return scikit-learn's arrays.
"""
