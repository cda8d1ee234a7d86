"""Makes fresh copies of an estimator, seeded so that scheduling cannot change a result."""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import check_random_state

from dcv.boosters.threads import LIBRARIES, open_thread_counts, thread_budget
from dcv.core.parts import Path, follow, holders, is_from, walk
from dcv.core.splitting import ShuffledFolds, is_unseeded
from dcv.fitting.sklearn_only import is_sklearn_only


class SeededCloner:
    """Clones an estimator, and fills in the seeds and thread counts that the user left open."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self._parts = list(walk(estimator))
        unseeded = {path: part for path, part in self._parts if _lacks_seed(part)}
        # An unknown wrapper may fit many clones of a part, which one number would make all alike.
        self._cloned = {p for p in unseeded if not all(map(_is_known, holders(estimator, p)))}
        self.unseeded = [
            path for path, part in unseeded.items() if path not in self._cloned or _is_known(part)
        ]
        self._n_fitted = 0

    def fresh(self, seed: int, split: int) -> Any:
        """Return an unfitted copy for one split."""
        estimator = pickle.loads(self._pickled) if self._is_proven else clone(self.estimator)
        for path in self.unseeded:
            own = seed_for(seed, split, path)
            _give_seed(follow(estimator, path), _Forking(own) if path in self._cloned else own)
        if (threads := thread_budget.get()) is not None:
            for path, names in self._threads.items():
                follow(estimator, path).set_params(**dict.fromkeys(names, threads))
        return estimator

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Enclose the fit of a fresh copy, whose parameters an earlier fit may have validated."""
        with config_context(skip_parameter_validation=True if self._is_proven else None):
            yield
        self._n_fitted += 1

    @cached_property
    def _threads(self) -> dict[Path, dict[str, Any]]:
        return {path: own for path, part in self._parts if (own := open_thread_counts(part))}

    @property
    def _is_proven(self) -> bool:
        # One fit would do, but a model of a large grid may get no third on this worker.
        return self._n_fitted > 1 and bool(self._pickled)

    @cached_property
    def _pickled(self) -> bytes:
        """Pickle a clone of a simple model, since that loads several times as fast as one is made.

        Other models give nothing. A meta-estimator may set parameters that vary with the data.
        """
        if is_sklearn_only(self.estimator) and _is_simple(estimator := clone(self.estimator)):
            with suppress(pickle.PicklingError, AttributeError):  # it holds a local function
                return pickle.dumps(estimator)
        return b""

    def unseed(self, fitted: Any) -> None:
        """Take back the seeds that ``fresh`` filled in."""
        for path in self.unseeded:
            original = follow(self.estimator, path)
            name = "cv" if _shuffles_without_seed(original) else "random_state"
            setattr(follow(fitted, path), name, getattr(original, name))

    def release(self, fitted: Any) -> None:
        """Give a model that leaves the worker its own thread settings back."""
        for path, own in self._threads.items():
            part = follow(fitted, path)
            if is_from(part, ("catboost",)):  # it refuses set_params once it is fitted
                part._init_params.pop("thread_count", None)
            else:
                part.set_params(**own)


class _Forking(np.random.RandomState):
    """Gives each of its copies other numbers, as the copies of an unseeded estimator get."""

    def __deepcopy__(self, memo: Any) -> "_Forking":
        return _Forking(self.randint(2**31))

    def __reduce__(self) -> Any:
        return np.random.RandomState, (self.randint(2**31),)


def seed_for(seed: int, split: int, path: Path) -> int:
    """Return a seed that depends only on the run, the split and the parameter's place."""
    digest = hashlib.blake2b(repr((seed, split, path)).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1


def _is_simple(value: Any) -> bool:
    """Tell whether a model holds no private state, and no estimators but a pipeline's steps."""
    if not isinstance(value, BaseEstimator):
        return value is None or value == "passthrough"
    if isinstance(value, FrozenEstimator) or any(name[0] == "_" for name in vars(value)):
        return False
    if type(value) is Pipeline:
        return all(_is_simple(step) for _, step in value.steps)
    return not isinstance(value, MetaEstimatorMixin) and len(list(walk(value))) == 1


def _is_known(part: Any) -> bool:
    library = type(part).__module__.partition(".")[0]
    return library in ("sklearn", "dcv") or isinstance(part, Pipeline)


def _lacks_seed(part: Any) -> bool:
    if not hasattr(part, "get_params"):
        return is_unseeded(part)
    if _shuffles_without_seed(part):
        return True
    if is_from(part, LIBRARIES):
        return False
    return part.get_params(deep=False).get("random_state", 0) is None


def _shuffles_without_seed(part: Any) -> bool:
    """Tell whether this is a TargetEncoder that can be seeded only through its ``cv``."""
    return (
        isinstance(part, TargetEncoder)
        and isinstance(part.cv, int)
        and getattr(part, "random_state", "deprecated") == "deprecated"
        and bool(getattr(part, "shuffle", True))
    )


def _give_seed(part: Any, seed: Any) -> None:
    if _shuffles_without_seed(part):
        part.cv = ShuffledFolds(part.cv, part.target_type != "continuous", seed)
    elif is_from(part, ("dcv",)) and hasattr(part, "hold_out"):  # an int asks for other rows
        part.random_state = check_random_state(seed)
    else:
        part.random_state = seed
