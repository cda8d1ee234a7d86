"""The linear algebra that the shortcuts share. It uses NumPy and SciPy, and knows no estimator.

Most modules compute something once over all the rows, and then *downdate* it: they take away the
share of the rows that a split leaves out.

- ``moments`` does so for means and variances, and ``order_statistics`` for quantiles and counts.
- ``column_maps`` describes what preprocessing steps do on each split, as a linear map of columns
  that all the splits share. ``products`` gives each split's X'X and X'y under such a map.
- ``downdate`` takes rows out of the inverse of a Gram matrix or of a kernel.
- ``active_set`` solves quadratic programs with bounds or an L1 penalty, from a warm start.
- ``blocks`` has the array operations of them all, which work on many splits at once.

``left_out`` is always an array of row numbers, of shape (n_splits, n_left_out). Nothing here raises
for a split that cannot be computed accurately. Its numbers become NaN, which gets it refitted.
Equation numbers refer to docs/internals/mathematics.md.
"""
