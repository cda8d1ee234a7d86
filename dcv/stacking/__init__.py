"""Fits meta-models on out-of-fold predictions. Base models run on the engine, meta-models here.

There are three ways in:

- ``from_result`` has ``stack`` and ``blend``, which use the predictions of a ``Result``.
- ``estimators`` and ``base`` have scikit-learn's two Stacking estimators, for which ``training``
  first fits the folds. ``mixins`` has their handling of parameters.
- ``assessing`` cross-validates a whole stack, on further splits that ``nesting`` chooses so that no
  meta-model sees its test rows.

All three then take the same steps. ``oof_table`` gathers the base models' responses into an
``OofTable``, with a row for each (split, sample). ``features`` lays each model's response out as
columns. In ``meta``, a ``MetaModelSpec`` is fitted on those columns and gives a ``MetaModel``,
which lays out new responses in the same way.

The meta-model is any estimator, or a weighted mean from ``weights``; ``simplex`` solves for the
convex weights. A base model whose weight is zero is dropped, and is never refitted. The code calls
a base model of a stack its member. ``members`` wraps a fitted one where it is the mean of a run's
kept models, or where the runs of a combined result each have their own features.

Users' pickles name classes in ``estimators``, ``features``, ``members``, ``meta`` and ``weights``,
so those classes must keep their modules, names and fields.
"""
