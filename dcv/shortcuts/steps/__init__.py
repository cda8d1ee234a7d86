"""Holds the step rules, which say what a transformer does on each split.

A rule's ``StepSolver`` is made for one input table. Its ``states`` say what the step would learn on
each split, from counts, ranks or sums less the left-out rows (``shortcuts.statistics``).
``grouping`` then asks for one ``output`` for each state, which by default comes from a real fit. If
what follows accepts the differences between the splits, the solver gives them all one state, and
its output describes the differences by a ``ColumnMap``.

To add a step, subclass ``StepSolver`` and give a ``StepRule`` to ``registry``. Add the step to
``STEPS`` in ``tests/shortcuts/steps/test_steps.py``. ``encoders`` is a short example.
"""
