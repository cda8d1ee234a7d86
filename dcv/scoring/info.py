"""What dcv knows of each named metric, in one table.

``METRICS`` has a row for each such name. Every field has a default that is safe, so a metric
without a row still works: its scorer is called for each test set and each resample.

Of a metric from ``make_scorer``, intervals need the range and the denominator. Those follow from
the function inside it, if that is scikit-learn's; any other counts as unbounded.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np
from sklearn import metrics

from dcv.core.arrays import Array, FloatArray
from dcv.core.sklearn_private import scorer_parts
from dcv.scoring import clinical
from dcv.scoring import formulas as f


@dataclass(frozen=True)
class MetricInfo:
    """The facts of one metric. The defaults describe a metric of which nothing is known."""

    limits: tuple[float, float] = (-np.inf, np.inf)
    """The lowest and the highest score there can be."""
    on_one_row: Literal["valid", "altered", "undefined"] = "valid"
    """What becomes of it on test sets of one row.

    It is "valid" if the mean of those scores is the metric, as for accuracy; "altered" if that mean
    is another metric, as RMSE becomes MAE; and "undefined" if there is no score, as for R².
    """
    formula: f.Formula | None = None
    """Computes it on many test sets at once."""
    from_shares: f.FromShares | None = None
    """Computes it from the shares of each class among the true and the predicted labels."""
    area: f.Area | None = None
    """Computes it from the positives and negatives at each threshold."""
    ranks_rows: bool = False
    """Whether it compares the rows' predictions with each other, whatever their common level."""
    by_guessing: Callable[[int], float] | None = None
    """Takes the number of classes, and returns the score of a random guess."""
    takes_labels: bool = False
    """Whether its scorer must be told the classes, which it would guess from the test set."""
    function: Callable[..., Any] | None = None
    """Its function, if that takes a ``pos_label``."""
    is_of_one_class: bool = False
    """Whether its value depends on which of two classes is the positive one."""
    of_negatives: Callable[..., Any] | None = None
    """scikit-learn's function that gives it for the negative class, as recall gives specificity."""
    ideal: float | None = None
    """The best value, if that is not the highest. Nothing can be tuned by such a metric."""
    for_many_classes: str | None = None
    """The metric to suggest instead, if this one takes only two classes."""
    abbreviation: str | None = None
    """What people type for it, by which an error message can suggest it."""

    @property
    def is_auc(self) -> bool:
        return self.area is f.roc_area

    @property
    def is_skill(self) -> bool:
        """Whether it is a skill score, such as R²: 1 less the loss over that of a constant."""
        return self.on_one_row == "undefined" and not self.ranks_rows

    @property
    def is_mean_of_pairs(self) -> bool:
        """Whether it is a share of rightly ordered pairs, as every form of the AUC is."""
        return self.ranks_rows and self.by_guessing is not None

    @property
    def is_mean_of_rows(self) -> bool:
        """Whether it is the mean of a value for each row, as accuracy and MSE are."""
        return self.formula is not None and self.formula.per_row is not None


_proportion = partial(MetricInfo, (0, 1))
_loss = partial(MetricInfo, (-np.inf, 0))
_skill_score = partial(MetricInfo, (-np.inf, 1), "undefined")
_ranking = partial(_proportion, "undefined", ranks_rows=True)
_auc = partial(_ranking, by_guessing=lambda n_classes: 0.5)
_accuracy = partial(_proportion, by_guessing=lambda n_classes: 1 / n_classes)


def _averages(name: str, function: Any, of_class: f.OfClass) -> dict[str, MetricInfo]:
    """Return the rows of a metric of one class, such as F1, and of its averages over classes."""
    binary = _proportion("altered", from_shares=partial(f.averaged, of_class, "binary"))
    return {
        name: replace(
            binary, function=function, is_of_one_class=True, for_many_classes=f"{name}_macro"
        ),
        f"{name}_macro": replace(binary, from_shares=partial(f.averaged, of_class, "macro")),
        f"{name}_weighted": replace(binary, from_shares=partial(f.averaged, of_class, "weighted")),
        f"{name}_micro": _proportion(from_shares=partial(f.averaged, of_class, "micro")),
        f"{name}_samples": _proportion(),
    }


