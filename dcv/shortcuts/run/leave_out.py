"""Runs a model's step rules and its family's solver on a worker, in place of refits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.model import has_response
from dcv.core.notes import Code, Reason
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Origin, Outcome, Tally
from dcv.core.splits import Splits
from dcv.fitting.fold import target_of
from dcv.fitting.job import Job, PlannerMessage
from dcv.fitting.refit import methods_to_call
from dcv.fitting.responses import votes
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.base.answers import Answer
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.run.solvers import Accuracy, Plan, Solvers, Tables
from dcv.shortcuts.steps.target import TargetFunction


@dataclass(frozen=True, eq=False)
class AuditSample(PlannerMessage):
    """Holds the shortcut's answer on one split, for the audit to check."""

    model: int
    split: int
    risk: float
    responses: Mapping[str, Array]
    accuracy: Accuracy
    new: Mapping[str, Array] | None
    """These are the responses on ``X_new``, if any are to be checked."""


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


@dataclass(frozen=True)
class Remarks(PlannerMessage):
    """Tells the planner how to refit the splits that are left, and why steps left some."""

    converges: bool
    doubt: Reason | None


class Part(NamedTuple):
    """Holds one model's answer on one block of splits."""

    model: int
    block: "Block"
    answer: Answer
    accuracy: Accuracy


@dataclass(frozen=True, eq=False)
class Share(PlannerMessage):
    """Holds what some members of an ensemble add to its responses."""

    parts: Sequence[Part]
    doubt: Reason | None
    seconds: float


@dataclass(frozen=True)
class Shortcut:
    """Answers for models that share a solver. It is silent on the splits that it is unsure of."""

    models: tuple[int, ...]
    piece_size: int
    level: ShortcutLevel
    fewest: int
    """A further fit of the steps and the solver pays for at least so many splits."""
    share: tuple[int, int] = (0, 1)
    """For an ensemble, this says which of how many shares of its members to answer from."""
    pooled: Share | None = None
    """This is the sum of all the shares, which is only to be turned into outcomes."""

    def run(self, state: WorkerState, job: Job) -> list[Outcome | PlannerMessage]:
        started, doubts = perf_counter(), list[Reason]()
        # A warning of ours is not one of the model's. Those come from the audit's fits.
        with catching(), np.errstate(all="ignore"):
            try:
                parts = self.pooled.parts if self.pooled else self._parts(state, job, doubts)
                if self.share[1] > 1:
                    return [Share(list(parts), next(iter(doubts), None), perf_counter() - started)]
                model, target = state.models[self.models[0]], target_of(state, job)
                methods = methods_to_call(state, self.models[0], job.outputs, model.estimator)
                of_new = [each for each in model.methods if has_response(model.estimator, each)]
                sure = [_Sure.of(part, methods, of_new, target) for part in parts]
            except Exception as error:
                return [NotApplicable.of(self.models, error)]
        started -= self.pooled.seconds if self.pooled else 0
        seconds = (perf_counter() - started) / (len(job.splits) * len(self.models))
        doubt = self.pooled.doubt if self.pooled else next(iter(doubts), None)
        remarks = Remarks(any(part.accuracy.converges for part in sure), doubt)
        sure = [part for part in sure if len(part.numbers)]
        joined = (_joined([p for p in sure if p.model == m], job, seconds) for m in self.models)
        return [*filter(None, joined), *_samples(sure), remarks]

    def _parts(self, state: WorkerState, job: Job, doubts: list[Reason]) -> Iterator[Part]:
        solvers = self._solvers(state, job)
        for block in blocks(job.splits):
            for at, answers, accuracy in solvers.answers(block.left_out, doubts):
                own = Block(block.numbers[at], block.left_out[at], block.n_tested)
                for model, answer in zip(self.models, answers, strict=True):
                    yield Part(model, own, answer, accuracy)

    def _solvers(self, state: WorkerState, job: Job) -> Solvers:
        """The rounds of a permutation test share their tables, unless a step reads the target."""
        variant = None if job.round.target_order is None else job.round.number
        key = self.models, self.level, job.outputs.new

        def build() -> Solvers:
            plan = Plan.of(state.workload, self.models, self.level, self.fewest, job.outputs.new)
            function = TargetFunction(plan.first.target_function, target_of(state, job))
            shared = "tables", key, variant if plan.reads_target else None
            tables = state.remember(shared, lambda: Tables(plan, state.data, function))
            return Solvers(plan, tables, function, state.workload.seed, self.share)

        return state.remember(("solvers", key, variant, self.share), build)


