"""Chooses a result's model, has it fitted, and learns what its out-of-fold predictions teach."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from dcv.core.docstrings import with_shared_text
from dcv.core.errors import check_choice, term
from dcv.core.remote import on_driver
from dcv.core.rows import own_copy
from dcv.core.time_splits import forward
from dcv.final.decisions import DecisionRule, OofRows, RuleSpec, erases_scores
from dcv.final.estimators import FinalClassifier, FinalRegressor
from dcv.final.intervals import CVPlus, FittedModels, OnFeatures, SplitModels
from dcv.final.linear import linear_models
from dcv.fitting.responses import respond
from dcv.results.contents import ResultContents
from dcv.results.inference.intervals import suitable_method
from dcv.results.inference.ranking import ranked
from dcv.results.inference.structure import follows_time, left_out_pairs
from dcv.results.rebalancing import rebalanced
from dcv.results.result import Result, contents_of
from dcv.scoring.metric import Metric
from dcv.stacking.from_result import fitted_models, stack
from dcv.stacking.members import OnPart, PartFinder
from dcv.stacking.oof_table import inputs_of, models_of


@with_shared_text
def finalize(
    result: Result,
    model: str | None = None,
    *,
    refit: bool = True,
    calibrate: str | None = None,
    threshold: Any = None,
) -> FinalClassifier | FinalRegressor:
    """Turn a model of a result into a fitted estimator that pickles and needs no cluster.

    A calibration, a threshold and prediction intervals are learnt from the out-of-fold predictions,
    which show how the model behaves on rows that it has not seen.

    Parameters
    ----------
    result : Result
        It must come from ``evaluate``, ``assess_stack``, or ``combine`` of such results.
    model : str, default=None
        A model's name, which may be "stack". By default it is the first of ``result.summary()``.
    {final_refit, calibrate, threshold}

    Returns
    -------
    FinalClassifier or FinalRegressor
        A fitted scikit-learn estimator, with the name as ``model_`` and the model itself as
        ``estimator_``. A regressor has ``predict_interval``. With a threshold, a classifier has
        ``threshold_`` and ``threshold_score_``.

    Examples
    --------
    {diabetes}
    >>> final = dcv.finalize(dcv.evaluate(Ridge(0.1), X, y, cv="loo", n_jobs=1))
    >>> final.predict(X[:1]).round()
    array([200.])
    >>> final.predict_interval(X[:1], level=0.9).round()
    array([[107., 293.]])

    A classifier can be calibrated, and cut where a metric is best:

    {final_classifier}
    >>> print(f"Cut at {final.threshold_:.2f}, for an F1 of {final.threshold_score_:.2f}")
    Cut at 0.46, for an F1 of 0.95
    """
    contents = contents_of(result)
    check_choice("refit setting", refit, (True, False))
    check_choice("calibration", calibrate, (None, "sigmoid", "isotonic"))
    _check_task(contents, calibrate, threshold)
    name = _best(contents) if model is None else _named(contents, model)
    if model is not None and contents.records[name].stack_arguments is None:
        contents = contents.only([name])  # the caller knows which part's features it reads
    has_rule = calibrate is not None or threshold is not None
    spec = _rule_spec(contents, name, calibrate, threshold) if has_rule else None
    unfitted, fitted = _fitted(contents, name, refit)
    final = (FinalClassifier if contents.target.has_classes else FinalRegressor)(
        unfitted,
        cv=_splitter(contents),
        # These say which class a threshold is about.
        scoring={m.name: m.scorer for m in contents.metrics if m.standard and threshold is not None}
        or None,
        refit=refit,
        calibrate=calibrate,
        threshold=threshold,
        keep_models=bool(contents.records[name].fitted),
    )
    if contents.target.has_classes:
        learnt = {"_rule": None} if spec is None else _learn_rule(contents, name, spec, fitted)
    else:
        learnt = {"_intervals": _intervals(contents, name, fitted if refit else None)}
    final.__dict__.update(learnt, model_=name, estimator_=fitted)
    final._required = _per_row_arguments(contents, name, has_rule)
    return final


def _splitter(contents: ResultContents) -> Any:
    """Return the run's splitter. For listed splits, return one that asks for the same data."""
    if (splitter := contents.all_inputs[0].splitter) is not None:
        return splitter
    if follows_time(contents):
        return TimeSeriesSplit() if contents.time is None else forward(5)
    return 5 if contents.groups is None else GroupKFold()


def _per_row_arguments(contents: ResultContents, name: str, has_rule: bool) -> tuple[str, ...]:
    """Name the data without which ``fit`` would silently learn something else than this call."""
    model = models_of(contents.all_inputs).get(name)  # None for an assessed stack
    own = () if model is None else model.params.per_row
    names = [each for each in own if each.rpartition("__")[2] not in ("groups", "time")]
    if contents.score_weights is not None and (has_rule or model is None):
        names.append("score_weights")
    return tuple(names)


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
            raise ValueError(f"No model has a score; see {term('result.failures')}.")
    return best


def _named(contents: ResultContents, model: object) -> str:
    if not isinstance(model, str):
        raise TypeError(
            f"model must be a name from result.models; got {type(model).__name__}. For a stack, "
            'pass dcv.assess_stack(result) and "stack".'
        )
    if not contents.records[contents.name_of(model)].done.any():
        raise ValueError(f"Model {model!r} has no predictions; see {term('result.failures')}.")
    return model


