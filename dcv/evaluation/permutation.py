"""The drop-in ``permutation_test_score``.

Each permutation of the target is one round of a single run, so the data goes to the workers once.
Rounds are drawn only as workers need them, and dropped when scored, so memory does not limit their
number. A linear model needs far fewer rounds: see ``permuted_columns``.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.utils import check_random_state

from dcv.boosters.offsets import refuse_permuting
from dcv.compat.cv_setup import CVSetup, FunctionCall, as_completed
from dcv.compat.overall import OverallScore
from dcv.compat.score_matrix import check_no_dict
from dcv.compat.scorers import Scorers
from dcv.core.arrays import FloatArray, IntArray, Ragged
from dcv.core.dataset import Dataset, Target
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import warn
from dcv.core.limits import Limit
from dcv.core.options import ShortcutLevel, StorePath
from dcv.core.rows import dense, take_rows
from dcv.core.sorted_targets import InterleavedFolds
from dcv.core.splits import Splits
from dcv.core.splitting import make_splits
from dcv.engine.preparing import stored_seed
from dcv.engine.run import Round
from dcv.evaluation.permuted_columns import PermutedColumns
from dcv.results.contents import ResultContents

Shuffle = Callable[[np.random.RandomState], IntArray]
"""Draws an ``order``, shape (n_samples,): sample ``i`` takes the target of sample ``order[i]``."""

# These splitters ignore y, so a permutation does not change their splits.
_IGNORING_Y = (
    InterleavedFolds,
    model_selection.GroupKFold,
    model_selection.GroupShuffleSplit,
    model_selection.KFold,
    model_selection.LeaveOneGroupOut,
    model_selection.LeaveOneOut,
    model_selection.LeavePGroupsOut,
    model_selection.LeavePOut,
    model_selection.PredefinedSplit,
    model_selection.RepeatedKFold,
    model_selection.ShuffleSplit,
    model_selection.TimeSeriesSplit,
)


@with_shared_text
def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
    permute: Literal["auto", "rows", "within_groups", "groups"] = "auto",
    time: Any = None,
    client: Any = None,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> tuple[float, FloatArray, float]:
    """Test how often a permuted target gives a cross-validated score as good as the true one's.

    It takes the place of ``sklearn.model_selection.permutation_test_score``. The arguments from
    ``permute`` on are dcv's own. To test a tuned model, pass the search itself, so that every
    permutation is tuned too.

    Parameters
    ----------
    {estimator, X, y, groups, cv}
    n_permutations : int, default=100
        How many permutations to try. The p-value is at least ``1 / (n_permutations + 1)``.
    {n_jobs}
    random_state : int, RandomState or None, default=0
        The seed of the permutations.
    {verbose}
    scoring : str, callable or pooled metric, default=None
        A metric's name, a scorer, or the result of ``pooled``. By default it is the estimator's
        ``score`` method.
    {params}
    permute : {"auto", "rows", "within_groups", "groups"}, default="auto"
        What exchanges targets: any two rows, the rows of one group, or whole groups. The last is
        for a target that belongs to the group, such as a subject's diagnosis; one that varies needs
        groups of one size. "auto" is "rows" without groups, "groups" if y has one value in each,
        and otherwise "within_groups".
    {time, client, store, timeout, shortcuts, progress}

    Returns
    -------
    score : float
        The score with the true target: the mean over the splits, or the pooled score if the test
        sets cannot carry the metric.
    permutation_scores : ndarray of shape (n_permutations,)
        The same with each permuted target.
    pvalue : float
        The share of all these scores, the true one included, that are at least ``score``. It is NaN
        if ``score`` is, and leaves out permutations whose score is NaN.

    References
    ----------
    Ojala and Garriga (2010). Permutation tests for studying classifier performance. Journal of
    Machine Learning Research 11.

    Examples
    --------
    {iris_and_bayes}
    >>> score, null, p = dcv.permutation_test_score(GaussianNB(), X, y, n_permutations=19)
    >>> print(f"{score:.2f} against {null.mean():.2f} by chance; p = {p:.2f}")
    0.95 against 0.33 by chance; p = 0.05
    """
    call = FunctionCall("permutation_test_score", locals())
    Limit.PERMUTATIONS.check(n_permutations)
    if y is None:
        raise ValueError("y is missing, and a permutation test permutes it.")
    generator = check_random_state(stored_seed(random_state, y, call.options))
    setup = call.set_up(Scorers.single(call.name, estimator, scoring, overall=True))
    refuse_permuting(setup.workload.models[0])
    setup.workload.metrics[0].check_higher_is_better("be tested by permutation")
    data = setup.workload.data
    labels = (params or {}).get("groups") if groups is None else data.groups
    shuffle = choose_shuffle(permute, data.target, labels)
    scores = _Permutations(setup, n_permutations).run(shuffle, generator)
    return scores[0], scores[1:], _p_value(scores[0], scores[1:], setup)


class _Permutations:
    """Scores the true target, which is number 0, and ``count`` permutations of it."""

    def __init__(self, setup: CVSetup, count: int) -> None:
        self._setup, self._data = setup, setup.workload.data
        self._scores = np.full(count + 1, np.nan)
        self._open: dict[Round, tuple[int, OverallScore, Target]] = {}  # the unscored rounds
        self._unchanged: list[int] = []

    def run(self, shuffle: Shuffle, generator: np.random.RandomState) -> FloatArray:
        """Return the scores, shape (count + 1,)."""
        setup, count = self._setup, len(self._scores) - 1
        true = Round(setup.workload.models, setup.splits, setup.outputs())
        self._open[true] = 0, setup.overall["score"], self._data.target
        columns = PermutedColumns.of(setup, count) if _has_fixed_splits(setup.splitter) else None
        if columns is None:
            self._fit(chain([true], self._rounds(true, shuffle, generator)), count + 1)
            return self._scores
        again = deepcopy(generator)
        self._fit(iter([true]), 1)
        orders = (shuffle(generator) for _ in range(count))
        self._scores[1:] = list(columns.scores(orders, true.records[0].scores_by("score")))
        self._fit(self._rounds(true, shuffle, again), int(np.isnan(self._scores[1:]).sum()))
        return self._scores

    def _fit(self, rounds: Iterator[Round], count: int) -> None:
        """Run about ``count`` rounds, and score them."""
        if count and (first := next(rounds, None)):
            with self._setup.open_run(has_result=False) as run:
                run.submit_lazily(chain([first], rounds), count)
                for round, _ in as_completed(run, self._setup.call.verbose):
                    if round in self._open and (record := round.records[0]).done.all():
                        number, overall, target = self._open.pop(round)
                        check_no_dict(list(record.scores))
                        self._scores[number] = overall.score(record, target)
        self._scores[self._unchanged] = self._scores[0]

    def _rounds(
        self, first: Round, shuffle: Shuffle, generator: np.random.RandomState
    ) -> Iterator[Round]:
        """Draw every permutation, and yield a round for each that has no score yet."""
        true = self._setup.overall["score"]
        for number in range(1, len(self._scores)):
            order = shuffle(generator)
            if not np.isnan(self._scores[number]):
                continue
            data = replace(self._data, target=self._data.target.take(order))
            overall = true.for_target(ResultContents.before_fits(data, self._splits_for(data)))
            if self._changes_nothing(data.target, overall.splits):
                self._unchanged.append(number)  # it must tie exactly, which a refit might not
                continue
            round = replace(first, splits=overall.splits, target_order=order)
            self._open[round] = number, overall, data.target
            yield round

    def _splits_for(self, permuted: Dataset) -> Splits:
        if _has_fixed_splits(self._setup.splitter):
            return self._setup.overall["score"].drawn
        return make_splits(self._setup.splitter, permuted, self._setup.metadata.split)

    def _changes_nothing(self, permuted: Target, splits: Splits) -> bool:
        is_same = np.array_equal(permuted.values, self._data.target.values)
        return is_same and splits.fingerprint == self._setup.splits.fingerprint


def _has_fixed_splits(splitter: Any) -> bool:
    """Tell whether a splitter gives the same splits on every call, whatever y is."""
    if not hasattr(splitter, "split"):
        return True
    shuffles = getattr(splitter, "shuffle", hasattr(splitter, "random_state"))
    is_repeatable = not shuffles or isinstance(splitter.random_state, int)
    return type(splitter) in _IGNORING_Y and is_repeatable


def _p_value(score: float, null: FloatArray, setup: CVSetup) -> float:
    """Return (1 + the number of null scores that reach ``score``) / (1 + their total number)."""
    known = null[~np.isnan(null)]
    if np.isnan(score) or not len(known):
        whose = "The score" if np.isnan(score) else "Every permutation's score"
        warn(f"{whose} is NaN, and so is the p-value: {setup.explain_nan()}")
        return np.float64(np.nan)
    if len(known) < len(null):
        warn(
            f"The p-value leaves out {len(null) - len(known):,} of {len(null):,} permutations, "
            f"whose score is NaN: {setup.explain_nan()}"
        )
    return np.float64((np.count_nonzero(known >= score) + 1) / (len(known) + 1))


def choose_shuffle(permute: str, target: Target, groups: Any) -> Shuffle:
    """Return the shuffle that the ``permute`` argument of ``permutation_test_score`` asks for."""
    if target.is_partly_labelled:
        return _among_labelled(permute, target, groups)
    n_samples = len(target.values)
    if permute == "rows" or (permute == "auto" and groups is None):
        return lambda generator: generator.permutation(n_samples)
    members = _members(groups, permute, n_samples)
    is_constant_in_groups = _is_constant_in_groups(members, target)
    if permute == "groups" or (permute == "auto" and is_constant_in_groups):
        return _whole_groups(members, target)
    if is_constant_in_groups:
        warn(
            "y has a single value within each group, so permuting within groups changes nothing "
            "and the p-value says nothing. Pass permute='groups' to permute whole groups."
        )
    return lambda generator: _within_groups(members, generator)


def _among_labelled(permute: str, target: Target, groups: Any) -> Shuffle:
    """Leave unlabelled rows as they are, so that every permutation tests the same rows."""
    rows, identity = np.flatnonzero(target.is_labelled), np.arange(len(target.values))
    labelled = Target(target.values[rows], target.task)
    shuffle = choose_shuffle(permute, labelled, take_rows(groups, rows))

    def permuted(generator: np.random.RandomState) -> IntArray:
        order = identity.copy()
        order[rows] = rows[shuffle(generator)]
        return order

    return permuted


def _members(groups: Any, permute: str, n_samples: int) -> Ragged:
    """List each group's samples, with the groups in sorted order."""
    if groups is None:
        raise ValueError(f"permute={permute!r} needs groups.")
    labels = dense(groups).ravel()
    if len(labels) != n_samples or pd.isna(labels).any():
        raise ValueError(f"groups must hold one label for each of the {n_samples} samples.")
    return Splits.leave_one_label_out(np.unique(labels, return_inverse=True)[1]).tests


