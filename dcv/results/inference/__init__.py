"""Confidence intervals and tests for the scores of a result.

Two modules read only y, the groups and the splits, so they can be asked before any fit.
``structure`` finds what kind of splits these are, and their independent *units*: samples, groups or
blocks of time. ``aggregation`` has the one rule for averaging the splits' scores or pooling them.

``intervals.suitable_method`` then chooses an ``IntervalMethod``:

- ``CorrectedT`` averages the splits' scores (Nadeau and Bengio, 2003);
- ``DeLong`` does so for the AUC under leave-pair-out, with the variance in ``delong``;
- ``PooledT`` and ``PooledBootstrap`` score the ``pooled_entries`` at once, and take the standard
  error from each entry's loss or from the ``bootstrap``.

A method returns an ``Estimate``, which the formulas in ``estimates`` build from a standard error.
``caveats`` adds a note wherever an interval is known to be unreliable. ``ranking`` orders the
models, and ``simultaneous`` tests them all against the best, with the help of the ``jackknife``.

docs/reference/results.md states the methods, and benchmarks/coverage.py measures their coverage.
"""
