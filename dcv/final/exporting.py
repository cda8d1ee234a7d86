"""Rebuilds a final model from classes that are not dcv's, so that its pickle loads without dcv.

A search or ``EarlyStopping`` gives way to the fitted model inside it. What dcv computes itself (a
stack's features, a weighted mean, a calibration's input) becomes a pipeline of *steps*:
``FunctionTransformer`` objects that each call one method of a fitted model or one function of
NumPy's. Such a pipeline cannot learn, so it is frozen.
"""

import copy
import inspect
import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter, methodcaller
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, LabelEncoder

from dcv.boosters.early_stopping import EarlyStopping
from dcv.boosters.labels import EncodedLabels
from dcv.core.arrays import Array
from dcv.core.model import has_response
from dcv.core.parts import is_from
from dcv.final.decisions import DecisionRule
from dcv.stacking.base import BaseStacking
from dcv.stacking.features import Column
from dcv.stacking.members import MeanOfSplits, OnPart

# It stands for a splitter or a scorer, which only a fit needs. A fit then fails, and shows it.
_LEFT_OUT = "an object of dcv's, which to_sklearn left out"


def exported(model: Any, rule: DecisionRule | None = None) -> Any:
    """Return a copy of a fitted model without dcv's classes, which applies ``rule`` if given."""
    if rule is None:
        return _copy_without_dcv(model)
    if rule.calibrator is not None:
        scorer, method = _calibrated(model, rule), "predict_proba"
    elif (method := rule.method) == "decision_function":
        scorer = _frozen(_response(model, method, rule.classes), _by_scores(rule.classes))
    else:
        scorer = exported(model)
    if rule.threshold is None:
        return scorer
    cut = FixedThresholdClassifier(
        FrozenEstimator(scorer),
        threshold=np.float64(rule.threshold),  # a Python float would be rounded to a float32 score
        pos_label=rule.classes.tolist()[rule.positive],
        response_method=method,
    )
    return cut.fit(np.zeros((2, 1)), rule.classes)  # around a frozen model, this learns nothing


def _copy_without_dcv(model: Any) -> Any:
    """Copy a model deeply, and replace each object of dcv's in it, however deep that lies."""
    kept: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            _refuse_stack_as_step(part)
            if isinstance(part, type | FunctionType):
                kept.append(_LEFT_OUT if _is_dcv_scorer(part) else _unless_dcv(part))
            elif is_from(part, ("dcv",)):
                kept.append(_replacement(part))
            else:
                return None
            return len(kept) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, position: Any) -> Any:
            return kept[position]

    Writer(file := io.BytesIO()).dump(model)
    return Reader(io.BytesIO(file.getvalue())).load()


def _is_dcv_scorer(function: Any) -> bool:
    return str(function.__module__).startswith("dcv.scoring.")


def _unless_dcv(code: Any) -> Any:
    if str(code.__module__).partition(".")[0] == "dcv":
        _refuse(code.__qualname__, "it is dcv's own")
    return code


def _refuse_stack_as_step(part: Any) -> None:
    steps = part.steps[:-1] if isinstance(part, Pipeline) else ()
    if stack := next((step for _, step in steps if isinstance(step, BaseStacking)), None):
        _refuse(type(stack).__name__, "a stack can only be the last step of a pipeline")


def _refuse(part: str, reason: str) -> NoReturn:
    raise ValueError(
        f"to_sklearn cannot replace {part}: {reason}. Pickle the final model itself, and install "
        "dcv where it is loaded."
    )


def _replacement(part: Any) -> Any:
    """Return what predicts as this object of dcv's does."""
    name = type(part).__name__
    if not type(part).__module__.startswith("dcv."):
        _refuse(name, "it derives from a class of dcv's")
    if hasattr(part, "get_n_splits") or type(part).__module__.startswith("dcv.scoring."):
        return _LEFT_OUT
    if isinstance(part, BaseStacking):
        return _stack(part)
    if isinstance(part, MeanOfSplits):
        return _mean_of_splits(part)
    if isinstance(part, OnPart):
        return _frozen(_own_features(part), exported(part.estimator))
    if isinstance(part, EarlyStopping | EncodedLabels):
        return _booster(part)
    if hasattr(part, "_rule") or hasattr(part, "_intervals"):  # a final model inside another
        return part.to_sklearn()
    if hasattr(part, "best_estimator_"):
        return exported(part.best_estimator_)
    return _as_base_class(part)


