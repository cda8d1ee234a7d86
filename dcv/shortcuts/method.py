"""What a worker runs in place of refits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.core.outcome import Origin, Outcome
from dcv.fitting.fold import target_of
from dcv.fitting.job import Job, PlannerMessage
from dcv.fitting.refit import methods_to_call
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.answers import SINGLE_TOLERANCE, TOLERANCE, Answer
from dcv.shortcuts.blocks import Block, blocks
from dcv.shortcuts.family import Family, Solver
from dcv.shortcuts.moments import remaining
from dcv.shortcuts.parameters import NoShortcut
from dcv.shortcuts.problem import Features, Problem
from dcv.shortcuts.recipe import Recipe

# How closely scikit-learn's own solvers can be made to converge.
_SOLVER_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Claim(PlannerMessage):
    """What the shortcut says of one split, for the audit to check."""

    model: int
    split: int
    risk: float
    responses: Mapping[str, Array]
    scale: Array
    tolerance: float


@dataclass(frozen=True)
class Refusal(PlannerMessage):
    """The data turned out not to suit the shortcut."""

    reason: str


@dataclass(frozen=True, eq=False)
class _Prepared:
    problem: Problem
    solver: Solver
    tolerance: float


@dataclass(frozen=True)
class Shortcut:
    """Answers for models that share a solver. It is silent on the splits that it is unsure of."""

    models: tuple[int, ...]
    chunk_size: int

    def run(self, state: WorkerState, job: Job) -> list[Outcome | PlannerMessage]:
        started = perf_counter()
        # A warning of ours is not one of the model's. Those come from the audit's fits.
        with catching(()), np.errstate(all="ignore"):
            variant = None if job.round.target_order is None else job.round.number
            key = "solver", self.models, variant
            prepared = state.remember(key, lambda: self._prepare(state, job))
            if isinstance(prepared, Refusal):
                return [prepared]
            try:
                sure = self._answer(state, job, prepared)
            except Exception as error:
                return [_refusal(error)]
        seconds = (perf_counter() - started) / (len(job.splits) * len(self.models))
        outcomes = [part.outcome(job, seconds) for part in sure]
        return [*outcomes, *_claims(sure, prepared)]

    def _prepare(self, state: WorkerState, job: Job) -> _Prepared | Refusal:
        try:
            recipes, features = state.remember(
                ("features", self.models), lambda: self._features(state)
            )
            estimators = [recipe.estimator for recipe in recipes]
            problem = Problem(features, target_of(state, job), estimators)
            family = recipes[0].family
            return _Prepared(problem, family.solver(problem), _tolerance(family, problem))
        except Exception as error:
            return _refusal(error)

    def _features(self, state: WorkerState) -> tuple[list[Recipe], Features]:
        recipes = [Recipe.of(state.workload, model) for model in self.models]
        return recipes, Features(state.data.X, recipes[0].steps)

    def _answer(self, state: WorkerState, job: Job, prepared: _Prepared) -> list["_Sure"]:
        first, problem, solver = self.models[0], prepared.problem, prepared.solver
        methods = methods_to_call(state, first, job.outputs, problem.estimator)
        parts: dict[int, list[_Sure]] = {model: [] for model in self.models}
        for block in blocks(job.splits, solver.block_size):
            is_complete = _keeps_every_class(problem, block.left_out)
            for model, answer in zip(self.models, solver.answer(block.left_out), strict=True):
                parts[model].append(_Sure.of(model, block, answer, methods, is_complete))
        joined = (_Sure.joined(of_model) for of_model in parts.values() if of_model)
        return [part for part in joined if len(part.numbers)]


@dataclass(frozen=True, eq=False)
class _Sure:
    """The splits on which the shortcut stands by its answer for one model."""

    model: int
    numbers: IntArray
    sizes: IntArray
    risk: Array
    responses: Mapping[str, Array]

    @classmethod
    def of(
        cls, model: int, block: Block, answer: Answer, methods: list[str], eligible: Array | bool
    ) -> "_Sure":
        if missing := [method for method in methods if method not in answer.responses]:
            raise NoShortcut(f"{missing[0]} is not covered")
        kept = np.flatnonzero((answer.risk < 1) & eligible)
        tested = {method: answer.responses[method][kept, : block.n_tested] for method in methods}
        responses = {name: rows.reshape(-1, *rows.shape[2:]) for name, rows in tested.items()}
        sizes = np.full(len(kept), block.n_tested)
        return cls(model, block.numbers[kept], sizes, answer.risk[kept], responses)

    @classmethod
    def joined(cls, parts: list["_Sure"]) -> "_Sure":
        return cls(
            parts[0].model,
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.risk for part in parts]),
            {m: np.concatenate([part.responses[m] for part in parts]) for m in parts[0].responses},
        )

    def outcome(self, job: Job, seconds_each: float) -> Outcome:
        seconds = np.full(len(self.numbers), seconds_each), np.zeros(len(self.numbers))
        return Outcome(
            self.model, job.round.number, self.numbers, *seconds, Origin.SHORTCUT, self.responses
        )

    def claim(self, position: int, prepared: _Prepared) -> Claim:
        start = int(self.sizes[:position].sum())
        rows = slice(start, start + int(self.sizes[position]))
        responses = {method: response[rows].copy() for method, response in self.responses.items()}
        split, risk = int(self.numbers[position]), float(self.risk[position])
        return Claim(self.model, split, risk, responses, prepared.problem.scale, prepared.tolerance)


def _claims(sure: list[_Sure], prepared: _Prepared) -> Iterator[Claim]:
    """The hardest split of any model, the first of the first model and the last of the last."""
    if sure:
        hardest = max(sure, key=lambda part: part.risk.max())
        yield hardest.claim(int(hardest.risk.argmax()), prepared)
        yield sure[0].claim(int(sure[0].numbers.argmin()), prepared)
        yield sure[-1].claim(int(sure[-1].numbers.argmax()), prepared)


def _keeps_every_class(problem: Problem, left_out: IntArray) -> Array | bool:
    if not (problem.classifies and problem.target.is_single_label):
        return True
    totals = remaining(problem.class_totals, problem.class_totals_of(left_out))
    return np.asarray(np.isfinite(totals).all(axis=1))


def _tolerance(family: Family, problem: Problem) -> float:
    y_is_single = not problem.classifies and problem.target.values.dtype == np.float32
    if y_is_single or (family.reads_features and problem.features.dtype is np.float32):
        return SINGLE_TOLERANCE
    return TOLERANCE if family.converged is None else _SOLVER_TOLERANCE


def _refusal(error: Exception) -> Refusal:
    """Whatever went wrong, refits will either do without it or fail as the user would expect."""
    is_foreseen = isinstance(error, NoShortcut)
    return Refusal(str(error) if is_foreseen else f"it met a {type(error).__name__}")
