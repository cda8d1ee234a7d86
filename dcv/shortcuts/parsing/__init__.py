"""Takes models apart. The driver does so to plan a round, and a worker again to run it.

``flatten`` lists the steps of nested pipelines, with their fit parameters. From that list,
``pipeline`` finds the step rules and the family that cover a model, for a shortcut across splits;
and ``step_keys`` numbers the steps, so that models can share fits within a split. Both compare
estimators by ``estimator_keys``.
"""
