"""Decides which of the models that need real fits are fitted together.

Models that begin with the same step, or with steps on one path, make one task per split. With few
splits that would leave workers idle, so such groups are cut up again, at the price of repeating
some work: first between grids, and then, for the splits that cannot fill the slots, within them.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from weakref import WeakKeyDictionary

from dcv.core.notes import Code, Reason
from dcv.core.options import ShortcutLevel
from dcv.fitting.job import Job, Outputs, RoundPart, needs_fitted_model
from dcv.fitting.refit import Refit
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import Setting
from dcv.shortcuts.parsing.flatten import steps_of
from dcv.shortcuts.parsing.step_keys import SCALERS, Numbering, StepKeys, grouped
from dcv.shortcuts.run.shared_steps import SharedSteps

_TASKS_PER_SLOT = 8
# After this many waves of tasks, idle slots in one of them hardly matter.
_MOST_WAVES = 8

_numberings: WeakKeyDictionary[Workload, dict[str, Numbering]] = WeakKeyDictionary()


def fitting_jobs(
    workload: Workload, round: RoundPart, models: Sequence[int], slots: int, level: ShortcutLevel
) -> tuple[list[Job], dict[int, list[Reason]]]:
    """Return jobs that cover each of these models once on each split, and what each one shares."""
    if len(models) < 2:
        return [Job(Refit(model), round) for model in models], {}
    numbering = _numberings.setdefault(workload, {}).setdefault(level, Numbering(workload, level))
    pipelines = [numbering.pipeline(model) for model in models]
    needs = {model: _need(workload, model, round.outputs) for model in models}
    missed = {
        each.model: [Reason(Code.NO_SHARED_FIT, f"{names}: it cannot serve {needs[each.model]}")]
        for names, on_grid in _grids(numbering, [each for each in pipelines if needs[each.model]])
        for each in on_grid
    }
    pipelines = [each.without_paths() if needs[each.model] else each for each in pipelines]
    trees = grouped(pipelines, lambda pipeline: (pipeline.keys[0].grid, needs[pipeline.model]))
    groups = _spread(workload, [sorted(tree) for tree in trees], slots, len(round.splits))
    jobs: list[Job] = []
    notes: dict[int, list[Reason]] = {}
    for group, splits in _schedule(numbering, groups, slots, len(round.splits)):
        first, shared = group[0].model, list(_shared_by(numbering, group))
        strategy = SharedSteps(tuple(group), bool(needs[first]), level)
        job = Job(strategy if len(group) > 1 else Refit(first), round)
        jobs.append(job if splits is None else job.part(splits))
        notes |= {each.model: [*shared, *missed.get(each.model, ())] for each in group}
    return jobs, notes


def _need(workload: Workload, model: int, outputs: Outputs) -> str | None:
    """Name an output that needs the fitted model itself, which a path cannot give."""
    scores = outputs.scores or outputs.train_scores
    rest = replace(outputs, scores=scores, train_scores=False, new=False)
    return needs_fitted_model(workload, model, rest)


def _spread(
    workload: Workload, trees: list[list[StepKeys]], slots: int, n_splits: int
) -> list[list[StepKeys]]:
    """Cut trees into many tasks if only scalers repeat, and in any case to fill the slots."""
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
        if type(step.estimator) not in SCALERS:
            return key.grid
    return pipeline.keys[-1].grid


def _schedule(
    numbering: Numbering, groups: list[list[StepKeys]], slots: int, n_splits: int
) -> Iterator[tuple[list[StepKeys], slice | None]]:
    """Yield each job's pipelines, and its splits if not all.

    The splits that do not fill a wave are cut. Their parts come first, so that they run side by
    side and the whole splits stay in step.
    """
    n_odd = n_splits % slots if n_splits < _MOST_WAVES * slots else 0
    if sum(map(len, groups)) * n_splits <= slots:  # nothing is quicker than all the fits at once
        cuts = [_singly(numbering, group) for group in groups]
    else:
        cuts = _cut_grids(numbering, groups, slots / n_odd) if n_odd else [[g] for g in groups]
    odd = slice(n_odd) if n_odd < n_splits else None
    yield from ((part, odd) for parts in cuts if len(parts) > 1 for part in parts)
    for group, parts in zip(groups, cuts, strict=True):
        if len(parts) == 1 or odd:
            yield group, None if len(parts) == 1 else slice(n_odd, None)


def _singly(numbering: Numbering, group: list[StepKeys]) -> list[list[StepKeys]]:
    """Part all the pipelines, but for those whose path gives other answers than separate fits."""

    def unit(pipeline: StepKeys) -> Hashable:
        variant = numbering.variants.get(pipeline.keys[-1])
        if variant is None or variant.path.level == "exact":
            return pipeline
        return pipeline.keys[-1].grid, variant.path.separable(variant.setting)

    return grouped(group, unit)


def _cut_grids(
    numbering: Numbering, groups: list[list[StepKeys]], per_split: float
) -> list[list[list[StepKeys]]]:
    """Return the parts of each group, which are as large as will be no slower than separate fits.

    The unit of work is a chain: candidates of one grid that together cost about one fit.
    """

    def place(pipeline: StepKeys) -> Setting:
        variant = numbering.variants.get(pipeline.keys[-1])
        return variant.path.separable(variant.setting) if variant else ()

    chains = [grouped(group, lambda each: (each.keys[-1].grid, place(each))) for group in groups]
    total, longest = sum(map(len, chains)), max(map(len, chains))
    sizes = (ceil(longest / count) for count in range(1, longest + 1))
    largest = numbering.variants.get(max(chains, key=len)[0][0].keys[-1])
    allowed = (largest.path.gain if largest else 1) * ceil(total / per_split)
    waves = {size: ceil(total / size / per_split) for size in sizes}
    size = next(size for size in waves if size * waves[size] <= allowed)
    return [
        _dealt([(place(c[0]), c) for c in own], ceil(len(own) / size), allowed / waves[size])
        if group[0].keys[-1].grid == group[-1].keys[-1].grid
        else [group]
        for group, own in zip(groups, chains, strict=True)
    ]


def _dealt(
    chains: list[tuple[Setting, list[StepKeys]]], count: int, most: float
) -> list[list[StepKeys]]:
    """Deal a grid into parts of at ``most`` so many chains, by as few of their values as will do.

    Dealing in turn gives each part both quick and slow values of a parameter.
    """
    for depth in range(len(chains[0][0]) + 1):
        units = grouped(chains, lambda chain, depth=depth: chain[0][:depth])  # type: ignore[misc]
        parts = [[chain for unit in units[at::count] for _, chain in unit] for at in range(count)]
        if max(map(len, parts)) <= most:
            break
    return [sorted(each for chain in part for each in chain) for part in parts if part]


def _grids(numbering: Numbering, pipelines: list[StepKeys]) -> Iterator[tuple[str, list[StepKeys]]]:
    """Yield each grid among these pipelines: the parameters that vary, and its pipelines."""
    places = [(key, pipeline) for pipeline in pipelines for key in pipeline.keys]
    for on_grid in grouped(places, lambda place: place[0].grid):
        if len(keys := dict.fromkeys(key for key, _ in on_grid)) > 1:
            first, *others = (numbering.variants[key] for key in keys)
            varied = first.path.varied([variant.setting for variant in (first, *others)])
            varied += sorted({name for other in others for name in other.differences(first)})
            names = " and ".join(dict.fromkeys(varied)) or "equal models"
            yield names, [pipeline for _, pipeline in on_grid]


def _shared_by(numbering: Numbering, pipelines: list[StepKeys]) -> Iterator[Reason]:
    if len({pipeline.keys[0] for pipeline in pipelines}) < len(pipelines):
        yield Reason(Code.SHARED_STEPS)
    for names, _ in _grids(numbering, pipelines):
        yield Reason(Code.SHARED_FIT, names)
