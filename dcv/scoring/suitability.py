"""Refusing a named metric that could score no split of this target."""

from dcv.core.dataset import Target
from dcv.core.errors import counted
from dcv.scoring.metric import Metric
from dcv.scoring.one_class import FUNCTIONS

_FOR_MANY_CLASSES = {
    "f1": "f1_macro",
    "jaccard": "jaccard_macro",
    "precision": "precision_macro",
    "recall": "recall_macro",
    "roc_auc": "roc_auc_ovr",
}
_CLASSES_SHOWN = 8


def check_suits(metric: Metric, target: Target) -> None:
    if not target.is_single_label:
        return
    name, classes = metric.standard or "", target.classes.tolist()
    listed = ", ".join(map(repr, classes[:_CLASSES_SHOWN]))
    listed += ", ..." * (len(classes) > _CLASSES_SHOWN)
    if len(classes) > 2 and name in _FOR_MANY_CLASSES:
        raise ValueError(
            f"{name} is for two classes, and y has {counted(len(classes), 'label')}: {listed}. "
            f"Correct any stray label, or use {_FOR_MANY_CLASSES[name]!r}."
        )
    if len(classes) == 2 and name in FUNCTIONS and name != "neg_brier_score" and 1 not in classes:
        function, method = FUNCTIONS[name]
        responses = "" if method == "predict" else ", response_method='predict_proba'"
        raise ValueError(
            f"{name} is about the class 1, and y has {listed}. Name the class that matters, as in "
            f"make_scorer({function.__name__}{responses}, pos_label={classes[0]!r})."
        )
