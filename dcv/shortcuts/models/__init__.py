"""The shortcuts of final estimators, in one module or package for each kind of model.

Each defines a ``FAMILY``, which answers many splits from one pass over all the rows, or ``PATHS``,
which answer many candidates from a few fits, or both. ``own`` serves estimators that have a method
``__dcv_shortcut__``. The docstring of ``dcv.shortcuts`` has the recipes for adding one.
"""
