"""Remembers the splits and the seed that the first unseeded call on a target drew."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

from dcv.core.dataset import Dataset
from dcv.core.options import StorePath
from dcv.core.splits import Splits
from dcv.store.database import Database, Unavailable
from dcv.store.documents import Document, splits_document, splits_from
from dcv.store.fingerprint import Fingerprinter, NoFingerprint
from dcv.store.keys import target_key


class SavedRandomness:
    """Repeats the first call's draw. What cannot be fingerprinted or saved is drawn afresh."""

    def __init__(self, path: StorePath, y: Any) -> None:
        self._path, self._y = path, y

    def for_any_target(self) -> "SavedRandomness":
        return SavedRandomness(self._path, None)

    def seed(self, draw: Callable[[], int]) -> int:
        return int(self._first("seed", lambda: {"seed": draw()})["seed"])

    def splits(
        self,
        splitter: Any,
        data: Dataset,
        params: Mapping[str, Any] | None,
        draw: Callable[[], Splits],
    ) -> Splits:
        # scikit-learn's splitters only count the rows of X, so feature sets can share splits.
        X = None if type(splitter).__module__.startswith("sklearn.") else data.X
        inputs = splitter, data.n_samples, X, data.groups, sorted((params or {}).items())
        return splits_from(self._first(inputs, lambda: splits_document(draw())))

    def _first(self, inputs: Any, draw: Callable[[], Document]) -> Document:
        target, drawn = target_key(self._y), None
        with (
            suppress(NoFingerprint, Unavailable),
            closing(Database(self._path, create=True)) as database,
        ):
            key = Fingerprinter()(target, inputs)
            with database.reading():
                kept = _kept(database, key)
            if kept or target is None:
                return kept or draw()
            drawn = draw()
            with database.writing():
                if kept := _kept(database, key):  # another driver was quicker
                    return kept
                database.insert("draws", key=key, target=target, document=database.put(drawn))
        return drawn or draw()


def _kept(database: Database, key: str) -> Document | None:
    address = database.value("SELECT document FROM draws WHERE key = ?", key)
    return None if address is None else dict(database.get(address))