def _as_base_class(part: Any) -> Any:
    """Turn a drop-in into the class of scikit-learn's that it derives from."""
    name = type(part).__name__
    kind = next((base for base in type(part).__mro__[1:] if base.__name__ == name), None)
    if kind is None:
        _refuse(name, "scikit-learn has nothing like it")
    plain: Any = object.__new__(kind)
    own = part.get_params(deep=False).keys() - inspect.signature(kind).parameters.keys()
    vars(plain).update(exported({key: v for key, v in vars(part).items() if key not in own}))
    return plain


def _booster(wrapper: Any) -> Any:
    """Return the booster itself, unless it was fitted on codes that differ from the labels."""
    # An estimator around the wrapper also holds an unfitted one, as its parameter.
    booster = exported(vars(wrapper).get("estimator_", wrapper.estimator))
    if not (isinstance(wrapper, EncodedLabels) or getattr(wrapper, "_is_encoded", False)):
        return booster
    classes = wrapper.classes_
    if classes.dtype.kind == "i" and np.array_equal(classes, booster.classes_):
        return booster
    return _frozen(_call(booster, "predict_proba"), _by_probabilities(classes))


def _stack(stack: Any) -> Any:
    """Return the base models side by side, followed by the meta-model."""
    if not hasattr(stack, "estimators_"):
        return _unfitted_stack(stack)
    name, meta, classes = type(stack).__name__, stack._meta, getattr(stack, "classes_", None)
    if isinstance(classes, list):
        _refuse(name, "it has several columns of labels")
    if stack._is_prefit:
        _refuse(name, 'it has cv="prefit"')
    members = list(zip(meta.columns, stack.estimators_, strict=True))
    if meta.weights is not None:
        blocks = [_shares(model, column.method, classes) for column, model in members]
        width = len(meta.names) // len(blocks)
        mean = _mean(blocks, width, partial(np.matmul, stack.final_estimator_.weights))
        return _frozen(mean, _by_values(width) if classes is None else _by_probabilities(classes))
    if hasattr(stack.final_estimator_, "feature_names_in_"):
        _refuse(name, "it passes through columns that are not numbers")
    blocks = [_features(model, column, classes) for column, model in members]
    passed = [_step(copy.copy)] * meta.passthrough
    return _frozen(_side_by_side(*blocks, *passed), exported(stack.final_estimator_))


def _unfitted_stack(stack: Any) -> Any:
    """Return scikit-learn's stack, from which an estimator around it reads tags and methods."""
    from sklearn import ensemble  # slow to import

    final = stack.final_estimator if hasattr(stack.final_estimator, "fit") else None
    kind = getattr(ensemble, type(stack).__name__)
    return kind(exported(stack.estimators), exported(final), cv=_LEFT_OUT)


def _mean_of_splits(mean: MeanOfSplits) -> Any:
    if mean.labels is None:
        return _frozen(_response(mean, "predict", None), _by_values(mean.n_outputs))
    classes = mean.classes_
    if isinstance(classes, list):
        _refuse("the mean of the splits' models", "it has several columns of labels")
    if not mean.by_probability and has_response(mean, "predict_proba"):
        _refuse("the mean of the splits' models", "their vote may differ from their probabilities")
    method = "predict_proba" if mean.by_probability else "predict"
    blocks = [_shares(model, method, classes) for model in mean.estimators]
    return _frozen(_mean(blocks, len(classes)), _by_probabilities(classes))


def _calibrated(model: Any, rule: DecisionRule) -> Any:
    """Return the model's scores, followed by the ``CalibratedClassifierCV`` that dcv fitted."""
    calibrator = copy.deepcopy(rule.calibrator)
    given = _by_scores(np.arange(len(rule.classes)))
    calibrator.estimator = calibrator.calibrated_classifiers_[0].estimator = given
    calibrator.classes_ = rule.classes
    scores = _features(model, Column("", rule.method, [rule.classes]), rule.classes)
    return _frozen(scores, _step(methodcaller("astype", np.float64)), calibrator)


# Steps. Each of these turns X into an array of shape (n_rows, width).


