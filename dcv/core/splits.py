"""Holds a fixed set of train and test splits, storing no rows that can be derived.

Listing the training sets of leave-one-out would take quadratic memory. So the test sets lie end to
end in one array, and a training set that is the rest of the rows, or a range, is made when needed.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from dcv.core.arrays import FloatArray, IntArray, Ragged, offsets_of
from dcv.core.limits import Limit

_SPLITS_TO_PROJECT_FROM = 20


class TrainForm(IntEnum):
    """Says how a split's training rows are stored."""

    COMPLEMENT = 0  # every row that is not tested, ascending; nothing is stored
    RANGE = 1  # consecutive rows, stored as (start, stop)
    LISTED = 2  # stored as the splitter gave them, since many models depend on row order
    ALL_BUT = 3  # the complement, less the rows that are stored; only rebalanced splits have it


@dataclass(frozen=True, eq=False)
class Splits:
    """Holds some or all of a run's splits.

    Methods take *positions* in this object. ``numbers`` holds each split's number in the whole
    set, which is what outcomes, seeds and users go by; in the whole set the two are the same.
    """

    n_samples: int
    numbers: IntArray
    tests: Ragged
    """Each split's test rows. Responses have a row for each of ``tests.values``."""
    trains: Ragged
    """What is stored of each split's training rows, which its entry of ``forms`` explains."""
    forms: IntArray
    """Each split's ``TrainForm``, shape (n_splits,)."""
    train_limit: int | None = None
    """For a learning curve, the number of rows to which every training set is cut."""

    @classmethod
    def of(
        cls, pairs: Iterable[tuple[IntArray, IntArray]], n_samples: int, expected: int = 0
    ) -> Self:
        """Compress (train, test) pairs of valid row numbers, one pair at a time.

        ``expected`` is their number, if known, by which too large a set is refused at its start.
        """
        narrow: type[np.integer[Any]] = np.int32 if n_samples < 2**31 else np.int64
        tests, trains, forms, size = [], [], [], 0
        for train, test in pairs:
            form, stored = _compress(train, test, n_samples)
            tests.append(test.astype(narrow))
            trains.append(stored.astype(narrow))
            forms.append(form)
            size += len(test) + len(stored)
            if len(forms) == _SPLITS_TO_PROJECT_FROM:
                Limit.SPLIT_ROWS.check(size * expected // len(forms))
            Limit.SPLIT_ROWS.check(size, is_exact=False)
        numbers = np.arange(len(forms))
        return cls(
            n_samples, numbers, Ragged.of(tests), Ragged.of(trains), np.array(forms, np.int8)
        )

    @classmethod
    def leaving_out(cls, tests: Ragged, n_samples: int) -> Self:
        """Return splits that each train on all the rows outside one of these test sets."""
        count = len(tests)
        forms = np.full(count, TrainForm.COMPLEMENT, np.int8)
        return cls(n_samples, np.arange(count), tests, Ragged.empty(count), forms)

    @classmethod
    def leave_one_label_out(cls, codes: IntArray) -> Self:
        """Return a split for each code in ``0..k-1``, which tests the samples with that code."""
        tests = Ragged(np.argsort(codes, kind="stable"), offsets_of(np.bincount(codes)))
        return cls.leaving_out(tests, len(codes))

    @classmethod
    def refit(cls, n_samples: int, rows: IntArray | None = None) -> Self:
        """Return one split that tests nothing, and trains on these rows or else on all."""
        rows = np.arange(n_samples) if rows is None else rows
        return cls.of([(rows, rows[:0])], n_samples)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[tuple[IntArray, IntArray]]:
        return ((self.train(position), self.test(position)) for position in range(len(self)))

    def test(self, position: int) -> IntArray:
        return self.tests[position]

    def train(self, position: int) -> IntArray:
        form = self.forms[position]
        if form == TrainForm.COMPLEMENT:
            rows = _complement(self.tests[position], self.n_samples)
        elif form == TrainForm.ALL_BUT:
            rows = _complement(np.r_[self.tests[position], self.trains[position]], self.n_samples)
        elif form == TrainForm.RANGE:
            rows = np.arange(*self.trains[position])
        else:
            rows = self.trains[position]
        return rows[: self.train_limit]

    def take(self, positions: IntArray | slice) -> "Splits":
        return Splits(
            self.n_samples,
            self.numbers[positions],
            self.tests.take(positions),
            self.trains.take(positions),
            self.forms[positions],
            self.train_limit,
        )

    def numbered(self, numbers: IntArray) -> "Splits":
        """Return the splits that have these numbers."""
        return self.take(self.positions_of(numbers))

    def positions_of(self, numbers: IntArray | Sequence[int]) -> IntArray:
        return np.searchsorted(self.numbers, numbers)

    def shortened(self, train_size: int) -> "Splits":
        """Return the same splits, each cut to its first ``train_size`` training rows."""
        return replace(self, train_limit=train_size)

    @property
    def train_sizes(self) -> IntArray:
        rest = self.n_samples - self.tests.sizes - self.trains.sizes
        sizes = np.where(self.forms == TrainForm.LISTED, self.trains.sizes, rest)
        ranges = self.forms == TrainForm.RANGE
        starts = self.trains.offsets[:-1][ranges]
        sizes[ranges] = self.trains.values[starts + 1] - self.trains.values[starts]
        return sizes if self.train_limit is None else np.minimum(sizes, self.train_limit)

    @property
    def sampling_order(self) -> IntArray:
        """The positions in the fixed random order in which a pilot or a race takes them."""
        return np.random.RandomState(0).permutation(len(self))

    @property
    def test_counts(self) -> IntArray:
        """Return for each sample how many splits test it."""
        return np.bincount(self.tests.values, minlength=self.n_samples)

    @property
    def trains_on_the_rest(self) -> bool:
        """Tell whether every split trains on all the rows it does not test, in ascending order."""
        return self.train_limit is None and bool(np.all(self.forms == TrainForm.COMPLEMENT))

    @property
    def is_rebalanced(self) -> bool:
        return bool(np.any(self.forms == TrainForm.ALL_BUT))

    @property
    def left_out(self) -> Ragged | None:
        """The rows that each split does not train on, its test rows first.

        It is None unless every split trains on all the other rows in ascending order.
        """
        if self.trains_on_the_rest:
            return self.tests
        if self.train_limit is not None or not self.is_rebalanced:
            return None
        values = np.insert(
            self.tests.values,
            np.repeat(self.tests.offsets[1:], self.trains.sizes),
            self.trains.values,
        )
        return Ragged(values, self.tests.offsets + self.trains.offsets)

    @property
    def is_leave_one_out(self) -> bool:
        return self.trains_on_the_rest and bool(np.all(self.tests.sizes == 1))

    @cached_property
    def is_time_ordered(self) -> bool:
        """Tell whether every split trains only on rows that come before its test rows."""
        return all(len(test) and train.max() < test.min() for train, test in self)

    @cached_property
    def looks_like_a_backtest(self) -> bool:
        """Tell whether the splits walk forward, in whatever order the rows lie.

        They do if some train on what earlier splits tested, and none on what later ones test.
        """
        if self.left_out is not None or self.test_counts.max() > 1:
            return False
        tested_by = np.full(self.n_samples, -1)
        tested_by[self.tests.values] = self.tests.owners
        latest = np.array([tested_by[train].max() for train, _ in self])
        return bool(latest.max() >= 0 and np.all(latest < np.arange(len(self))))

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash that is equal for equal splits, however and wherever they were made."""
        digest = hashlib.sha256(repr((self.n_samples, self.train_limit)).encode())
        tests, trains = self.tests, self.trains
        parts = self.numbers, self.forms, tests.offsets, tests.values, trains.offsets, trains.values
        for part in parts:
            digest.update(len(part).to_bytes(8, "little"))
            digest.update(np.ascontiguousarray(part, dtype="<i8").data)
        return digest.hexdigest()


def entry_weights(samples: IntArray) -> FloatArray:
    """Return one over the number of entries that each entry's sample has, shape (n_entries,).

    An entry is one split's prediction for one sample, and ``samples`` has the sample of each. With
    these weights, each sample counts once.
    """
    if len(samples) and samples.max() > 8 * len(samples):  # a few rows of a large data set
        samples = np.unique(samples, return_inverse=True)[1]
    return np.asarray(1 / np.bincount(samples)[samples])


def _complement(test: IntArray, n_samples: int) -> IntArray:
    kept = np.ones(n_samples, dtype=bool)
    kept[test] = False
    return np.flatnonzero(kept)


def _compress(train: IntArray, test: IntArray, n_samples: int) -> tuple[TrainForm, IntArray]:
    """Return the most compact form of a training set, and the numbers to store for it."""
    if len(train) + len(test) == n_samples and np.array_equal(train, _complement(test, n_samples)):
        return TrainForm.COMPLEMENT, train[:0]
    if len(train) and np.all(np.diff(train) == 1):
        return TrainForm.RANGE, np.array([train[0], train[-1] + 1])
    return TrainForm.LISTED, train
