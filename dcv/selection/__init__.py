"""Choosing columns by cross-validation: ``SequentialFeatureSelector`` and ``RFECV``.

``selectors`` has the two estimators. ``selection`` has what their fits share: the set-up, the open
run, and the choice of the best among scores that may be estimates. ``sequential`` and ``recursive``
are the loops over that run.

Both loops first ask ``shortcuts.run.subsets``, which answers a whole step of a linear model at
once. What it leaves unknown, and whatever is too close to call, is fitted in ordinary rounds.

``importances`` runs on the workers, and so must not import the other modules, which need pandas.
"""
