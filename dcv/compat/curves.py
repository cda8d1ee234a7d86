"""``learning_curve`` and ``validation_curve``."""

from typing import Any

import numpy as np
from sklearn.model_selection import learning_curve as scikit_learn_curve
from sklearn.utils import check_random_state

from dcv.compat.arguments import check_arguments
from dcv.compat.cv_setup import CallOptions, CVSetup
from dcv.compat.metadata import Metadata
from dcv.compat.score_matrix import ErrorScore, ScoreMatrix, check_no_dict
from dcv.compat.scorers import Scorers
from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.errors import warn
from dcv.core.limits import Limit
from dcv.core.options import RunOptions, ShortcutLevel, StorePath
from dcv.core.splits import Splits
from dcv.engine.preparing import resumable

_FIVE_SHARES = np.linspace(0.1, 1.0, 5)


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    train_sizes: Any = _FIVE_SHARES,
    cv: Any = None,
    scoring: Any = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: Any = None,
    error_score: ErrorScore = np.nan,
    return_times: bool = False,
    params: dict[str, Any] | None = None,
    time: Any = None,
    client: Any = None,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> tuple[Array, ...]:
    """Training and test scores for growing parts of each training set.

    The arguments are those of ``sklearn.model_selection.learning_curve``, and these of
    ``evaluate``: ``time``, ``client``, ``store``, ``timeout``, ``shortcuts`` and ``progress``.

    Returns
    -------
    train_sizes : ndarray of shape (n_sizes,)
    train_scores, test_scores : ndarray of shape (n_sizes, n_splits)
    fit_times, score_times : ndarray of shape (n_sizes, n_splits)
        Only with ``return_times``.

    Notes
    -----
    With ``exploit_incremental_learning`` scikit-learn runs the loop, and of the run options only
    ``n_jobs`` applies.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> sizes, train_scores, test_scores = learning_curve(Ridge(), *load_diabetes(return_X_y=True))
    >>> sizes
    array([ 35, 114, 194, 273, 353])
    """
    arguments = dict(locals())
    check_arguments("learning_curve", arguments)
    options = RunOptions(client, n_jobs, store, timeout, shortcuts, progress)
    if exploit_incremental_learning:
        return _incrementally(arguments)
    scorers = Scorers.single("learning_curve", estimator, scoring)
    metadata = Metadata.of_function("learning_curve", estimator, cv, scorers, groups, params, time)
    setup = CVSetup.of(
        estimator, X, y, cv, scorers, metadata, CallOptions(options, verbose, error_score)
    )
    sizes = _row_counts(np.asarray(train_sizes), int(setup.splits.train_sizes[0]))
    if verbose:
        print(f"[learning_curve] Training set sizes: {sizes}")
    splits, data = setup.splits, setup.workload.data
    if data.time is not None:  # a shorter training set is then the earliest part of the whole
        splits = Splits.of(((data.for_fit(train), test) for train, test in splits), data.n_samples)
    if shuffle:
        splits = _shuffled(splits, resumable(random_state, y, options))
    parts = [splits.shortened(size) for size in sizes.tolist()]
    records = setup.run(setup.outputs(train_scores=True), *parts)
    matrix = ScoreMatrix.of(records, scorers, error_score)
    check_no_dict(matrix.names)
    times = (matrix.fit_seconds, matrix.score_seconds) if return_times else ()
    return sizes, matrix.train(), matrix.test(), *times


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: ErrorScore = np.nan,
    params: dict[str, Any] | None = None,
    time: Any = None,
    client: Any = None,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Training and test scores for each value of one parameter.

    The arguments are those of ``sklearn.model_selection.validation_curve``, and these of
    ``evaluate``: ``time``, ``client``, ``store``, ``timeout``, ``shortcuts`` and ``progress``.

    Returns
    -------
    train_scores, test_scores : ndarray of shape (n_values, n_splits)

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> train, test = validation_curve(Ridge(), X, y, param_name="alpha", param_range=[0.1, 10])
    >>> test.mean(axis=1).round(2)
    array([0.48, 0.14])
    """
    check_arguments("validation_curve", locals())
    options = RunOptions(client, n_jobs, store, timeout, shortcuts, progress)
    scorers = Scorers.single("validation_curve", estimator, scoring)
    metadata = Metadata.of_function(
        "validation_curve", estimator, cv, scorers, groups, params, time
    )
    Limit.CANDIDATES.check(len(param_range))
    candidates = [{param_name: value} for value in param_range]
    setup = CVSetup.of(
        estimator,
        X,
        y,
        cv,
        scorers,
        metadata,
        CallOptions(options, verbose, error_score),
        candidates,
    )
    records = setup.run(setup.outputs(train_scores=True))
    matrix = ScoreMatrix.of(records, scorers, error_score)
    check_no_dict(matrix.names)
    return matrix.train(), matrix.test()


def _row_counts(sizes: Array, most: int) -> IntArray:
    """Floats are shares of the first training set."""
    are_shares = sizes.dtype.kind == "f"
    limit = 1 if are_shares else most
    if not (sizes.min() > 0 and sizes.max() <= limit):
        raise ValueError(
            f"train_sizes holds {'shares of the' if are_shares else 'numbers of'} training "
            f"samples, which must be within (0, {limit}]; got {sizes.min()} to {sizes.max()}."
        )
    counts: IntArray = np.unique(np.maximum((sizes * most).astype(int), 1) if are_shares else sizes)
    if len(counts) < len(sizes):
        warn(
            "Removed duplicate entries from 'train_sizes'. Number of ticks will be less than the "
            f"size of 'train_sizes': {len(counts)} instead of {len(sizes)}.",
            RuntimeWarning,
        )
    return counts


def _shuffled(splits: Splits, random_state: Any) -> Splits:
    generator = check_random_state(random_state)
    pairs = ((generator.permutation(train), test) for train, test in splits)
    return Splits.of(pairs, splits.n_samples)


def _incrementally(arguments: dict[str, Any]) -> tuple[Array, ...]:
    """Run scikit-learn's incremental curve, in which each size continues the last one's fit."""
    given = [
        name for name in ("time", "client", "store", "timeout") if arguments.pop(name) is not None
    ]
    if given:
        raise ValueError(
            f"With exploit_incremental_learning scikit-learn runs the fits, so {given[0]}= cannot "
            "apply. Leave one of the two out."
        )
    del arguments["shortcuts"], arguments["progress"]
    return tuple(scikit_learn_curve(**arguments))
