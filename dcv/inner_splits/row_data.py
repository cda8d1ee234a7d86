"""Carries the groups and time of the training rows to the estimators inside a model.

scikit-learn passes such data on only under metadata routing, which changes how every other argument
is passed, and which other libraries' wrappers lack. So it travels on the estimators instead: for
the length of a fit, ``attach`` intercepts a part's ``fit``, and that of each clone made of it.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from dcv.core.arrays import Array, IntArray
from dcv.core.rows import count_rows, dense, row_hashes, take_rows

_FITS = "fit", "fit_transform", "fit_predict", "fit_resample"


@dataclass(frozen=True, eq=False)
class RowData:
    """Holds the groups and the ``Timeline`` of some rows. Either may be None."""

    groups: Any = None
    time: Any = None

    def take(self, rows: IntArray) -> "RowData":
        return RowData(take_rows(self.groups, rows), take_rows(self.time, rows))

    @property
    def by_name(self) -> dict[str, Any]:
        both = {"groups": self.groups, "time": self.time}
        return {name: values for name, values in both.items() if values is not None}

    @cached_property
    def has_shared_groups(self) -> bool:
        """Tell whether a split could cut through a group, and could also avoid it."""
        groups = () if self.groups is None else dense(self.groups).ravel().tolist()
        return 1 < len(set(groups)) < len(groups)

    @property
    def has_several_times(self) -> bool:
        return self.time is not None and len(self.time.moments) > 1

    @cached_property
    def units(self) -> IntArray:
        """Number the rows so that those of the same group and time are equal."""
        columns = [] if self.time is None else [self.time.ranks]
        columns += [] if self.groups is None else [dense(self.groups).ravel()]
        return _numbered(list(zip(*columns, strict=True)))


@dataclass(eq=False)
class Source:
    """Knows the rows of a wrapper's fit, and finds those that the wrapper gives to a part.

    Without ``X``, the part gets all of them, in order. ``subsets`` are the wrapper's training sets.
    """

    holder: str
    rows: RowData
    X: Any = None
    y: Any = None
    subsets: Sequence[IntArray] = ()
    attached: list[Any] | None = None
    """If this is a list, it gathers the parts, which stay intercepted until ``release``."""
    is_resampled: bool = False
    _keys: dict[str, Array] = field(default_factory=dict)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"attached": None}  # a part in another process cannot be released

    def release(self) -> None:
        for part in self.attached or ():
            detach(part)

    def rows_of(self, X: Any, y: Any) -> RowData | None:
        """Return the data of the rows that a part is being fitted on, or None if that is unsure."""
        if self.is_resampled:
            return None
        if self.X is None:
            is_all = all(len(values) == count_rows(X) for values in self.rows.by_name.values())
            return self.rows if is_all else None
        found = self._among_subsets(X, y)
        found = self._row_by_row(X, y) if found is None else found
        return None if found is None else self.rows.take(found)

    def _among_subsets(self, X: Any, y: Any) -> IntArray | None:
        """Recognise a whole set by its y, which may be recoded, and failing that by its X."""
        everything = np.arange(count_rows(self.X) or 0)
        sized = [rows for rows in (everything, *self.subsets) if len(rows) == count_rows(X)]
        alike = [rows for rows in sized if _ranks_alike(take_rows(self.y, rows), y)]
        if len(alike) == 1 or not sized:
            return alike[0] if alike else None
        keys = value_hashes(X)
        same = [rows for rows in alike or sized if np.array_equal(self._key("X")[rows], keys)]
        left = same or alike
        parted = {_numbered(self.rows.units[rows].tolist()).tobytes() for rows in left}
        return left[0] if len(parted) == 1 else None

    def _row_by_row(self, X: Any, y: Any) -> IntArray | None:
        """Look each row up by content. Rows that look the same must share their group and time."""
        of_X = value_hashes(X)
        keys = [(self._key("X"), of_X)]
        if y is not None and self.y is not None:
            of_y = value_hashes(y)
            keys += [(self._key("X") * 31 + self._key("y"), of_X * 31 + of_y)]
            keys += [(self._key("y"), of_y)]
        for ours, theirs in keys:
            distinct, first, codes = np.unique(ours, return_index=True, return_inverse=True)
            unsure = ours[self.rows.units != self.rows.units[first[codes]]]
            if np.isin(theirs, ours).all() and not np.isin(theirs, unsure).any():
                return np.asarray(first[np.searchsorted(distinct, theirs)])
        return None

    def _key(self, name: str) -> Array:
        if name not in self._keys:
            self._keys[name] = value_hashes(getattr(self, name))
        return self._keys[name]


Fit = Callable[[Any, str, Source, Any, Any, dict[str, Any]], Any]
"""It takes a part, the name of the method that was called, the source, X, y and the arguments."""


def attach(part: Any, source: Source, fit: Fit) -> None:
    """Have ``fit`` make the fits of this part, and those of its clones."""
    for method in (*_FITS, "__sklearn_clone__"):
        if method not in _FITS or hasattr(part, method):
            vars(part)[method] = _Intercepted(part, method, source, fit)
    if source.attached is not None:
        source.attached.append(part)


def detach(part: Any) -> None:
    for method in (*_FITS, "__sklearn_clone__"):
        if isinstance(getattr(part, "__dict__", {}).get(method), _Intercepted):
            del vars(part)[method]


@dataclass(eq=False)
class _Intercepted:
    """Stands in for one method of one estimator."""

    part: Any
    method: str
    source: Source
    fit: Fit

    @property
    def __wrapped__(self) -> Any:
        """Show the real signature, in which wrappers look for ``sample_weight``."""
        return getattr(self._bare(), self.method)

    def __call__(self, X: Any = None, y: Any = None, *more: Any, **params: Any) -> Any:
        if self.method not in _FITS:
            attach(twin := clone(self._bare()), self.source, self.fit)
            return twin
        if more:
            names = list(inspect.signature(self.__wrapped__).parameters)[2:]
            params |= dict(zip(names, more, strict=False))
        detach(self.part)
        try:
            return self.fit(self.part, self.method, self.source, X, y, params)
        finally:
            if self.source.attached is not None:  # a wrapper may fit the same object again
                attach(self.part, self.source, self.fit)

    def _bare(self) -> Any:
        bare = object.__new__(type(self.part))
        vars(bare).update(vars(self.part))
        detach(bare)
        return bare


def value_hashes(rows: Any) -> Array:
    """Hash each row by its values, whether they are in a frame or an array, whole or decimal."""
    if sparse.issparse(rows):
        return row_hashes(rows).astype(np.float64).view(np.uint64)
    with suppress(TypeError, ValueError):
        return row_hashes(np.asarray(rows, np.float64))
    return row_hashes(dense(rows) if hasattr(rows, "__array__") else rows)


def _ranks_alike(ours: Any, theirs: Any) -> bool:
    """Tell whether the first column of ``theirs`` orders the rows as some column of ours does."""
    if ours is None or theirs is None:
        return False
    wanted = next(_ranks_by_column(theirs))
    return bool(wanted.any()) and any(np.array_equal(wanted, r) for r in _ranks_by_column(ours))


def _ranks_by_column(y: Any) -> Iterator[IntArray]:
    values = dense(y)
    for column in values.reshape(len(values), -1).T:
        yield np.unique(column, return_inverse=True)[1]


def _numbered(labels: list[Any]) -> IntArray:
    """Number labels by their first appearance."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])
