"""The predictions of all the models, side by side."""

from collections.abc import Mapping

import pandas as pd

from dcv.core.arrays import Array
from dcv.core.dataset import Target


def wide_table(
    by_model: Mapping[str, Array], target: Target, index: pd.Index | None
) -> pd.DataFrame:
    named = [
        (name + suffix, column)
        for name, values in by_model.items()
        for suffix, column in _columns(values, target).items()
    ]
    titles, columns = zip(*named, strict=True)
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(list(titles), axis=1)


def _columns(values: Array, target: Target) -> dict[str, Array]:
    if values.ndim == 1 or values.shape[1:] == (1,):
        return {"": values.ravel()}
    if target.is_single_label and values.shape[1] == len(target.classes):
        return _by_class(values, target.classes)
    outputs = list(getattr(target.y, "columns", ()))
    outputs = outputs if len(outputs) == values.shape[1] else list(range(values.shape[1]))
    if values.ndim == 2:
        return {f":{output}": values[:, at] for at, output in enumerate(outputs)}
    return {
        f":{output}{suffix}": column
        for at, output in enumerate(outputs)
        for suffix, column in _by_class(values[:, at], target.classes_by_output[at]).items()
    }


def _by_class(values: Array, classes: Array) -> dict[str, Array]:
    """Of two classes only the second, which says it all."""
    if len(classes) == 2:
        return {"": values[:, 1]}
    return {f":{label}": values[:, at] for at, label in enumerate(classes)}
