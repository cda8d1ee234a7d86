"""The ``Result`` of a run, and everything that can be asked of it.

A ``Record`` (``record``) holds one model's outcomes, each in the place of its split.
``ResultContents`` (``contents``) holds the records of all the models with the target, the splits
and the metrics. ``Result`` (``result``) is the public face: each of its methods passes the
contents to one function in this package.

- ``oof`` and ``tables`` arrange predictions, scores, failures and work as arrays and tables.
- ``summary`` and ``selection`` rank and compare the models. They take their intervals from
  ``inference``, which chooses a method from the structure of the splits.
- ``entries`` counts each sample once in a pooled score. ``rebalancing`` gives the predictions that
  a ranking needs under leave-one-out, and is the one module here that may ask for fits.
- ``units`` and ``combining`` make new contents from old: by subject, or from several runs.
- ``display`` prints a result, and ``pickling`` gives it a form that names none of these classes.

Contents are never changed, but that a record keeps its rebalanced round once it is made. A function
that needs other contents makes them with ``replace``.
"""
