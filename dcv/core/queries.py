"""Holds the query of each row of a ranking problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dcv.core.arrays import Array, IntArray


@dataclass(frozen=True, eq=False)
class Queries:
    """Holds each row's query. It is sliced by row like an array, so it can be a fit argument."""

    ids: Array
    """Each row's query, shape (n_rows,)."""
    name: str
    """The argument of the ranker's ``fit`` that takes them: "qid", "group" or "group_id"."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __getitem__(self, key: Any) -> "Queries":
        return Queries(self.ids[key], self.name)

    @property
    def runs(self) -> IntArray:
        """For each row, the number of its run of consecutive rows with the same query, from 0."""
        return np.cumsum(np.r_[0, self.ids[1:] != self.ids[:-1]])

    def members(self) -> list[IntArray]:
        """Return the positions of each query's rows."""
        order = np.argsort(self.ids, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self[order].runs)) + 1)

    def argument(self) -> Array:
        """Return what the ranker takes: sizes as ``group``, and ascending numbers as ``qid``."""
        if self.name == "group":
            return np.bincount(self.runs)
        return self.runs if self.name == "qid" else self.ids
