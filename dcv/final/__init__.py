"""Turns a result into a fitted estimator that can go into production.

Out-of-fold predictions show how a model behaves on rows that it has not seen. That makes them the
right data from which to learn what a model cannot learn from its own training rows.

``finalizing.finalize`` chooses a model, and gets it fitted from ``stacking``: on all the rows, or
as the mean of the models that the run kept. It then learns one of two things:

- for a classifier, a ``decisions.DecisionRule``, which calibrates the probabilities and applies a
  threshold;
- for a regressor, an ``intervals.CVPlus``, which makes prediction intervals from each split's
  model and its errors. Those models were kept by the run, or come from ``linear``. After a
  backtest the final model stands for them all.

``estimators`` has the two classes that users receive, which join the model and what was learnt.
Users pickle them, so the classes that they hold must keep their modules, names and fields.
"""
