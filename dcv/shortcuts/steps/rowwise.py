"""The steps that learn nothing, so that one transform of all the rows serves every split.

A user's function may only seem to be one. If it subtracts a column's mean, say, one call on all the
rows would let left-out rows reach the training rows. No test can rule that out for arbitrary code.
``check_rowwise`` tries the function on two halves of the data and on single rows.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import Binarizer, FunctionTransformer, Normalizer

from dcv.core.arrays import IntArray
from dcv.core.optional_pandas import pd
from dcv.core.rows import count_rows, dense, names_of_columns, take_rows
from dcv.shortcuts.base import NoShortcut, StepRule, StepSolver, Table, free
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.steps import polynomial

_MOST_TRIED_ALONE = 5000
_MOST_COLUMNS, _MOST_RARE_VALUES = 100, 16
_ROUNDINGS = 16


class _Function(StepSolver):
    """A ``FunctionTransformer``, whose function may yet look at other rows than its own."""

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        step, table = self.given.step, self.given.table
        with refusing_on_error("a function"):
            fitted = table.fit(step, train)
            output = table.through(fitted)
            if step.func is not None and not is_elementwise(step.func, step.kw_args):
                check_rowwise(fitted.transform, table.data, output.data)
        return output


@contextmanager
def refusing_on_error(name: str) -> Iterator[None]:
    """Turn an exception of the user's function into ``NoShortcut``. The refits will show it."""
    try:
        yield
    except NoShortcut:
        raise
    except Exception as error:
        raise NoShortcut(f"{name} raised {type(error).__name__}") from None


def is_elementwise(function: Any, arguments: Any = None) -> bool:
    """Tell whether the function is a plain NumPy ufunc, which needs no test."""
    return isinstance(function, np.ufunc) and function.signature is None and not arguments


def check_rowwise(function: Callable[[Any], Any], rows: Any, result: Any) -> None:
    """Refuse unless shuffled halves and single rows give their part of ``result``."""
    order = alone = np.random.default_rng(0).permutation(count_rows(rows) or 0)
    if len(order) > _MOST_TRIED_ALONE:
        alone = np.union1d(order[:_MOST_TRIED_ALONE], _unusual_rows(rows))
    for parts in [order[::2]], [order[1::2]], list(alone[:, None]):
        found = [function(take_rows(rows, part)) for part in parts]
        if not (
            count_rows(result) == len(order)
            and list(map(count_rows, found)) == list(map(len, parts))
            and all(_form(each) == _form(result) for each in found)
            and _are_equal(found, take_rows(result, np.concatenate(parts)))
        ):
            raise NoShortcut("what a function makes of a row depends on the other rows")


def _unusual_rows(rows: Any) -> IntArray:
    """Find in each column a gap, the extremes, and the rarest values.

    A function that fills gaps or clips outliers by the other rows changes only such rows.
    """
    unusual: list[int] = []
    table = pd.DataFrame(dense(rows[:, :_MOST_COLUMNS]) if sparse.issparse(rows) else rows)
    for _, column in itertools.islice(table.items(), _MOST_COLUMNS):
        # The codes are in the order of the values, and a gap has the lowest.
        codes, _ = pd.factorize(column.astype(str) if column.dtype == object else column, sort=True)
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        unusual += [*firsts[:2], firsts[-1], *firsts[np.argsort(counts)[:_MOST_RARE_VALUES]]]
    return np.array(unusual)


def _form(rows: Any) -> tuple[Any, ...]:
    return np.shape(rows)[1:], names_of_columns(rows), sparse.issparse(rows)


def _are_equal(parts: list[Any], expected: Any) -> bool:
    """Tell whether the parts, one below the other, are ``expected`` up to rounding."""
    if sparse.issparse(expected):
        distance = abs(sparse.vstack(parts) - expected).max()
        return bool(distance <= _ROUNDINGS * EPS * abs(expected).max())
    found, expected = np.concatenate(list(map(dense, parts))), dense(expected)
    if not found.dtype.kind == expected.dtype.kind == "f":
        return bool(pd.DataFrame(found, dtype=object).equals(pd.DataFrame(expected, dtype=object)))
    # Sums along a row are rounded differently in another memory layout.
    noise = _ROUNDINGS * np.finfo(found.dtype).eps
    sizes = np.median(np.nan_to_num(np.abs(expected)), axis=-1, keepdims=True)
    return bool(np.isclose(found, expected, noise, 16 * noise * sizes, equal_nan=True).all())


RULES = [
    StepRule({Binarizer: free("threshold copy"), Normalizer: free("norm copy")}, StepSolver),
    StepRule(
        {
            FunctionTransformer: free("""accept_sparse check_inverse feature_names_out func
                inv_kw_args inverse_func kw_args validate""")
        },
        _Function,
    ),
    polynomial.RULE,
]