def _of_negatives(function: Any, mirror: Any, of_class: f.OfClass, instead: str) -> MetricInfo:
    """Return the row of a metric that is ``mirror`` with the two classes swapped."""
    return _proportion(
        "altered",
        from_shares=lambda is_positive, *shares: f.averaged(
            of_class, "binary", ~is_positive, *shares
        ),
        function=function,
        is_of_one_class=True,
        of_negatives=mirror,
        for_many_classes=instead,
    )


METRICS: dict[str, MetricInfo] = {
    # Of predicted labels
    "accuracy": _accuracy(formula=f.ACCURACY),
    "balanced_accuracy": _accuracy("altered", from_shares=f.balanced_accuracy),
    "matthews_corrcoef": MetricInfo(
        (-1, 1), "altered", from_shares=f.matthews, by_guessing=lambda n_classes: 0
    ),
    **_averages("precision", metrics.precision_score, f.precision),
    **_averages("recall", metrics.recall_score, f.recall),
    "npv": _of_negatives(clinical.npv, metrics.precision_score, f.precision, "precision_macro"),
    "specificity": _of_negatives(
        clinical.specificity, metrics.recall_score, f.recall, "recall_macro"
    ),
    **_averages("f1", metrics.f1_score, lambda true, pred, both: 2 * both / (true + pred)),
    **_averages(
        "jaccard", metrics.jaccard_score, lambda true, pred, both: both / (true + pred - both)
    ),
    "positive_likelihood_ratio": MetricInfo((0, np.inf)),
    "neg_negative_likelihood_ratio": _loss(),
    # Of probabilities or decision values
    "roc_auc": _auc(area=f.roc_area, for_many_classes="roc_auc_ovr", abbreviation="auc"),
    "roc_auc_ovr": _auc(area=f.roc_area, takes_labels=True),
    "roc_auc_ovr_weighted": _auc(takes_labels=True),
    "roc_auc_ovo": _auc(takes_labels=True),
    "roc_auc_ovo_weighted": _auc(takes_labels=True),
    "average_precision": _ranking(
        area=f.precision_area, function=metrics.average_precision_score, is_of_one_class=True
    ),
    "calibration_slope": MetricInfo(
        on_one_row="undefined", ranks_rows=True, ideal=1, for_many_classes="neg_log_loss"
    ),
    "top_k_accuracy": _proportion(takes_labels=True),
    "neg_log_loss": _loss(formula=f.LOG_LOSS, takes_labels=True),
    "neg_brier_score": _loss(formula=f.BRIER, takes_labels=True, function=metrics.brier_score_loss),
    "d2_log_loss_score": _skill_score(takes_labels=True),
    "d2_brier_score": _skill_score(takes_labels=True),
    # Of numbers
    "r2": _skill_score(f.R2),
    "explained_variance": _skill_score(f.EXPLAINED_VARIANCE),
    "d2_absolute_error_score": _skill_score(),
    "neg_mean_squared_error": _loss(formula=f.MSE, abbreviation="mse"),
    "neg_mean_absolute_error": _loss(formula=f.MAE, abbreviation="mae"),
    "neg_mean_absolute_percentage_error": _loss(formula=f.MAPE),
    "neg_mean_squared_log_error": _loss(formula=f.MSLE),
    "neg_root_mean_squared_error": _loss("altered", f.RMSE, abbreviation="rmse"),
    "neg_root_mean_squared_log_error": _loss("altered", f.RMSLE),
    "neg_median_absolute_error": _loss("altered", f.MEDIAN_ERROR),
    "neg_max_error": _loss("altered", f.MAX_ERROR),
    "neg_mean_poisson_deviance": _loss(),
    "neg_mean_gamma_deviance": _loss(),
    # Of clusters
    "adjusted_mutual_info_score": MetricInfo((-np.inf, 1)),
    "adjusted_rand_score": MetricInfo((-0.5, 1)),
    "mutual_info_score": MetricInfo((0, np.inf)),
    "normalized_mutual_info_score": _proportion(),
    "completeness_score": _proportion(),
    "homogeneity_score": _proportion(),
    "v_measure_score": _proportion(),
    "rand_score": _proportion(),
    "fowlkes_mallows_score": _proportion(),
}

