"""One row per model, best first."""

import pandas as pd

from dcv.results.scores import pooled_score, split_scores
from dcv.results.study import Study
from dcv.results.tables import model_index
from dcv.scoring.metric import Metric


def summary_table(study: Study, metric: Metric) -> pd.DataFrame:
    rows = [_row(study, name, metric) for name in study.records]
    table = pd.DataFrame(rows, model_index(study))
    return table.sort_values(["failed", "score"], ascending=[True, False], kind="stable")


def _row(study: Study, name: str, metric: Metric) -> dict[str, object]:
    scores = pd.Series(split_scores(study, name, metric))
    # A metric of one row is undefined, or another metric in disguise.
    is_pooled = study.splits.tests.sizes.min() == 1 and not metric.needs_model
    return {
        "score": pooled_score(study, name, metric) if is_pooled else scores.mean(),
        "std": scores.std(),
        "method": "pooled" if is_pooled else "mean over splits",
        "failed": study.records[name].n_failed,
        **{f"param_{key}": value for key, value in study.settings.get(name, {}).items()},
    }
