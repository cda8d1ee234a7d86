"""The ``Result`` of a run, and everything that can be asked of it.

``ResultContents`` (``contents``) holds each model's ``Record`` (``engine.record``) with the target,
the splits and the metrics. ``Result`` (``result``) is the public class: each of its methods passes
the contents to one function in this package.

- ``oof`` and ``tables`` arrange predictions, scores, failures and work as arrays and tables.
- ``summary`` and ``selection`` rank and compare the models, with the statistics in ``inference``.
- ``entries`` weights a pooled score so that each sample counts once.
- ``rebalancing`` gives the predictions that a ranking metric needs under leave-one-out. It is the
  only module here that may ask for fits.
- ``per_unit`` and ``combining`` make new contents from old: by subject, or from several runs.
- ``display`` prints a result, and ``methods_text`` describes it for a paper.
- ``pickling`` gives a result a stored form that names none of these classes.

An *entry* is one split's prediction for one sample. To *pool* is always to score the entries of all
the splits as one test set, rather than to average the splits' scores.

Contents never change, except that a record keeps its rebalanced round once that is fitted. A
function that needs other contents makes them with ``replace``.
"""
