"""A label for each sample, such as its subject or its site."""

from typing import Any

import numpy as np
import pandas as pd

from dcv.core.arrays import IntArray
from dcv.core.errors import counted, warn
from dcv.core.rows import index_of
from dcv.results.contents import ResultContents


def coded(contents: ResultContents, labels: Any, sort: bool = True) -> tuple[IntArray, pd.Index]:
    """Each sample's code, and the label that each code stands for. None means the groups."""
    name = "group" if labels is None else getattr(labels, "name", None) or "label"
    values = _checked(contents, contents.groups if labels is None else labels)
    codes, distinct = pd.factorize(values, sort=sort)
    if missing := int(np.sum(codes < 0)):
        raise ValueError(f"The labels have {counted(missing, 'missing value')}; fill them in.")
    return codes, pd.Index(distinct, name=name)


def _checked(contents: ResultContents, labels: Any) -> pd.Series:
    if labels is None:
        raise ValueError("This run had no groups; pass a label for each sample.")
    n_samples = contents.splits.n_samples
    if np.shape(labels) != (n_samples,):
        got = repr(labels) if np.ndim(labels) == 0 else f"shape {np.shape(labels)}"
        raise ValueError(
            f"Expected a label for each of the {n_samples:,} samples; got {got}. After "
            "per_unit, give one for each unit: labels.groupby(units).first()."
        )
    index = index_of(labels)
    if index is not None and contents.index is not None and not index.equals(contents.index):
        warn(
            "The labels and the result have different indexes, and rows are matched by position. "
            "To match them by index, reindex the labels; to keep their order, pass .to_numpy()."
        )
    return pd.Series(
        labels if index is not None or isinstance(labels, list) else np.asarray(labels)
    )
