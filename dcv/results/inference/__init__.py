"""Confidence intervals and tests for the scores of a result.

``layout`` reads the structure of the splits, whichever splitter made them: whether they follow
time, keep groups whole, or have test sets that cannot carry a metric (``can_average``).

From that, ``intervals.suitable_method`` chooses an ``IntervalMethod``. ``CorrectedT`` averages the
splits' scores. ``PooledT`` and ``PooledBootstrap`` score all the predictions at once, and take the
standard error from each row's loss or from a bootstrap. Both work on ``PooledEntries``
(``pooled_rows``), which says which rows form one independent unit: a sample, a group, or a block
of time. ``DeLong`` serves leave-pair-out.

A method returns an ``Estimate``, which the arithmetic in ``estimates`` builds from a standard
error. ``caveats`` adds a note wherever an interval is known to fall short. ``ranking`` orders
the models, ``simultaneous`` compares many at once with the help of ``jackknife``, and ``dropping``
judges a race.

docs/reference/results.md states the methods, and benchmarks/coverage.py measures them.
"""
