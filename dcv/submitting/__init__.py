"""``dcv.submit``: the plan of ``evaluate``, run while the caller does something else.

``submit`` makes the plan, and returns a ``SubmittedRun`` (handle.py), behind which is one of two:

- ``background`` opens the run in a thread of this process;
- ``remote`` sends the plan to a cluster's scheduler, as ``messages`` describes. There a
  ``coordinator`` opens the run, and adds each outcome to the scheduler's log. Its successor reads
  the log as a journal, and goes on. A caller reads it too, and replays the run without any fit to
  get a result, and to fill the store.

``listing`` has ``runs`` and ``drop_run``, for a store and for a cluster. ``execution.submitted``
has what the scheduler and the workers do.
"""
