"""The drop-ins ``learning_curve`` and ``validation_curve``."""

from typing import Any

import numpy as np
from sklearn.model_selection import learning_curve as scikit_learn_curve
from sklearn.utils import check_random_state

from dcv.compat.cv_setup import FunctionCall
from dcv.compat.metadata import is_routing
from dcv.compat.score_matrix import ErrorScore, ScoreMatrix, check_no_dict
from dcv.compat.scorers import Scorers
from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.dataset import Dataset
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import warn
from dcv.core.limits import Limit
from dcv.core.model import task_of
from dcv.core.options import ShortcutLevel, StorePath
from dcv.core.sorted_targets import InterleavedFolds
from dcv.core.splits import Splits
from dcv.core.splitting import choose_splitter
from dcv.engine.preparing import stored_seed

_FIVE_SHARES = np.linspace(0.1, 1.0, 5)


@with_shared_text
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
    """Score a model that is trained on growing parts of each training set.

    It takes the place of ``sklearn.model_selection.learning_curve``. The arguments from ``time`` on
    are dcv's own.

    Parameters
    ----------
    {estimator, X, y, groups}
    train_sizes : array-like of shape (n_sizes,), default=np.linspace(0.1, 1.0, 5)
        The sizes to try. Whole numbers count rows, and floats are shares of the first split's
        training set.
    {cv, scorer}
    exploit_incremental_learning : bool, default=False
        Whether each size continues the fit of the one before, by ``partial_fit``. scikit-learn then
        runs the fits, so ``time``, ``client``, ``store`` and ``timeout`` are refused.
    {n_jobs}
    pre_dispatch : int or str, default="all"
        {pre_dispatch_meaning}
    {verbose}
    shuffle : bool, default=False
        Whether to shuffle each training set before its first rows are taken.
    random_state : int or RandomState, default=None
        The seed of that shuffle.
    {error_score}
    return_times : bool, default=False
        Whether to return the times of the fits too.
    {params, time, client, store, timeout, shortcuts, progress}

    Returns
    -------
    train_sizes : ndarray of shape (n_sizes,)
        The numbers of training rows, ascending and without repeats.
    train_scores, test_scores : ndarray of shape (n_sizes, n_splits)
        Each model's score on the rows that it was trained on, and on its split's test rows.
    fit_times, score_times : ndarray of shape (n_sizes, n_splits)
        The seconds spent on fitting and on scoring, only with ``return_times``.

    Examples
    --------
    {diabetes}
    >>> sizes, train_scores, test_scores = dcv.learning_curve(Ridge(), X, y)
    >>> sizes
    array([ 35, 114, 194, 273, 353])
    >>> test_scores.mean(axis=1).round(2)
    array([0.09, 0.2 , 0.34, 0.38, 0.41])
    """
    call = FunctionCall("learning_curve", locals())
    if exploit_incremental_learning:
        return _incremental_curve(call.arguments)
    scorers = Scorers.single(call.name, estimator, scoring)
    setup = call.set_up(scorers)
    sizes = _row_counts(np.asarray(train_sizes), int(setup.splits.train_sizes[0]))
    if verbose:
        print(f"[learning_curve] Training set sizes: {sizes}")
    splits, data = setup.splits, setup.workload.data
    if data.time is not None:  # sort by time, so that a shorter training set is the earliest rows
        splits = Splits.of(((data.for_fit(train), test) for train, test in splits), data.n_samples)
    if shuffle:
        splits = _shuffled(splits, stored_seed(random_state, y, call.options))
    elif isinstance(
        setup.splitter, InterleavedFolds
    ):  # y is sorted, so the first rows are no sample
        splits = _shuffled(splits, 0)
    parts = [splits.shortened(size) for size in sizes.tolist()]
    records = setup.run(setup.outputs(train_scores=True), *parts)
    matrix = ScoreMatrix.of(records, scorers, error_score)
    check_no_dict(matrix.names)
    times = (matrix.fit_seconds, matrix.score_seconds) if return_times else ()
    return sizes, matrix.train(), matrix.test(), *times


@with_shared_text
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
    """Score a model on its training and test rows, for each value of one parameter.

    It takes the place of ``sklearn.model_selection.validation_curve``. The arguments from ``time``
    on are dcv's own.

    Parameters
    ----------
    {estimator, X, y}
    param_name : str
        The parameter to vary, named as for ``set_params``.
    param_range : array-like of shape (n_values,)
        The values to try.
    {groups, cv, scorer, n_jobs}
    pre_dispatch : int or str, default="all"
        {pre_dispatch_meaning}
    {verbose, error_score, params, time, client, store, timeout, shortcuts, progress}

    Returns
    -------
    train_scores : ndarray of shape (n_values, n_splits)
        The scores on the training rows.
    test_scores : ndarray of shape (n_values, n_splits)
        The scores on the test rows.

    Examples
    --------
    {diabetes}
    >>> train, test = dcv.validation_curve(Ridge(), X, y, param_name="alpha", param_range=[0.1, 10])
    >>> test.mean(axis=1).round(2)
    array([0.48, 0.14])
    """
    call = FunctionCall("validation_curve", locals())
    scorers = Scorers.single(call.name, estimator, scoring)
    Limit.CANDIDATES.check(len(param_range))
    setup = call.set_up(scorers, [{param_name: value} for value in param_range])
    records = setup.run(setup.outputs(train_scores=True))
    matrix = ScoreMatrix.of(records, scorers, error_score)
    check_no_dict(matrix.names)
    return matrix.train(), matrix.test()


def _row_counts(sizes: Array, most: int) -> IntArray:
    """Return the distinct numbers of training rows, ascending. Floats are shares of ``most``."""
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


def _incremental_curve(arguments: dict[str, Any]) -> tuple[Array, ...]:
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
    estimator, cv, params = arguments["estimator"], arguments["cv"], arguments["params"] or {}
    groups = params.get("groups") if is_routing() else arguments["groups"]
    data = Dataset.of(arguments["X"], arguments["y"], task_of(estimator), groups)
    arguments["cv"] = choose_splitter(cv, data)
    if isinstance(arguments["cv"], InterleavedFolds) and not arguments["shuffle"]:
        arguments |= {"shuffle": True, "random_state": 0}
    return tuple(scikit_learn_curve(**arguments))
