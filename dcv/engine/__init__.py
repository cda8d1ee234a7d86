"""The one path from a call to its outcomes, which every entry point takes.

``preparing`` turns checked arguments into a workload and fixed splits. It uses ``leaks`` to refuse
models and splits that would flatter a score. Before that, the entry point may use ``naming`` to
name its models, and ``unlabelled`` for semi-supervised ones.

The entry point then opens a ``run.Run`` and submits rounds to it: some models, some splits, and the
outputs wanted. The docstring of ``run`` follows one fit from there to its place in a ``record``.
``caching`` is the run's use of the store, and ``restore_check`` verifies what the store has saved
of users' own code. ``journal`` lets another process go on with a submitted run. ``notices`` words
the warnings about failed fits.

A run stays open between rounds, so later rounds may depend on earlier outcomes: a search refits
its winner, and a stack the models that its weights keep. The data is fingerprinted once and sent
to the workers once, however many rounds follow.
"""
