"""Predicts a split's test rows again with some columns permuted, for permutation importance.

Each test row gets the values of a *donor* row in those columns. Donors are other test rows where
possible: the model has seen neither, so a useless column does as well with its own values as with
theirs. A training row's values can do worse just because the model has memorised them.

A call of ``predict`` has a large fixed cost, so many permuted copies go into each call.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from dcv.boosters.offsets import offset_for
from dcv.core.arrays import Array, IntArray
from dcv.core.swapping import Swap, swapped_rows
from dcv.core.unpickling import unpickle
from dcv.fitting.fold import Fold
from dcv.fitting.refit import FittedFold, Refit
from dcv.fitting.responses import respond
from dcv.fitting.workload import FoldExtract, WorkerState
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import as_number

# In a smaller stratified test set, the other rows are mostly of the other class.
FEWEST_UNITS = 4
SCORES = "scores"
_VALUES_PER_CALL = 2**24


@dataclass(frozen=True, eq=False)
class Permutations(FoldExtract):
    """Extracts a model's responses, or its scores, with each set of columns permuted in turn.

    There are ``n_sets * n_repeats`` copies of the test rows, in that order. A response has the
    shape (n_test, n_copies, ...). A scorer that takes the model gives ``SCORES``, (1, n_copies).
    """

    sets: Sequence[tuple[int, ...]]
    n_repeats: int
    seed: int
    groups: IntArray | None
    """Each sample's group as a code, if groups are tested whole."""
    draws_from_training: bool
    """Whether donors are always training rows, as in a backtest."""
    methods: tuple[str, ...]
    """The model's own, repeated here so that a store tells extracts of other responses apart."""
    metric: Metric | None
    """The metric, if its scorer takes the model."""

    def __call__(self, on: FittedFold, responses: Mapping[str, Array]) -> dict[str, Array]:
        donors = [self._donors(on.fold, repeat) for repeat in range(self.n_repeats)]
        swaps = [(columns, each) for columns in self.sets for each in donors]
        if self.metric is not None:
            return {SCORES: np.array([[_score(on, self.metric, swap) for swap in swaps]])}
        parts = list(_responses(on, swaps, responses))
        joined = {name: np.concatenate([p[name] for p in parts], axis=1) for name in responses}
        return on.fold.as_split(joined, on.job)

    def _donors(self, fold: Fold, repeat: int) -> IntArray:
        """Draw a donor for each test row. All the sets of columns get the same."""
        random = np.random.default_rng([self.seed, fold.number, repeat])
        units = fold.test if self.groups is None else self.groups[fold.test]
        distinct, units = np.unique(units, return_inverse=True)
        if self.draws_from_training or len(distinct) < FEWEST_UNITS:
            return random.choice(fold.train, len(fold.test))
        return np.asarray(fold.test[_across_units(units, random)])


def _across_units(units: IntArray, random: np.random.Generator) -> IntArray:
    """Return a permutation of positions that takes each to another unit, as far as sizes allow.

    The units are shuffled into a ring, which is turned by at least the largest unit's size.
    """
    n_rows, sizes = len(units), np.bincount(units)
    ring = np.lexsort([random.random(n_rows), random.permutation(len(sizes))[units]])
    least = min(int(sizes.max()), n_rows // 2)
    turned = np.roll(ring, random.integers(least, n_rows - least, endpoint=True))
    return np.asarray(turned[np.argsort(ring)])


def _responses(
    on: FittedFold, swaps: Sequence[Swap], own: Mapping[str, Array]
) -> Iterator[dict[str, Array]]:
    """Yield the responses to a few swaps at a time. ``own`` are those to the test rows alone."""
    ask, size = partial(_respond_to, on, list(own)), _copies_per_call(on.fold)
    start = 0
    if size > 1:
        # A model may look across rows, as a rolling mean does, or need their labels to be unique.
        # So the first call ends in an unchanged copy, which must get the same answers as alone.
        with suppress(Exception):
            first = ask([*swaps[: size - 1], ((), on.fold.test)])
            start = (size - 1) * all(_is_close(first[name][:, -1], own[name]) for name in own)
    if start:
        yield {name: response[:, :-1] for name, response in first.items()}
    step = size if start else 1
    yield from (ask(swaps[at : at + step]) for at in range(start, len(swaps), step))


def _copies_per_call(fold: Fold) -> int:
    """Allow as many rows as the fit had, or more if X and a kernel on them would stay small."""
    n_train, width = len(fold.train), math.prod(getattr(fold.data.X, "shape", ())[1:])
    return max(n_train, _VALUES_PER_CALL // max(n_train, width)) // len(fold.test)


def _respond_to(on: FittedFold, methods: list[str], swaps: Sequence[Swap]) -> dict[str, Array]:
    """Call each method once. The responses have the shape (n_test, n_swaps, ...)."""
    fold, shape = on.fold, (len(swaps), len(on.fold.test))
    X = swapped_rows(fold.data.X, fold.test, swaps)
    offset = offset_for(on.model, np.tile(fold.test, len(swaps)))
    responses = respond(on.fitted, methods, X, fold.target, **offset)
    return {name: r.reshape(*shape, *r.shape[1:]).swapaxes(0, 1) for name, r in responses.items()}


def _is_close(a: Array, b: Array) -> bool:
    """Tell whether two responses are equal but for rounding, which varies with a batch's size."""
    if a.dtype.kind != "f":
        return np.array_equal(a, b)
    rounding = 1000 * np.finfo(a.dtype).eps * np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=rounding, equal_nan=True)


def _score(on: FittedFold, metric: Metric, swap: Swap) -> float:
    fold, rows = on.fold, on.fold.test
    truth = () if fold.target.y is None else (fold.y(rows),)
    X = swapped_rows(fold.data.X, rows, [swap])
    value = metric.scorer(on.fitted, X, *truth, **metric.params.for_rows(rows))
    return as_number(value[metric.name] if isinstance(value, Mapping) else value, metric)


@dataclass(frozen=True)
class KeptFit(Refit):
    """Takes the model that a result has kept of one split, in place of fitting it again."""

    kept: Any = field(compare=False, repr=False)
    """The fitted model, or its pickle once this has been sent, or None if it has no pickle."""

    def fit(self, state: WorkerState, fold: Fold) -> Any:
        if self.kept is None:
            return super().fit(state, fold)
        return unpickle(self.kept) if isinstance(self.kept, bytes) else self.kept

    def __reduce__(self) -> Any:
        # Tasks are plain pickles, and are opened where the user's code may not be.
        with suppress(Exception):
            is_ready = isinstance(self.kept, bytes | None)
            return KeptFit, (self.model, self.kept if is_ready else cloudpickle.dumps(self.kept))
        return KeptFit, (self.model, None)
