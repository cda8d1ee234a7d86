"""Decides which of the models that need real fits are fitted together.

Models that begin with the same step, or with steps on one path, make one task per split. With few
splits that would leave workers idle, so such groups are cut up again, at the price of repeating
some steps. The candidates of one grid in the last step always stay together.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from weakref import WeakKeyDictionary

from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

from dcv.core.notes import Code, Reason
from dcv.fitting.job import Outputs, RoundPart, Strategy, needs_fitted_model
from dcv.fitting.refit import Refit
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import Path
from dcv.shortcuts.parsing.flatten import steps_of
from dcv.shortcuts.parsing.step_keys import Numbering, StepKeys, grouped
from dcv.shortcuts.registry import find
from dcv.shortcuts.run.shared_steps import SharedSteps

# Repeating one of these costs less than a worker that waits for the last long task.
_CHEAP_STEPS = (MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler)
_TASKS_PER_SLOT = 8

_numberings: WeakKeyDictionary[Workload, Numbering] = WeakKeyDictionary()


def fitting_strategies(
    workload: Workload, round: RoundPart, models: Sequence[int], slots: int
) -> list[tuple[Strategy, list[Reason]]]:
    """Return strategies that cover each of these models once, and say what each shares."""
    if len(models) < 2:
        return [(Refit(model), []) for model in models]
    numbering = _numberings.setdefault(workload, Numbering(workload))
    pipelines = [numbering.pipeline(model) for model in models]
    needs = {model: _need(workload, model, round.outputs) for model in models}
    missed = {
        each.model: Reason(Code.NO_SHARED_FIT, f"{names}: it cannot serve {needs[each.model]}")
        for names, on_grid in _grids(workload, [each for each in pipelines if needs[each.model]])
        for each in on_grid
    }
    pipelines = [each.without_paths() if needs[each.model] else each for each in pipelines]
    trees = grouped(pipelines, lambda pipeline: (pipeline.keys[0].grid, needs[pipeline.model]))
    strategies: list[tuple[Strategy, list[Reason]]] = []
    for group in _spread(workload, [sorted(tree) for tree in trees], slots, len(round.splits)):
        first = group[0].model
        strategy = SharedSteps(tuple(group), bool(needs[first])) if len(group) > 1 else Refit(first)
        notes = [*_shared_by(workload, group), *(missed.get(pipeline.model) for pipeline in group)]
        strategies.append((strategy, list(filter(None, notes))))
    return strategies


def _need(workload: Workload, model: int, outputs: Outputs) -> str | None:
    """Name an output that needs the fitted model itself, which a path cannot give."""
    scores = outputs.scores or outputs.train_scores
    rest = replace(outputs, scores=scores, train_scores=False, new=False)
    return needs_fitted_model(workload, model, rest)


def _spread(
    workload: Workload, trees: list[list[StepKeys]], slots: int, n_splits: int
) -> list[list[StepKeys]]:
    """Cut trees into many tasks if only cheap steps repeat, and in any case to fill the slots."""
    if slots == 1:
        return trees
    per_split = slots / max(n_splits, 1)
    groups = _cut(
        trees,
        lambda pipeline: _first_expensive_step(workload, pipeline),
        _TASKS_PER_SLOT * per_split,
    )
    return _cut(groups, lambda pipeline: pipeline.keys[-1].grid, per_split)


def _cut(
    trees: list[list[StepKeys]], unit: Callable[[StepKeys], Hashable], wanted: float
) -> list[list[StepKeys]]:
    """Make at least about ``wanted`` even groups. Pipelines with the same ``unit`` stay in one."""
    units_by_tree = [grouped(tree, unit) for tree in trees]
    total, groups = sum(map(len, units_by_tree)), []
    for units in units_by_tree:
        count = min(len(units), ceil(wanted * len(units) / total))
        for at in range(count):
            part = units[at * len(units) // count : (at + 1) * len(units) // count]
            groups.append([pipeline for pipelines in part for pipeline in pipelines])
    return groups


def _first_expensive_step(workload: Workload, pipeline: StepKeys) -> int:
    steps = steps_of(workload.models[pipeline.model].estimator) if len(pipeline.keys) > 1 else []
    for key, step in zip(pipeline.keys[:-1], steps, strict=False):
        if type(step.estimator) not in _CHEAP_STEPS:
            return key.grid
    return pipeline.keys[-1].grid


def _grids(workload: Workload, pipelines: list[StepKeys]) -> Iterator[tuple[str, list[StepKeys]]]:
    """Yield each grid among these pipelines: the parameters that vary, and its pipelines."""
    places = [(pipeline, depth) for pipeline in pipelines for depth in range(len(pipeline.keys))]
    for on_grid in grouped(places, lambda place: place[0].keys[place[1]].grid):
        first, depth = on_grid[0]
        if any(pipeline.keys[depth] != first.keys[depth] for pipeline, _ in on_grid):
            members = [pipeline for pipeline, _ in on_grid]
            steps = [steps_of(workload.models[m.model].estimator)[depth].estimator for m in members]
            path = find(Path, steps[0])
            # Copies of one final step differ in no parameter, but are a grid by their keys.
            varied = path.varied([path.setting(step) for step in steps]) or path.parameters[:1]
            yield " and ".join(varied), members


def _shared_by(workload: Workload, pipelines: list[StepKeys]) -> Iterator[Reason]:
    if len({pipeline.keys[0] for pipeline in pipelines}) < len(pipelines):
        yield Reason(Code.SHARED_STEPS)
    for names, _ in _grids(workload, pipelines):
        yield Reason(Code.SHARED_FIT, names)