DEFAULT_METRICS = {"classification": "accuracy", "regression": "r2"}


Limits = tuple[float, float]
UNBOUNDED: Limits = (-np.inf, np.inf)

# The functions of scikit-learn that no named scorer uses.
_UNNAMED: dict[Limits, list[Callable[..., Any]]] = {
    (0, 1): [
        metrics.fbeta_score,
        metrics.zero_one_loss,
        metrics.hamming_loss,
        metrics.ndcg_score,
        metrics.label_ranking_average_precision_score,
        metrics.label_ranking_loss,
    ],
    (-1, 1): [metrics.cohen_kappa_score],
    (0, np.inf): [
        metrics.hinge_loss,
        metrics.mean_pinball_loss,
        metrics.mean_tweedie_deviance,
        metrics.coverage_error,
        metrics.dcg_score,
    ],
    (-np.inf, 1): [metrics.d2_pinball_score, metrics.d2_tweedie_score],
}

# What a row adds to the denominator, given whether it is positive and is predicted to be.
_DENOMINATORS: dict[Callable[..., Any], Callable[[Array, Array], Array]] = {
    metrics.recall_score: lambda true, predicted: true,
    metrics.precision_score: lambda true, predicted: predicted,
    clinical.specificity: lambda true, predicted: 1 - true,
    clinical.npv: lambda true, predicted: 1 - predicted,
    metrics.jaccard_score: np.maximum,
    metrics.f1_score: np.add,
    metrics.fbeta_score: np.add,
}


def limits_of(scorer: Any) -> Limits:
    """Return the lowest and the highest score, which are known for scikit-learn's functions."""
    function, options = _function_and_options(scorer)
    limits = next((own for known, own in _known_limits() if known is function), UNBOUNDED)
    if limits == (0, 1) and options.get("adjusted"):
        limits = -1, 1
    elif limits == (0, 1) and not options.get("normalize", True):
        limits = 0, np.inf
    return _signed(limits, scorer)


def denominator(scorer: Any, truth: Array, predicted: Array | None) -> FloatArray:
    """Return what each row adds to a proportion's denominator: for recall, 1 if it is positive.

    The shape is (n_rows,). Every row adds 1 unless the metric is about one class.
    """
    function, options = _function_and_options(scorer)
    count = next((own for known, own in _DENOMINATORS.items() if known is function), None)
    is_of_one_class = options.get("average", "binary") == "binary"
    if count is None or not is_of_one_class or predicted is None or predicted.ndim > 1:
        return np.ones(len(truth))
    positive = options.get("pos_label", 1)
    return count(*(np.asarray(labels == positive, np.float64) for labels in (truth, predicted)))


@cache
def named_scorers() -> dict[str, Any]:
    """Return scikit-learn's scorers and dcv's, by name."""
    return {
        name: metrics.get_scorer(name) for name in metrics.get_scorer_names()
    } | clinical.SCORERS


@cache
def _known_limits() -> list[tuple[Any, Limits]]:
    """List scikit-learn's metric functions, each with the range of what it returns."""
    scorers = {name: scorer for name, scorer in named_scorers().items() if name in METRICS}
    named = [
        (scorer_parts(s).function, _signed(METRICS[name].limits, s)) for name, s in scorers.items()
    ]
    return named + [(function, limits) for limits, own in _UNNAMED.items() for function in own]


def _signed(limits: Limits, scorer: Any) -> Limits:
    """Negate a range if the scorer negates its function. ``0 - x`` avoids a negative zero."""
    return limits if scorer_parts(scorer).greater_is_better else (0 - limits[1], 0 - limits[0])


def _function_and_options(scorer: Any) -> tuple[Any, dict[str, Any]]:
    function, options, *_ = scorer_parts(scorer)
    if isinstance(function, partial):
        return function.func, function.keywords | options
    return function, options
