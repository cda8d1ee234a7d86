"""Chooses the further splits whose predictions can train a meta-model without a leak.

To assess a stack on an outer split, its meta-model must be trained on predictions from base models
that never saw that split's test rows. ``nest`` finds the cheapest inner splits that give those:
pairs of folds, earlier folds in a backtest, or else plain inner folds.

Some splits do not suit a stack at all. ``fewer_folds`` replaces those that are too many to pair,
and ``leak_free_folds`` those whose predictions reveal the target.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.errors import warn
from dcv.core.splits import Splits
from dcv.core.splitting import on_labelled
from dcv.core.timeline import Timeline, follows
from dcv.results.contents import ResultContents
from dcv.results.inference import structure
from dcv.stacking.meta import MetaModelSpec
from dcv.stacking.weights import MetaTarget

_MOST_FOLDS_TO_PAIR = 50
_MERGED_FOLDS = 10
_FEWEST_FOLDS = 3
_UNITS_PER_FOLD = 3
_MOST_VARIANCE_BETWEEN_SPLITS = 0.2
_INNER_FOLDS = 5
# The shares of a first training set that are held out, each up to the next. One is enough for a
# weighted mean. Any other meta-model must see how a base model moves from fit to fit.
_HELD_OUT_FOR_WEIGHTS = (1 / 4,)
_HELD_OUT = (3 / 6, 2 / 6, 1 / 6)


@dataclass(frozen=True, eq=False)
class Nesting:
    """The inner splits, and which of their predictions serve each outer split."""

    inner: Splits
    training_rows: Callable[[int], IntArray]
    """Maps an outer split's position to the rows of the ``OofTable`` that train its meta-model.

    The table has the test rows of the inner splits, followed by those of the outer splits.
    """
    description: str


def nest(contents: ResultContents, spec: MetaModelSpec) -> Nesting:
    """Return the cheapest scheme that does not leak on the result's splits."""
    splits = contents.splits
    partitions = structure.partitions(splits)
    if partitions and all(3 <= len(folds) <= _MOST_FOLDS_TO_PAIR for folds in partitions):
        return _pairs_of_folds(splits, partitions)
    if follows(contents.time, splits):
        time = contents.time or Timeline.of_positions(splits.n_samples)
        shares = _HELD_OUT_FOR_WEIGHTS if spec.is_mean else _HELD_OUT
        return _earlier_folds(splits, time, contents.target, shares)
    if contents.time is None and splits.looks_like_a_backtest:
        warn(
            "The splits look like a backtest, but not in the order of the rows, so the stack is "
            "assessed on inner folds that ignore time. Give evaluate each row's time as time=."
        )
    return _inner_folds(contents)


def fewer_folds(contents: ResultContents) -> Splits | None:
    """Merge the test sets into ten folds if there are too many to pair, or else return None."""
    splits = contents.splits
    most = _MERGED_FOLDS if splits.is_leave_one_out else _MOST_FOLDS_TO_PAIR
    if len(splits) <= most or not splits.trains_on_the_rest or np.any(splits.test_counts != 1):
        return None
    return Splits.leave_one_label_out(
        _stratified_folds(_split_of_samples(splits), _strata(contents), _MERGED_FOLDS)
    )


