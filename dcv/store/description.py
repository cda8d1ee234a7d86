"""Describe a run's settings, models, metrics and samples, as documents for its header.

Models and splitters are written as text, so that reading a store needs none of their code.
"""

import inspect
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from dcv.core.arrays import FloatArray
from dcv.core.model import Model
from dcv.core.optional_pandas import pd
from dcv.core.parts import own_params, walk
from dcv.core.rows import dense, index_of
from dcv.fitting.workload import Workload
from dcv.scoring.metric import Metric
from dcv.store.code_hash import core_versions
from dcv.store.documents import Document
from dcv.store.fingerprint import fingerprint_or_none

_Formatter = Callable[[Any], str]

_MOST_ITEMS = 30
_LONGEST_TEXT = 200
# These say where and how loudly a model runs, and an address may hold a password.
_HIDDEN_PARAMETERS = {"client", "store", "progress", "n_jobs", "verbose", "memory", "pre_dispatch"}


def describe_run(workload: Workload, shortcuts: str) -> Document:
    """Return what all the models of a run have in common."""
    shape = list(getattr(workload.data.X, "shape", ()))
    return {
        "versions": core_versions() | {"python": platform.python_version()},
        "seed": workload.seed,
        "shortcuts": shortcuts,
        "n_features": int(shape[1]) if len(shape) == 2 else None,
    }


def describe_model(model: Model) -> Document:
    """Return a model's call as text, and the versions of the libraries of its parts."""
    parts = [part for _, part in walk(model.estimator)]
    libraries = {type(part).__module__.partition(".")[0] for part in parts}
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {
        "estimator": as_text(model.estimator),
        "fit_arguments": model.params.names,
        "has_search": any(_is_search(part) for part in parts),
        "libraries": {name: str(versions[name]) for name in sorted(libraries) if versions[name]},
    }


def describe_models_and_metrics(workload: Workload) -> Document:
    """Describe the caller's own models, and their metrics.

    A model with metrics of its own is a candidate of a nested search, and is left out.
    """
    own = [at for at, model in enumerate(workload.models) if not model.metrics]
    by_metric = zip(*map(workload.metrics_for, own), strict=True)
    return {
        "models": [describe_model(workload.models[at]) for at in own],
        "metrics": [_describe_metric(forms, _score_weights(workload)) for forms in by_metric],
    }


def _describe_metric(forms: Sequence[Metric], weights: FloatArray | None) -> Document:
    """Describe a metric. It has a form for each model, since each has its own ``score``."""
    first = forms[0]
    scorers = {id(form.scorer): form.scorer for form in forms}
    own_weights = first.params.per_row.get("sample_weight")
    is_standard = (
        len({form.standard for form in forms}) == 1
        and not first.params.fixed
        and first.params.per_row.keys() <= {"sample_weight"}
        and np.array_equal(own_weights, weights)  # type: ignore[arg-type]
    )
    limits = min(f.info.limits[0] for f in forms), max(f.info.limits[1] for f in forms)
    return {
        "name": first.name,
        "standard": first.standard if is_standard else None,
        "methods": list(first.methods),
        "limits": [str(float(limit)) for limit in limits],  # JSON has no infinity
        "fingerprint": fingerprint_or_none(*scorers.values(), first.params),
    }


def _score_weights(workload: Workload) -> FloatArray | None:
    weights = workload.metrics[0].params.per_row.get("sample_weight")
    return None if weights is None else np.asarray(weights, np.float64)


def describe_samples(workload: Workload) -> Document:
    """Return what a loaded result needs to know of the rows. X is not saved."""
    data = workload.data
    return {
        "task": data.target.task,
        **({"is_partly_labelled": True} if data.target.is_partly_labelled else {}),
        "y": _storable_target(data.y),
        "groups": None if data.groups is None else dense(data.groups),
        "score_weights": _score_weights(workload),
        "index": data.index,
        "new_index": index_of(data.X_new),
        "time": data.time and data.time.values,
        "periods": data.time and data.time.periods,
    }


def _storable_target(y: Any) -> Any:
    is_kept = y is None or isinstance(y, pd.DataFrame | pd.Series) or sparse.issparse(y)
    return y if is_kept else dense(y)


def as_text(value: Any, within: tuple[Any, ...] = ()) -> str:
    """Write a value as its call, with every argument that differs from its default.

    ``repr`` would cut a long pipeline short, and gives only an address for some models.
    ``within`` holds the values that contain this one, since a value may contain itself.
    """
    if any(value is outer for outer in within):
        return "..."
    inner = partial(as_text, within=(*within, value))
    if isinstance(value, type) or inspect.isroutine(value) or isinstance(value, np.ufunc):
        return str(getattr(value, "__name__", "function"))
    if isinstance(value, np.generic):
        return inner(value.item()) if value.dtype.kind in "biufU" else str(value)
    if hasattr(value, "get_params") or hasattr(value, "get_n_splits"):
        return _call(type(value).__name__, (), _changed_parameters(value), inner)
    if hasattr(value, "rvs") and hasattr(value, "dist"):  # a distribution of SciPy's
        return _call(value.dist.name, value.args, value.kwds, inner)
    if isinstance(value, Mapping | list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return _collection(value, inner)
    text = " ".join(repr(value).split())
    return type(value).__name__ if " at 0x" in text or len(text) > _LONGEST_TEXT else text


def _collection(items: Any, write: _Formatter) -> str:
    if len(items) > _MOST_ITEMS or getattr(items, "size", 0) > _MOST_ITEMS:
        return f"<{len(items):,} entries>"
    if isinstance(items, Mapping):
        return f"{{{', '.join(f'{write(k)}: {write(v)}' for k, v in items.items())}}}"
    return ("({})" if isinstance(items, tuple) else "[{}]").format(", ".join(map(write, items)))


def _call(name: str, args: tuple[Any, ...], keywords: Mapping[str, Any], write: _Formatter) -> str:
    named = (f"{key}={write(value)}" for key, value in keywords.items())
    return f"{name}({', '.join([*map(write, args), *named])})"


def _changed_parameters(value: Any) -> dict[str, Any]:
    """Return the arguments of an estimator or a splitter that differ from their defaults."""
    kind: type = type(value)
    defaults = _defaults(kind)
    if hasattr(value, "get_params"):
        given = own_params(value)
    else:  # a splitter; the repeated ones keep some of their arguments in a dict
        kept = getattr(value, "cvargs", {}) | getattr(value, "__dict__", {})
        given = {name: kept[name] for name in defaults if name in kept}
    return {
        name: own
        for name, own in given.items()
        if name not in _HIDDEN_PARAMETERS and not _is_default(own, defaults.get(name))
    }


def _is_default(value: Any, default: Any) -> bool:
    is_plain = type(value) is type(default) and isinstance(value, str | float | int | tuple)
    return value is default or (is_plain and repr(value) == repr(default))


@lru_cache(maxsize=256)
def _defaults(cls: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(cls).parameters.items()}


def _is_search(part: Any) -> bool:
    return hasattr(part, "param_grid") or hasattr(part, "param_distributions")
