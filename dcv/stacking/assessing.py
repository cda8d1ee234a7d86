"""Estimates how well a stack predicts, without letting its meta-model see the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Unpack

import numpy as np
from sklearn.base import clone

from dcv.core.docstrings import with_shared_text
from dcv.core.errors import counted, term, warn
from dcv.core.notes import Code, Note, Reason
from dcv.core.options import RunKeywords
from dcv.core.outcome import Failure, Outcome, Tally
from dcv.core.rows import take_rows
from dcv.core.splits import Splits
from dcv.engine.notices import warn_failures
from dcv.engine.record import Record
from dcv.engine.run import Run
from dcv.evaluation.running import Evaluation
from dcv.fitting.responses import respond, tallies
from dcv.fitting.warning_log import catching, current_filters
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.result import Result, contents_of
from dcv.stacking.from_result import StackPlan, new_responses
from dcv.stacking.nesting import Nesting, fewer_folds, leak_free_folds, nest
from dcv.stacking.oof_table import OofTable, models_of
from dcv.stacking.training import member_records
from dcv.stacking.weights import MetaTarget
from dcv.store.description import as_text
from dcv.tuning.nested import spread_search

STACK = "stack"


@with_shared_text
def assess_stack(
    result: Result,
    final_estimator: Any = None,
    *,
    passthrough: bool = False,
    models: Sequence[str] | None = None,
    **run_options: Unpack[RunKeywords],
) -> Result:
    """Cross-validate the stack that ``stack`` would fit with the same arguments.

    Scoring a meta-model on the out-of-fold predictions leaks, since the models that made its
    training features saw its test rows. This gives what nested cross-validation gives; on K folds
    it takes K(K-1)/2 further fits of each base model.

    Parameters
    ----------
    result : Result
        It must come from ``evaluate``, or from ``combine`` of such results, since further fits need
        their data and models.
    {meta_model, passthrough, base_models, run_options}

    Returns
    -------
    Result
        The result's models, and one named "stack", on the same splits. Leave-one-out, or more than
        50 folds, has too many pairs of folds: then all are assessed on up to 10, with a warning.

    See Also
    --------
    stack : Fit the stack for use.

    References
    ----------
    {van_der_laan_2007}

    Examples
    --------
    {regression_result}
    >>> dcv.assess_stack(result).summary()[["score", "low", "high"]].round(3)
           score    low   high
    model
    stack  0.482  0.376  0.589
    ridge  0.480  0.381  0.578
    near   0.449  0.314  0.583
    """
    contents = contents_of(result)
    plan = StackPlan.of(contents, final_estimator, passthrough, models, run_options)
    _check_assessable(contents)
    folds = leak_free_folds(contents, plan.spec) or fewer_folds(contents)
    reasons = []
    if folds is not None:
        n_splits = len(contents.splits)
        reasons = [Reason(Code.MERGED_SPLITS, f"{len(folds)} folds, since {n_splits:,}")]
        warn(f"The stack and its base models are assessed {reasons[0]}.")
    nesting = nest(contents if folds is None else replace(contents, splits=folds), plan.spec)
    contents, inner = _further_fits(_with_options(contents, run_options), plan, nesting, folds)
    record = _Assessment(contents, plan).record(nesting, inner)
    method = f"{nesting.description}: {counted(len(nesting.inner), 'further fit')} per model"
    record.note = Note.of([Reason(Code.METHOD, method), *reasons])
    warn_failures(
        [(STACK, f) for f in record.failures],
        len(contents.splits),
        f"See {term('result.failures')}.",
    )
    return Result(replace(contents, records={**contents.records, STACK: record}))


def _with_options(contents: ResultContents, changes: RunKeywords) -> ResultContents:
    """Apply the caller's run options to every run of the result."""

    def updated(inputs: RunInputs) -> RunInputs:
        return replace(inputs, options=inputs.options.updated(**changes))

    parts = tuple(map(updated, contents.parts))
    return replace(contents, inputs=contents.inputs and updated(contents.inputs), parts=parts)


def _further_fits(
    contents: ResultContents, plan: StackPlan, nesting: Nesting, folds: Splits | None
) -> tuple[ResultContents, dict[str, Record]]:
    """Fit the base models on the inner splits, and every model on any new ``folds``.

    Each part of a combined result has its own data, and so its own run.
    """
    inner: dict[str, Record] = {}
    outer: dict[str, Record] = {}
    for part in contents.all_inputs:
        workload = part.for_further_fits() if folds is None else part.workload
        with Run(workload, part.options, spread=spread_search) as run:
            if folds is not None:
                keep = any(contents.records[model.name].fitted for model in part.workload.models)
                again = replace(contents, splits=folds, inputs=part)
                evaluation = Evaluation(run, again, "record", keep_models=keep)
                evaluation.fit()
                outer |= contents_of(evaluation.finish()).records
            inner |= member_records(run, part, plan.columns, nesting.inner)
    if folds is not None:
        contents = replace(contents.only(list(outer)), splits=folds, records=outer, splitter="")
    return contents, inner


