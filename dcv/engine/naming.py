"""Gives each model of a run a name of its own."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from typing import Any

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
        entries = [m if isinstance(m, tuple) else (default_name(m), m) for m in listed]
        names = numbered([name for name, _ in entries])
        pairs = [(name, entry[1]) for name, entry in zip(names, entries, strict=True)]
    if not pairs:
        raise ValueError("models is empty; pass an estimator, or a list or dict of them.")
    for name, estimator in pairs:
        if not isinstance(name, str):
            raise TypeError(f"A model's name must be text; got {name!r}.")
        check_estimator(f"Model {name!r}", estimator)
    return dict(pairs)


def check_estimator(what: str, estimator: Any) -> None:
    if isinstance(estimator, type):
        raise TypeError(f"{what} is a class; pass an instance, such as {estimator.__name__}().")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"{what} must be a scikit-learn estimator, with fit and get_params; "
            f"got {type(estimator).__name__}."
        )


def default_name(estimator: Any) -> str:
    """Return the class's name in lower case. For a pipeline, that of its last step."""
    kind = estimator if isinstance(estimator, type) else type(final_step(estimator))
    return kind.__name__.lower()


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
