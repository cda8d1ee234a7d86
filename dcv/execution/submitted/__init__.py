"""Keep a run going on a Dask cluster after its caller has left.

Only the scheduler outlives every worker, so it holds the run, as bytes that it never opens: a plan,
and a log of what has been done (registry.py). It keeps one task going for each run. That task
starts the run's *coordinator* in a process beside its worker (launcher.py), which takes the
driver's place. Callers and coordinators reach the registry through a ``Link`` (link.py).

``dcv.submitting`` says what the bytes are, and what a coordinator does.
"""
