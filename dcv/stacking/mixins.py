"""What stacks and final models add to the conventions of a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd
from sklearn.base import (
    BaseEstimator,
    MetaEstimatorMixin,
)
from sklearn.utils import Bunch, get_tags

from dcv.core.docstrings import with_shared_text
from dcv.core.rows import index_of
from dcv.core.splitting import needs_groups
from dcv.core.time_splits import TimeSplitter


class WithMembers(MetaEstimatorMixin, BaseEstimator):
    """Lets ``get_params`` and ``set_params`` reach each base model in ``estimators`` by name.

    Only ``fit`` complains of a malformed ``estimators``: scikit-learn requires that setting a
    parameter never fails.
    """

    estimators: Any

    @property
    @with_shared_text
    def named_estimators(self) -> Any:
        """The unfitted base models by name.

        Returns
        -------
        Bunch
            A dict of ``estimators``, whose keys are also its attributes.

        Examples
        --------
        {regressors}
        >>> dcv.StackingRegressor(list(models.items())).named_estimators.ridge
        Ridge(alpha=0.1)
        """
        return Bunch(**dict(self.estimators))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep=deep)
        for name, member in self._members().items() if deep else ():
            inner = member.get_params() if hasattr(member, "get_params") else {}
            params |= {name: member} | {f"{name}__{key}": value for key, value in inner.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        self.estimators = params.pop("estimators", self.estimators)
        if params.keys() & self._members().keys():
            self.estimators = [(name, params.pop(name, old)) for name, old in self.estimators]
        super().set_params(**params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        members = [m for m in self._members().values() if hasattr(m, "__sklearn_tags__")]
        for tag in ("allow_nan", "sparse", "pairwise") if members else ():
            setattr(
                tags.input_tags, tag, all(getattr(get_tags(m).input_tags, tag) for m in members)
            )
        return tags

    def _members(self) -> dict[str, Any]:
        """Return the base models by name, or none if ``estimators`` is malformed."""
        pairs = self.estimators
        is_valid = isinstance(pairs, list) and all(
            isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
            for pair in pairs
        )
        return dict(pairs) if is_valid else {}

    def _checked_members(self) -> dict[str, Any]:
        """Validate ``estimators``, and return the base models that are not dropped."""
        members = self._members()
        if not members:
            raise ValueError(
                "Invalid 'estimators' attribute, 'estimators' should be a non-empty list of "
                "(name, estimator) tuples."
            )
        names = [name for name, _ in self.estimators]
        if len(members) < len(names):
            raise ValueError(f"Names provided are not unique: {names}")
        if unusable := [n for n in names if "__" in n or n in self.get_params(deep=False)]:
            raise ValueError(f"Estimator names must not contain __ or be a parameter: {unusable}")
        kept = {name: member for name, member in members.items() if member != "drop"}
        if not kept:
            raise ValueError("All estimators are dropped; keep at least one.")
        return kept


class FromResult(BaseEstimator):
    """Keeps an estimator that came from a result from being fitted again as another model.

    The run may have had weights, groups or times. ``fit(X, y)`` without them would quietly learn
    something else, so it is refused, also in clones, until the user passes them or waives them.
    """

    _required: tuple[str, ...] = ()
    """The names of the per-row arguments that ``fit`` insists on."""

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
