"""Parallel and distributed cross-validation and stacking for scikit-learn, on Dask.

Start with ``evaluate``. The names in ``__all__`` are the public interface; modules are internal.
"""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dcv import legacy as _legacy

if TYPE_CHECKING:
    from dcv import plot as plot
    from dcv.boosters.early_stopping import EarlyStopping as EarlyStopping
    from dcv.core.errors import ClusterError as ClusterError
    from dcv.core.model import whole as whole
    from dcv.core.time_splits import TimeSplit as TimeSplit
    from dcv.evaluation.check_shortcut import check_shortcut as check_shortcut
    from dcv.evaluation.curves import learning_curve as learning_curve
    from dcv.evaluation.curves import validation_curve as validation_curve
    from dcv.evaluation.evaluate import evaluate as evaluate
    from dcv.evaluation.loading import load as load
    from dcv.evaluation.permutation import permutation_test_score as permutation_test_score
    from dcv.evaluation.validation import cross_val_predict as cross_val_predict
    from dcv.evaluation.validation import cross_val_score as cross_val_score
    from dcv.evaluation.validation import cross_validate as cross_validate
    from dcv.final.finalizing import finalize as finalize
    from dcv.inspection.importance import importance as importance
    from dcv.reporting.report import report as report
    from dcv.results.combining import combine as combine
    from dcv.results.result import Result as Result
    from dcv.scoring.metric import pooled as pooled
    from dcv.selection.selectors import RFECV as RFECV
    from dcv.selection.selectors import SequentialFeatureSelector as SequentialFeatureSelector
    from dcv.stacking.assessing import assess_stack as assess_stack
    from dcv.stacking.estimators import StackingClassifier as StackingClassifier
    from dcv.stacking.estimators import StackingRegressor as StackingRegressor
    from dcv.stacking.from_result import blend as blend
    from dcv.stacking.from_result import stack as stack
    from dcv.stacking.weights import ConvexWeights as ConvexWeights
    from dcv.stacking.weights import GreedyWeights as GreedyWeights
    from dcv.submitting.listing import drop_run as drop_run
    from dcv.submitting.listing import runs as runs
    from dcv.submitting.submit import attach as attach
    from dcv.submitting.submit import submit as submit
    from dcv.tuning.grids import grid as grid
    from dcv.tuning.searches import GridSearchCV as GridSearchCV
    from dcv.tuning.searches import RandomizedSearchCV as RandomizedSearchCV

# Imported on first use, which keeps `import dcv` and `dcv --help` instant.
_HOMES = {
    "ClusterError": "core.errors",
    "ConvexWeights": "stacking.weights",
    "EarlyStopping": "boosters.early_stopping",
    "GreedyWeights": "stacking.weights",
    "GridSearchCV": "tuning.searches",
    "RFECV": "selection.selectors",
    "RandomizedSearchCV": "tuning.searches",
    "Result": "results.result",
    "SequentialFeatureSelector": "selection.selectors",
    "StackingClassifier": "stacking.estimators",
    "StackingRegressor": "stacking.estimators",
    "TimeSplit": "core.time_splits",
    "assess_stack": "stacking.assessing",
    "attach": "submitting.submit",
    "blend": "stacking.from_result",
    "check_shortcut": "evaluation.check_shortcut",
    "combine": "results.combining",
    "cross_val_predict": "evaluation.validation",
    "cross_val_score": "evaluation.validation",
    "cross_validate": "evaluation.validation",
    "drop_run": "submitting.listing",
    "evaluate": "evaluation.evaluate",
    "finalize": "final.finalizing",
    "grid": "tuning.grids",
    "importance": "inspection.importance",
    "learning_curve": "evaluation.curves",
    "load": "evaluation.loading",
    "permutation_test_score": "evaluation.permutation",
    "pooled": "scoring.metric",
    "runs": "submitting.listing",
    "report": "reporting.report",
    "stack": "stacking.from_result",
    "submit": "submitting.submit",
    "validation_curve": "evaluation.curves",
    "whole": "core.model",
}

__version__ = "0.3.0"
__all__ = [*_HOMES, "plot"]

_legacy.register()


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("dcv.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'dcv' has no attribute {name!r}")
    # Importing makes little garbage, and a fifth of its time would go on looking for some.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        value = globals()[name] = getattr(import_module(f"dcv.{_HOMES[name]}"), name)
    finally:
        if was_collecting:
            gc.enable()
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
