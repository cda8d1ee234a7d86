"""Chooses a result's model, has it fitted, and learns from its out-of-fold predictions.

What comes of it is the fitted attributes of a final estimator. ``finalize`` and the ``fit`` of such
an estimator both get them here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import clone

from dcv.core.errors import check_choice
from dcv.final.intervals import CVPlus, FittedModels, OnFeatures, SplitModels
from dcv.final.linear import linear_models
from dcv.final.rule_learning import RuleSpec, learn_rule, rule_spec
from dcv.results.contents import ResultContents
from dcv.results.inference.intervals import suitable_method
from dcv.results.inference.ranking import ranked
from dcv.results.inference.structure import follows_time
from dcv.results.result import Result
from dcv.stacking.from_result import fitted_models, stack
from dcv.stacking.members import OnPart, PartFinder
from dcv.stacking.oof_table import inputs_of, models_of


@dataclass(frozen=True, eq=False)
class Choice:
    """One model of a result, with the checked arguments of ``finalize``."""

    contents: ResultContents
    name: str
    refit: bool
    rule: RuleSpec | None
    """The decision rule to learn, if a calibration or a threshold is wanted."""

    @classmethod
    def of(
        cls,
        contents: ResultContents,
        model: str | None,
        refit: bool,
        calibrate: str | None,
        threshold: Any,
    ) -> Self:
        check_choice("refit setting", refit, (True, False))
        check_choice("calibration", calibrate, (None, "sigmoid", "isotonic"))
        _check_task(contents, calibrate, threshold)
        name = _best(contents) if model is None else _named(contents, model)
        if model is not None and contents.records[name].stack_arguments is None:
            contents = contents.only([name])  # the caller knows which part's features it reads
        has_rule = calibrate is not None or threshold is not None
        rule = rule_spec(contents, name, calibrate, threshold) if has_rule else None
        return cls(contents, name, refit, rule)

    @property
    def stack_arguments(self) -> Mapping[str, Any] | None:
        """The arguments of ``stack``, if the model is one that ``assess_stack`` added."""
        return self.contents.records[self.name].stack_arguments

    def learn(self, *, centred_intervals: bool = False) -> dict[str, Any]:
        """Fit the model, and return the attributes of its final estimator."""
        fitted = self._fitted()
        learnt: dict[str, Any]
        if not self.contents.target.has_classes:
            learnt = {"_intervals": self._intervals(fitted, centred_intervals)}
        elif self.rule is None:
            learnt = {"_rule": None}
        else:
            learnt = learn_rule(self.contents, self.name, self.rule, fitted)
        return {"model_": self.name, "estimator_": fitted, **learnt}

    def unfitted(self, fitted: Any) -> Any:
        """Return the model as it was given. A stack was never given, so ``fitted`` is cloned."""
        if self.stack_arguments is not None:
            return clone(fitted)
        given = models_of(self.contents.all_inputs)[self.name].estimator
        return PartFinder(self.contents).wrap(self.name, clone(given))

    def _fitted(self) -> Any:
        contents, name = self.contents, self.name
        if (arguments := self.stack_arguments) is not None:
            if not set(arguments["models"]) <= contents.records.keys():
                raise ValueError(f"{name!r} needs its base models; select those too.")
            return stack(Result(contents), **arguments, refit=self.refit)
        fitted = fitted_models(contents, inputs_of(contents, [name]), [name], refit=self.refit)
        return PartFinder(contents).wrap(name, fitted[name])

    def _intervals(self, fitted: Any, is_centred: bool) -> CVPlus | None:
        contents, name = self.contents, self.name
        if "predict" not in contents.records[name].responses:
            return None
        if is_centred or follows_time(contents):
            return CVPlus.around(contents, name, fitted) if self.refit else None
        models = self._split_models()
        return None if models is None else CVPlus.of(contents, name, models)

    def _split_models(self) -> SplitModels | None:
        """Return each split's model, if the run kept them or a shortcut can derive them."""
        contents, fitted = self.contents, self.contents.records[self.name].fitted
        kept = FittedModels([fitted[number] for number in sorted(fitted)]) if fitted else None
        if self.stack_arguments is not None:  # each split's stack finds its own features
            return kept
        (part,) = inputs_of(contents, [self.name])
        if part.workload.models[0].is_pairwise:  # each split's model needs another kernel
            return None
        models = kept or linear_models(contents, part)
        reader = PartFinder(contents).wrap(self.name, None)
        return OnFeatures(models, reader) if models and isinstance(reader, OnPart) else models


def _check_task(contents: ResultContents, calibrate: str | None, threshold: Any) -> None:
    target = contents.target
    if target.task == "other" or target.y is None:
        raise ValueError("Only classifiers and regressors can be finalized; fit this one yourself.")
    if calibrate is not None and not target.is_single_label:
        raise ValueError("calibrate is for classifiers whose y is one column of labels.")
    if threshold is not None and not (target.is_single_label and len(target.classes) == 2):
        raise ValueError("threshold is for classifiers whose y is one column of two classes.")


def _best(contents: ResultContents) -> str:
    if len(contents.records) == 1:
        return _named(contents, next(iter(contents.records)))
    with suitable_method(contents, contents.metrics[0]) as method:
        if not method.scored(best := ranked(method)[0]).any():
            raise ValueError(f"No model has a score; {contents.why_empty()}.")
    return best


def _named(contents: ResultContents, model: object) -> str:
    if not isinstance(model, str):
        raise TypeError(
            f"model must be a name from result.models; got {type(model).__name__}. For a stack, "
            'pass dcv.assess_stack(result) and "stack".'
        )
    if not contents.records[contents.name_of(model)].done.any():
        raise ValueError(f"Model {model!r} has no predictions; {contents.why_empty(model)}.")
    return model
