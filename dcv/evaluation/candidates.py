"""The models of a run, each under its own name."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from typing import Any

from sklearn.base import clone

from dcv.core.limits import Limit, grid_points
from dcv.core.model import final_step


class GridName(str):
    """A name that remembers its grid's values, even after dicts of models are merged."""

    settings: Mapping[str, Any]


def grid(estimator: Any, param_grid: Any) -> dict[str, Any]:
    """One model for each combination of parameters, to pass to ``evaluate``.

    Parameters
    ----------
    estimator : estimator
    param_grid : dict or list of dicts
        Lists of values by parameter name, as for ``GridSearchCV``.

    Returns
    -------
    dict
        Unfitted estimators by name. Summaries show their values in ``param_*`` columns.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> list(grid(Ridge(), {"alpha": [0.1, 10]}))
    ['ridge(alpha=0.1)', 'ridge(alpha=10)']
    """
    _check_estimator("estimator", estimator)
    combinations = grid_points(param_grid)
    titles = numbered([f"{_default_name(estimator)}({_spelled(c)})" for c in combinations])
    models: dict[str, Any] = {}
    for title, settings in zip(titles, combinations, strict=True):
        name = GridName(title)
        name.settings = settings
        models[name] = clone(estimator).set_params(**clone(settings, safe=False))
    return models


def named_estimators(models: Any) -> dict[str, Any]:
    """From an estimator, a list of estimators or of (name, estimator), or a dict."""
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
