"""Provides ``evaluate``, ``grid`` and ``load``: the ways to get a ``Result``.

``evaluate`` has ``candidates`` name the models and ``arguments`` check the rest. It then opens a
run (``dcv.engine``), submits one round of every model on every split, and wraps the round's
records in a ``Result``. While outcomes arrive, ``trials`` reports them to Optuna and
``kept_models`` watches the memory.

``loading`` fills the same records from a store, and fits nothing.
"""
