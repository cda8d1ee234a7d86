"""Defines a path: a way to get many candidates' responses on one split from a few real fits.

The candidates of a search often differ only in parameters whose effect can be worked out after a
fit: a forest of 50 trees is the start of one of 100. A ``Path`` names such parameters. Candidates
that agree in all else, earlier steps included, form a ``Grid``, and the path's solver chooses which
of them to fit and derives the rest.

A path gives responses only. Where the fitted models themselves are wanted, each is fitted.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from dcv.core.parts import own_params
from dcv.shortcuts.base.parameters import ParamSpec

Responses = dict[str, Any]
"""What each method returns, by its name, with the shape and dtype that the estimator gives."""
Setting = tuple[Any, ...]
"""A value for each of a path's parameters."""


class Fit(NamedTuple):
    """A real fit of one step."""

    estimator: Any
    output: Any
    """What ``fit_transform`` returned, or None for a final estimator."""
    y: Any
    """The target after the fit, which may have written to it."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Two or more candidates that differ only in a path's parameters, and one training set."""

    estimator: Any
    """One of the user's unfitted estimators, from which to read the other parameters."""
    candidates: Sequence[Setting]
    """Each candidate's values of the path's parameters, in ascending order of the first."""
    X: Any
    """The training rows, as they leave the earlier steps."""
    y: Any
    sample_weight: Any
    fit: Callable[[int], Fit]
    """Fit the candidate at this position, at most once, with the seed of its separate fit."""


class PathSolver(ABC):
    """Derives the responses of a grid's candidates. It asks for its real fits in ``__init__``.

    The audit compares every candidate that was fitted with what is derived for it. If the solver
    fits none, the audit fits the last. Before ``responses`` is called, scikit-learn has thus
    accepted the fixed parameters and all the rows.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        """Tell whether this candidate can join a grid on this training set."""
        return not is_classifier(estimator) or np.ndim(y) == 1

    @abstractmethod
    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        """Yield each candidate's responses on ``X``, in order. Yield ``{}`` to have one fitted."""


class FromLargest(PathSolver):
    """Base for a path of one parameter, where the fit of the largest value holds all the others."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self.values = [value for (value,) in grid.candidates]
        self.largest = grid.fit(len(grid.candidates) - 1)


@dataclass(frozen=True, eq=False)
class Path:
    """Says which parameters of some estimators one solver can vary."""

    parameters: tuple[str, ...]
    """The first must be a number. The covered values of all must be hashable."""
    estimators: Mapping[Any, ParamSpec]
    """The keys are types, or "module.Name" for those of a library that dcv does not import."""
    solver: type[PathSolver]
    transforms: bool = False
    """Whether the estimators are transformers, with ``transform`` and ``fit_transform``."""

    def setting(self, estimator: Any) -> Setting:
        params = own_params(estimator)
        return tuple(params[name] for name in self.parameters)

    def varied(self, settings: Sequence[Setting]) -> list[str]:
        """Name the parameters that have more than one value among these settings."""
        columns = zip(self.parameters, *settings, strict=True)
        return [name for name, *values in columns if len(set(values)) > 1]
