"""The old homes of classes that pickles of released versions name.

A pickle finds a class by its module and name. When such a class moves or is renamed, its old module
gets an entry here, and those pickles keep loading. Nothing is imported until a pickle asks for it.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# By old module: each class's old name, and its module and name today.
_MOVED = {
    "dcv.compat.searches": {
        "GridSearchCV": ("dcv.tuning.searches", "GridSearchCV"),
        "RandomizedSearchCV": ("dcv.tuning.searches", "RandomizedSearchCV"),
    },
    "dcv.core.failure": {"Failure": ("dcv.core.outcome", "Failure")},
    "dcv.core.tally": {"Tally": ("dcv.core.outcome", "Tally")},
    "dcv.core.target": {"Target": ("dcv.core.dataset", "Target")},
    "dcv.evaluation.candidates": {"GridName": ("dcv.tuning.grids", "GridName")},
    "dcv.fitting.caught": {"WarningFilter": ("dcv.fitting.warning_log", "WarningFilter")},
    "dcv.fitting.early_stopping": {
        "EarlyStopping": ("dcv.boosters.early_stopping", "EarlyStopping")
    },
    "dcv.fitting.inner_splits": {"InnerCV": ("dcv.inner_splits.folds", "InnerCV")},
    "dcv.fitting.labels": {"EncodedLabels": ("dcv.boosters.labels", "EncodedLabels")},
    "dcv.results.comparison": {"Comparison": ("dcv.results.summary", "Comparison")},
    "dcv.results.record": {"Record": ("dcv.engine.record", "Record")},
    "dcv.results.study": {
        "Study": ("dcv.results.contents", "ResultContents"),
        "Source": ("dcv.results.contents", "RunInputs"),
    },
    "dcv.scoring.pooling": {"Pooled": ("dcv.scoring.metric", "Pooled")},
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, new_name = _MOVED[self.__name__][name]
        return getattr(import_module(module), new_name)


def register() -> None:
    """Make the old modules importable."""
    sys.modules.update({name: _OldModule(name) for name in _MOVED})
