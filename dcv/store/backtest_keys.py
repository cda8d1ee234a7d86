"""Fingerprint the rows of each split, so that a backtest can grow without losing its old fits.

An ordinary fit is saved under the fingerprint of all the data, which one new row changes. A
backtest's key leaves the data out. Each of its outcomes instead has a tag ``rows:<fingerprint>``
for each of its splits, which covers the split's number and the content of its rows, wherever in the
data they lie.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dcv.boosters.offsets import offset_for
from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.optional_pandas import pd
from dcv.core.remote import on_driver
from dcv.core.rows import dense, index_of, take_rows
from dcv.core.splits import Splits
from dcv.inner_splits import InnerSplits
from dcv.store.fingerprint import Fingerprinter

# Growing training sets begin alike, so they are hashed in blocks, and each block only once.
_ROWS_PER_BLOCK = 4096


def per_row_inputs(model: Model, data: Dataset) -> list[Any]:
    """Return what a model's fits get for each training row, beside X and y."""
    params = sorted(model.params.per_row.items())
    return [*(values for _, values in params), *InnerSplits.of(model, data).needed.values()]


class BacktestTags:
    """Computes the tag of each split of one data set."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._block_hashes: dict[tuple[int, bytes], str] = {}
        self._last: tuple[Splits, dict[tuple[int, ...], list[str]]] | None = None

    def tags(self, model: Model, splits: Splits) -> list[str]:
        """Return a tag for each of the splits. Models with the same inputs share the work."""
        inputs = per_row_inputs(model, self.data)
        if self._last is None or self._last[0] is not splits:
            self._last = splits, {}
        known, key = self._last[1], (model.is_pairwise, *map(id, inputs))
        if key not in known:
            known[key] = [
                self._tag(int(number), train, test, inputs, model)
                for number, (train, test) in zip(splits.numbers, splits, strict=True)
            ]
        return known[key]

    def _tag(
        self, number: int, train: IntArray, test: IntArray, inputs: Sequence[Any], model: Model
    ) -> str:
        data, train = self.data, self.data.for_fit(train)
        X = on_driver(data.X, "the store, which knows the fits of a backtest by their rows")
        trained = [self._hashes(part, train) for part in (X, data.y, *inputs)]
        tested = [self._hashes(part, test) for part in (X, data.y)]
        # Predictions also depend on the test rows' offset, and on the order in which they come.
        order = None if data.time is None else np.argsort(data.time.sort_keys[test], kind="stable")
        tested.append([Fingerprinter()(order, *map(dense, offset_for(model, test).values()))])
        # The number seeds the fit. In a kernel, the positions choose the columns.
        return "rows:" + Fingerprinter()(
            number, trained, tested, train if model.is_pairwise else None
        )

    def _hashes(self, part: Any, rows: IntArray) -> list[str]:
        """Return a hash for each block of these rows of X, y or another per-row input."""
        hashes = []
        for block in np.split(rows, range(_ROWS_PER_BLOCK, len(rows), _ROWS_PER_BLOCK)):
            key = id(part), hashlib.sha256(block.tobytes()).digest()
            if key not in self._block_hashes:
                self._block_hashes[key] = Fingerprinter()(
                    _without_row_numbers(take_rows(part, block))
                )
            hashes.append(self._block_hashes[key])
        return hashes


def _without_row_numbers(part: Any) -> Any:
    """Drop an index that only numbers the rows, since rows added in the middle renumber them."""
    index = index_of(part)
    is_numbering = index is not None and index.name is None and pd.api.types.is_integer_dtype(index)
    return part.reset_index(drop=True) if is_numbering else part
