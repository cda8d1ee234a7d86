"""Choosing among candidate models: grids, searches, races, nested searches and Optuna trials.

``grids`` makes a dict of candidates for ``evaluate``.

``searches`` has ``GridSearchCV`` and ``RandomizedSearchCV``. Their ``fit`` takes the steps in
``search_fit``: submit one round of all the candidates, build ``cv_results_`` (``search_results``),
and refit the best. ``callbacks`` tells scikit-learn's callbacks of each fit.

``racing`` fits a round in stages, and after each asks ``drop_rule`` which models cannot win. The
searches and ``evaluate`` both use it.

``nested`` serves a search that is itself being cross-validated. It takes the steps of
``search_fit`` on the driver, so that the inner fits spread over the workers. ``refit_best`` then
completes the search on a worker, and so must not import the other modules, which need pandas.

``trials`` reports the running score of ``evaluate`` to an Optuna trial.
"""
