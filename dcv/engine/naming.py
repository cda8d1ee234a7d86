"""Gives each model of a run a name of its own."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from typing import Any

from dcv.boosters.early_stopping import EarlyStopping
from dcv.core.limits import Limit
from dcv.core.model import final_step


def named_estimators(models: Any) -> dict[str, Any]:
    """Name the models in an estimator, a list of estimators or of (name, estimator), or a dict."""
    if isinstance(models, Mapping):
        pairs = list(models.items())
    elif hasattr(models, "fit") or isinstance(models, str) or not isinstance(models, Iterable):
        pairs = [(default_name(models), models)]
    else:
        listed = list(islice(models, Limit.CANDIDATES.most + 1))
        count = len(models) if isinstance(models, Sized) else len(listed)
        Limit.CANDIDATES.check(count, is_exact=isinstance(models, Sized))
        entries = _entries(listed)
        names = numbered([name for name, _ in entries])
        pairs = [(name, entry[1]) for name, entry in zip(names, entries, strict=True)]
    if not pairs:
        raise ValueError("models is empty; pass an estimator, or a list or dict of them.")
    for name, estimator in pairs:
        if not isinstance(name, str):
            raise TypeError(f"A model's name must be text; got {name!r}.")
        check_estimator(f"Model {name!r}", estimator)
    return dict(pairs)


def _entries(models: list[Any]) -> list[tuple[Any, ...]]:
    """Pair each model with a name. Beside its plain model, a wrapper adds its own class's name."""
    entries = [m if isinstance(m, tuple) else (default_name(m), m) for m in models]
    plain = {_class_name(model) for model in models}
    return [
        (f"{entry[0]}-{own}", model)
        if entry is not model and entry[0] in plain and (own := _class_name(model)) != entry[0]
        else entry
        for entry, model in zip(entries, models, strict=True)
    ]


def check_estimator(what: str, estimator: Any) -> None:
    if isinstance(estimator, type):
        raise TypeError(f"{what} is a class; pass an instance, such as {estimator.__name__}().")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"{what} must be a scikit-learn estimator, with fit and get_params; "
            f"got {type(estimator).__name__}."
        )


def default_name(estimator: Any) -> str:
    """Return the class's name in lower case.

    A pipeline is named after its last step, and a search or ``EarlyStopping`` after its model.
    """
    last = final_step(estimator)
    is_wrapper = isinstance(last, EarlyStopping) or _tunes_one_model(last)
    return default_name(last.estimator) if is_wrapper else _class_name(last)


def _class_name(estimator: Any) -> str:
    kind = estimator if isinstance(estimator, type) else type(final_step(estimator))
    return kind.__name__.lower()


def _tunes_one_model(estimator: Any) -> bool:
    """Tell whether this is a search that never swaps its pipeline's last step for another."""
    grid = getattr(estimator, "param_grid", getattr(estimator, "param_distributions", None))
    if not (isinstance(grid, Mapping | list | tuple) and hasattr(estimator, "estimator")):
        return False
    steps = getattr(estimator.estimator, "steps", None) or [(None, None)]
    grids = [grid] if isinstance(grid, Mapping) else grid
    return not any(isinstance(each, Mapping) and steps[-1][0] in each for each in grids)


def numbered(names: list[str]) -> list[str]:
    """Append -1, -2 and so on to repeated names, as ``make_pipeline`` does for its steps."""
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
