"""Answers the candidates that are one linear model, each without another one of the columns.

One Gram matrix per split serves them all, as in a backward step of a selection. A candidate that is
unsure on any split is left to real fits.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter

import numpy as np
from sklearn.linear_model import LinearRegression

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.core.dataset import Target
from dcv.core.model import final_step
from dcv.core.outcome import Origin, Outcome
from dcv.fitting.job import Job, RoundPart, needs_fitted_model
from dcv.fitting.refit import Refit, methods_to_call
from dcv.fitting.scores import finished
from dcv.fitting.workload import WorkerState, Workload
from dcv.shortcuts.base import TOLERANCE, NoShortcut
from dcv.shortcuts.base.subsets import SubsetFits
from dcv.shortcuts.parsing.step_keys import grouped
from dcv.shortcuts.run.subset_scores import class_response, has_sure_labels, has_sure_ranks
from dcv.shortcuts.run.subset_solvers import SubsetSolvers, quietly

_FEWEST_CANDIDATES = 4  # fewer would not repay the audit
_MOST_VALUES = 2**26


def without_one_column(
    workload: Workload, round: RoundPart, models: Sequence[int]
) -> Iterator[Outcome]:
    """Yield an outcome on all the round's splits, for each of these models that can have one."""
    known = workload.models
    on_columns = [at for at in models if known[at].columns and not known[at].constant_columns]
    if round.target_order is not None or not round.splits.tests.sizes.all():
        return
    for group in grouped(on_columns, lambda at: (id(known[at].estimator), id(known[at].params))):
        columns = np.unique(np.concatenate([known[at].columns or () for at in group]))
        dropped = {at: np.setdiff1d(columns, known[at].columns or ()) for at in group}
        single = {at: int(each[0]) for at, each in dropped.items() if len(each) == 1}
        is_small = len(single) * len(round.splits.tests.values) <= _MOST_VALUES
        if len(single) >= _FEWEST_CANDIDATES and is_small:
            with suppress(NoShortcut):
                yield from _outcomes(workload, round, columns, single)


def _outcomes(
    workload: Workload, round: RoundPart, columns: IntArray, dropped: dict[int, int]
) -> list[Outcome]:
    """``dropped`` has, for each model, the one of ``columns`` that it lacks."""
    started, first, splits = perf_counter(), next(iter(dropped)), round.splits
    if needs_fitted_model(workload, first, round.outputs):
        raise NoShortcut("the fitted models are needed")
    whole = replace(workload.models[first], columns=None)
    # Never a looser level: the whole model, with which these are compared, is a plain fit.
    solvers = SubsetSolvers(replace(workload, models=[whole]), splits, "exact")
    changed, target = np.array(list(dropped.values())), workload.data.target
    with quietly():
        by_split = [solvers.changing(at, columns, changed, False) for at in range(len(splits))]
        solvers.audit()
        is_sure = np.all([_is_sure(fits, target) for fits in by_split], axis=0)
    values = np.concatenate([fits.values for fits in by_split], axis=1)
    seconds = np.full(len(splits), (perf_counter() - started) / len(dropped) / len(splits))
    state, outcomes = WorkerState(replace(workload, on_arrival=tuple)), []
    for at, model in enumerate(dropped):
        if is_sure[at]:
            fits = SubsetFits(values[at : at + 1], np.zeros(1))
            methods = methods_to_call(state, model, round.outputs, whole.estimator)
            responses = {each: _response(fits, each, whole.estimator, target) for each in methods}
            parts = splits.numbers, seconds, 0 * seconds, Origin.SHORTCUT, responses
            outcome = Outcome(model, round.number, *parts)
            outcomes.append(finished(state, Job(Refit(model), round), outcome))
    return outcomes


def _is_sure(fits: SubsetFits, target: Target) -> BoolArray:
    is_close = fits.errors <= TOLERANCE
    return (
        is_close & has_sure_labels(fits) & has_sure_ranks(fits) if target.has_classes else is_close
    )


def _response(fits: SubsetFits, method: str, estimator: object, target: Target) -> Array:
    """Return the response of the one subset in ``fits``, in the shape that a fit gives."""
    if target.has_classes:
        return np.asarray(class_response(fits, method, target)[0])
    keeps_column = np.ndim(target.y) > 1 and type(final_step(estimator)) is LinearRegression
    return fits.values[0] if keeps_column or target.values.ndim > 1 else fits.values[0, :, 0]
