"""Which models are fitted together."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from weakref import WeakKeyDictionary

from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

from dcv.core.notes import Code, Note, Reason
from dcv.fitting.job import Outputs, RoundPart, Strategy, needs_fitted_model
from dcv.fitting.refit import Refit
from dcv.fitting.workload import Workload
from dcv.sharing.chains import Chain, Numbering, grouped
from dcv.sharing.families import FAMILIES
from dcv.sharing.steps import is_skipped, steps_of
from dcv.sharing.together import Together

# Repeating one of these costs less than a worker that waits for the last long task.
_CHEAP_STEPS = (MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler)
_TASKS_PER_SLOT = 8

_numberings: WeakKeyDictionary[Workload, Numbering] = WeakKeyDictionary()


def fitting_strategies(
    workload: Workload, round: RoundPart, models: Sequence[int], slots: int
) -> list[tuple[Strategy, Note]]:
    """Methods that cover each of these models once, each with a note on what it shares."""
    if len(models) < 2:
        return [(Refit(model), Note()) for model in models]
    numbering = _numberings.setdefault(workload, Numbering(workload))
    chains = [numbering.chain(model) for model in models]
    needs = {model: _need(workload, model, round.outputs) for model in models}
    missed = {
        chain.model: Reason(
            Code.NO_SHARED_FIT, f"{parameter}: it cannot serve {needs[chain.model]}"
        )
        for parameter, kin in _grids(workload, [chain for chain in chains if needs[chain.model]])
        for chain in kin
    }
    chains = [chain.without_families() if needs[chain.model] else chain for chain in chains]
    trees = grouped(chains, lambda chain: (chain.links[0].kin, needs[chain.model]))
    strategies: list[tuple[Strategy, Note]] = []
    for piece in _spread(workload, [sorted(tree) for tree in trees], slots, len(round.splits)):
        first = piece[0].model
        strategy = Together(tuple(piece), bool(needs[first])) if len(piece) > 1 else Refit(first)
        notes = [*_shared_by(workload, piece), *(missed.get(chain.model) for chain in piece)]
        strategies.append((strategy, Note.of(filter(None, notes))))
    return strategies


def _need(workload: Workload, model: int, outputs: Outputs) -> str | None:
    """What is wanted that responses, on whichever rows, cannot give."""
    scores = outputs.scores or outputs.train_scores
    rest = replace(outputs, scores=scores, train_scores=False, new=False)
    return needs_fitted_model(workload, model, rest)


def _spread(
    workload: Workload, trees: list[list[Chain]], slots: int, n_splits: int
) -> list[list[Chain]]:
    """Cut trees apart: readily where that repeats only cheap steps, else to occupy every slot."""
    if slots == 1:
        return trees
    per_split = slots / max(n_splits, 1)
    pieces = _cut(
        trees, lambda chain: _first_dear_step(workload, chain), _TASKS_PER_SLOT * per_split
    )
    return _cut(pieces, lambda chain: chain.links[-1].kin, per_split)


def _cut(
    trees: list[list[Chain]], unit: Callable[[Chain], Hashable], wanted: float
) -> list[list[Chain]]:
    """About ``wanted`` pieces of even size or more, without parting the chains of a unit."""
    units_by_tree = [grouped(tree, unit) for tree in trees]
    total, pieces = sum(map(len, units_by_tree)), []
    for units in units_by_tree:
        count = min(len(units), ceil(wanted * len(units) / total))
        for at in range(count):
            part = units[at * len(units) // count : (at + 1) * len(units) // count]
            pieces.append([chain for chains in part for chain in chains])
    return pieces


def _first_dear_step(workload: Workload, chain: Chain) -> int:
    steps = steps_of(workload.models[chain.model].estimator) if len(chain.links) > 1 else []
    for link, step in zip(chain.links[:-1], steps, strict=False):
        if not is_skipped(step) and type(step) not in _CHEAP_STEPS:
            return link.kin
    return chain.links[-1].kin


def _grids(workload: Workload, chains: list[Chain]) -> Iterator[tuple[str, list[Chain]]]:
    """Each parameter over which some of these chains have a step in common, with those chains."""
    places = [(chain, depth) for chain in chains for depth in range(len(chain.links))]
    for kin in grouped(places, lambda place: place[0].links[place[1]].kin):
        first, depth = kin[0]
        if any(chain.links[depth] != first.links[depth] for chain, _ in kin):
            step = steps_of(workload.models[first.model].estimator)[depth]
            yield FAMILIES[type(step)].parameter, [chain for chain, _ in kin]


def _shared_by(workload: Workload, chains: list[Chain]) -> Iterator[Reason]:
    if len({chain.links[0] for chain in chains}) < len(chains):
        yield Reason(Code.SHARED_STEPS)
    for parameter, _ in _grids(workload, chains):
        yield Reason(Code.SHARED_FIT, parameter)
