"""Covers the steps that learn nothing, so that one transform of all the rows serves every split."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import Binarizer, FunctionTransformer, Normalizer, PolynomialFeatures

from dcv.core.arrays import Array, IntArray
from dcv.core.optional_pandas import pd
from dcv.core.rows import count_rows, dense, names_of_columns, take_rows
from dcv.shortcuts.base.family import Variation
from dcv.shortcuts.base.parameters import NoShortcut, count, either, free
from dcv.shortcuts.base.step_rule import StepRule, StepSolver
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.column_maps import ColumnMap, Terms
from dcv.shortcuts.linalg.moments import EPS, Moments

_MOST_TRIED_ALONE = 5000
_MOST_COLUMNS, _MOST_RARE_VALUES = 100, 16
_MOST_TERMS = 64
_ROUNDINGS = 16


class _Function(StepSolver):
    def output(self, train: IntArray, left_out: IntArray) -> Table:
        step, table = self.given.step, self.given.table
        try:
            fitted = table.fit(step, train)
            output = table.through(fitted)
            if step.func is not None and not is_elementwise(step.func, step.kw_args):
                check_rowwise(fitted.transform, table.data, output.data)
        except NoShortcut:
            raise
        except Exception as error:  # it is the user's, and the refits will show it
            raise NoShortcut(f"a function raised {type(error).__name__}") from None
        return output


def is_elementwise(function: Any, arguments: Any = None) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None and not arguments


def check_rowwise(function: Callable[[Any], Any], rows: Any, result: Any) -> None:
    """Raise ``NoShortcut`` unless shuffled halves, and single rows, give their ``result``."""
    order = np.random.default_rng(0).permutation(count_rows(rows) or 0)
    alone = (
        order
        if len(order) <= _MOST_TRIED_ALONE
        else np.union1d(order[:_MOST_TRIED_ALONE], _odd_rows(rows))
    )
    for parts in [order[::2]], [order[1::2]], list(alone[:, None]):
        found = [function(take_rows(rows, part)) for part in parts]
        is_aligned = count_rows(result) == len(order) and _are_alike(found, parts, result)
        if not (
            is_aligned and _are_equal(_stacked(found), take_rows(result, np.concatenate(parts)))
        ):
            raise NoShortcut("what a function makes of a row depends on the other rows")


def _odd_rows(rows: Any) -> IntArray:
    """Find in each column a gap, the extremes, and the rarest values of text or codes."""
    odd: list[int] = []
    table = pd.DataFrame(dense(rows[:, :_MOST_COLUMNS]) if sparse.issparse(rows) else rows)
    for _, column in itertools.islice(table.items(), _MOST_COLUMNS):
        codes = pd.factorize(column.astype(str) if column.dtype == object else column, True)[0] + 1
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        odd += [*firsts[:2], firsts[-1], *firsts[np.argsort(counts)[:_MOST_RARE_VALUES]]]
    return np.array(odd)


def _are_alike(found: list[Any], parts: Sequence[IntArray], result: Any) -> bool:
    def form(rows: Any) -> tuple[Any, ...]:
        return np.shape(rows)[1:], names_of_columns(rows), sparse.issparse(rows)

    pairs = zip(found, parts, strict=True)
    return all(count_rows(rows) == len(part) and form(rows) == form(result) for rows, part in pairs)


def _stacked(parts: list[Any]) -> Any:
    return (
        sparse.vstack(parts)
        if sparse.issparse(parts[0])
        else np.concatenate(list(map(dense, parts)))
    )


def _are_equal(found: Any, expected: Any) -> bool:
    if sparse.issparse(found):
        return bool(abs(found - expected).max() <= _ROUNDINGS * EPS * abs(expected).max())
    found, expected = dense(found), dense(expected)
    if not found.dtype.kind == expected.dtype.kind == "f":
        return bool(pd.DataFrame(found, dtype=object).equals(pd.DataFrame(expected, dtype=object)))
    # Sums along a row are rounded differently in another memory layout.
    noise = _ROUNDINGS * np.finfo(found.dtype).eps
    sizes = np.median(np.nan_to_num(np.abs(expected)), axis=-1, keepdims=True)
    return bool(np.isclose(found, expected, noise, 16 * noise * sizes, equal_nan=True).all())


class _Polynomial(StepSolver):
    """Multiplies out the terms of mixed columns, so that products of shared columns are shared."""

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        table = self.given.table
        if (column_map := table.column_map) is None:
            return super().output(train, left_out)
        (width, depth), one = column_map.index.shape, column_map.base.shape[1]
        powers = clone(self.given.step).fit(np.zeros((1, width))).powers_
        degree = max(1, int(powers.sum(axis=1).max()))
        if (depth + 1) ** degree > _MOST_TERMS or table.is_single or table.is_rotated:
            raise NoShortcut(
                "PolynomialFeatures follows PCA, or is of too high a degree to follow a scaler"
            )
        # An offset is one more term, and a last column of ones makes all the degrees equal.
        columns = np.arange(width + 1)
        parts = np.array([np.repeat(columns, [*row, degree - row.sum()]) for row in powers])
        choices = np.array(list(itertools.product(range(depth + 1), repeat=degree)))
        picked = parts[:, None], choices[None]
        products = np.sort(np.pad(column_map.index, (0, 1), constant_values=one)[picked], axis=2)
        distinct, index = np.unique(products.reshape(-1, degree), axis=0, return_inverse=True)
        index = index.reshape(products.shape[:2])

        def multiplied(rows: Array) -> Array:
            padded = np.column_stack([column_map.moments.deviations(rows), np.ones(len(rows))])
            return np.asarray(math.prod(padded[:, at] for at in distinct.T))

        base, new = (
            multiplied(column_map.base),
            None if column_map.new is None else multiplied(column_map.new),
        )
        moments = Moments(base)

        def terms(left_out: IntArray) -> Terms:
            padded = np.zeros((len(left_out), width + 1, depth + 1))
            padded[:, :-1, :-1], padded[:, :-1, -1] = column_map.terms(left_out)
            padded[:, -1, -1] = 1
            factors = padded[:, picked[0], picked[1]].prod(axis=3)
            return Terms(factors, (factors * moments.mean[index]).sum(axis=2))

        # An error in a mean, which an intercept would take up, now reaches the products.
        spread = np.sqrt(column_map.moments.squares / len(base))
        sizes = np.abs(column_map.moments.mean)[spread > 0] / spread[spread > 0]
        error = degree * (table.amplification + float(sizes.max(initial=0)))
        return table.mapped(ColumnMap(base, new, moments, index, terms), error=error)


def _n_products(step: PolynomialFeatures, columns: int) -> int:
    degree = int(np.max(step.degree))
    if step.interaction_only:
        return sum(math.comb(columns, size) for size in range(degree + 1))
    return math.comb(columns + degree, degree)


def _are_degrees(degrees: Any) -> bool:
    return isinstance(degrees, tuple) and len(degrees) == 2 and count(degrees[1])


RULES = [
    StepRule({Binarizer: free("threshold copy"), Normalizer: free("norm copy")}, StepSolver),
    StepRule(
        {
            FunctionTransformer: free("""accept_sparse check_inverse feature_names_out func
                inv_kw_args inverse_func kw_args validate""")
        },
        _Function,
    ),
    StepRule(
        {
            PolynomialFeatures: {
                "degree": either(count, _are_degrees),
                **free("interaction_only include_bias order"),
            }
        },
        _Polynomial,
        makes=Variation.LINEAR_MAPS,
        takes=Variation.LINEAR_MAPS,
        width=_n_products,
    ),
]
