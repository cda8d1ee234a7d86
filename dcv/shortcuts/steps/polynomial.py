"""``PolynomialFeatures``, which learns nothing but may follow a step that does.

A product of columns that are linear in the base columns is linear in the products of those:
equation (3.6). So the products become the new base columns, and the result is again a column map.
The number of terms grows as a power of the degree, which limits this to low degrees.
"""

import itertools
import math
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import PolynomialFeatures

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    NoShortcut,
    StepRule,
    StepSolver,
    Table,
    Variation,
    count,
    either,
    free,
)
from dcv.shortcuts.linalg.column_maps import ColumnMap, Terms
from dcv.shortcuts.linalg.moments import Moments, largest_ratio

_MOST_TERMS = 64


class _Polynomial(StepSolver):
    def output(self, train: IntArray, left_out: IntArray) -> Table:
        table = self.given.table
        if (inputs := table.column_map) is None:
            return super().output(train, left_out)
        powers = clone(self.given.step).fit(np.zeros((1, inputs.n_columns))).powers_
        degree = max(1, int(powers.sum(axis=1).max()))
        n_terms = (inputs.index.shape[1] + 1) ** degree
        if n_terms > _MOST_TERMS or table.is_float32 or table.has_arbitrary_signs:
            raise NoShortcut(
                "PolynomialFeatures follows PCA, or is of too high a degree to follow a scaler"
            )
        # An error in a mean, which an intercept would make up for, now reaches the products.
        of_means = largest_ratio(inputs.moments.mean, inputs.moments.std)
        error = degree * (table.amplification + of_means)
        return table.mapped(_multiplied_out(inputs, powers, degree), error=error)


def _multiplied_out(inputs: ColumnMap, powers: IntArray, degree: int) -> ColumnMap:
    """Return the map of the monomials with these ``powers``, (n_monomials, n_columns)."""
    # With a constant 1 as the last base column, an offset is one more term. With it as the last
    # input column too, every monomial is a product of exactly `degree` columns.
    n_columns, n_terms = inputs.index.shape
    sources = np.pad(inputs.index, (0, 1), constant_values=inputs.base.shape[1])
    every = np.arange(n_columns + 1)
    columns = np.array([np.repeat(every, [*row, degree - row.sum()]) for row in powers])[:, None]
    # A term of a monomial takes one term from each of its columns.
    choices = np.array(list(itertools.product(range(n_terms + 1), repeat=degree)))[None]
    products = np.sort(sources[columns, choices], axis=2)  # (n_monomials, n_choices, degree)
    distinct, index = np.unique(products.reshape(-1, degree), axis=0, return_inverse=True)
    index = index.reshape(products.shape[:2])

    def multiplied(rows: Array) -> Array:
        padded = np.column_stack([inputs.moments.deviations(rows), np.ones(len(rows))])
        return np.asarray(math.prod(padded[:, source] for source in distinct.T))

    base = multiplied(inputs.base)
    moments, new = Moments(base), None if inputs.new is None else multiplied(inputs.new)

    def terms(left_out: IntArray) -> Terms:
        padded = np.zeros((len(left_out), n_columns + 1, n_terms + 1))
        padded[:, :-1, :-1], padded[:, :-1, -1] = inputs.terms(left_out)
        padded[:, -1, -1] = 1
        factors = padded[:, columns, choices].prod(axis=3)
        return Terms(factors, (factors * moments.mean[index]).sum(axis=2))

    return ColumnMap(base, new, moments, index, terms)


def _n_monomials(step: PolynomialFeatures, n_columns: int) -> int:
    degree = int(np.max(step.degree))
    if step.interaction_only:
        return sum(math.comb(n_columns, size) for size in range(degree + 1))
    return math.comb(n_columns + degree, degree)


def _is_range(degrees: Any) -> bool:
    return isinstance(degrees, tuple) and len(degrees) == 2 and count(degrees[1])


RULE = StepRule(
    {
        PolynomialFeatures: {
            "degree": either(count, _is_range),
            **free("interaction_only include_bias order"),
        }
    },
    _Polynomial,
    makes=Variation.LINEAR_MAPS,
    takes=Variation.LINEAR_MAPS,
    width=_n_monomials,
)
