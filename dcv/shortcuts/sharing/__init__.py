"""Fits the models of one split together, so that the work that they have in common is done once.

On the driver, ``keys`` numbers each model's steps, so that equal numbers mean equal work, and
``grouping`` gathers the models that begin alike into ``SharedSteps`` strategies. On a worker,
``strategy`` walks the tree of their steps. A ``Stage`` holds the rows as they leave the steps so
far, and hands out copies. Where steps differ only in the parameter of a ``Path``, ``sweep`` fits
the largest value, derives the others, and checks the derivation against that fit.
"""
