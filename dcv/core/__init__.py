"""Defines the values that the other packages pass around. They are immutable and free of Dask.

A run starts from a ``Dataset`` (``dataset``): X, a ``Target`` and the groups, checked once and
matched by position. ``rows`` counts and slices them whatever their container. A ``Model``
(``model``) is an unfitted estimator with its name and its fit arguments. ``RunOptions``
(``options``) says where the fits run and where they are stored.

``splitting`` turns the user's ``cv`` into ``Splits`` (``splits``), drawn once for all models. Test
sets lie end to end in a ``Ragged`` (``arrays``), and a training set is stored only if it cannot be
derived, so leave-one-out takes linear memory. ``limits`` refuses a job that is too large before it
is built. ``sorted_targets`` has the folds for rows that are sorted by y.

Given each row's time, the dataset also has a ``Timeline`` (``timeline``). The splitters in
``time_splits`` go by it, and so does the order in which a fit gets its rows.

What comes back is an ``Outcome`` (``outcome``): one model's arrays for some splits. A fit that
fails is a ``Failure`` inside it and not an exception, so it costs no other fit. ``notes`` says how
a model's outcomes were obtained, and ``errors`` words errors and warnings. ``docstrings`` has the
text that the public docstrings share.
"""
