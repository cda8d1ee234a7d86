"""Keeps an estimator that came from a result from being fitted again without the run's weights."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

from dcv.core.rows import index_of
from dcv.core.splitting import needs_groups
from dcv.core.time_splits import TimeSplitter


class FromResult(BaseEstimator):
    """Remembers, also in its clones, which data with a value per row it was learnt with."""

    _required: tuple[str, ...] = ()
    """These are the arguments of ``fit`` that carry that data."""

    def __sklearn_clone__(self) -> Any:
        twin = super().__sklearn_clone__()
        if self._required:
            twin._required = self._required
        return twin

    def _check_splittable(self, cv: Any, X: Any, groups: Any, time: Any) -> None:
        """Refuse to fit without the groups or the time that ``cv`` splits by."""
        has_dates = isinstance(index_of(X), pd.DatetimeIndex | pd.PeriodIndex)
        if isinstance(cv, TimeSplitter):
            missing = "time" if time is None and groups is None and not has_dates else None
        else:
            missing = "groups" if groups is None and needs_groups(cv) else None
        if missing:
            raise ValueError(
                f"This {type(self).__name__} splits by {missing}, with {type(cv).__name__}. Give "
                f"fit the {missing}= of these rows, or call set_params(cv=5) first to do without."
            )

    def _with_required(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Check the arguments of ``fit``, and drop those that are waived by None."""
        for name in self._required:
            if name not in params:
                raise ValueError(
                    f"This {type(self).__name__} was learnt with {name}, and would be another "
                    f"model without. Give fit the {name} of these rows, or {name}=None."
                )
        return {n: v for n, v in params.items() if v is not None or n not in self._required}