def _check_assessable(contents: ResultContents) -> None:
    if STACK in models_of(contents.all_inputs):
        raise ValueError(f"A model is already named {STACK!r}; give it another name in evaluate.")
    if contents.metrics[0].needs_model:
        raise ValueError(
            f"The scorer {contents.metrics[0].name!r} takes the fitted model, and an assessed "
            "stack has only predictions. Give evaluate a metric's name or a make_scorer as its "
            "first."
        )


@dataclass(frozen=True, eq=False)
class _Assessment:
    """Fits a meta-model for each outer split, and gathers its predictions as one more model."""

    contents: ResultContents
    plan: StackPlan

    def record(self, nesting: Nesting, inner: Mapping[str, Record]) -> Record:
        """Return the stack's record. ``inner`` has the base models' records on the inner splits."""
        splits = self.contents.splits
        outer = OofTable.of(self.contents.records, self.plan.columns)
        table = OofTable.of(inner, self.plan.columns) + outer
        causes = [f for record in inner.values() for f in record.failures]
        record = Record(splits)
        record.stack_weights = {}
        with catching(current_filters()) as log:
            for position, number in enumerate(splits.numbers.tolist()):
                train = table.take(nesting.training_rows(position))
                test = outer.take(splits.tests.places(np.array([position])))
                try:
                    _check_answered(train, test, causes)
                    self._add_split(record, train.for_training(self.contents.time), test, number)
                except Exception as error:
                    record.add(Outcome.failed(0, 0, [Failure.of(error, number)]))
        log.repeat()
        # The inner fits are the stack's cost, spread evenly over its splits.
        further = sum(r.fit_seconds.sum() + r.score_seconds.sum() for r in inner.values())
        record.fit_seconds += further / len(splits)
        self._describe(record)
        record.new = self._new() if record.done.any() else {}
        return record

    def _describe(self, record: Record) -> None:
        """Note how to fit this stack again, for ``finalize``, and what it is, for a report."""
        spec, names = self.plan.spec, [column.name for column in self.plan.columns]
        record.stack_arguments = {
            "final_estimator": clone(spec.estimator),
            "passthrough": spec.passthrough,
            "models": names,
        }
        text = (
            f"a stack of {as_text(names)}{' and the features' * spec.passthrough} under "
            f"{as_text(spec.estimator)}, fitted within each training set by nested cross-validation"
        )
        record.description = {"estimator": text, "fit_arguments": []}

    def _new(self) -> dict[str, Tally]:
        """Predict ``X_new`` as ``blend`` does, if every base model has predicted it."""
        contents, plan = self.contents, self.plan
        if not all(contents.records[column.name].new for column in plan.columns):
            return {}
        meta = plan.meta_model(contents)
        X_new = plan.parts[0].workload.data.X_new
        return tallies(new_responses(contents, meta, meta.methods, X_new), contents.target)

    def _add_split(self, record: Record, train: OofTable, test: OofTable, number: int) -> None:
        """Fit a meta-model on ``train``, and record its responses on ``test``."""
        started, target = perf_counter(), self.contents.target
        truth = MetaTarget.of(self.contents, train.samples)
        plan, records = self.plan, self.contents.records
        meta = plan.spec.fit(plan.columns, train.responses, truth, plan.X)
        features = meta.features(
            test.responses, take_rows(plan.X, test.samples) if meta.passthrough else None
        )
        responses = respond(meta.estimator, meta.methods, features, target)
        if all(records[column.name].fitted for column in plan.columns):
            kept = {column.name: records[column.name].fitted[number] for column in meta.columns}
            record.fitted[number] = plan.assembled(meta, kept)
        seconds = np.array([perf_counter() - started])
        record.add(Outcome(0, 0, np.array([number]), seconds, np.zeros(1), responses=responses))
        if record.stack_weights is not None and meta.weights is not None:
            record.stack_weights[number] = meta.weights.to_dict()


def _check_answered(train: OofTable, test: OofTable, inner_failures: Sequence[Failure]) -> None:
    if not test.answered.all():
        raise RuntimeError("A base model has no predictions for this split.")
    if not train.answered.all():
        cause = f" The first failure was {inner_failures[0].message}" if inner_failures else ""
        raise RuntimeError(f"A base model lacks predictions to train the meta-model on.{cause}")
