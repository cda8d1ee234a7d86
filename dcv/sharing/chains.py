"""Models as chains of numbered steps, in which equal numbers mean equal work."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from dcv.core.model import Model, Params
from dcv.fitting.labels import accepting_labels
from dcv.fitting.workload import Workload
from dcv.sharing.families import family_of
from dcv.sharing.identity import Same, key_of
from dcv.sharing.steps import can_take_apart, params_of, steps_of

T = TypeVar("T")


class Link(NamedTuple):
    """A step, together with all that comes before it."""

    kin: int
    """Equal for steps that differ at most in their family's parameter."""
    step: int
    """Equal for steps that are the same. A final step is the same as no other."""


class Chain(NamedTuple):
    links: tuple[Link, ...]
    model: int

    def without_families(self) -> "Chain":
        return Chain(tuple(Link(link.step, link.step) for link in self.links), self.model)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class Numbering:
    """Works out each model's chain once for a run."""

    def __init__(self, workload: Workload) -> None:
        self._models, self._y = workload.models, workload.data.y
        self._is_routing = workload.sklearn_config.get("enable_metadata_routing", False)
        self._numbers: dict[Hashable, int] = {}
        self._chains: dict[int, Chain] = {}

    def chain(self, index: int) -> Chain:
        if index not in self._chains:
            try:
                links = self._links(self._models[index])
            except Exception:  # it cannot be cloned, say: its own fits will report that
                links = ()
            alone = self._number(object())
            self._chains[index] = Chain(links or (Link(alone, alone),), index)
        return self._chains[index]

    def _links(self, model: Model) -> tuple[Link, ...]:
        if not can_take_apart(model) or (self._is_routing and model.params):
            return ()
        # Steps are seeded by their path, and see label codes if the last one needs them.
        is_pipeline = type(model.estimator) is Pipeline
        takes_labels = accepting_labels(model.estimator, self._y) is model.estimator
        before = self._number((is_pipeline, takes_labels, model.is_pairwise))
        steps, links = steps_of(model.estimator), []
        for depth, step in enumerate(steps):
            params, is_final = params_of(model, depth), depth == len(steps) - 1
            place = before, _key_of_params(params), model.methods if is_final else None
            before = self._number(object() if is_final else (place, _key_of_step(step)))
            family = family_of(step, params, is_final)
            kin = self._number((place, _key_of_kin(step, family.parameter))) if family else before
            links.append(Link(kin, before))
        return tuple(links)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _key_of_step(step: Any) -> Hashable:
    return key_of(clone(step, safe=False))


def _key_of_kin(step: Any, parameter: str) -> Hashable:
    member = clone(step)
    setattr(member, parameter, None)
    return parameter, key_of(member)


def _key_of_params(params: Params) -> Hashable:
    return tuple(
        tuple((name, Same(value)) for name, value in part.items())
        for part in (params.per_row, params.fixed)
    )
