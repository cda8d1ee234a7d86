"""An estimator made of named estimators, whose parameters are reached as ``name__parameter``."""

from typing import Any, Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Bunch, get_tags


class WithMembers(MetaEstimatorMixin, BaseEstimator):
    """Setting a parameter may not fail on a malformed ``estimators``; only ``fit`` complains."""

    estimators: Any

    @property
    def named_estimators(self) -> Any:
        """The unfitted base models by name."""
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
        pairs = self.estimators
        is_valid = isinstance(pairs, list) and all(
            isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
            for pair in pairs
        )
        return dict(pairs) if is_valid else {}

    def _checked_members(self) -> dict[str, Any]:
        """Those that are not dropped."""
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
