"""``dcv.check_shortcut``, which tests a model's shortcut against refits on every split."""

from typing import Any

import pandas as pd

from dcv.core.docstrings import with_shared_text
from dcv.evaluation.evaluate import evaluate
from dcv.shortcuts.base import TOLERANCE, typical_sizes


@with_shared_text
def check_shortcut(estimator: Any, X: Any, y: Any, *, cv: Any = "loo") -> float:
    """Check that an estimator's exact shortcut gives what refitting gives.

    A run audits only a few splits. This refits them all, in this process, and is meant for the
    tests of a package whose estimator has a ``__dcv_shortcut__`` method.

    Parameters
    ----------
    estimator : estimator
        The estimator, or a pipeline that ends in it.
    X : array-like of shape (n_samples, n_features)
        The features. Try awkward ones too: constant columns, repeated rows, outliers.
    {y}
    cv : int, str or splitter, default="loo"
        The splits, as for ``evaluate``. There must be at least 8.

    Returns
    -------
    float
        The share of the splits that the shortcut answered. It left the others to refits.

    Raises
    ------
    AssertionError
        If the shortcut answered no split, or if a label differs from a refit's, or a number by more
        than 1e-8 of its own size or of the typical size of its kind.

    Examples
    --------
    {diabetes}
    >>> dcv.check_shortcut(Ridge(), X[:50], y[:50])
    1.0
    """
    options: dict[str, Any] = {"cv": cv, "random_state": 0, "n_jobs": 1, "on_error": "raise"}
    quick = evaluate(estimator, X, y, **options, progress=False)
    work = quick.work.iloc[0]
    if not work["shortcut"]:
        raise AssertionError(f"Every split was refitted ({work['note']}).")
    ours = quick.predictions()
    theirs = evaluate(estimator, X, y, **options, progress=False, shortcuts="off").predictions()
    for name, column in theirs.items():
        rtol = TOLERANCE * (column.dtype.kind == "f")
        atol = rtol and rtol * typical_sizes(column.dropna().to_numpy()[:, None])[0]
        pd.testing.assert_series_equal(ours[name], column, rtol=rtol, atol=atol, obj=str(name))
    return float(work["shortcut"] / (work["shortcut"] + work["fitted"]))
