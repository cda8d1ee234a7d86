"""Answers splits by a family's solver, in place of refits.

A solver knows a split only by the rows that it leaves out of training. So the splits are sorted
into blocks of one shape, each block is answered, and the splits with a risk below 1 become
outcomes. The planner refits the rest, such as a bootstrap, which trains twice on some rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.model import has_response
from dcv.core.notes import Reason
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Origin, Outcome, Tally
from dcv.core.splits import Splits
from dcv.fitting.fold import target_of
from dcv.fitting.job import Job, PlannerMessage
from dcv.fitting.refit import methods_to_call
from dcv.fitting.responses import votes
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.base import Answer, NoShortcut
from dcv.shortcuts.parsing.pipeline import ParsedPipeline
from dcv.shortcuts.parsing.step_keys import grouped
from dcv.shortcuts.run.messages import Accuracy, AuditSample, NotApplicable, RefitAdvice
from dcv.shortcuts.run.solvers import Plan, Solvers, Tables
from dcv.shortcuts.steps.target import TargetFunction


@dataclass(frozen=True, eq=False)
class Block:
    """Splits that leave out the same number of rows, and test the same number of those."""

    numbers: IntArray
    left_out: IntArray
    """Shape (n_splits, n_left_out). Each split's test rows come first."""
    n_tested: int


class BlockAnswer(NamedTuple):
    """One model's answer on one block."""

    model: int
    block: Block
    answer: Answer
    accuracy: Accuracy


@dataclass(frozen=True, eq=False)
class Share(PlannerMessage):
    """What some members of an ensemble add to its responses."""

    parts: Sequence[BlockAnswer]
    refit_reason: Reason | None
    seconds: float


@dataclass(frozen=True)
class Shortcut:
    """The strategy for models that share a solver. It gives no outcome for a risky split."""

    models: tuple[int, ...]
    piece_size: int
    level: ShortcutLevel
    fewest: int
    """The fewest splits that repay another fit of the steps and another solver."""
    share: tuple[int, int] = (0, 1)
    """For an ensemble, (i, n): return only the ``Share`` of the i-th of n parts of its members."""
    total: Share | None = None
    """The sum of all the shares. If given, it only remains to turn it into outcomes."""

    def run(self, state: WorkerState, job: Job) -> list[Outcome | PlannerMessage]:
        started, reasons = perf_counter(), list[Reason]()
        if self.total:
            started -= self.total.seconds
            reasons += filter(None, [self.total.refit_reason])
        # A solver's warnings are not the model's. Those come from the audit's fits.
        with catching(), np.errstate(all="ignore"):
            try:
                parts = self.total.parts if self.total else self._answers(state, job, reasons)
                if self.share[1] > 1:
                    return [Share(list(parts), next(iter(reasons), None), perf_counter() - started)]
                accepted = self._accepted(state, job, parts)
            except Exception as error:
                return [NotApplicable.of(self.models, error)]
        seconds = (perf_counter() - started) / (len(job.splits) * len(self.models))
        advice = RefitAdvice(any(p.accuracy.converges for p in accepted), next(iter(reasons), None))
        accepted = [part for part in accepted if len(part.numbers)]
        outcomes = (_outcome(own, job, seconds) for own in grouped(accepted, lambda p: p.model))
        return [*outcomes, *_samples(accepted), advice]

    def _answers(
        self, state: WorkerState, job: Job, refit_reasons: list[Reason]
    ) -> Iterator[BlockAnswer]:
        solvers = self._solvers(state, job)
        for block in blocks(job.splits):
            for at, answers, accuracy in solvers.answers(block.left_out, refit_reasons):
                own = Block(block.numbers[at], block.left_out[at], block.n_tested)
                for model, answer in zip(self.models, answers, strict=True):
                    yield BlockAnswer(model, own, answer, accuracy)

    def _accepted(
        self, state: WorkerState, job: Job, parts: Iterable[BlockAnswer]
    ) -> list["_Accepted"]:
        model, target = state.models[self.models[0]], target_of(state, job)
        methods = methods_to_call(state, self.models[0], job.outputs, model.estimator)
        of_new = [each for each in model.methods if has_response(model.estimator, each)]
        return [_Accepted.of(part, methods, of_new, target) for part in parts]

    def _solvers(self, state: WorkerState, job: Job) -> Solvers:
        """Return cached solvers. Permutations share tables too, unless a step reads the target."""
        permutation = None if job.round.target_order is None else job.round.number
        key = self.models, self.level, job.outputs.new

        def build() -> Solvers:
            pipelines = [ParsedPipeline.of(state.workload, model) for model in self.models]
            plan = Plan(pipelines, self.level, self.fewest, job.outputs.new)
            function = TargetFunction(plan.first.target_function, target_of(state, job))
            shared = "tables", key, permutation if plan.reads_target else None
            tables = state.remember(shared, lambda: Tables(plan, state.data, function))
            return Solvers(plan, tables, function, seed=state.workload.seed, share=self.share)

        return state.remember(("solvers", key, permutation, self.share), build)


