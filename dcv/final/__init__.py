"""Turns a result into a fitted estimator that can go into production.

Out-of-fold predictions show how a model behaves on rows that it has not seen. That makes them the
right data from which to learn what a model cannot learn from its own training rows.

``learning`` chooses a model, and gets it fitted from ``stacking``: on all the rows, or as the mean
of the models that the run kept. It then learns one of two things:

- For a classifier, ``rule_learning`` finds a ``decisions.DecisionRule``, which calibrates the
  probabilities and applies a threshold.
- For a regressor, an ``intervals.CVPlus`` makes prediction intervals from each split's model and
  its errors. The run kept those models, or ``linear`` derives them. After a backtest, and on the
  command line, the final model stands for them all.

``estimators`` has the two classes that join the model and what was learnt, and ``finalizing`` makes
one from a result; ``exporting`` rebuilds one from scikit-learn's classes. Users pickle them,
and ``dcv run --save`` does, so the classes that they hold must keep their modules, names and
fields.
"""
