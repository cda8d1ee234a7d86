"""Chooses inner splits whose predictions train a meta-model without its outer test set."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.errors import warn
from dcv.core.splits import Splits
from dcv.core.timeline import Timeline, follows
from dcv.results.contents import ResultContents
from dcv.results.inference import layout

_MOST_FOLDS_TO_PAIR = 50
_MERGED_FOLDS = 10
_INNER_FOLDS = 5
_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Nesting:
    inner: Splits
    training_rows: Callable[[int], IntArray]
    """This maps an outer split to the rows of the table that train its meta-model.

    The table has the test rows of the inner splits, followed by those of the outer splits.
    """
    description: str


def nest(contents: ResultContents) -> Nesting:
    """Return the cheapest scheme that does not leak on the result's splits."""
    splits = contents.splits
    partitions = layout.partitions(splits)
    if partitions and all(3 <= len(folds) <= _MOST_FOLDS_TO_PAIR for folds in partitions):
        return _pairs_of_folds(splits, partitions)
    if follows(contents.time, splits):
        return _earlier_folds(splits, contents.time or Timeline.of_positions(splits.n_samples))
    if contents.time is None and splits.looks_like_a_backtest:
        warn(
            "The splits look like a backtest, but not in the order of the rows, so the stack is "
            "assessed on inner folds that ignore time. Give evaluate each row's time as time=."
        )
    return _plain(contents)


def fewer_folds(contents: ResultContents) -> Splits | None:
    """Merge the test sets into ten folds if there are too many to pair, or else return None."""
    splits = contents.splits
    most = _MERGED_FOLDS if splits.is_leave_one_out else _MOST_FOLDS_TO_PAIR
    if len(splits) <= most or not splits.trains_on_the_rest or np.any(splits.test_counts != 1):
        return None
    units = np.empty(splits.n_samples, np.intp)
    units[splits.tests.values] = np.repeat(np.arange(len(splits)), splits.tests.sizes)
    return Splits.leave_one_label_out(_dealt(units, _strata(contents), _MERGED_FOLDS))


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


def _plain(contents: ResultContents) -> Nesting:
    """Divide each training set into inner folds, stratified and by group."""
    splits, strata = contents.splits, _strata(contents)
    units = np.arange(splits.n_samples)
    if contents.groups is not None:
        units = np.unique(contents.groups, return_inverse=True)[1].ravel()
    owners = []

    def pairs() -> Iterator[tuple[IntArray, IntArray]]:
        for outer, (train, _) in enumerate(splits):
            folds = _dealt(units[train], strata[train], _INNER_FOLDS)
            if not folds.any():
                raise ValueError(f"Split {outer} trains on one group, too few to nest a stack in.")
            for fold in np.unique(folds):
                owners.append(outer)
                yield train[folds != fold], train[folds == fold]

    inner = Splits.of(pairs(), splits.n_samples)
    return Nesting(
        inner,
        lambda outer: inner.tests.places(np.flatnonzero(np.equal(owners, outer))),
        f"{_INNER_FOLDS} inner folds",
    )


def _earlier_folds(splits: Splits, time: Timeline) -> Nesting:
    """Train each meta-model on the outer predictions up to the end of its training rows.

    A split that has none before it holds out its latest training rows instead.
    """
    tested = time.ranks[splits.tests.values]
    ends = [time.ranks[train].max() for train, _ in splits]
    first = [outer for outer, end in enumerate(ends) if end < tested.min()]
    held_out = (_held_out(train, test, time) for train, test in splits.take(np.array(first)))
    inner = Splits.of(held_out, splits.n_samples)

    def training_rows(outer: int) -> IntArray:
        if outer in first:
            return inner.tests.places(np.array([first.index(outer)]))
        return len(inner.tests.values) + np.flatnonzero(tested <= ends[outer])

    return Nesting(inner, training_rows, "earlier folds")


def _held_out(train: IntArray, test: IntArray, time: Timeline) -> tuple[IntArray, IntArray]:
    """Split off the latest training rows, after as long a gap as the outer split leaves."""
    train = np.sort(train)
    ranks = time.ranks[train]
    first = int(np.sort(ranks)[-max(int(len(train) * _HELD_OUT_SHARE), 1)])
    skipped = time.ranks[test].min() - ranks.max() - 1
    kept = train[ranks < (time.training_stop(first) if time.gap else first - skipped)]
    if not len(kept):
        raise ValueError("The first split trains on too few rows to nest a stack in; start later.")
    return kept, train[ranks >= first]


def _strata(contents: ResultContents) -> Array:
    target = contents.target
    return target.codes if target.is_single_label else np.zeros(contents.splits.n_samples, int)


def _dealt(units: Array, strata: Array, n_folds: int) -> IntArray:
    """Return a fold for each row. Units are shuffled, sorted by class and assigned in turn."""
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(0).random(len(first_rows)), strata[first_rows]))
    folds: IntArray = (np.argsort(order) % n_folds)[unit_of_row]
    return folds
