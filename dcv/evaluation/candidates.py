"""The models of a run, each under its own name."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from numbers import Integral
from typing import Any, Self

from sklearn.base import clone
from sklearn.model_selection import ParameterSampler

from dcv.core.docstrings import with_shared_text
from dcv.core.limits import Limit, grid_points
from dcv.core.model import final_step


class GridName(str):
    """A name that remembers its grid's values, even after dicts of models are merged."""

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
    _check_estimator("estimator", estimator)
    combinations = _every_point(param_grid) if n is None else _sample(param_grid, n, random_state)
    titles = numbered([f"{_default_name(estimator)}({_spelled(c)})" for c in combinations])
    return {
        GridName.of(title, settings): clone(estimator).set_params(**clone(settings, safe=False))
        for title, settings in zip(titles, combinations, strict=True)
    }


def _every_point(param_grid: Any) -> list[dict[str, Any]]:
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


def named_estimators(models: Any) -> dict[str, Any]:
    """Name the models in an estimator, a list of estimators or of (name, estimator), or a dict."""
    if isinstance(models, Mapping):
        pairs = list(models.items())
    elif hasattr(models, "fit") or isinstance(models, str) or not isinstance(models, Iterable):
        pairs = [(_default_name(models), models)]
    else:
        listed = list(islice(models, Limit.CANDIDATES.most + 1))
        count = len(models) if isinstance(models, Sized) else len(listed)
        Limit.CANDIDATES.check(count, is_exact=isinstance(models, Sized))
        entries = [m if isinstance(m, tuple) else (_default_name(m), m) for m in listed]
        names = numbered([name for name, _ in entries])
        pairs = [(name, entry[1]) for name, entry in zip(names, entries, strict=True)]
    if not pairs:
        raise ValueError("models is empty; pass an estimator, or a list or dict of them.")
    for name, estimator in pairs:
        if not isinstance(name, str):
            raise TypeError(f"A model's name must be text; got {name!r}.")
        _check_estimator(f"Model {name!r}", estimator)
    return dict(pairs)


def _check_estimator(what: str, estimator: Any) -> None:
    if isinstance(estimator, type):
        raise TypeError(f"{what} is a class; pass an instance, such as {estimator.__name__}().")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"{what} must be a scikit-learn estimator, with fit and get_params; "
            f"got {type(estimator).__name__}."
        )


def _default_name(estimator: Any) -> str:
    kind = estimator if isinstance(estimator, type) else type(final_step(estimator))
    return kind.__name__.lower()


def _spelled(settings: Mapping[str, Any]) -> str:
    short = Counter(key.rpartition("__")[2] for key in settings)
    return ", ".join(
        f"{last if short[last := key.rpartition('__')[2]] == 1 else key}={_brief(value)}"
        for key, value in settings.items()
    )


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return getattr(value, "__name__", None) or " ".join(str(value).split())


def numbered(names: list[str]) -> list[str]:
    """Repeated names get -1, -2 and so on, as the steps of ``make_pipeline`` do."""
    counts, taken, distinct = Counter(names), set(names), []
    last: Counter[str] = Counter()
    for name in names:
        unique = name
        while counts[name] > 1 and unique in taken:
            last[name] += 1
            unique = f"{name}-{last[name]}"
        taken.add(unique)
        distinct.append(unique)
    return distinct