@dataclass(frozen=True, eq=False)
class _Sure:
    """Holds the splits of one block on which the shortcut stands by its answer for one model."""

    model: int
    numbers: IntArray
    risk: Array
    responses: Mapping[str, Array]
    """These have the shape (splits, test rows, ...)."""
    accuracy: Accuracy
    chosen: tuple[Mapping[str, Any], ...]
    inner_fits: int
    new: Mapping[str, Tally]
    hardest_new: Mapping[str, Array] | None
    """These are the responses on ``X_new`` of the split with the highest risk."""

    @classmethod
    def of(cls, part: Part, methods: list[str], of_new: Sequence[str], target: Target) -> "_Sure":
        model, block, answer, accuracy = part
        if accuracy.level == "all" and "predict" not in answer.responses:  # all the votes are in
            labels = target.classes[answer.responses["predict_proba"].argmax(axis=2)]
            answer = replace(answer, responses={**answer.responses, "predict": labels})
        if missing := [method for method in methods if method not in answer.responses]:
            raise NoShortcut(f"{missing[0]} is not covered")
        kept = np.flatnonzero(answer.risk < 1)
        risk, new, hardest = answer.risk[kept], {}, None
        responses = {method: answer.responses[method][kept, : block.n_tested] for method in methods}
        if answer.new and len(kept):
            wanted = {m: rows for m, rows in answer.new.items() if m in of_new}
            new = {m: _tally(m, rows[kept], target) for m, rows in wanted.items()}
            hardest = {m: rows[kept[risk.argmax()]].copy() for m, rows in wanted.items()}
        chosen = tuple(answer.chosen[at] for at in kept.tolist()) if answer.chosen else ()
        inner_fits = answer.inner_fits * len(kept)
        numbers = block.numbers[kept]
        return cls(model, numbers, risk, responses, accuracy, chosen, inner_fits, new, hardest)

    def sample(self, position: int) -> AuditSample:
        responses = {method: rows[position].copy() for method, rows in self.responses.items()}
        split, risk = int(self.numbers[position]), float(self.risk[position])
        new = self.hardest_new if position == self.risk.argmax() else None
        return AuditSample(self.model, split, risk, responses, self.accuracy, new)


def _tally(method: str, responses: Array, target: Target) -> Tally:
    """Add up the (splits, rows, ...) of ``X_new`` over the splits."""
    if method == "predict" and target.has_classes:
        cast = votes(responses.reshape(-1, *responses.shape[2:]), target)
        responses = cast.reshape(*responses.shape[:2], *cast.shape[1:])
    total = responses.sum(axis=0, dtype=np.float64)
    return Tally(total, np.zeros_like(total), np.full(total.shape, len(responses), np.int32))


def _joined(parts: list[_Sure], job: Job, seconds_each: float) -> Outcome | None:
    if not parts:
        return None
    numbers = np.concatenate([part.numbers for part in parts])
    seconds = np.full(len(numbers), seconds_each), np.zeros(len(numbers))
    responses = {
        method: np.concatenate([p.responses[method].reshape(-1, *rows.shape[2:]) for p in parts])
        for method, rows in parts[0].responses.items()
    }
    outcome = Outcome(
        parts[0].model, job.round.number, numbers, *seconds, Origin.SHORTCUT, responses
    )
    return replace(
        outcome,
        new={method: reduce(add, (part.new[method] for part in parts)) for method in parts[0].new},
        chosen=tuple(params for part in parts for params in part.chosen),
        inner_fits=sum(part.inner_fits for part in parts),
    )


def _samples(sure: list[_Sure]) -> Iterator[AuditSample]:
    """Yield any model's hardest split, the first model's first and the last model's last."""
    if sure:
        hardest = max(sure, key=lambda part: part.risk.max())
        yield hardest.sample(int(hardest.risk.argmax()))
        first = min((p for p in sure if p.model == sure[0].model), key=lambda p: p.numbers.min())
        yield first.sample(int(first.numbers.argmin()))
        last = max((p for p in sure if p.model == sure[-1].model), key=lambda p: p.numbers.max())
        yield last.sample(int(last.numbers.argmax()))


@dataclass(frozen=True, eq=False)
class Block:
    """Holds splits of one shape. Each row of ``left_out`` begins with that split's test rows."""

    numbers: IntArray
    left_out: IntArray
    n_tested: int


def blocks(splits: Splits) -> Iterator[Block]:
    """Yield the splits that train once on each row that they keep, and test only other rows."""
    left_out = splits.left_out or _left_out(splits)
    shapes = left_out.sizes * (splits.n_samples + 1) + splits.tests.sizes
    for shape in np.unique(shapes):
        size, n_tested = divmod(int(shape), splits.n_samples + 1)
        if 0 < n_tested <= size < splits.n_samples:
            positions = np.flatnonzero(shapes == shape)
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
