"""Gives what refitting would give, with fewer fits or none.

Three kinds of knowledge are listed in ``registry``, each for the estimator types and parameter
values that it covers (``parameters``). A ``Family`` in ``families/`` answers many splits from one
pass over all the rows. A ``Path`` in ``paths/`` answers a grid over one parameter from the fit of
its largest value. A ``StepRule`` in ``steps/`` says what a transformer does on each split, so that
no family knows of any transformer.

The engine sees only the ``Planner``. For each round it has ``parsing`` take the models apart, and
gives each a strategy: ``leave_out.Shortcut`` where the run's level allows it and the ``costs``
favour it, else ``sharing.SharedSteps`` (common steps, and paths), else a plain refit. On a worker,
``preparing`` turns the data into a ``Problem`` for each group of splits on which the steps fit
alike, and the family's solver returns an ``Answer`` with a risk for each split. The planner refits
the risky splits, and holds the others back until ``audit`` has compared a few with real fits. A
path is compared with a real fit on every split instead. ``pooling`` spreads a forest's trees.
``chunks`` runs the same solvers on an X that is never held in one place.

The families share their algebra. ``column_map`` gives each split's columns, ``moments`` their means
and variances, ``products`` the normal equations, and ``kernels`` the kernel. ``downdate`` and
``dual`` take rows out of an inverse, and ``active_set`` solves problems with an L1 penalty or
bounds.

To add a family, copy ``families/counts.py``: a solver, a rough cost, and a ``Family`` that lists
the covered parameters. Set ``accepts`` only if the solver works from ``Features.shared``, as
``families/pls.py`` does; set ``level`` and ``reference`` if the estimator iterates. List it in
``registry``, add its estimator to ``PARAMETERS`` in ``tests/shortcuts/hostile.py``, and its share
to ``ANSWERED`` in ``test_against_refits.py`` there. A solver raises ``NoShortcut`` for data that
does not suit it, and gives a risk of NaN to a split that it cannot answer.
"""
