"""Runs on a worker: it slices, clones, fits and predicts, and keeps the warnings and errors.

A worker is sent a ``Workload`` (``workload``) once: the data, the models and the caller's settings.
Each task then brings a ``Batch`` (``batch``) of jobs. A ``Job`` (``job``) names some splits, the
outputs wanted, and a ``Strategy`` for getting them.

The plain strategy is ``Refit`` (``refit``), and every shortcut must equal it. For each split it
takes a ``Fold`` (``fold``), whose slices are all copies, and a fresh estimator, whose seeds
``cloning`` fills in. After the fit, ``responses`` lines the predictions up by class and ``scores``
scores them. An exception becomes a ``Failure`` in the outcome. ``warning_log`` records warnings,
which ``warning_hook`` brings to it, for the caller to repeat.

``memo`` keeps what many jobs need, and ``sklearn_only`` recognises models that run no user's code.
``memory`` says how much a shortcut may hold.
"""
