"""Offers scikit-learn's functions and searches, with its arguments and results, on dcv's engine.

The public names are in ``validation``, ``curves``, ``permutation`` and ``searches``. Each takes the
same three steps:

1. ``arguments`` checks the call in scikit-learn's words. ``scorers`` reads ``scoring``, and
   ``metadata`` sends each extra argument to the fit, the scorers or the splitter.
2. ``cv_setup`` turns all that into a workload and opens a run, to which the function submits its
   rounds: one, or one for each training size or permutation.
3. ``score_matrix`` arranges the records as scikit-learn's arrays, with ``error_score`` for what
   failed. ``search_results`` makes ``cv_results_`` of them. Where one score must stand for all
   the splits, ``overall`` averages or pools.

``base_search`` has what the two searches share, and ``callbacks`` serves scikit-learn's callbacks.
``nested`` lets the fits of a search that is itself a model spread over the workers.
"""