def leak_free_folds(contents: ResultContents, spec: MetaModelSpec) -> Splits | None:
    """Return a few balanced folds if the splits reveal the target to a meta-model, or else None.

    Leaving out a high target lowers the fit. If a test set is one sample, or one group of like
    targets, its predictions are thus shifted against its own target. A meta-model with a negative
    weight reads the target from that, and fails on new rows. Subtracting the training mean would
    not help, as the slopes move too.

    The sign of it is that the test sets' mean targets hold much of the target's variance.
    """
    splits = contents.splits
    if spec.is_mean or np.any(splits.train_sizes + splits.tests.sizes != splits.n_samples):
        return None
    units = structure.independent_units(contents)[1]
    if np.all(splits.test_counts == 1) and len(splits) > _MERGED_FOLDS:
        units = _split_of_samples(splits)
    n_folds = int(np.clip(len(np.unique(units)) // _UNITS_PER_FOLD, _FEWEST_FOLDS, _MERGED_FOLDS))
    if len(splits) <= n_folds or splits.tests.count_distinct(units).max() > 2:
        return None
    true_columns = MetaTarget(contents.target, np.arange(splits.n_samples)).true_columns.astype(
        np.float64
    )
    sums = np.add.reduceat(true_columns[splits.tests.values], splits.tests.offsets[:-1])
    between_splits = (sums / splits.tests.sizes[:, None]).var(axis=0)
    if np.all(
        between_splits
        <= _MOST_VARIANCE_BETWEEN_SPLITS * true_columns[splits.test_counts > 0].var(axis=0)
    ):
        return None
    strata = _strata(contents) if contents.target.is_single_label else true_columns[:, 0]
    means = np.bincount(units, strata) / np.bincount(units)
    folds = Splits.leave_one_label_out(_stratified_folds(units, means[units], n_folds))
    return on_labelled(folds, contents.target)


def _split_of_samples(splits: Splits) -> IntArray:
    """Return the position of the one split that tests each sample."""
    positions = np.empty(splits.n_samples, np.intp)
    positions[splits.tests.values] = splits.tests.owners
    return positions


def _pairs_of_folds(splits: Splits, partitions: list[range]) -> Nesting:
    """Leave out each pair of folds.

    The fit without folds j and k predicts j for the stack that is tested on k, and the reverse.
    """
    pairs = np.array([pair for folds in partitions for pair in itertools.combinations(folds, 2)])
    halves = splits.tests.take(pairs.ravel())
    inner = Splits.leaving_out(Ragged(halves.values, halves.offsets[::2]), splits.n_samples)
    partners = pairs[:, ::-1].ravel()
    return Nesting(
        inner, lambda outer: halves.places(np.flatnonzero(partners == outer)), "pairs of folds"
    )


def _inner_folds(contents: ResultContents) -> Nesting:
    """Divide each training set into inner folds, stratified and by group."""
    splits, strata = contents.splits, _strata(contents)
    units = np.arange(splits.n_samples)
    if contents.groups is not None:
        units = np.unique(contents.groups, return_inverse=True)[1].ravel()
    owners = []

    def pairs() -> Iterator[tuple[IntArray, IntArray]]:
        for outer, (train, _) in enumerate(splits):
            folds = _stratified_folds(units[train], strata[train], _INNER_FOLDS)
            if not folds.any():
                raise ValueError(f"Split {outer} trains on one group, too few to nest a stack in.")
            for fold in np.unique(folds):
                if len(test := contents.target.labelled(train[folds == fold])):
                    owners.append(outer)
                    yield train[folds != fold], test

    inner = Splits.of(pairs(), splits.n_samples)
    return Nesting(
        inner,
        lambda outer: inner.tests.places(np.flatnonzero(np.equal(owners, outer))),
        f"{_INNER_FOLDS} inner folds",
    )


def _earlier_folds(
    splits: Splits, time: Timeline, target: Target, shares: Sequence[float]
) -> Nesting:
    """Train each meta-model on the outer predictions up to the end of its training rows.

    A split that has none before it holds out its latest training rows instead. Those also serve
    later splits, until they have as many folds of their own.
    """
    tested = time.ranks[splits.tests.values]
    starts = np.minimum.reduceat(tested, splits.tests.offsets[:-1])
    ends = np.array([time.ranks[train].max() for train, _ in splits])
    n_earlier = np.searchsorted(np.sort(starts), ends, "right")
    pairs, owners = [], []
    for outer in np.flatnonzero(n_earlier == 0).tolist():
        for train, test in _held_out(splits.train(outer), starts[outer], time, shares):
            pairs.append((train, target.labelled(test)))
            owners.append(outer)
    inner = Splits.of(pairs, splits.n_samples)

    def training_rows(outer: int) -> IntArray:
        earlier = len(inner.tests.values) + np.flatnonzero(tested <= ends[outer])
        if n_earlier[outer] >= len(shares):
            return earlier
        owner = owners[-1] if n_earlier[outer] else outer
        return np.append(inner.tests.places(np.flatnonzero(np.equal(owners, owner))), earlier)

    return Nesting(inner, training_rows, "earlier folds")


def _held_out(
    train: IntArray, start: int, time: Timeline, shares: Sequence[float]
) -> list[tuple[IntArray, IntArray]]:
    """Split off the latest training rows, after as long a gap as lies before the rank ``start``."""
    train = np.sort(train)
    ranks = time.ranks[train]
    firsts = sorted({int(np.sort(ranks)[-max(int(len(train) * share), 1)]) for share in shares})
    skipped, pairs = start - ranks.max() - 1, []
    for first, stop in itertools.pairwise([*firsts, start]):
        kept = train[ranks < (time.training_stop(first) if time.gap else first - skipped)]
        if len(kept):
            pairs.append((kept, train[(ranks >= first) & (ranks < stop)]))
    if not pairs:
        raise ValueError("The first split trains on too few rows to nest a stack in; start later.")
    return pairs


def _strata(contents: ResultContents) -> Array:
    """Return each sample's class as a number, or zeros if there are no classes to balance."""
    target = contents.target
    if not target.is_single_label:
        return np.zeros(contents.splits.n_samples, int)
    # Numbered by first appearance, so that the names of the classes do not count.
    return np.asarray(pd.factorize(np.where(target.is_labelled, target.codes, -1))[0])


def _stratified_folds(units: Array, strata: Array, n_folds: int) -> IntArray:
    """Return a fold for each row, keeping each unit (a sample or a group) whole.

    The units are shuffled, sorted by stratum, and assigned to the folds in turn.
    """
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(0).random(len(first_rows)), strata[first_rows]))
    folds: IntArray = (np.argsort(order) % n_folds)[unit_of_row]
    return folds
