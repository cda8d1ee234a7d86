"""scikit-learn's conventions for arguments and results, which the drop-ins share.

A drop-in is dcv's version of a function (in ``dcv.evaluation``) or of a search (in ``dcv.tuning``)
of scikit-learn. Each takes the same three steps:

1. ``arguments`` checks the call in scikit-learn's words. ``scorers`` reads ``scoring``, and
   ``metadata`` sends each extra argument to the fit, the scorers or the splitter.
2. ``cv_setup`` turns all that into a workload and opens a run. The drop-in submits one round to
   it, or one for each training size or permutation.
3. ``score_matrix`` arranges the records as scikit-learn's arrays, with ``error_score`` for what
   failed. Where one score must stand for all the splits, ``overall`` averages or pools.
"""
