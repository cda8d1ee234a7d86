"""Runs a family's solver on a worker, in place of refits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.notes import Code, Reason
from dcv.core.outcome import Origin, Outcome
from dcv.core.splits import Splits
from dcv.fitting.fold import target_of
from dcv.fitting.job import Job, PlannerMessage
from dcv.fitting.refit import methods_to_call
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.answers import SINGLE_TOLERANCE, TOLERANCE, Answer
from dcv.shortcuts.family import Family, Solver
from dcv.shortcuts.moments import remaining
from dcv.shortcuts.parameters import NoShortcut
from dcv.shortcuts.pipeline import ParsedPipeline
from dcv.shortcuts.problem import Features, Problem

# How closely scikit-learn's own solvers can be made to converge.
_SOLVER_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class AuditSample(PlannerMessage):
    """Holds the shortcut's answer on one split, for the audit to check."""

    model: int
    split: int
    risk: float
    responses: Mapping[str, Array]
    scale: Array
    tolerance: float
    converges: bool
    """If so, it is to equal a fully converged refit."""


@dataclass(frozen=True)
class NotApplicable(PlannerMessage):
    """Tells the planner that a shortcut or a path has failed these models, and why."""

    models: tuple[int, ...]
    reason: Reason

    @classmethod
    def of(cls, models: tuple[int, ...], error: Exception) -> "NotApplicable":
        if isinstance(error, NoShortcut):
            return cls(models, error.reason)
        if isinstance(error, np.linalg.LinAlgError):
            return cls(models, Reason(Code.NOT_COVERED, "a matrix is singular or not finite"))
        first_line = str(error).partition("\n")[0]
        return cls(models, Reason(Code.RAISED, f"{type(error).__name__}: {first_line}"))


@dataclass(frozen=True, eq=False)
class _Prepared:
    problem: Problem
    family: Family
    solver: Solver


@dataclass(frozen=True)
class Shortcut:
    """Answers for models that share a solver. It is silent on the splits that it is unsure of."""

    models: tuple[int, ...]
    chunk_size: int

    def run(self, state: WorkerState, job: Job) -> list[Outcome | PlannerMessage]:
        started = perf_counter()
        # A warning of ours is not one of the model's. Those come from the audit's fits.
        with catching(), np.errstate(all="ignore"):
            variant = None if job.round.target_order is None else job.round.number
            key = "solver", self.models, variant
            prepared = state.remember(key, lambda: self._prepare(state, job))
            if isinstance(prepared, NotApplicable):
                return [prepared]
            try:
                sure = self._answer(state, job, prepared)
            except Exception as error:
                return [NotApplicable.of(self.models, error)]
        seconds = (perf_counter() - started) / (len(job.splits) * len(self.models))
        outcomes = [part.outcome(job, seconds) for part in sure]
        return [*outcomes, *_samples(sure, prepared)]

    def _prepare(self, state: WorkerState, job: Job) -> _Prepared | NotApplicable:
        try:
            pipelines, features = state.remember(
                ("features", self.models), lambda: self._features(state)
            )
            estimators = [parsed.estimator for parsed in pipelines]
            problem = Problem(features, target_of(state, job), estimators)
            family = pipelines[0].family
            return _Prepared(problem, family, family.solver(problem))
        except Exception as error:
            return NotApplicable.of(self.models, error)

    def _features(self, state: WorkerState) -> tuple[list[ParsedPipeline], Features]:
        pipelines = [ParsedPipeline.of(state.workload, model) for model in self.models]
        return pipelines, pipelines[0].features(state.data.X)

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
    """Holds the splits on which the shortcut stands by its answer for one model."""

    model: int
    numbers: IntArray
    sizes: IntArray
    risk: Array
    responses: Mapping[str, Array]

    @classmethod
    def of(
        cls, model: int, block: "Block", answer: Answer, methods: list[str], eligible: Array | bool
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

    def sample(self, position: int, prepared: _Prepared) -> AuditSample:
        start = int(self.sizes[:position].sum())
        rows = slice(start, start + int(self.sizes[position]))
        responses = {method: response[rows].copy() for method, response in self.responses.items()}
        split, risk = int(self.numbers[position]), float(self.risk[position])
        family, problem = prepared.family, prepared.problem
        limits = problem.scale, _tolerance(family, problem), family.converged is not None
        return AuditSample(self.model, split, risk, responses, *limits)


def _samples(sure: list[_Sure], prepared: _Prepared) -> Iterator[AuditSample]:
    """Yield any model's hardest split, the first model's first and the last model's last."""
    if sure:
        hardest = max(sure, key=lambda part: part.risk.max())
        yield hardest.sample(int(hardest.risk.argmax()), prepared)
        yield sure[0].sample(int(sure[0].numbers.argmin()), prepared)
        yield sure[-1].sample(int(sure[-1].numbers.argmax()), prepared)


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


@dataclass(frozen=True, eq=False)
class Block:
    """Holds splits of one shape. Each row of ``left_out`` begins with that split's test rows."""

    numbers: IntArray
    left_out: IntArray
    n_tested: int


def blocks(splits: Splits, block_size: Callable[[int], int]) -> Iterator[Block]:
    """Yield the splits that train once on each row that they keep, and test only other rows."""
    left_out = splits.tests if splits.trains_on_the_rest else _left_out(splits)
    shapes = left_out.sizes * (splits.n_samples + 1) + splits.tests.sizes
    for shape in np.unique(shapes):
        size, n_tested = divmod(int(shape), splits.n_samples + 1)
        if not 0 < n_tested <= size < splits.n_samples:
            continue
        alike, step = np.flatnonzero(shapes == shape), block_size(size)
        for start in range(0, len(alike), step):
            positions = alike[start : start + step]
            rows = left_out.values[left_out.offsets[positions, None] + np.arange(size)]
            yield Block(splits.numbers[positions], rows.astype(np.intp), n_tested)


def _left_out(splits: Splits) -> Ragged:
    """List each split's unused and tested rows; none if it uses a row twice, as bootstraps do."""
    items = []
    for train, test in splits:
        uses = np.bincount(np.concatenate([train, test]), minlength=splits.n_samples)
        unused = np.flatnonzero(uses == 0)
        items.append(np.concatenate([test, unused]) if uses.max() == 1 else test[:0])
    return Ragged.of(items)
