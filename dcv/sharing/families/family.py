"""What a family has to say for itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import is_classifier

Responses = dict[str, Any]


class Lead(NamedTuple):
    """The member with the largest value, really fitted, and a copy of what it was fitted on."""

    estimator: Any
    X: Any
    y: Any
    sample_weight: Any
    output: Any
    """What ``fit_transform`` returned, in a family of transformers."""


class Family(ABC):
    """Works out from the lead what the members with ``values``, in ascending order, would answer.

    scikit-learn has accepted the lead's parameters and all the rows before a family sees them.
    """

    parameter: ClassVar[str]
    free: ClassVar[str]
    """The other parameters that may have any value, separated by spaces."""
    limited: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    """The parameters that must have one of these values."""
    transforms: ClassVar[bool] = False

    def __init__(self, lead: Lead, values: Sequence[Any]) -> None:
        self.lead, self.values = lead, values

    @classmethod
    def understands(cls, estimator: Any) -> bool:
        params, free = estimator.get_params(deep=False), cls.free.split()
        return cls.is_value(params.pop(cls.parameter)) and all(
            name in free or value in cls.limited.get(name, ()) for name, value in params.items()
        )

    @staticmethod
    def is_value(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0

    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        """Whether this member can take part on this training set."""
        return has_plain_target(estimator, y)

    @abstractmethod
    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        """For each value, the responses on ``X``. One that is left out gets the member fitted."""


def has_plain_target(estimator: Any, y: Any) -> bool:
    """Whether ``y`` is one column of labels, or is for a regressor."""
    return not is_classifier(estimator) or np.ndim(y) == 1
