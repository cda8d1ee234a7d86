"""Metrics of one of two classes, where that class is not the 1 of scikit-learn's named scorers.

Such a metric's standard name is scikit-learn's followed by the class, as in ``f1:"fraud"``. So it
has that metric's range, caveats and quick resamples, and a store can make its scorer again.
"""

import json
from typing import Any

from sklearn import metrics

FUNCTIONS = {
    "average_precision": (metrics.average_precision_score, ("decision_function", "predict_proba")),
    "f1": (metrics.f1_score, "predict"),
    "jaccard": (metrics.jaccard_score, "predict"),
    "precision": (metrics.precision_score, "predict"),
    "recall": (metrics.recall_score, "predict"),
    "neg_brier_score": (metrics.brier_score_loss, "predict_proba"),
}


def standard_name(name: str, positive: object) -> str:
    # The Brier score is the same for either class.
    is_named = positive == 1 or name == "neg_brier_score"
    return name if is_named else f"{name}:{json.dumps(positive)}"


def standard_name_of(scorer: Any) -> str | None:
    """If this ``make_scorer`` differs from a named scorer by its ``pos_label`` alone."""
    positive = scorer._kwargs.get("pos_label")
    if type(positive) not in (str, int, bool) or len(scorer._kwargs) > 1:
        return None
    for name in FUNCTIONS.keys() - {"neg_brier_score"}:
        if vars(scorer) == vars(scorer_of(name, positive)):
            return standard_name(name, positive)
    return None


def column_name(standard: str | None) -> str | None:
    name, positive = name_and_class(standard)
    return f"{name}_of_{positive}" if standard and standard != name else standard


def name_and_class(standard: str | None) -> tuple[str, Any]:
    name, _, positive = (standard or "").partition(":")
    return name, json.loads(positive or "1")


def scorer_of(name: str, positive: object) -> Any:
    function, method = FUNCTIONS[name]
    is_gain = not name.startswith("neg_")
    return metrics.make_scorer(
        function, response_method=method, greater_is_better=is_gain, pos_label=positive
    )