def _is_constant_in_groups(members: Ragged, target: Target) -> bool:
    first_of_group = np.repeat(members.values[members.offsets[:-1]], members.sizes)
    return bool(np.array_equal(target.values[members.values], target.values[first_of_group]))


def _within_groups(members: Ragged, generator: np.random.RandomState) -> IntArray:
    # Going group by group draws the permutations that scikit-learn draws from the same seed.
    groups = np.split(members.values, members.offsets[1:-1])
    return _order(members, np.concatenate([generator.permutation(rows) for rows in groups]))


def _whole_groups(members: Ragged, target: Target) -> Shuffle:
    if _is_constant_in_groups(members, target):
        firsts = members.values[members.offsets[:-1]]
        return lambda rng: _order(members, np.repeat(rng.permutation(firsts), members.sizes))
    if len(set(members.sizes.tolist())) > 1:
        raise ValueError(
            "Whole groups can be permuted only if y has one value in each, or if they have one "
            "size. Here neither holds; permute='within_groups' suits a y that varies in a group."
        )
    return lambda rng: _order(members, members.take(rng.permutation(len(members))).values)


def _order(members: Ragged, sources: IntArray) -> IntArray:
    """Return the permutation in which ``members.values[i]`` takes the target of ``sources[i]``."""
    order = np.empty_like(members.values)
    order[members.values] = sources
    return order
