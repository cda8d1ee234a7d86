"""A sample of the splits, to see what the whole job would cost."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from dcv.results.study import Study


def check_pilot(pilot: object) -> None:
    is_count = isinstance(pilot, Integral) and not isinstance(pilot, bool) and int(pilot) > 0
    if not (pilot is None or is_count):
        raise ValueError(f"pilot must be a number of splits to try, such as 20; got {pilot!r}.")


def as_pilot(study: Study, size: int) -> Study:
    """The sample is the same on every call, and a larger one includes it."""
    splits = study.splits
    sample = np.sort(np.random.RandomState(0).permutation(len(splits))[:size])
    return replace(study, splits=splits.take(sample), pilot_of=len(splits))
