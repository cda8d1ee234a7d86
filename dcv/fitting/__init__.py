"""Runs on a worker: it slices, clones, fits and predicts, and keeps the warnings and errors.

A worker is sent a ``Workload`` (``workload``) once: the data, the models and the caller's settings.
Each task then brings a ``Batch`` (``batch``) of jobs. A ``Job`` (``job``) names some splits, the
outputs wanted, and a ``Strategy`` for getting them.

The plain strategy is ``Refit`` (``refit``), and every shortcut must equal it. For each split it
takes a ``Fold`` (``fold``), whose slices are all copies, and a fresh estimator. ``cloning`` fills
in the seeds and thread counts, and ``labels`` encodes labels for libraries that need codes.
``inner_splits`` has the parts that split their rows again follow the groups and time, which
``row_data`` carries to them. After the fit, ``responses`` lines the predictions up by class and
``scores`` scores them. An exception becomes a ``Failure`` in the outcome, and ``warning_log``
records warnings for the caller to repeat.

Two kinds of per-row argument matter beyond the fit: ``offsets`` adds a booster's offset to its
predictions, and ``ranking`` keeps a ranker's queries whole and scores them one by one.

``early_stopping`` has the one public estimator here. It holds out validation rows, and ``boosters``
knows how to hand them to each boosting library.
"""
