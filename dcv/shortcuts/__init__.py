"""Gives what refitting would give, with fewer fits or none.

Three kinds of knowledge are listed in ``registry``, each for the estimator types and parameter
values that it covers (``family`` defines them). A ``Family`` in ``families/`` answers many splits
from one pass over all the rows. A ``Path`` in ``paths/`` answers a grid over one parameter from
the fit of its largest value. A ``StepRule`` in ``steps/`` says what a transformer does on each
split, so that no family knows of any transformer.

The engine sees only the ``Planner``. For each round it has ``pipeline`` take the models apart,
and gives each a strategy: ``leave_out.Shortcut`` where the ``costs`` favour it, else
``sharing.SharedSteps`` (common steps, and paths), else a plain refit. On a worker, the steps turn
the data into a ``Problem``, and the family's solver returns an ``Answer`` with a risk for each
split. The planner refits the risky splits, and holds the others back until ``audit`` has compared
a few with real fits. A path is compared with a real fit on every split instead.

To add a family, copy ``families/naive_bayes.py``: a solver, a rough cost, and a ``Family`` that
lists the covered parameters. Add it to ``registry``, and its estimator to ``PARAMETERS`` in
``tests/shortcuts/hostile.py``. A solver raises ``NoShortcut`` for data that does not suit it, and
gives a risk of NaN to a split that it cannot answer.
"""
