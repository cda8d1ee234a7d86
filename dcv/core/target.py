"""What the models predict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.core.rows import dense, take_rows

Task = Literal["classification", "regression", "other"]


@dataclass(frozen=True, eq=False)
class Target:
    """``y`` as the user gave it, and the views of it that scoring needs."""

    y: Any
    task: Task

    @cached_property
    def values(self) -> Array:
        """``y`` as a dense array; a single column is flattened."""
        values = dense(self.y)
        return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values

    @property
    def has_classes(self) -> bool:
        return self.task == "classification" and self.y is not None

    @property
    def is_single_label(self) -> bool:
        return self.has_classes and self.values.ndim == 1

    @cached_property
    def classes_by_output(self) -> list[Array]:
        return [np.unique(column) for column in self.values.reshape(len(self.values), -1).T]

    @property
    def classes(self) -> Any:
        """The sorted labels of all of ``y``: a list of them for several outputs, or None."""
        if not self.has_classes:
            return None
        return self.classes_by_output[0] if self.is_single_label else self.classes_by_output

    @cached_property
    def codes(self) -> IntArray:
        """For a single label, each sample's position in ``classes``."""
        codes: IntArray = np.searchsorted(self.classes, self.values)
        return codes

    def take(self, rows: IntArray) -> "Target":
        return Target(take_rows(self.y, rows), self.task)
