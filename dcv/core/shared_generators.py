"""Finds the models whose seeded fits change when another thread of their process fits too.

liblinear and libsvm each have one random generator for the whole process. Every fit seeds it, and
then lets go of the GIL. libsvm draws from it only for ``probability=True``.
"""

from typing import Any

from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

from dcv.core.parts import walk

_LIBSVM = SVC, NuSVC, SVR, NuSVR, OneClassSVM


def draws_from_shared_generator(estimator: Any) -> bool:
    """Tell whether another thread can disturb this model's fit."""
    return any(_draws(part) for _, part in walk(estimator))


def seeds_shared_generator(estimator: Any) -> bool:
    """Tell whether this model's fit can disturb that of another thread."""
    return any(isinstance(part, _LIBSVM) or _draws(part) for _, part in walk(estimator))


def _draws(part: Any) -> bool:
    if grid := getattr(part, "param_grid", None) or getattr(part, "param_distributions", None):
        return any(word in str(grid) for word in ("liblinear", "probability"))
    if isinstance(part, _LIBSVM):
        return part.probability in (True,)  # a later release has a word for its default
    return isinstance(part, LinearSVC | LinearSVR) or getattr(part, "solver", "") == "liblinear"
