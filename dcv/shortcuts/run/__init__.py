"""On a worker: the strategies that the planner chooses among, besides a plain refit.

``leave_out.Shortcut`` answers many splits of a family. ``step_groups`` sorts them into groups on
which the model's steps fit alike, and ``solvers`` builds the family's solver for each group.
``audit.Audit`` compares one answer with a real fit.

``shared_steps.SharedSteps`` fits many models on one split. A ``stage`` holds the rows after the
steps that they share, and ``paths`` derives the candidates of a grid from a few fits.

``chunk_tasks`` runs a ``Shortcut`` on one Dask chunk of X, with the other chunks reduced to a few
rows by ``condensing``. ``messages`` has what the strategies report besides their outcomes.
``coefficients`` reads every split's slopes off the linear solver, for prediction intervals.
"""
