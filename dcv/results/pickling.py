"""The form in which a ``Result`` is pickled: a version number, and dicts that name no class.

Each of dcv's objects becomes a dict of its fields, tagged with its kind. The classes can thus move
or be renamed, and only ``_KINDS`` has to follow. The user's own data, estimators and scorers are
left to pickle.

The kinds and the names of the fields are the format, so a release that changes them raises
``VERSION``. A new field needs a default, which older pickles then get. To rename or drop a field,
convert in ``_from_dict``.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from dcv.core.arrays import Ragged
from dcv.core.dataset import Dataset, Target
from dcv.core.model import Model, Params
from dcv.core.options import RunOptions
from dcv.core.outcome import Failure, Tally
from dcv.core.pairs import LeavePairOut
from dcv.core.random_splits import RepeatedGroupKFold
from dcv.core.remote import RemoteRows
from dcv.core.sorted_targets import InterleavedFolds
from dcv.core.splits import Splits
from dcv.core.splitting import ShuffledFolds
from dcv.core.time_splits import ForwardSplit
from dcv.core.timeline import Timeline
from dcv.engine.record import Record
from dcv.fitting.warning_log import WarningFilter
from dcv.fitting.workload import Workload
from dcv.results.contents import ResultContents, RunInputs
from dcv.scoring.metric import AbsentScorer, Metric

VERSION = 2

_TAG = "dcv:kind"
_KINDS: dict[str, type] = {
    "contents": ResultContents,
    "inputs": RunInputs,
    "record": Record,
    "failure": Failure,
    "tally": Tally,
    "target": Target,
    "dataset": Dataset,
    "timeline": Timeline,
    "splits": Splits,
    "forward split": ForwardSplit,
    "ragged": Ragged,
    "shuffled folds": ShuffledFolds,
    "interleaved folds": InterleavedFolds,
    "repeated group folds": RepeatedGroupKFold,
    "leave pair out": LeavePairOut,
    "metric": Metric,
    "absent scorer": AbsentScorer,
    "model": Model,
    "params": Params,
    "workload": Workload,
    "options": RunOptions,
    "warning filter": WarningFilter,
}
_KIND_OF = {cls: kind for kind, cls in _KINDS.items()}
_OWN_SCORE = Metric.of(None).scorer


def to_plain(contents: ResultContents) -> tuple[int, Any]:
    """Return the format's version, and the contents as nested dicts."""
    return VERSION, _convert_nested(contents, _is_ours, _to_dict, {})


def from_plain(version: int, plain: Any) -> ResultContents:
    """Rebuild the contents from what ``to_plain`` returned, in this or an earlier version."""
    if version > VERSION:
        raise ValueError(
            f"This Result was pickled in format {version}, by a newer dcv; upgrade dcv to open it."
        )
    contents: ResultContents = _convert_nested(plain, _is_tagged, _from_dict, {})
    return contents


Convert = Callable[[Any], Any]


def _convert_nested(
    value: Any, is_wanted: Convert, convert: Callable[[Any, Convert], Any], seen: dict[int, Any]
) -> Any:
    """Apply ``convert`` to the objects in ``value`` that ``is_wanted`` picks, at any depth.

    ``seen`` holds the converted ones by id, so that a shared object, such as the splits, stays
    shared.
    """

    def inner(part: Any) -> Any:
        return _convert_nested(part, is_wanted, convert, seen)

    if is_wanted(value):
        if id(value) not in seen:
            seen[id(value)] = convert(value, inner)
        return seen[id(value)]
    # dcv's containers hold one kind throughout. The user's, which may be huge, are not entered.
    if type(value) is dict and is_wanted(next(iter(value.values()), None)):
        return {key: inner(part) for key, part in value.items()}
    if type(value) in (list, tuple) and value and is_wanted(value[0]):
        return type(value)(map(inner, value))
    return value


def _is_ours(value: Any) -> bool:
    return type(value) in _KIND_OF or value is _OWN_SCORE


def _is_tagged(value: Any) -> bool:
    return type(value) is dict and _TAG in value


def _to_dict(value: Any, inner: Convert) -> dict[str, Any] | None:
    if isinstance(value, RunInputs) and isinstance(value.workload.data.X, RemoteRows):
        return None  # the result then stands as one that was loaded from a store
    if value is _OWN_SCORE:
        return {_TAG: "own score"}
    state = value.__getstate__() or {}
    if hasattr(value, "__dataclass_fields__"):  # leave out what a cached property holds
        state = {field.name: state[field.name] for field in fields(value) if field.name in state}
    return {_TAG: _KIND_OF[type(value)]} | {name: inner(part) for name, part in state.items()}


def _from_dict(plain: dict[str, Any], inner: Convert) -> Any:
    if plain[_TAG] == "own score":
        return _OWN_SCORE
    cls = _KINDS[plain[_TAG]]
    state = {name: inner(part) for name, part in plain.items() if name != _TAG}
    if cls is not Record:
        return cls(**state)
    record = Record.__new__(Record)
    record.__setstate__(state)
    return record
