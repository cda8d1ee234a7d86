"""The result being shown, with what several plots need worked out once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from dcv.core.errors import check_choice
from dcv.reporting.wording import distinct
from dcv.results.contents import ResultContents
from dcv.results.inference.layout import must_pool
from dcv.results.inference.methods import suitable_method
from dcv.results.inference.ranking import ranked
from dcv.results.result import Result, contents_of
from dcv.results.summary import summary_table
from dcv.scoring.metric import Metric

_LABEL_WIDTH = 44


class NothingToShow(ValueError):
    """The result does not have what this plot or table is made from."""


@dataclass(frozen=True, eq=False)
class Subject:
    contents: ResultContents
    metric: Metric
    level: float = 0.95

    @classmethod
    def of(cls, result: Result, scoring: Any = None, level: float = 0.95) -> Self:
        contents = contents_of(result)
        first, *others = contents.metrics_for(scoring)
        if others and scoring is not None:
            raise ValueError(f"A plot shows one metric at a time, such as {first.name!r}.")
        return cls(contents, first, level)

    def can_score(self, metric: Metric) -> bool:
        """A store lacks the code of a user's scorer, without which it cannot be pooled."""
        return not (metric.lacks_code and must_pool(self.contents, metric))

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summary_table(self.contents, self.metric, self.level)

    @cached_property
    def ranking(self) -> list[str]:
        """The order of the summary, without the cost of its intervals."""
        if not self.can_score(self.metric):
            return list(self.contents.records)
        with suitable_method(self.contents, self.metric) as method:
            return ranked(method)

    @cached_property
    def working(self) -> list[str]:
        """The models of which some fit succeeded, best first."""
        return [name for name in self.ranking if self.contents.records[name].done.any()]

    def model(self, name: str | None) -> str:
        """The one named, or else the best."""
        return self.models(None if name is None else [name], 1)[0]

    def models(self, names: str | Sequence[str] | None, most: int) -> list[str]:
        """Those named, or else the best few."""
        if names is None:
            if not self.working:
                raise NothingToShow("No fit succeeded; see the failures.")
            return self.working[:most]
        chosen = list(dict.fromkeys([names] if isinstance(names, str) else names))
        if not chosen:
            raise ValueError("models is empty; name at least one, or leave it out for the best.")
        for name in chosen:
            check_choice("model", name, self.contents.records)
        return chosen

    def label(self, name: str) -> str:
        """Short enough for a plot. If that makes two alike, each has its rank beside it."""
        return self._labels[name]

    def among(self, shown: Sequence[str]) -> str:
        """The end of a title, which owns up to the models that are left out."""
        total = len(self.contents.records)
        return f" ({len(shown):,} of {total:,} models)" if len(shown) < total else ""

    @cached_property
    def _labels(self) -> dict[str, str]:
        return dict(zip(self.ranking, distinct(self.ranking, _LABEL_WIDTH), strict=True))
