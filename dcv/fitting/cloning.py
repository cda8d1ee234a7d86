"""Makes fresh copies of an estimator, seeded so that scheduling cannot change a result.

An estimator without a seed would draw from its worker's generator, whose state depends on what ran
there before. So each such part gets a seed that depends only on the run's seed, the split and the
part's place in the model.

For a small fit, ``clone`` and the validation of parameters take much of the time. A simple model of
scikit-learn's is therefore copied from a pickle, and not validated again, once it has been fitted.
"""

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

from dcv.boosters.threads import LIBRARIES, open_thread_counts, restore_thread_counts, thread_budget
from dcv.core.parts import Location, follow, holders, is_from, own_params, walk
from dcv.core.splitting import ShuffledFolds, is_unseeded
from dcv.fitting.sklearn_only import is_sklearn_only


class SeededCloner:
    """Clones an estimator, and fills in the seeds and thread counts that the user left open."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self._parts = list(walk(estimator))
        unseeded = {location: part for location, part in self._parts if _lacks_seed(part)}
        # An unknown wrapper may fit many clones of a part, which one number would make all alike.
        self._may_be_cloned = {
            p for p in unseeded if not all(map(_is_sklearn_or_dcv, holders(estimator, p)))
        }
        self.unseeded = [
            location
            for location, part in unseeded.items()
            if location not in self._may_be_cloned or _is_sklearn_or_dcv(part)
        ]
        """The locations of the parts that get a seed."""
        self._n_fitted = 0

    def fresh(self, seed: int, split: int) -> Any:
        """Return an unfitted copy for one split."""
        estimator = (
            pickle.loads(self._pickled) if self._can_skip_validation else clone(self.estimator)
        )
        for location in self.unseeded:
            own = _seed_for(seed, split, location)
            random_state = _ForkingRandomState(own) if location in self._may_be_cloned else own
            _give_seed(follow(estimator, location), random_state)
        if (threads := thread_budget.get()) is not None:
            for location, names in self._open_threads.items():
                follow(estimator, location).set_params(**dict.fromkeys(names, threads))
        return estimator

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Enclose the fit of a fresh copy, whose parameters an earlier fit may have validated."""
        with config_context(skip_parameter_validation=True if self._can_skip_validation else None):
            yield
        self._n_fitted += 1

    @cached_property
    def _open_threads(self) -> dict[Location, dict[str, Any]]:
        return {
            location: own for location, part in self._parts if (own := open_thread_counts(part))
        }

    @property
    def _can_skip_validation(self) -> bool:
        # One fit would show that the parameters are valid. Waiting for two spares the pickling
        # for the candidates of a large grid, which may get no more on this worker.
        return self._n_fitted > 1 and bool(self._pickled)

    @cached_property
    def _pickled(self) -> bytes:
        """A pickled clone, which loads several times as fast as ``clone`` runs, or else no bytes.

        Only a simple model has one: a meta-estimator may set parameters that vary with the data.
        """
        if is_sklearn_only(self.estimator) and _is_simple(estimator := clone(self.estimator)):
            with suppress(pickle.PicklingError, AttributeError):  # it holds a local function
                return pickle.dumps(estimator)
        return b""

    def unseed(self, fitted: Any) -> None:
        """Take back the seeds that ``fresh`` filled in."""
        for location in self.unseeded:
            original = follow(self.estimator, location)
            name = "cv" if _is_seeded_through_cv(original) else "random_state"
            setattr(follow(fitted, location), name, getattr(original, name))

    def release(self, fitted: Any) -> None:
        """Give a model that leaves the worker its own thread settings back."""
        for location, counts in self._open_threads.items():
            restore_thread_counts(follow(fitted, location), counts)


class _ForkingRandomState(np.random.RandomState):
    """Seeds each copy of itself anew, so that clones differ as unseeded clones would."""

    def __deepcopy__(self, memo: Any) -> "_ForkingRandomState":
        return _ForkingRandomState(self.randint(2**31))

    def __reduce__(self) -> Any:
        return np.random.RandomState, (self.randint(2**31),)


def _seed_for(seed: int, split: int, location: Location) -> int:
    """Return a seed that depends only on the run, the split and the parameter's place."""
    digest = hashlib.blake2b(repr((seed, split, location)).encode(), digest_size=4).digest()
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


def _is_sklearn_or_dcv(part: Any) -> bool:
    library = type(part).__module__.partition(".")[0]
    return library in ("sklearn", "dcv") or isinstance(part, Pipeline)


def _lacks_seed(part: Any) -> bool:
    if not hasattr(part, "get_params"):
        return is_unseeded(part)
    if _is_seeded_through_cv(part):
        return True
    if is_from(part, LIBRARIES):  # to a booster, None already means one fixed seed
        return False
    return own_params(part).get("random_state", 0) is None


def _is_seeded_through_cv(part: Any) -> bool:
    """Tell whether this is a TargetEncoder that can be seeded only through its ``cv``."""
    return (
        isinstance(part, TargetEncoder)
        and isinstance(part.cv, int)
        and getattr(part, "random_state", "deprecated") == "deprecated"
        and bool(getattr(part, "shuffle", True))
    )


def _give_seed(part: Any, seed: Any) -> None:
    if _is_seeded_through_cv(part):
        part.cv = ShuffledFolds(part.cv, part.target_type != "continuous", seed)
    elif is_from(part, ("dcv",)) and hasattr(part, "hold_out"):
        # EarlyStopping takes an int as a request for the rows of train_test_split.
        part.random_state = check_random_state(seed)
    else:
        part.random_state = seed
