"""Run batches in child processes, where a crash or a timeout costs only one fit.

Three processes take part:

- The caller is a Dask worker, or the driver itself (executor.py). Its ``SupervisorPool`` (pool.py)
  starts one supervisor for each thread that runs batches, and talks to it through pipes.
- The supervisor (supervisor.py) holds the libraries and the payloads, and runs none of the user's
  code. It watches the child's time and memory, ends it, and starts the next one.
- The child (child.py) runs the batch, and reports each piece as it finishes. So when the child
  dies, the piece that crashed is the first one that has no report.

The caller gets an ``IsolatedReply``, from which ``RetryPolicy`` (../retries.py) makes results.
"""