def _response(model: Any, method: str, classes: Array | None) -> Any:
    """Call a model, and put any columns of classes in the order of ``classes``."""
    if isinstance(model, OnPart):
        return make_pipeline(_own_features(model), _response(model.estimator, method, classes))
    if isinstance(model, MeanOfSplits) and (method != "predict" or classes is None):
        n_classes = 0 if classes is None else len(classes)
        width = 1 if (method, n_classes) == ("decision_function", 2) else n_classes
        blocks = [_response(each, method, classes) for each in model.estimators]
        return _mean(blocks, width or model.n_outputs)
    called = _call(model := exported(model), method)
    if classes is None or method == "predict" or np.array_equal(model.classes_, classes):
        return called
    is_class = np.asarray(model.classes_)[:, None] == classes
    if method == "decision_function" and is_class.shape != (len(classes),) * 2:
        _refuse(type(model).__name__, "it has no decision value for a class that it never saw")
    is_reversed = method == "decision_function" and len(classes) == 2
    return make_pipeline(called, _step(np.negative) if is_reversed else _step(np.dot, b=is_class))


def _features(model: Any, column: Column, classes: Array | None) -> Any:
    """Do as ``Column.for_estimator`` does."""
    response = _response(model, column.method, None if column.classes is None else classes)
    if classes is None or column.classes is None:
        return response
    if column.method == "predict":
        return make_pipeline(response, _step(partial(np.searchsorted, classes)))
    is_binary = column.method == "predict_proba" and len(classes) == 2
    return make_pipeline(response, _step(np.take, indices=[1], axis=1)) if is_binary else response


def _shares(model: Any, method: str, classes: Array | None) -> Any:
    """Do as ``Column.for_weights`` does: a predicted label gets the probability 1."""
    response = _response(model, method, classes)
    if classes is None or method != "predict":
        return response
    return make_pipeline(
        response, _step(partial(np.equal, classes)), _step(methodcaller("astype", float))
    )


def _mean(blocks: Sequence[Any], width: int, average: Callable[..., Any] | None = None) -> Any:
    """Average blocks of one width. ``average`` takes an array of (n_rows, n_blocks, width)."""
    apart = _step(methodcaller("reshape", -1, len(blocks), width))
    return make_pipeline(_side_by_side(*blocks), apart, _step(average or partial(np.mean, axis=1)))


def _call(model: Any, method: str) -> Any:
    """Call a method on a copy of X, since a model may write to it. A vector becomes a column."""
    as_matrix = _step(np.transpose), _step(np.atleast_2d), _step(np.transpose)
    # With its argument excluded, this is a plain call whose repr hides the model. scikit-learn's
    # repr takes time exponential in the depth, and a calibrated stack's would take many minutes.
    call = np.vectorize(getattr(model, method), excluded={0})
    return make_pipeline(_step(copy.deepcopy), _step(call), *as_matrix)


def _own_features(part: OnPart) -> Any:
    """Pick a model's features, in the way that serves all the parts of its combined result."""
    if part.reads == "all":
        return _step(None)
    return _step(itemgetter(part.part if part.reads == "dict" else part.columns))


def _step(function: Any, **arguments: Any) -> Any:
    return FunctionTransformer(function, kw_args=arguments).set_output(transform="default")


def _side_by_side(*steps: Any) -> Any:
    return make_union(*steps).set_output(transform="default")


def _frozen(*steps: Any) -> Any:
    return FrozenEstimator(make_pipeline(*steps))


# Last steps: fitted estimators whose answer is their input.


def _by_values(width: int) -> Any:
    model = LinearRegression()
    model.coef_, model.intercept_ = np.eye(width) if width > 1 else np.ones(1), 0.0
    return model


def _by_scores(classes: Array) -> Any:
    model, width = RidgeClassifier(), 1 if len(classes) == 2 else len(classes)
    model.fit(np.eye(len(classes))[:, :width], classes)
    model.coef_, model.intercept_ = np.eye(width), np.zeros(width)
    return model


def _by_probabilities(classes: Array) -> Any:
    """Return a soft vote with one voter, who passes the probabilities on."""
    from sklearn.ensemble import VotingClassifier  # slow to import

    vote = VotingClassifier([], voting="soft")
    vote.le_, vote.classes_ = LabelEncoder().fit(classes), classes
    # Rounding can take a mean of ones past 1, which log loss refuses.
    vote.estimators_ = [SimpleNamespace(predict_proba=partial(np.minimum, 1.0))]
    return vote
