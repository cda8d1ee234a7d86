"""``dcv.grid``, which makes a named model for each combination of some parameters' values."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

from sklearn.model_selection import ParameterSampler

from dcv.compat.cv_setup import clone_with
from dcv.core.docstrings import with_shared_text
from dcv.core.limits import Limit, grid_points
from dcv.engine.naming import check_estimator, default_name, numbered


class GridName(str):
    """A model's name that carries its parameters' values, which thus survive a merge of dicts."""

    settings: Mapping[str, Any]

    @classmethod
    def of(cls, title: str, settings: Mapping[str, Any]) -> Self:
        name = cls(title)
        name.settings = settings
        return name


@with_shared_text
def grid(
    estimator: Any, param_grid: Any, *, n: int | None = None, random_state: Any = 0
) -> dict[str, Any]:
    """Make a model for each combination of parameters, or for a sample of the combinations.

    Parameters
    ----------
    estimator : estimator
        The model to copy.
    param_grid : dict or list of dicts
        Lists of values by parameter name, as for ``GridSearchCV``. With ``n`` it may also hold
        distributions, as for ``RandomizedSearchCV``.
    n : int, default=None
        How many combinations to draw. By default every one is taken.
    random_state : int, RandomState or None, default=0
        The seed of the draw. It is fixed by default, so that a store finds the same models again.

    Returns
    -------
    dict
        Unfitted estimators by name, to pass to ``evaluate``, alone or merged with other models.
        ``Result.summary`` shows their values in ``param_*`` columns.

    Examples
    --------
    {diabetes}
    >>> models = dcv.grid(Ridge(), {"alpha": [0.1, 10]})
    >>> dcv.evaluate(models, X, y, n_jobs=1).summary()[["score", "param_alpha"]].round(2)
                      score param_alpha
    model
    ridge(alpha=0.1)   0.48         0.1
    ridge(alpha=10)    0.14          10
    """
    check_estimator("estimator", estimator)
    combinations = (
        _all_combinations(param_grid) if n is None else _sample(param_grid, n, random_state)
    )
    titles = numbered([f"{default_name(estimator)}({_format_settings(c)})" for c in combinations])
    return {
        GridName.of(title, settings): clone_with(estimator, settings)
        for title, settings in zip(titles, combinations, strict=True)
    }


def _all_combinations(param_grid: Any) -> list[dict[str, Any]]:
    for part in param_grid if isinstance(param_grid, list) else [param_grid]:
        for name, values in part.items() if isinstance(part, Mapping) else ():
            if hasattr(values, "rvs"):
                raise TypeError(f"{name} is a distribution; say how many to draw, as in n=50.")
    return grid_points(param_grid)


def _sample(space: Any, n: Any, random_state: Any) -> list[dict[str, Any]]:
    if not isinstance(n, Integral) or isinstance(n, bool) or int(n) < 1:
        raise ValueError(f"n must be a number of models to draw, such as 50; got {n!r}.")
    Limit.CANDIDATES.check(int(n))
    return list(ParameterSampler(space, n, random_state=random_state))


def _format_settings(settings: Mapping[str, Any]) -> str:
    """Write "C=1, gamma=0.1". A name keeps its prefix, as in svc__C, only if it needs one."""
    short = Counter(key.rpartition("__")[2] for key in settings)
    return ", ".join(
        f"{last if short[last := key.rpartition('__')[2]] == 1 else key}={_format_value(value)}"
        for key, value in settings.items()
    )


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return getattr(value, "__name__", None) or " ".join(str(value).split())
