"""Defines a path: a way to get many candidates' responses on one split from a few real fits.

The candidates of a search often differ only in parameters whose effect can be worked out after a
fit: a forest of 50 trees is the start of one of 100. A ``Path`` names such parameters. Candidates
that agree in all else, earlier steps included, form a ``Grid``, and the path's solver chooses which
of them to fit and derives the rest.

A path gives responses only. Where the fitted models themselves are wanted, each is fitted.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import is_classifier

from dcv.core.options import ShortcutLevel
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


class Fitter(Protocol):
    def __call__(self, at: int, /, **changes: Any) -> Fit: ...


@dataclass(frozen=True, eq=False)
class Grid:
    """Two or more candidates that differ only in a path's parameters, and one training set.

    Parameters are in the standard form of ``models/equivalents.py``, so no two are equivalent.
    """

    estimator: Any
    """One of the unfitted estimators, from which to read the other parameters."""
    candidates: Sequence[Setting]
    """Each candidate's values of the path's parameters; ascending in the first, if a number."""
    X: Any
    """The training rows, as they leave the earlier steps."""
    y: Any
    sample_weight: Any
    fit: Fitter
    """Fit the candidate at this position, at most once, with the seed of its separate fit. With
    keywords, which change parameters, the fit is the solver's alone: neither kept nor audited."""
    fresh: Callable[[int], Any]
    """Return an unfitted copy of the candidate at this position, with that seed."""


class PathSolver:
    """Derives the responses of a grid's candidates. It asks for its real fits in ``__init__``.

    The audit compares every candidate that was fitted with what is derived for it. If the solver
    fits none, the audit fits one. Before ``responses`` is called, scikit-learn has thus accepted
    the fixed parameters and all the rows.
    """

    checks_rows = False
    """If True, the solver itself refuses the rows that the estimator would, by ``covers`` or
    ``NoShortcut``. Once a process has audited the grid, its further splits then need no real fit,
    and none of a real fit's responses. The classes are taken to be those of y, sorted."""
    audits_itself = False
    """If True, ``audit`` takes the place of a candidate's real fit, as at the looser levels."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        """Tell whether this candidate can join a grid on this training set."""
        return not is_classifier(estimator) or np.ndim(y) == 1

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        """Yield each candidate's responses on ``X``, in order. Yield ``{}`` to have one fitted."""
        raise NotImplementedError

    def answers(
        self, requests: Sequence[tuple[Any, list[str]]]
    ) -> Iterator[tuple[int, Sequence[Responses]]]:
        """Yield a candidate's position, and its responses to each pair of rows and methods.

        Override this instead of ``responses`` to go in another order, or to see all rows at once.
        """
        streams = [self.responses(X, methods) for X, methods in requests]
        for at, *found in zip(range(len(self.grid.candidates)), *streams, strict=True):
            yield at, found

    def cost(self, at: int) -> float:
        """Rank a candidate by the time of its real fit, so that the audit takes quick ones."""
        return 0

    def audit(self, at: int) -> str | None:
        """Check a derived candidate against a real fit, and say how they differ, if they do.

        A path of a looser level than "exact" needs this, since its responses are not a plain
        fit's. It is called after the last answer, once for each parameter at most in a process.
        """
        raise NotImplementedError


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
    """Their covered values must be hashable. To fill idle slots, a grid is cut across the last
    parameter first, so list last those whose values share least."""
    estimators: Mapping[Any, ParamSpec]
    """The keys are types, or "module.Name" for those of a library that dcv does not import."""
    solver: type[PathSolver]
    transforms: bool = False
    """Whether the estimators are transformers, with ``transform`` and ``fit_transform``."""
    nested: tuple[str, ...] = ()
    """The parameters whose further values cost next to nothing, as that of ``FromLargest`` does.
    Candidates that differ only in these stay in one task."""
    gain: float = 1.25
    """How many times faster than separate fits it is sure to be, apart from ``nested``. A grid is
    cut until its share of idle slots costs no more than that."""
    unrelated: tuple[str, ...] = ()
    """The parameters whose values have no bearing on each other's answers, at any level."""
    level: ShortcutLevel = "exact"
    """The lowest value of ``shortcuts=`` that allows it. At "solver", no real fit's responses are
    used or compared."""

    def setting(self, estimator: Any) -> Setting:
        params = own_params(estimator)
        return tuple(params[name] for name in self.parameters)

    def varied(self, settings: Sequence[Setting]) -> list[str]:
        """Name the parameters that have more than one value among these settings."""
        columns = zip(self.parameters, *settings, strict=True)
        return [name for name, *values in columns if len(set(values)) > 1]

    def separable(self, setting: Setting) -> Setting:
        """Return the values across which a grid may be cut, in the order in which to do so.

        A looser path has only the ``unrelated``: a part's answers may differ from the whole's.
        """
        named = zip(self.parameters, setting, strict=True)
        if self.level != "exact" or issubclass(self.solver, FromLargest):
            return tuple(value for name, value in named if name in self.unrelated)[::-1]
        return tuple(value for name, value in named if name not in self.nested)[::-1]
