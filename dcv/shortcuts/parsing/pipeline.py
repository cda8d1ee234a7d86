"""Finds the rules that cover a model's steps, and the family that covers its estimator."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.pipeline import FeatureUnion, Pipeline

from dcv.core.model import Model, final_step
from dcv.fitting.workload import Workload
from dcv.inner_splits import InnerSplits
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Variation
from dcv.shortcuts.base.parameters import (
    NoShortcut,
    ParamSpec,
    check_parameters,
    free,
    one_of,
    unset,
)
from dcv.shortcuts.base.step_rule import StepRule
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
    """Holds one transformer. ``StepInput`` explains the fields that it shares."""

    rule: StepRule
    step: Any
    weights: Any
    accepted: Variation
    may_keep_empty: bool
    is_inner: bool
    """If so, it sees the target as a ``TransformedTargetRegressor`` has changed it."""


class Branches(NamedTuple):
    """Holds a ``ColumnTransformer`` or a ``FeatureUnion``, with the nodes of each branch."""

    step: Any
    branches: Mapping[str, Sequence["Node"]]
    is_inner: bool


Node = Leaf | Branches


@dataclass(frozen=True, eq=False)
class ParsedPipeline:
    """Holds a model whose transformers all have a rule, and whose estimator has a family."""

    family: Family
    nodes: Sequence[Node]
    estimator: Any
    weights: Any
    target_function: Any
    """This is the ``TransformedTargetRegressor`` around the estimator, if there is one."""
    key: Hashable
    """Models with equal keys can share a solver."""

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
        settings = final.estimator.get_params(deep=False) | {family.varies: None}
        functions = wrapper and [wrapper.func, wrapper.inverse_func, n_outer]
        key = key_of([type(final.estimator), transformers, settings, functions, model.methods])
        shared = family, key, *map(Same, weights)
        return cls(family, nodes, final.estimator, weights[-1], wrapper, shared)

    @property
    def setting(self) -> Any:
        """This is the value of the parameter in which the models of one solver differ."""
        return getattr(self.estimator, self.family.varies or "", 0)

    @property
    def leaves(self) -> list[Leaf]:
        return list(_leaves(self.nodes))

    def sized(self, size: Size, has_gaps: bool) -> tuple[Size, Cost]:
        """Estimate the size of the job that the steps leave to the family, and the whole cost."""
        varying = [leaf.rule for leaf in self.leaves if 0 < leaf.rule.makes <= leaf.accepted]
        is_scaled = any(rule.makes is Variation.SCALES for rule in varying)
        # An imputer combines columns only if there are gaps, and a polynomial only scaled ones.
        combiners = [rule for rule in varying if rule.makes is Variation.LINEAR_MAPS]
        is_combined = any(
            (is_scaled and rule.takes) or not rule.has_few_states or (has_gaps and not rule.takes)
            for rule in combiners
        )
        steps, columns = _cost(self.nodes, size)
        size = replace(size, columns=columns, scaled=is_scaled, combined=is_combined)
        own = self.family.cost(replace(size, estimator=self.estimator))
        new = size.new * size.outputs * (2 * columns * FLOP + 20 * ELEMENT)
        refit = own.refit + steps.refit + new + size.new * columns * 2 * ELEMENT
        split = own.split + steps.split + size.models * new
        return size, Cost(
            refit, own.setup + steps.setup, split, own.audit and own.audit + steps.refit
        )


def _unwrapped(model: Model) -> tuple[list[Step], int, Any]:
    """List all the steps, and say how many lie outside a ``TransformedTargetRegressor``."""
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
    """Parse (step, weights, is_inner) from the last, as each must know what is accepted behind."""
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


def _cost(nodes: Sequence[Node], size: Size) -> tuple[Cost, int]:
    """Estimate what some steps cost, and how many columns they make."""
    refit = split = 0.0
    for node in nodes:
        if isinstance(node, Leaf):
            refit += CALL / 4 + size.rows * size.columns * node.rule.passes * ELEMENT
            split += node.rule.seconds(size) + size.left_out * size.columns * 10 * ELEMENT
            columns = node.rule.width(node.step, size.columns)
        else:
            parts = [_cost(b, _branch_size(node, name, size)) for name, b in node.branches.items()]
            refit += 2 * CALL + sum(cost.refit for cost, _ in parts)
            split += sum(cost.split for cost, _ in parts)
            columns = sum(width for _, width in parts)
        size = replace(size, columns=max(min(columns, 2**31), 1))
    return Cost(refit, refit, split), size.columns


def _branch_size(node: Branches, name: str, size: Size) -> Size:
    keys = [entry[-1] for entry in getattr(node.step, "transformers", ()) if entry[0] == name]
    if keys and isinstance(keys[0], list):
        return replace(size, columns=min(len(keys[0]), size.columns))
    return replace(size, columns=size.columns // len(node.branches)) if keys else size
