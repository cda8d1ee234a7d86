"""Running a run's jobs: in this process, in a child of it, or on a Dask cluster.

The engine gives each job to the ``Dispatcher`` (dispatch.py), which picks an ``Executor``
(executor.py) for the run. An executor cuts jobs into batches, has some process call
``fitting.batch.run_batch`` on each, and returns the finished parts in any order.
``InProcessExecutor`` is the smallest one. The others (isolation/, dask/, small_jobs.py) use:

- payload.py, which turns the data and the models into bytes that are sent, or mapped, once;
- batching.py, which sizes batches by the measured time of their fits;
- messages.py, which has the request for a batch and every answer that it can get;
- retries.py, which turns an answer into results, and traces a lost batch to the fit at fault.

To add a way to run batches, write a class with the methods of ``Executor``, and choose it in
``Dispatcher.__init__``. Its ``advance`` takes a batch from a ``BatchQueue`` and wraps it with
``RetryPolicy.request``. The other process opens the ``RunPayloads`` with ``PayloadHeader.unpack``
and calls ``run_batch``. Pass its replies, or else a ``LostBatch``, to ``RetryPolicy.receive``.
``Chaos`` in tests/execution/test_any_order.py is a short example. Another kind of Dask cluster
needs only a ``ClusterHandle`` (dask/cluster.py).
"""
