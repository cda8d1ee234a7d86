"""Provides ``finalize``, which puts what ``learning`` found into an estimator that users keep."""

from typing import Any

from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from dcv.core.docstrings import with_shared_text
from dcv.core.time_splits import forward
from dcv.final.estimators import FinalClassifier, FinalRegressor
from dcv.final.learning import Choice
from dcv.results.contents import ResultContents
from dcv.results.inference.structure import follows_time
from dcv.results.result import Result, contents_of
from dcv.stacking.oof_table import models_of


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
    return final_model(contents_of(result), model, refit, calibrate, threshold)


def final_model(
    contents: ResultContents,
    model: str | None,
    refit: bool = True,
    calibrate: str | None = None,
    threshold: Any = None,
    *,
    centred_intervals: bool = False,
) -> FinalClassifier | FinalRegressor:
    """Do the work of ``finalize``.

    With ``centred_intervals``, an interval is the final prediction ± a quantile of the out-of-fold
    errors, on any splits. That lacks the guarantee of CV+, but needs no split's model.
    """
    choice = Choice.of(contents, model, refit, calibrate, threshold)
    learnt = choice.learn(centred_intervals=centred_intervals)
    # A later fit needs the run's metrics only to tell which class a threshold is about.
    scoring = {m.name: m.scorer for m in contents.metrics if m.standard and threshold is not None}
    unfitted = choice.unfitted(learnt["estimator_"])
    final = (FinalClassifier if contents.target.has_classes else FinalRegressor)(
        unfitted,
        cv=_splitter(choice.contents),
        scoring=scoring or None,
        refit=refit,
        calibrate=calibrate,
        threshold=threshold,
        keep_models=bool(contents.records[choice.name].fitted),
    )
    final._required = _per_row_arguments(choice, unfitted)
    return final._adopt(learnt)


def _splitter(contents: ResultContents) -> Any:
    """Return the run's splitter. For listed splits, return one that asks for the same data."""
    if (splitter := contents.all_inputs[0].splitter) is not None:
        return splitter
    if follows_time(contents):
        return TimeSeriesSplit() if contents.time is None else forward(5)
    return 5 if contents.groups is None else GroupKFold()


def _per_row_arguments(choice: Choice, unfitted: Any) -> tuple[str, ...]:
    """Name the arguments without which ``fit`` would silently learn another model."""
    if choice.stack_arguments is not None:
        return tuple(unfitted._required)
    per_row = models_of(choice.contents.all_inputs)[choice.name].params.per_row
    names = [name for name in per_row if name.rpartition("__")[2] not in ("groups", "time")]
    if choice.contents.score_weights is not None and choice.rule is not None:
        names.append("score_weights")
    return tuple(names)
