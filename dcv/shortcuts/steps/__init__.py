"""The step rules, which say what a transformer learns on each split without fitting it there.

A rule's ``StepSolver`` is made for one input ``Table``. Its ``states`` give what the step would
learn on each split, from counts, ranks or sums less those of the left-out rows.
``run.step_groups`` then asks for one ``output`` for each state, which by default is a real fit's.
If what follows the step accepts a ``ColumnMap``, the solver may instead give all the splits one
state, and describe their differences by such a map.

- ``rowwise`` and ``polynomial`` learn nothing.
- ``encoders`` and ``selectors`` learn the same on most splits.
- ``scalers``, ``imputers`` and ``pca`` make column maps. ``pca_path`` answers a grid on one split.
- ``branches`` divides and joins the columns for a ``ColumnTransformer`` or a ``FeatureUnion``.
- ``target`` covers ``TransformedTargetRegressor``.

To add a step, subclass ``StepSolver``, put a ``StepRule`` in a module's ``RULES``, and list the
module in ``registry``. Add the step to ``STEPS`` in ``tests/shortcuts/steps/test_steps.py``.
``encoders`` is a short example. Equation numbers refer to docs/internals/mathematics.md, section 3.
"""
