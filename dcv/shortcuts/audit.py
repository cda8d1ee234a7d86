"""Checking what a shortcut claims against a real refit."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from dcv.core.arrays import Array
from dcv.core.model import task_of
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job, PlannerMessage
from dcv.fitting.refit import fit_on
from dcv.fitting.responses import respond
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.converged import converged_responses, noting_stalls
from dcv.shortcuts.method import Claim, Refusal
from dcv.shortcuts.recipe import family_of

_REORDERINGS = 5


@dataclass(frozen=True)
class Verdict(PlannerMessage):
    mismatch: str | None


@dataclass(frozen=True)
class Audit:
    """Refits the split of one claim. The fit's warnings reach the caller as any fit's do."""

    claim: Claim
    group: tuple[int, ...]
    """The models for which the verdict stands."""
    chunk_size = 1

    @property
    def models(self) -> tuple[int, ...]:
        return (self.claim.model,)

    def run(self, state: WorkerState, job: Job) -> list[PlannerMessage]:
        fold = Fold.of(state, job)
        is_iterative = family_of(state.models[self.claim.model]).converged is not None
        try:
            with noting_stalls() if is_iterative else nullcontext(()) as stalls:
                mismatch = self._mismatch(state, fold)
        except (Exception, SystemExit) as error:
            return [Refusal(f"a refit raised {type(error).__name__}")]
        if mismatch and stalls:
            return [Refusal("no refit converges on these rows, so none can check it")]
        return [Verdict(mismatch)]

    def _mismatch(self, state: WorkerState, fold: Fold) -> str | None:
        refitted = self._refit(state, fold)
        classifies = task_of(state.models[self.claim.model].estimator) == "classification"
        for method, real in refitted.items():
            claimed, where = self.claim.responses[method], f"{method} on split {fold.number}"
            if claimed.shape != real.shape:
                return f"{where} has shape {claimed.shape}, and a refit's {real.shape}"
            if classifies and method == "predict":
                if not np.array_equal(claimed, real):
                    return f"{where} gives another label than a refit"
            elif not self._is_close(claimed, real, self._reordered(state, fold, method)):
                return f"{where} is {_distance(claimed, real).max():.2g} from a refit's"
        return None

    def _is_close(self, claimed: Array, real: Array, reordered: Iterator[Array]) -> bool:
        """Within the tolerance, or else within ten times what the order of the rows does."""
        distance = _distance(claimed, real)
        allowed = self.claim.tolerance * np.maximum(self.claim.scale, np.abs(real).max(axis=0))
        if np.all(distance <= allowed):
            return True
        moves = (_distance(other, real).max() for other in islice(reordered, _REORDERINGS))
        return any(np.all(distance <= np.maximum(allowed, 10 * move)) for move in moves)

    def _reordered(self, state: WorkerState, fold: Fold, method: str) -> Iterator[Array]:
        generator = np.random.default_rng(fold.number)
        while True:
            with catching(()):
                shuffled = replace(fold, train=generator.permutation(fold.train))
                response = self._refit(state, shuffled)[method]
            yield response

    def _refit(self, state: WorkerState, fold: Fold) -> Mapping[str, Array]:
        index, methods = self.claim.model, list(self.claim.responses)
        model = state.models[index]
        if family_of(model).converged is not None:
            return converged_responses(state, index, fold, methods)
        fitted = fit_on(state, index, fold)
        return respond(fitted, methods, fold.X(model, fold.test), fold.target)


def _distance(ours: Array, theirs: Array) -> Array:
    return np.asarray(np.abs(ours.astype(np.float64) - theirs))
