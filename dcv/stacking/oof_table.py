"""Chooses the base models of a result, and gathers their out-of-fold responses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.metrics import get_scorer_names

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.core.errors import check_choice, counted, warn
from dcv.core.model import Model
from dcv.core.timeline import Timeline
from dcv.engine.record import Record
from dcv.results.contents import ResultContents, RunInputs
from dcv.stacking.features import Column, choose_method
from dcv.stacking.meta import MetaModelSpec, default_estimator
from dcv.stacking.weights import ConvexWeights, GreedyWeights


@dataclass(frozen=True, eq=False)
class OofTable:
    """The base models' out-of-fold responses, with a row for each (split, sample).

    A sample's rows are never averaged. A mean over splits predicts better than any one fit, so the
    meta-model would learn to trust the base models too much.
    """

    responses: Mapping[str, Array]
    samples: IntArray
    """The sample of each row, shape (n_rows,)."""
    answered: BoolArray
    """Whether every model has a response in the row, shape (n_rows,)."""

    @classmethod
    def of(cls, records: Mapping[str, Record], columns: Sequence[Column]) -> Self:
        chosen = [records[column.name] for column in columns]
        tests = chosen[0].splits.tests
        done = np.logical_and.reduce([record.done for record in chosen])
        responses = {c.name: records[c.name].responses[c.method] for c in columns}
        return cls(responses, tests.values.astype(np.intp), np.repeat(done, tests.sizes))

    def __add__(self, other: "OofTable") -> "OofTable":
        return OofTable(
            {
                name: np.concatenate([r, other.responses[name]])
                for name, r in self.responses.items()
            },
            np.concatenate([self.samples, other.samples]),
            np.concatenate([self.answered, other.answered]),
        )

    def take(self, rows: IntArray) -> "OofTable":
        responses = {name: response[rows] for name, response in self.responses.items()}
        return OofTable(responses, self.samples[rows], self.answered[rows])

    def for_training(self, time: Timeline | None) -> "OofTable":
        """Return the answered rows by time or by sample, since their order can matter to a fit."""
        rows = np.flatnonzero(self.answered)
        if not len(rows):
            raise ValueError(
                "No split succeeded for all of these models; choose others with models=."
            )
        keys = self.samples[rows] if time is None else time.sort_keys[self.samples[rows]]
        return self.take(rows[np.argsort(keys, kind="stable")])


def spec_for(contents: ResultContents, final_estimator: Any, passthrough: bool) -> MetaModelSpec:
    """Choose the meta-model for a result: by default convex weights."""
    if contents.target.task == "other":
        raise ValueError("Only classifiers and regressors can be stacked.")
    is_classifier = contents.target.has_classes
    if final_estimator is None:
        final_estimator = default_estimator(is_classifier) if passthrough else ConvexWeights()
    if isinstance(final_estimator, GreedyWeights) and final_estimator.scoring is None:
        main = contents.metrics[0]
        if main.lacks_code:
            raise ValueError(
                f"The scorer {main.name!r} is your own, and a store holds no code. Pass it again, "
                "as GreedyWeights(scorer)."
            )
        scoring = main.standard if main.standard in get_scorer_names() else main.scorer
        final_estimator = clone(final_estimator).set_params(scoring=scoring)
    return MetaModelSpec(final_estimator, is_classifier, passthrough, contents.seed)


def columns_for(
    contents: ResultContents, spec: MetaModelSpec, models: str | Sequence[str] | None
) -> list[Column]:
    """Choose the base models, and the response of each that the meta-model will read."""
    names = _complete_models(contents) if models is None else _named_models(contents, models)
    classes = contents.target.class_lists
    return [
        Column(
            name,
            choose_method(name, contents.records[name].responses.__contains__, spec.methods),
            classes,
        )
        for name in names
    ]


def inputs_of(contents: ResultContents, names: Sequence[str]) -> list[RunInputs]:
    """Return the inputs of the runs that these models come from, each with only those models."""
    known = {model.name for part in contents.all_inputs for model in part.workload.models}
    for name in (name for name in names if name not in known):
        if contents.records[name].stack_weights is not None:
            raise ValueError(f"{name!r} is not a base model; choose others with models=.")
        raise ValueError(
            f"This result has the predictions of {name!r}, but not the data and the model that "
            "further fits need. Use dcv.blend; or repeat each evaluate with the same store, which "
            "costs no fold fit, and use or combine the results that those calls return."
        )
    parts = [part.with_models({name: name for name in names}) for part in contents.all_inputs]
    for part in (parts := [part for part in parts if part.workload.models]):
        part.check_unchanged()
    return parts


def models_of(parts: Sequence[RunInputs]) -> dict[str, Model]:
    return {model.name: model for part in parts for model in part.workload.models}


def _complete_models(contents: ResultContents) -> list[str]:
    """Return the models with the most finished splits. Any other would leave gaps in the table."""
    done = {name: int(record.done.sum()) for name, record in contents.records.items()}
    if contents.all_inputs:  # an assessed stack is no base model of the next one
        done = {n: count for n, count in done.items() if contents.records[n].stack_weights is None}
    most = max(done.values(), default=0)
    if not most:
        raise ValueError(f"No model has predictions; {contents.why_empty()}.")
    if left_out := [name for name, count in done.items() if count < most]:
        first = contents.records[left_out[0]]
        kind = "dropped" if first.is_dropped else "failed" if first.n_failed else "unfinished"
        warn(
            f"The stack leaves out {counted(len(left_out), 'model')} with {kind} splits: "
            f"{', '.join(left_out)}. Name them in models= to stack on the splits that all have."
        )
    return [name for name, count in done.items() if count == most]


def _named_models(contents: ResultContents, models: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys([models] if isinstance(models, str) else models))
    if not names:
        raise ValueError("models is empty; name at least one, or leave it out to use them all.")
    for name in names:
        check_choice("model", name, contents.records)
        if not contents.records[name].done.any():
            raise ValueError(f"Model {name!r} has no predictions; {contents.why_empty(name)}.")
    return names
