"""Kernel ridge regression, and so the mean of a Gaussian process with a fixed kernel.

Where the splits share their columns, ``closed_form`` answers them from one eigendecomposition.
Behind a step such as a scaler they do not, and ``iterative`` uses it as a preconditioner.
"""

from typing import Any

from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS

from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family
from dcv.shortcuts.base.parameters import NoShortcut, at_least, flag, free, one_of, unset
from dcv.shortcuts.models.kernel_ridge.closed_form import ClosedForm


def _is_own_kernel(kernel: Any) -> bool:
    parts = [kernel, *kernel.get_params().values()] if isinstance(kernel, kernels.Kernel) else []
    own = (type(p).__module__ == kernels.__name__ for p in parts if callable(p))
    return bool(parts) and all(own)


def _cost(size: Size) -> Cost:
    n, m, estimator = size.rows, size.left_out, size.estimator
    if getattr(estimator, "optimizer", None) is not None and estimator.kernel.n_dims:
        raise NoShortcut("the kernel's parameters are fitted on each split")
    per_entry = 8 * ELEMENT + 2 * size.columns * FLOP
    refit = CALL + (n - m) ** 2 * per_entry + (n - m) ** 3 * FLOP / 2
    setup = CALL + n**2 * (per_entry + 30 * ELEMENT) + 5 * n**3 * FLOP
    return Cost(refit, setup, size.models * m * (n * 8 * ELEMENT + 4 * m * (n + m) * FLOP))


FAMILY = Family(
    "downdated kernel inverse",
    {
        KernelRidge: {
            "alpha": at_least(0),
            "kernel": one_of(*PAIRWISE_KERNEL_FUNCTIONS, "precomputed"),
            **free("gamma degree coef0 kernel_params"),
        },
        GaussianProcessRegressor: {
            "alpha": at_least(0),
            "kernel": _is_own_kernel,
            "normalize_y": flag,
            "n_targets": unset,
            **free("copy_X_train n_jobs n_restarts_optimizer optimizer random_state"),
        },
    },
    ClosedForm,
    _cost,
    varies="alpha",
)
