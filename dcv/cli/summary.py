"""What a run found, as the object that ``--json`` prints and as the table of ``--oof``."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

import dcv
from dcv.cli.tables.dataset import TabularData
from dcv.cli.writing import in_file_order
from dcv.results.result import Result, contents_of

Row = dict[str, Any]

_STACK = "stack"
_FIGURES = ["score", "low", "high", "difference", "p_value", "distinguishable"]
_REMARKS = ["method", "splits", "failed", "note"]


@dataclass(frozen=True)
class RunSummary:
    result: Result
    assessed: Result | None
    """The result of ``assess_stack``, if wanted. It has fewer splits if ``result`` has many."""
    final: Any = None
    """The classifier from ``finalize``, if a threshold or a calibration was asked for."""
    importance: pd.DataFrame | None = None

    @property
    def has_failures(self) -> bool:
        return any(len(result.failures) for result in (self.result, self.assessed) if result)

    def scores(self) -> dict[str, Any]:
        """Return the findings under the keys of ``--json``."""
        models, stack = _rows(self._main), None
        if self.assessed is not None:
            rivals = models if self._main is self.assessed else _rows(self.assessed)
            weights = self._weights.sort_values(ascending=False, kind="stable").to_dict()
            stack = {"weights": weights, "splits": _n_splits(self.assessed), "models": rivals}
            models = _with_stack(models, rivals)
        best = _best(self._main) if any(pd.notna(row["score"]) for row in models) else None
        found = {"splits": _n_splits(self.result), "models": models, "best": best, "stack": stack}
        found |= {"threshold": _threshold(self.final), "pilot": _pilot(self.result)}
        return found | {"importance": _importance(self.importance)}

    @property
    def chosen(self) -> tuple[Result, str]:
        """The result that has the model to save, and that model's name."""
        if self.assessed is not None:
            return self.assessed, _STACK
        return self.result, self.result.best().model

    def out_of_fold(self, data: TabularData) -> pd.DataFrame:
        """Tabulate the predictions, with a row for each of the file's rows in its order."""
        columns = {} if data.groups is None else {"group": data.groups}
        columns["truth"] = data.y
        for model in self.result.models:
            columns |= _predictions(self.result, model, data)
        if self.assessed is not None:
            columns |= _predictions(self.assessed, _STACK, data)
        return in_file_order(columns, data.n_file_rows)

    @property
    def is_stack_apart(self) -> bool:
        """Whether the stack was assessed on other splits than those that were asked for."""
        return self.assessed is not None and _n_splits(self.assessed) != _n_splits(self.result)

    @property
    def _main(self) -> Result:
        """The result with all the models that were tested on the splits that were asked for."""
        return self.result if self.assessed is None or self.is_stack_apart else self.assessed

    @cached_property
    def _weights(self) -> pd.Series:
        with warnings.catch_warnings(action="ignore"):  # assessing has said the same
            return dcv.blend(self.chosen[0]).weights


def out_of_fold_names(models: Iterable[str], data: TabularData) -> list[str]:
    """List the columns that ``RunSummary.out_of_fold`` may have."""
    endings = ["", *(f":{label}" for label in data.classes or ())]
    return ["row", "group", "truth", *(m + end for m in [*models, _STACK] for end in endings)]


def _predictions(result: Result, model: str, data: TabularData) -> dict[str, pd.Series]:
    """Return one model's columns of ``--oof``: its prediction, and any probabilities."""
    kept = contents_of(result).records[model].responses
    if "predict" not in kept:  # every fit failed
        return {model: pd.Series(dtype=float)}
    labels = result.oof(model)
    columns = {model: labels.astype("Int64") if data.y.dtype.kind == "i" else labels}
    if "predict_proba" in kept:
        probabilities = result.oof(model, "predict_proba")
        columns |= {f"{model}:{label}": probabilities[label] for label in probabilities}
    return columns


def _rows(result: Result) -> list[Row]:
    """Return the result's summary as a dict for each model, best first."""
    summary, contents = result.summary(), contents_of(result)
    scores = {m.name: result.summary(m.name)["score"] for m in contents.metrics[1:]}
    table = summary[_FIGURES + _REMARKS].assign(shortcut=result.work["shortcut"])
    rows: list[Row] = table.reset_index().to_dict("records")
    for row in rows:
        others = {name: float(column[row["model"]]) for name, column in scores.items()}
        row["scores"] = {contents.metrics[0].name: row["score"], **others}
    return rows


def _with_stack(models: list[Row], rivals: list[Row]) -> list[Row]:
    """Rank a stack from other splits among the models, without a paired difference."""
    if models is rivals:
        return models
    stack = next(row for row in rivals if row["model"] == _STACK)
    stack = stack | dict.fromkeys(["difference", "p_value", "distinguishable"])
    better = [row for row in models if not row["failed"] and not row["score"] < stack["score"]]
    at = len(models) if stack["failed"] else len(better)
    return [*models[:at], stack, *models[at:]]


def _threshold(final: Any) -> Row | None:
    if not hasattr(final, "threshold_score_"):
        return None
    return {
        "model": final.model_,
        "value": final.threshold_,
        "positive": final.positive_class_,
        "metric": final.threshold_metric_,
        "score": final.threshold_score_,
    }


def _importance(table: pd.DataFrame | None) -> Row | None:
    if table is None:
        return None
    columns = table.reset_index().to_dict("records")
    return {"model": table.attrs["model"], "metric": table.attrs["metric"], "columns": columns}


def _pilot(result: Result) -> Row | None:
    if (table := result.pilot) is None:
        return None
    models = table[["core_hours", "upper_bound"]].reset_index().to_dict("records")
    return {"splits": contents_of(result).pilot_of, "models": models}


def _best(result: Result) -> Row:
    best = result.best()
    return {"model": best.model, "score": best.score, "low": best.low, "high": best.high}


def _n_splits(result: Result) -> int:
    return len(contents_of(result).splits)
