"""The one path from a call to its outcomes, which every entry point takes.

``preparing.prepare`` turns checked arguments into a workload and fixed splits. The entry point
then opens a ``run.Run`` and submits rounds to it: some models, some splits, and the outputs wanted.

For each round the run asks ``caching`` which outcomes the store has already. It gives the rest to
the planner (``dcv.shortcuts``), which chooses strategies and returns jobs, and gives the jobs to
the dispatcher (``dcv.execution``). Finished jobs go back through the planner, which may answer with
further jobs. Each outcome that it passes is saved, and placed in the records of its round.

A run stays open between rounds, so later rounds may depend on earlier outcomes: a search refits
its winner, and a stack the models that its weights keep. The data is fingerprinted once and sent
to the workers once, however many rounds follow.

``racing`` submits a round in stages, and drops the models that cannot win. ``notices`` words the
warnings about failed fits, and ``leaks`` those about models and splits that would flatter a score.
"""
