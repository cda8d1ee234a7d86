"""Finds which columns of X matter to a model.

``importance`` checks the call, and ``column_sets`` reads which columns it is about. ``permuting``
and ``dropping`` each open a run on the result's own splits (``study``), and get for each set of
columns the predictions that are made without it. ``table`` compares those with the model's own, as
``Result.compare`` would two models.
"""
