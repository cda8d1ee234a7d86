"""Estimates how well a stack predicts, without letting its meta-model see the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Unpack

import numpy as np

from dcv.core.errors import counted, warn
from dcv.core.model import RESPONSE_METHODS, Model
from dcv.core.notes import Code, Note, Reason
from dcv.core.options import RunKeywords, RunOptions
from dcv.core.outcome import Failure, Outcome
from dcv.core.rows import take_rows
from dcv.engine.notices import warn_failures
from dcv.engine.run import Round, Run
from dcv.evaluation.evaluate import fill
from dcv.fitting.job import Outputs
from dcv.fitting.responses import respond
from dcv.fitting.warning_log import catching, current_filters
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.record import Record
from dcv.results.result import Result, contents_of
from dcv.stacking.features import Column
from dcv.stacking.meta import MetaModelSpec
from dcv.stacking.nesting import Nesting, fewer_folds, nest
from dcv.stacking.oof_table import OofTable, columns_for, inputs_of, spec_for
from dcv.stacking.training import for_any_meta_model
from dcv.stacking.weights import MetaTarget

STACK = "stack"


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
        It must come from ``evaluate``, since further fits need its data and models.
    final_estimator, passthrough, models, **run_options
        These are as for ``stack``.

    Returns
    -------
    Result
        The result's models, and one named ``"stack"``, on the same splits. Leave-one-out, or more
        than 50 folds, has too many pairs: then all are assessed on 10 folds, with a warning.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> import dcv
    >>> X, y = load_diabetes(return_X_y=True)
    >>> models = {"ridge": Ridge(0.1), "near": KNeighborsRegressor(15)}
    >>> result = dcv.evaluate(models, X, y, n_jobs=1)
    >>> sorted(dcv.assess_stack(result).pooled().index)
    ['near', 'ridge', 'stack']
    """
    contents = contents_of(result)
    spec = spec_for(contents, final_estimator, passthrough)
    columns = columns_for(contents, spec, models)
    inputs, members = inputs_of(contents, columns)
    _check_assessable(contents, inputs)
    inputs = replace(inputs, options=inputs.options.updated(**run_options))
    contents, folds, reasons = replace(contents, inputs=inputs), fewer_folds(contents), []
    workload = inputs.for_further_fits() if folds is None else inputs.workload
    with Run(workload, inputs.options) as run:
        if folds is not None:
            n_splits = len(contents.splits)
            reasons = [Reason(Code.MERGED_SPLITS, f"{len(folds)} folds, since {n_splits:,}")]
            warn(f"The stack and its base models are assessed {reasons[0]}.")
            contents = contents_of(fill(run, replace(contents, splits=folds), "record"))
        nesting = nest(contents)
        inner = _inner_records(run, _as_members(members, columns, inputs.options), nesting)
    record = _Assessment(contents, spec, columns, inputs.workload.data.X).record(nesting, inner)
    method = f"{nesting.description}: {counted(len(nesting.inner), 'further fit')} per model"
    record.note = Note.of([Reason(Code.METHOD, method), *reasons])
    warn_failures(
        [(STACK, f) for f in record.failures], len(contents.splits), "See result.failures."
    )
    return Result(replace(contents, records={**contents.records, STACK: record}))


def _check_assessable(contents: ResultContents, inputs: RunInputs) -> None:
    if any(model.name == STACK for model in inputs.workload.models):
        raise ValueError(f"A model is already named {STACK!r}; give it another name in evaluate.")
    if contents.metrics[0].needs_model:
        raise ValueError(
            f"The scorer {contents.metrics[0].name!r} takes the fitted model, and an assessed "
            "stack has only predictions. Give evaluate a metric's name or a make_scorer as its "
            "first."
        )


def _as_members(
    models: Sequence[Model], columns: Sequence[Column], options: RunOptions
) -> list[Model]:
    """Have each model keep only the response that the meta-model reads."""
    pairs = zip(models, columns, strict=True)
    return [for_any_meta_model(replace(m, methods=(c.method,)), options) for m, c in pairs]


def _inner_records(run: Run, models: Sequence[Model], nesting: Nesting) -> dict[str, Record]:
    run.complete(round := Round(models, nesting.inner, Outputs(responses=True), "record"))
    for name, record in round.by_name.items():
        if not record.done.any():
            message = f"Model {name!r} failed on every inner split; leave it out with models=."
            raise ValueError(message) from record.failures[0].exception()
    return round.by_name


@dataclass(frozen=True, eq=False)
class _Assessment:
    contents: ResultContents
    spec: MetaModelSpec
    columns: Sequence[Column]
    X: Any

    def record(self, nesting: Nesting, inner: Mapping[str, Record]) -> Record:
        splits = self.contents.splits
        outer = OofTable.of(self.contents.records, self.columns)
        table = OofTable.of(inner, self.columns) + outer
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
        further = sum(r.fit_seconds.sum() + r.score_seconds.sum() for r in inner.values())
        record.fit_seconds += further / len(splits)
        return record

    def _add_split(self, record: Record, train: OofTable, test: OofTable, number: int) -> None:
        started, target = perf_counter(), self.contents.target
        truth = MetaTarget(
            target,
            train.samples,
            self.contents.score_weights,
            self.contents.groups,
            self.contents.time,
        )
        meta = self.spec.fit(self.columns, train.responses, truth, self.X)
        rows = take_rows(self.X, test.samples) if meta.passthrough else None
        methods = [method for method in RESPONSE_METHODS if hasattr(meta.estimator, method)]
        responses = respond(meta.estimator, methods, meta.features(test.responses, rows), target)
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
