"""Run batches on a Dask cluster: one that dcv starts, or one that it is given.

A run has a ``ClusterHandle`` on the user's cluster (external.py) or on the local one
(local.py). The local cluster lives in a process of its own (host.py), whose workers are forked from
a process that has imported their libraries (preload.py).

``DaskExecutor`` (executor.py) keeps up to two batches in flight for each worker thread, on workers
that it chooses (slots.py). It submits them and collects their answers through ``Tasks`` (tasks.py),
and learns which workers there are from the ``WorkerMonitor`` (monitor.py). None of these blocks on
the cluster, which may be broken. A fit that fails is tried on another worker (second_opinions.py).
With each new view from the monitor, ``Stragglers`` (stragglers.py) copies the overdue batches, and
``AdaptiveDemand`` shows the scheduler how much work is left.

On a worker, a run's first task (task_functions.py) loads the driver's dcv (loader.py) and opens the
run (worker.py). Each batch then runs in its task's thread or, if the request says so, in a child
(see isolation/).

An X that is a Dask object stays where it is (dask_rows.py), and tasks read its chunks
(chunk_tasks.py).

Dask is slow to import, so the driver's modules import it only inside their functions.
"""
