"""Remember the splits and the seed that the first unseeded call on a target drew.

A second call would otherwise shuffle anew, match no saved fit, and so could never resume.
"""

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
    """Repeats the first call's choices. What cannot be fingerprinted or saved is drawn afresh."""

    def __init__(self, path: StorePath, y: Any) -> None:
        self._path, self._y = path, y

    def for_any_target(self) -> "SavedRandomness":
        """Return the choices that all targets share, for a backtest, whose y grows."""
        return SavedRandomness(self._path, None)

    def seed(self, draw: Callable[[], int]) -> int:
        return int(self._saved_or_drawn("seed", lambda: {"seed": draw()})["seed"])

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
        return splits_from(self._saved_or_drawn(inputs, lambda: splits_document(draw())))

    def _saved_or_drawn(self, inputs: Any, draw: Callable[[], Document]) -> Document:
        """Return the document saved for these inputs, or else draw one and save it."""
        target, drawn = target_key(self._y), None
        with (
            suppress(NoFingerprint, Unavailable),
            closing(Database(self._path, create=True)) as database,
        ):
            key = Fingerprinter()(target, inputs)
            with database.reading():
                saved = _saved(database, key)
            if saved or target is None:
                return saved or draw()
            drawn = draw()
            with database.writing():
                if saved := _saved(database, key):  # another driver was quicker
                    return saved
                database.insert("draws", key=key, target=target, document=database.put(drawn))
        return drawn or draw()


def _saved(database: Database, key: str) -> Document | None:
    address = database.value("SELECT document FROM draws WHERE key = ?", key)
    return None if address is None else dict(database.get(address))