@dataclass(frozen=True, eq=False)
class _Accepted:
    """One model's answer on those splits of a block whose risk is below 1."""

    model: int
    numbers: IntArray
    risk: Array
    responses: Mapping[str, Array]
    """Shape (n_splits, n_tested, ...)."""
    accuracy: Accuracy
    chosen: tuple[Mapping[str, Any], ...]
    inner_fits: int
    new: Mapping[str, Tally]
    riskiest_new: Mapping[str, Array] | None
    """The responses on ``X_new`` of the split with the highest risk."""

    @classmethod
    def of(
        cls, part: BlockAnswer, methods: list[str], of_new: Sequence[str], target: Target
    ) -> "_Accepted":
        model, block, answer, accuracy = part
        if accuracy.level == "all" and "predict" not in answer.responses:  # all the votes are in
            labels = target.classes[answer.responses["predict_proba"].argmax(axis=2)]
            answer = replace(answer, responses={**answer.responses, "predict": labels})
        if missing := [method for method in methods if method not in answer.responses]:
            raise NoShortcut(f"{missing[0]} is not covered")
        kept = np.flatnonzero(answer.risk < 1)
        risk, new, riskiest = answer.risk[kept], {}, None
        responses = {method: answer.responses[method][kept, : block.n_tested] for method in methods}
        if answer.new and len(kept):
            wanted = {m: rows for m, rows in answer.new.items() if m in of_new}
            new = {m: _tally(m, rows[kept], target) for m, rows in wanted.items()}
            riskiest = {m: rows[kept[risk.argmax()]].copy() for m, rows in wanted.items()}
        chosen = tuple(answer.chosen[at] for at in kept.tolist()) if answer.chosen else ()
        inner_fits = answer.inner_fits * len(kept)
        numbers = block.numbers[kept]
        return cls(model, numbers, risk, responses, accuracy, chosen, inner_fits, new, riskiest)

    def sample(self, position: int) -> AuditSample:
        """Return the answer on one split. Only the riskiest has its responses on ``X_new``."""
        responses = {method: rows[position].copy() for method, rows in self.responses.items()}
        split, risk = int(self.numbers[position]), float(self.risk[position])
        new = self.riskiest_new if position == self.risk.argmax() else None
        return AuditSample(self.model, split, risk, responses, self.accuracy, new)


def _tally(method: str, responses: Array, target: Target) -> Tally:
    """Add up responses on ``X_new``, of the shape (n_splits, n_new, ...), over the splits."""
    if method == "predict" and target.has_classes:
        cast = votes(responses.reshape(-1, *responses.shape[2:]), target)
        responses = cast.reshape(*responses.shape[:2], *cast.shape[1:])
    total = responses.sum(axis=0, dtype=np.float64)
    return Tally(total, np.zeros_like(total), np.full(total.shape, len(responses), np.int32))


def _outcome(parts: list[_Accepted], job: Job, seconds_each: float) -> Outcome:
    """Join the parts of one model."""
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


def _samples(parts: list[_Accepted]) -> Iterator[AuditSample]:
    """Yield any model's riskiest split, the first model's first and the last model's last."""
    if parts:
        riskiest = max(parts, key=lambda part: part.risk.max())
        yield riskiest.sample(int(riskiest.risk.argmax()))
        first = min((p for p in parts if p.model == parts[0].model), key=lambda p: p.numbers.min())
        yield first.sample(int(first.numbers.argmin()))
        last = max((p for p in parts if p.model == parts[-1].model), key=lambda p: p.numbers.max())
        yield last.sample(int(last.numbers.argmax()))


def blocks(splits: Splits) -> Iterator[Block]:
    """Sort into blocks the splits that train on no row twice, and test only other rows."""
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
