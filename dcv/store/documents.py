"""Turn splits and outcomes into documents, and back. The field names are part of the format.

A saved outcome never changes. A later run that restores it saves a *revision*: a small document
that says which of its splits and outputs that run took, and which scores it added.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from dcv.core.arrays import IntArray, Ragged, offsets_of
from dcv.core.outcome import Failure, Origin, Outcome, Tally
from dcv.core.splits import Splits
from dcv.fitting.warning_log import WarningRecord
from dcv.store.codec import pack
from dcv.store.database import Database, address_of

Document = dict[str, Any]

_FAILURE_FIELDS = ("split", "kind", "message", "traceback", "metric", "in_fit", "worker")
_WARNING_FIELDS = ("message", "lineage", "filename", "lineno", "module", "count")
_addresses: WeakKeyDictionary[Splits, str] = WeakKeyDictionary()
_MOST_CHECKSUMS = 1000


def splits_document(splits: Splits) -> Document:
    return {
        "n_samples": splits.n_samples,
        "numbers": splits.numbers,
        "tests": {"values": splits.tests.values, "offsets": splits.tests.offsets},
        "trains": {"values": splits.trains.values, "offsets": splits.trains.offsets},
        "forms": splits.forms,
        "train_limit": splits.train_limit,
    }


def splits_from(document: Document) -> Splits:
    rows: Document = {name: Ragged(**document[name]) for name in ("tests", "trains")}
    return Splits(**document | rows)


def splits_address(splits: Splits) -> str:
    """Return the address that these splits have as a document, without saving them."""
    if splits not in _addresses:
        _addresses[splits] = address_of(pack(splits_document(splits)))
    return _addresses[splits]


def split_checksums(splits: Splits, positions: Sequence[int] | IntArray) -> set[str]:
    """Return a tag ``split:<crc32>`` for each of these splits, or none if they are very many.

    Equal splits have equal tags. They are saved with an outcome, so that a later run on other
    splits can pass it over without reading it.
    """
    if len(positions) > _MOST_CHECKSUMS:
        return set()
    rows = (np.concatenate([splits.tests[at], splits.trains[at]], dtype="<i8") for at in positions)
    return {f"split:{zlib.crc32(each.data):x}" for each in rows}


def put_splits(database: Database, splits: Splits) -> str:
    """Save the splits unless the store has them, and return their address."""
    address = splits_address(splits)
    is_there = database.value("SELECT 1 FROM documents WHERE sha256 = ?", address)
    return address if is_there else database.put(splits_document(splits))


@dataclass(frozen=True, eq=False)
class SavedOutcome:
    """An outcome, with what else a later run has to know of its fits."""

    outcome: Outcome
    sizes: IntArray
    """Number of rows that each split tested, shape (n_splits,)."""
    metrics: list[str]
    """Names of the metrics that were asked for."""
    warnings: list[WarningRecord]

    def document(self) -> Document:
        outcome = self.outcome
        return {
            "splits": outcome.splits,
            "sizes": self.sizes,
            "origin": outcome.origin.name.lower(),
            "fit_seconds": outcome.fit_seconds,
            "score_seconds": outcome.score_seconds,
            "responses": dict(outcome.responses),
            "metrics": self.metrics,
            "scores": dict(outcome.scores),
            "train_scores": dict(outcome.train_scores),
            "new": {
                method: {"total": tally.total, "error": tally.error, "count": tally.count}
                for method, tally in outcome.new.items()
            },
            "extracts": [dict(extract) for extract in outcome.extracts],
            "failures": failure_documents(outcome.failures),
            "warnings": [_fields(caught, _WARNING_FIELDS) for caught in self.warnings],
            "chosen": [{k: _storable(v) for k, v in params.items()} for params in outcome.chosen],
            "inner_fits": outcome.inner_fits,
        }

    @classmethod
    def of(cls, document: Document, model: int, round: int) -> Self:
        """Read a document, as the outcome of this model and round of the current run."""
        outcome = Outcome(
            model,
            round,
            document["splits"],
            document["fit_seconds"],
            document["score_seconds"],
            Origin[document["origin"].upper()],
            responses=document["responses"],
            scores=document["scores"],
            train_scores=document["train_scores"],
            new={method: Tally(**tally) for method, tally in document["new"].items()},
            extracts=tuple(document["extracts"]),
            failures=tuple(Failure(**failure) for failure in document["failures"]),
            chosen=tuple(document.get("chosen", ())),
            inner_fits=document.get("inner_fits", 0),
        )
        warnings = [WarningRecord(**caught) for caught in document["warnings"]]
        return cls(outcome, document["sizes"], document["metrics"], warnings)

    def part(self, at: IntArray) -> Outcome:
        """Return the outcome of the splits at these positions. ``new`` cannot be taken apart."""
        whole, offsets = self.outcome, offsets_of(self.sizes)
        is_whole = len(at) == len(whole.splits)
        rows = slice(None) if is_whole else Ragged(np.empty(0, np.intp), offsets).places(at)
        return replace(
            whole,
            splits=whole.splits[at],
            fit_seconds=whole.fit_seconds[at],
            score_seconds=whole.score_seconds[at],
            responses={method: response[rows] for method, response in whole.responses.items()},
            scores={name: scores[at] for name, scores in whole.scores.items()},
            train_scores={name: scores[at] for name, scores in whole.train_scores.items()},
            extracts=tuple(whole.extracts[i] for i in at) if whole.extracts else (),
            fitted=tuple(whole.fitted[i] for i in at) if whole.fitted else (),
            chosen=tuple(whole.chosen[i] for i in at) if whole.chosen else (),
        )

    def revised(self, revision: Document) -> Outcome:
        """Return the part of the outcome that a later run took, with the scores that it added."""
        part = self.part(revision["positions"])
        return replace(
            part,
            origin=Origin.RESTORED,
            responses={method: part.responses[method] for method in revision["responses"]},
            scores={n: part.scores[n] for n in revision["scores"]} | revision["added_scores"],
            train_scores={name: part.train_scores[name] for name in revision["train_scores"]},
            new=part.new if revision["new"] else {},
            extracts=part.extracts if revision["extracts"] else (),
            failures=tuple(Failure(**failure) for failure in revision["failures"]),
            inner_fits=0,
        )


def failure_documents(failures: Iterable[Failure]) -> list[Document]:
    """Describe failures without their exceptions, which only a pickle could keep."""
    return [_fields(failure, _FAILURE_FIELDS) for failure in failures]


def _storable(value: Any) -> Any:
    """Return a parameter's value, or its text if a store could not hold it."""
    return repr(value) if pack({"value": value}).lost else value


def _fields(record: object, names: tuple[str, ...]) -> Document:
    return {name: getattr(record, name) for name in names}
