"""Run a run's jobs: in this process, in a child of it, or on a Dask cluster.

The engine gives each job to the ``Dispatcher`` (dispatch.py). That asks ``choose_place``
(placement.py), and hands the job to the ``Executor`` (executor.py) of the place. An executor cuts
jobs into batches, has some process call ``fitting.batch.run_batch`` on each, and returns the
finished parts in any order. ``InProcessExecutor`` is the smallest one, and calls ``iter_replies``,
the generator behind ``run_batch``, itself. The others (isolation/, dask/, small_jobs.py) use:

- payload.py, which turns the data and the models into bytes that are sent, or mapped
  (shared_memory.py), once;
- environment.py and module_globals.py, which make another process fit as the caller would;
- batching.py, which sizes batches by the measured time of their fits;
- messages.py, which has the request for a batch and every answer that it can get;
- retries.py, which turns an answer into results, and traces a lost batch to the fit that crashed.

To add a way to run batches, write a class with the methods of ``Executor``, give it a ``Place``,
and build it in ``Dispatcher.__init__``. Its ``advance`` does these things:

1. It takes the next request from ``RetryPolicy.retries``, or else a batch from a ``BatchQueue``,
   which it wraps with ``RetryPolicy.request``. ``is_busy`` counts both.
2. The other process opens the ``RunPayloads`` with ``PayloadHeader.unpack``, and calls
   ``run_batch``; or ``SupervisorPool.run``, which keeps the timeout, if the request is isolated.
3. It passes the replies, or else a ``LostBatch``, to ``RetryPolicy.receive``.

``IsolatedExecutor`` is a short example. Another kind of Dask cluster needs only a ``ClusterHandle``
(dask/executor.py).
"""
