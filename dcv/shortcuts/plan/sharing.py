"""Decides which models are fitted together."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from weakref import WeakKeyDictionary

from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

from dcv.core.notes import Code, Reason
from dcv.fitting.job import Outputs, RoundPart, Strategy, needs_fitted_model
from dcv.fitting.refit import Refit
from dcv.fitting.workload import Workload
from dcv.shortcuts.base.family import Path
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
        pipeline.model: Reason(
            Code.NO_SHARED_FIT, f"{parameter}: it cannot serve {needs[pipeline.model]}"
        )
        for parameter, on_path in _grids(
            workload, [pipeline for pipeline in pipelines if needs[pipeline.model]]
        )
        for pipeline in on_path
    }
    pipelines = [
        pipeline.without_paths() if needs[pipeline.model] else pipeline for pipeline in pipelines
    ]
    trees = grouped(pipelines, lambda pipeline: (pipeline.keys[0].path, needs[pipeline.model]))
    strategies: list[tuple[Strategy, list[Reason]]] = []
    for piece in _spread(workload, [sorted(tree) for tree in trees], slots, len(round.splits)):
        first = piece[0].model
        strategy = SharedSteps(tuple(piece), bool(needs[first])) if len(piece) > 1 else Refit(first)
        notes = [*_shared_by(workload, piece), *(missed.get(pipeline.model) for pipeline in piece)]
        strategies.append((strategy, list(filter(None, notes))))
    return strategies


def _need(workload: Workload, model: int, outputs: Outputs) -> str | None:
    """Say what is wanted that responses, on whichever rows, cannot give."""
    scores = outputs.scores or outputs.train_scores
    rest = replace(outputs, scores=scores, train_scores=False, new=False)
    return needs_fitted_model(workload, model, rest)


def _spread(
    workload: Workload, trees: list[list[StepKeys]], slots: int, n_splits: int
) -> list[list[StepKeys]]:
    """Cut trees apart: readily where that repeats only cheap steps, else to occupy every slot."""
    if slots == 1:
        return trees
    per_split = slots / max(n_splits, 1)
    pieces = _cut(
        trees,
        lambda pipeline: _first_expensive_step(workload, pipeline),
        _TASKS_PER_SLOT * per_split,
    )
    return _cut(pieces, lambda pipeline: pipeline.keys[-1].path, per_split)


def _cut(
    trees: list[list[StepKeys]], unit: Callable[[StepKeys], Hashable], wanted: float
) -> list[list[StepKeys]]:
    """Make about ``wanted`` even pieces or more, without parting the pipelines of a unit."""
    units_by_tree = [grouped(tree, unit) for tree in trees]
    total, pieces = sum(map(len, units_by_tree)), []
    for units in units_by_tree:
        count = min(len(units), ceil(wanted * len(units) / total))
        for at in range(count):
            part = units[at * len(units) // count : (at + 1) * len(units) // count]
            pieces.append([pipeline for pipelines in part for pipeline in pipelines])
    return pieces


def _first_expensive_step(workload: Workload, pipeline: StepKeys) -> int:
    steps = steps_of(workload.models[pipeline.model].estimator) if len(pipeline.keys) > 1 else []
    for key, step in zip(pipeline.keys[:-1], steps, strict=False):
        if type(step.estimator) not in _CHEAP_STEPS:
            return key.path
    return pipeline.keys[-1].path


def _grids(workload: Workload, pipelines: list[StepKeys]) -> Iterator[tuple[str, list[StepKeys]]]:
    """Yield each parameter in which alone a step of some pipelines differs, and those."""
    places = [(pipeline, depth) for pipeline in pipelines for depth in range(len(pipeline.keys))]
    for on_path in grouped(places, lambda place: place[0].keys[place[1]].path):
        first, depth = on_path[0]
        if any(pipeline.keys[depth] != first.keys[depth] for pipeline, _ in on_path):
            step = steps_of(workload.models[first.model].estimator)[depth]
            yield find(Path, step.estimator).parameter, [pipeline for pipeline, _ in on_path]


def _shared_by(workload: Workload, pipelines: list[StepKeys]) -> Iterator[Reason]:
    if len({pipeline.keys[0] for pipeline in pipelines}) < len(pipelines):
        yield Reason(Code.SHARED_STEPS)
    for parameter, _ in _grids(workload, pipelines):
        yield Reason(Code.SHARED_FIT, parameter)
