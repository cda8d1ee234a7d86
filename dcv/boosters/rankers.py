"""Keeps the queries of a boosting library's ranker whole, and scores them one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model, Params
from dcv.core.optional_pandas import pd
from dcv.core.parts import walk
from dcv.core.queries import Queries
from dcv.core.rows import count_rows, dense, take_rows
from dcv.core.splits import Splits
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import as_number

RANKERS = {"LGBMRanker", "XGBRanker", "CatBoostRanker"}


def is_ranker(estimator: Any, kinds: set[str] = RANKERS) -> bool:
    """Tell whether an estimator is a ranker, or holds one."""
    return any(base.__name__ in kinds for _, part in walk(estimator) for base in type(part).__mro__)


def with_queries(estimator: Any, params: Mapping[str, Any], n_samples: int) -> dict[str, Any]:
    """Return the fit arguments, with a ranker's queries in a form that can be sliced by row."""
    params = dict(params)
    for key, value in params.items():
        name = key.rpartition("__")[2]
        is_known = name in ("qid", "group", "group_id", "pairs") and count_rows(value)
        if not is_known or isinstance(value, Queries) or not is_ranker(estimator):
            continue
        if name == "pairs":
            raise ValueError(
                f"{key} names rows by their positions, which differ in each training set. Leave it "
                "out, and CatBoost makes the pairs from y."
            )
        ids = dense(value).ravel()
        ids = np.repeat(np.arange(len(ids)), ids.astype(int)) if name == "group" else ids
        if len(ids) != n_samples:
            raise ValueError(f"{key} gives the queries of {len(ids)} rows, and X has {n_samples}.")
        params[key] = Queries(ids, name)
    return params


def query_column(estimator: Any, X: Any) -> Queries | None:
    """Return the queries that XGBoost's ranker reads from a column of X, if there is one."""
    if isinstance(X, pd.DataFrame) and "qid" in X and is_ranker(estimator, {"XGBRanker"}):
        return Queries(dense(X["qid"]), "qid")
    return None


def queries_of(estimator: Any, params: Params, X: Any) -> Queries | None:
    """Return a ranker's queries, from its fit arguments or a column of X, or else None."""
    given = [value for value in params.per_row.values() if isinstance(value, Queries)]
    return given[0] if given else query_column(estimator, X)


def for_rankers(
    metrics: tuple[Metric, ...], models: Sequence[Model], data: Dataset, splits: Splits
) -> tuple[Metric, ...]:
    """If a model ranks queries, check the splits, and have the metrics go query by query."""
    found = (queries_of(model.estimator, model.params, data.X) for model in models)
    queries = next((each for each in found if each is not None), None)
    if queries is None:
        return metrics
    check_side_by_side(queries, data.for_fit(np.arange(data.n_samples)))
    codes = np.unique(queries.ids, return_inverse=True)[1]
    for number, (train, test) in zip(splits.numbers, splits, strict=True):
        if np.isin(codes[test], codes[train]).any():
            raise ValueError(
                f"Split {number} trains on some rows of a query and tests others. Pass each row's "
                "query as groups=, and as cv a number or a splitter that takes groups. Under "
                "time=, give all the rows of a query one time."
            )
        check_side_by_side(queries, data.for_fit(train))
    return tuple(_by_query(metric, queries) for metric in metrics)


def check_side_by_side(queries: Queries, rows: IntArray) -> None:
    """Raise if a ranker that got the rows in this order would take one query for several."""
    if queries[rows].runs[-1] >= len(np.unique(queries.ids[rows])):
        raise ValueError(
            "A ranker needs the rows of each query side by side, and would get them mixed. Sort "
            "the rows by query. Under time=, give all the rows of a query one time, and pass each "
            "row's query as groups=."
        )


def _by_query(metric: Metric, queries: Queries) -> Metric:
    """Return the metric as a mean over the queries, if it compares rows with each other."""
    if metric.standard == "r2":
        raise ValueError(
            "A ranker's predictions only order the rows of a query, so R² has no meaning. As "
            "scoring, pass make_scorer of a function that scores one query, such as "
            "lambda y, predicted: ndcg_score([y], [predicted])."
        )
    if metric.standard or metric.has_row_metadata:  # it scores each row alone, or knows queries
        return metric
    params = replace(metric.params, per_row={**metric.params.per_row, "queries": queries.ids})
    return replace(metric, scorer=ByQuery(metric), methods=(), params=params)


@dataclass(frozen=True)
class ByQuery:
    """Calls a metric's scorer on each query, and returns the mean."""

    metric: Metric

    def __call__(self, fitted: Any, X: Any, y: Any, *, queries: Any, **params: Any) -> Any:
        given = Params.of(params, len(queries))
        scores = [
            self._score(fitted, take_rows(X, rows), take_rows(y, rows), given.for_rows(rows))
            for rows in Queries(queries, "qid").members()
        ]
        if isinstance(scores[0], Mapping):
            return {name: np.mean([each[name] for each in scores]) for name in scores[0]}
        return np.mean([as_number(score, self.metric) for score in scores])

    def _score(self, fitted: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
        if self.metric.is_own_score and type(fitted).__name__ == "CatBoostRanker":
            params |= {"group_id": np.zeros(len(y), int), "thread_count": 1}
        return self.metric.scorer(fitted, X, y, **params)
