"""Finds the rules that cover a model's steps, and the family that covers its estimator.

A model can take a shortcut across splits only if all its parts are covered. The result is a tree:
a ``Leaf`` for each transformer, and ``Branches`` for each ``ColumnTransformer`` or
``FeatureUnion``. Parsing looks at the estimators' parameters, and never at the values of X.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.pipeline import FeatureUnion, Pipeline

from dcv.core.model import Model, final_step
from dcv.core.parts import own_params
from dcv.fitting.workload import Workload
from dcv.inner_splits import InnerSplits
from dcv.shortcuts.base import (
    Family,
    NoShortcut,
    ParamSpec,
    StepRule,
    Variation,
    check_parameters,
    free,
    one_of,
    unset,
)
from dcv.shortcuts.parsing.estimator_keys import Same, key_of
from dcv.shortcuts.parsing.flatten import (
    Step,
    check_fit_params,
    sample_weights,
    steps_of,
    transformers_of,
)
from dcv.shortcuts.registry import find

_ANY_BRANCHES = {
    "transformer_weights": unset,
    "verbose": one_of(False),
    **free("n_jobs verbose_feature_names_out"),
}
_BRANCHING: dict[type, ParamSpec] = {
    ColumnTransformer: {
        **_ANY_BRANCHES,
        **free("force_int_remainder_cols remainder sparse_threshold transformers"),
    },
    FeatureUnion: {**_ANY_BRANCHES, **free("transformer_list")},
}
_TARGET_FUNCTION: ParamSpec = {
    **dict.fromkeys(["func", "inverse_func"], callable),
    "regressor": lambda regressor: regressor is not None,
    "transformer": unset,
    **free("check_inverse"),
}


class Leaf(NamedTuple):
    """One transformer and its rule. ``StepInput`` explains the fields of the same names."""

    rule: StepRule
    step: Any
    weights: Any
    accepted: Variation
    may_keep_empty: bool
    is_inner: bool
    """Whether it is inside a ``TransformedTargetRegressor``, and so sees the changed target."""


class Branches(NamedTuple):
    """A ``ColumnTransformer`` or a ``FeatureUnion``, with the nodes of each branch."""

    step: Any
    branches: Mapping[str, Sequence["Node"]]
    is_inner: bool


Node = Leaf | Branches


@dataclass(frozen=True, eq=False)
class ParsedPipeline:
    """A model whose transformers all have a rule, and whose estimator has a family."""

    family: Family
    nodes: Sequence[Node]
    estimator: Any
    weights: Any
    """The sample weights of the final estimator."""
    target_function: Any
    """The ``TransformedTargetRegressor`` around the estimator, if there is one."""
    key: Hashable
    """Models with equal keys can share a solver."""
    model: Model

    @classmethod
    def of(cls, workload: Workload, index: int) -> Self:
        """Parse a model, or raise ``NoShortcut`` with the first obstacle."""
        model = workload.models[index]
        steps, n_outer, wrapper = _unwrapped(model)
        *before, final = steps
        family = find(Family, final_step(final.estimator))
        if isinstance(final.estimator, Pipeline):
            raise NoShortcut(f"this {type(final.estimator).__name__} is not a plain Pipeline")
        if model.is_pairwise and before:
            raise NoShortcut("steps come before a precomputed kernel")
        if needed := InnerSplits.of(model, workload.data).needed:
            raise NoShortcut(f"the splits inside the model follow the {' and '.join(needed)}")
        check_fit_params(workload, model, steps)
        weights = [sample_weights(model, step) for step in steps]
        if workload.data.counts is not None:
            weights = [workload.data.counts] * len(steps)
        transformers = [step.estimator for step in before]
        given = [(t, weights[at], at >= n_outer) for at, t in enumerate(transformers)]
        nodes = _nodes_before(family, given, final.estimator)
        settings = own_params(final.estimator) | {family.varies: None}
        functions = wrapper and [wrapper.func, wrapper.inverse_func, n_outer]
        key = key_of([type(final.estimator), transformers, settings, functions, model.methods])
        shared = family, key, model.columns, *map(Same, weights)
        return cls(family, nodes, final.estimator, weights[-1], wrapper, shared, model)

    @property
    def setting(self) -> Any:
        """The value of the parameter in which the models of one solver differ."""
        return getattr(self.estimator, self.family.varies or "", 0)

    @property
    def leaves(self) -> list[Leaf]:
        return list(_leaves(self.nodes))


def _unwrapped(model: Model) -> tuple[list[Step], int, Any]:
    """Return all the steps, how many lie outside a ``TransformedTargetRegressor``, and that."""
    *outer, last = steps = steps_of(model.estimator, ignore_memory=True)
    if type(last.estimator) is not TransformedTargetRegressor:
        return steps, len(steps), None
    check_parameters(last.estimator, _TARGET_FUNCTION)
    inner = steps_of(last.estimator.regressor, ignore_memory=True)
    return outer + [s._replace(prefix=last.prefix + s.prefix) for s in inner], len(outer), last[0]


def _nodes_before(
    family: Family, given: Sequence[tuple[Any, Any, bool]], estimator: Any
) -> list[Node]:
    may_keep_empty = family.ignores_empty_columns
    return _nodes(given, family.accepts, estimator, may_keep_empty=may_keep_empty)


def _nodes(
    given: Sequence[tuple[Any, Any, bool]],
    accepted: Variation,
    following: Any,
    *,
    may_keep_empty: bool,
) -> list[Node]:
    """Parse each (step, weights, is_inner), last first: each must know what the next accepts."""
    nodes: list[Node] = []
    for step, weights, is_inner in reversed(given):
        if type(step) in _BRANCHING and weights is None:
            check_parameters(step, _BRANCHING[type(step)])
            branches = {
                name: _nodes(
                    [(t, None, is_inner) for t in own],
                    accepted,
                    following,
                    may_keep_empty=may_keep_empty,
                )
                for name, own in _branches(step)
            }
            nodes.append(Branches(step, branches, is_inner))
            accepted = Variation.NONE
        else:
            rule = _rule(step, weights, accepted, following)
            nodes.append(Leaf(rule, step, weights, accepted, may_keep_empty, is_inner))
            accepted = min(rule.takes, accepted) if rule.makes <= accepted else Variation.NONE
        following, may_keep_empty = step, False
    return nodes[::-1]


def _rule(step: Any, weights: Any, accepted: Variation, following: Any) -> StepRule:
    rule, name = find(StepRule, step), type(step).__name__
    if weights is not None and not rule.takes_weights:
        raise NoShortcut(f"sample weights for {name} are not covered")
    if rule.makes > accepted and not rule.has_few_states:
        raise NoShortcut(f"{name} changes the input of {type(following).__name__} in every split")
    return rule


def _branches(step: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield the name and the transformers of each branch that is not dropped."""
    if isinstance(step, FeatureUnion):
        named = step.transformer_list
    else:
        named = [*step.transformers, ("remainder", step.remainder)]
    try:
        pairs = [(name, branch) for name, branch, *_ in named]
    except (TypeError, ValueError):
        raise NoShortcut(f"this {type(step).__name__} is malformed") from None
    return ((name, transformers_of(branch)) for name, branch in pairs if branch != "drop")


def _leaves(nodes: Sequence[Node]) -> Iterator[Leaf]:
    for node in nodes:
        if isinstance(node, Leaf):
            yield node
        else:
            yield from (leaf for branch in node.branches.values() for leaf in _leaves(branch))