def _fitted(contents: ResultContents, name: str, refit: bool) -> tuple[Any, Any]:
    """Return the model as it was given, and fitted."""
    if (arguments := contents.records[name].stack_arguments) is not None:
        if not set(arguments["models"]) <= contents.records.keys():
            raise ValueError(f"{name!r} needs its base models; select those too.")
        fitted = stack(Result(contents), **arguments, refit=refit)
        return clone(fitted), fitted
    parts, wrap = inputs_of(contents, [name]), PartFinder(contents).wrap
    fitted = fitted_models(contents, parts, [name], refit=refit)[name]
    return wrap(name, clone(models_of(parts)[name].estimator)), wrap(name, fitted)


def _intervals(contents: ResultContents, name: str, refitted: Any) -> CVPlus | None:
    if "predict" not in contents.records[name].responses:
        return None
    if follows_time(contents):
        return None if refitted is None else CVPlus.around(contents, name, refitted)
    models = _split_models(contents, name)
    return None if models is None else CVPlus.of(contents, name, models)


def _split_models(contents: ResultContents, name: str) -> SplitModels | None:
    record = contents.records[name]
    kept = FittedModels([record.fitted[number] for number in sorted(record.fitted)])
    if record.stack_arguments is not None:  # each split's stack finds its own features
        return kept if record.fitted else None
    (part,) = inputs_of(contents, [name])
    if part.workload.models[0].is_pairwise:
        return None
    models = kept if record.fitted else linear_models(contents, part)
    reader = PartFinder(contents).wrap(name, None)
    return OnFeatures(models, reader) if models and isinstance(reader, OnPart) else models


def _comparable_rows(contents: ResultContents, name: str, method: str, fitted: Any) -> OofRows:
    """Return responses that compare between splits, and with those of the final model.

    Fits that lack a row of each class, as rebalanced ones and those of leave-pair-out do, give a
    rare class lower scores than the final model. Heavily regularised ones vary less than that.
    """
    rows, other = OofRows.of(contents, name, method), rebalanced(contents.only([name]))
    if other.is_rebalanced:  # the shifts of the plain fits cancel on average
        return OofRows.of(other, name, method).moved_to(rows.mean, method)
    if left_out_pairs(contents) is None:
        return rows
    tables = {p.name: on_driver(p.workload.data.X, "the final model") for p in contents.all_inputs}
    X = own_copy(next(iter(tables.values()))) if PartFinder(contents).reads == "all" else tables
    response = respond(fitted, [method], X, contents.target)[method]
    mean = replace(rows, response=response[rows.samples]).mean
    # A smaller difference may come from the final model's having seen these rows.
    is_apart = np.any(np.abs(mean - rows.mean) > rows.response.std(axis=0) / 2)
    return rows.moved_to(mean, method) if is_apart else rows


def _learn_rule(contents: ResultContents, name: str, spec: RuleSpec, fitted: Any) -> dict[str, Any]:
    """Return the attributes of a final classifier that come from its out-of-fold predictions."""
    if spec.is_fixed:
        rows = OofRows.of(contents, name, spec.rule.method)
    else:
        rows = _comparable_rows(contents, name, spec.rule.method, fitted)
    rule = spec.learn(rows)
    if erases_scores(rule, rows):
        raise ValueError(
            f"Out of fold, higher scores of {name!r} do not make their class more likely, so a "
            "calibration would reverse or erase them. The model has no skill, or is "
            "so heavily regularised that its folds differ more than its rows. Use another model, "
            "or leave out calibrate."
        )
    if spec.metric is None:
        return {"_rule": rule}
    return {
        "_rule": rule,
        "threshold_": rule.threshold,
        "positive_class_": rule.classes.tolist()[rule.positive],
        "threshold_metric_": spec.metric.name,
        "threshold_score_": spec.cross_fitted_score(rows, contents),
    }


def _rule_spec(
    contents: ResultContents, name: str, calibrate: str | None, threshold: Any
) -> RuleSpec:
    # These are the orders of preference of scikit-learn's calibration, and of its thresholds.
    methods = ["decision_function", "predict_proba"][:: 1 if calibrate else -1]
    method = next((m for m in methods if m in contents.records[name].responses), None)
    if method is None:
        raise ValueError(
            f"Model {name!r} has neither probabilities nor decision values to learn from. Use a "
            "model that has, and do not leave them out with response_methods."
        )
    classes = contents.target.classes
    if threshold is None:
        return RuleSpec(DecisionRule(method, classes), calibrate, None)
    is_fixed = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if is_fixed:
        _check_threshold(
            float(threshold), is_probability=bool(calibrate) or method == "predict_proba"
        )
    metric = _metric_of_labels(contents, None if is_fixed else threshold)
    named = [m.positive_class for m in (metric, *contents.metrics) if m.info.is_of_one_class]
    positive = 0 if named[:1] == classes.tolist()[:1] else 1
    rule = DecisionRule(method, classes, positive, threshold=float(threshold) if is_fixed else None)
    return RuleSpec(rule, calibrate, metric)


def _check_threshold(threshold: float, *, is_probability: bool) -> None:
    if not np.isfinite(threshold) or (is_probability and not 0 <= threshold <= 1):
        wanted = "a probability, from 0 to 1" if is_probability else "a finite decision value"
        raise ValueError(f"threshold must be {wanted}; got {threshold}.")


def _metric_of_labels(contents: ResultContents, scoring: Any) -> Metric:
    """Return the metric asked for; by default the run's first of labels, or else the accuracy."""
    if scoring is None:
        of_labels = (metric for metric in contents.metrics if metric.methods == ("predict",))
        return next(of_labels, None) or contents.metric_for("accuracy")
    if (metric := contents.metric_for(scoring)).methods != ("predict",):
        raise ValueError(
            f"{metric.name} is not a metric of predicted labels, so no threshold is best for it. "
            "Use one such as 'f1' or 'balanced_accuracy', or a number."
        )
    return metric
