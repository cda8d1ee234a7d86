"""Splits as matrices of the rows that they leave out of training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dcv.core.arrays import IntArray, Ragged
from dcv.core.splits import Splits


@dataclass(frozen=True, eq=False)
class Block:
    """Splits of one shape. Each row of ``left_out`` begins with that split's test rows."""

    numbers: IntArray
    left_out: IntArray
    n_tested: int


def blocks(splits: Splits, block_size: Callable[[int], int]) -> Iterator[Block]:
    """The splits that train once on each row they do not leave out, and test others only."""
    left_out = splits.tests if splits.trains_on_the_rest else _left_out(splits)
    shapes = left_out.sizes * (splits.n_samples + 1) + splits.tests.sizes
    for shape in np.unique(shapes):
        size, n_tested = divmod(int(shape), splits.n_samples + 1)
        if not 0 < n_tested <= size < splits.n_samples:
            continue
        alike, step = np.flatnonzero(shapes == shape), block_size(size)
        for start in range(0, len(alike), step):
            positions = alike[start : start + step]
            rows = left_out.values[left_out.offsets[positions, None] + np.arange(size)]
            yield Block(splits.numbers[positions], rows.astype(np.intp), n_tested)


def _left_out(splits: Splits) -> Ragged:
    """Empty for a split that uses a row twice, as a bootstrap does."""
    items = []
    for train, test in splits:
        uses = np.bincount(np.concatenate([train, test]), minlength=splits.n_samples)
        unused = np.flatnonzero(uses == 0)
        items.append(np.concatenate([test, unused]) if uses.max() == 1 else test[:0])
    return Ragged.of(items)
