"""Defines the values that the other packages pass around. They are immutable and free of Dask.

- Data. A ``Dataset`` (``dataset``) holds X, a ``Target`` and the groups, checked once and matched
  by position. ``rows`` counts and slices them whatever their container, and ``remote`` stands in
  for an X that stays on a cluster. ``timeline`` holds each row's time, and ``queries`` its query.
- Models. A ``Model`` (``model``) is an unfitted estimator with its name and its fit arguments.
  ``parts`` finds the estimators inside it, and ``class_columns`` orders its probabilities.
- Splits. ``splitting`` turns the user's ``cv`` into ``Splits`` (``splits``), drawn once for all the
  models. dcv's own splitters are in ``time_splits``, ``random_splits``, ``pairs`` and
  ``sorted_targets``. ``rebalancing`` evens out the class counts of training sets.
- Outcomes. An ``Outcome`` (``outcome``) holds one model's arrays for some splits. A fit that fails
  is a ``Failure`` inside it and not an exception, so it costs no other fit. ``notes`` says how the
  outcomes were obtained.
- Runs. ``RunOptions`` (``options``) says where the fits run and where they are stored. ``limits``
  refuses a job that is too large before it is built, and ``forecast`` projects its cost.
- Support. ``arrays`` has the array types, ``errors`` words messages, and ``docstrings`` has the
  text that public docstrings share. ``optional_pandas`` lets a worker do without pandas, and
  ``sklearn_private`` has every use of scikit-learn's private names.
"""
