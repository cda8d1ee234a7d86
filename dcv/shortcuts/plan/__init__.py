"""On the driver: chooses a strategy for each model of a round, and decides which answers to keep.

The engine sees only ``planner.Planner``. It gives a model the shortcut of its family if the run's
level allows that and ``sizing`` finds it quicker. The other models get real fits, and ``sharing``
decides which are fitted together.

A shortcut's outcomes wait in an ``audit_queue`` until some real fits agree with them. The planner
then keeps them, and has the splits refitted that the shortcut left out. ``work_notes`` words what
was done. Two cases take extra stages: ``ensembles`` spreads a forest's trees over jobs, and
``chunk_passes`` answers on an X that stays in Dask chunks.
"""
