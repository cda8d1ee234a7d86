"""Splits that each test a pair of units, and the spread of a score that is averaged over them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray, IntArray
from dcv.results.contents import ResultContents
from dcv.results.inference.estimates import Spread, effective_count, folded


@dataclass(frozen=True, eq=False)
class Pairs:
    """Holds the two units of each split. A unit is a sample or a group, and has one class."""

    units: IntArray
    """It has a column for each split, with the unit of the first class above."""
    n_units: int
    is_mixed: BoolArray
    """Whether a split's two units differ in class. Only those splits have an AUC."""
    weights: FloatArray
    """For each split, the total weight of the pairs of rows that its two units make."""
    inflation: float

    @classmethod
    def of(cls, contents: ResultContents, unit_of: IntArray) -> Self | None:
        """Find the pairs, given each sample's unit, or return None if the splits are not pairs."""
        splits, classes = contents.splits, contents.target.codes
        tested, starts = unit_of[splits.tests.values], splits.tests.offsets[:-1]
        units = np.array([np.minimum.reduceat(tested, starts), np.maximum.reduceat(tested, starts)])
        sizes = np.bincount(unit_of)
        class_of = np.bincount(unit_of, classes) / sizes
        is_pair = (units[0] != units[1]) & (sizes[units].sum(axis=0) == splits.tests.sizes)
        if not (is_pair.all() and np.isin(class_of[units], (0, 1)).all()):
            return None
        is_mixed = class_of[units[0]] != class_of[units[1]]
        # Ordinary folds may happen to hold two groups each, or two rows of one class.
        is_meant = np.bincount(units.ravel()).max() > 1 or (is_mixed.all() and sizes.max() == 1)
        if not (is_meant and is_mixed.any()):
            return None
        weights = np.bincount(unit_of, contents.score_weights)[units].prod(axis=0)
        inflation = 1 + np.count_nonzero(splits.test_counts) / splits.train_sizes.mean()
        units = np.where(class_of[units[0]] == 0, units, units[::-1])
        return cls(units, len(sizes), is_mixed, weights.astype(np.float64), float(inflation))

    def mean(self, scores: FloatArray, kept: BoolArray) -> float:
        """Average the scores of the kept splits."""
        return float(np.average(scores, weights=self.weights[kept]))

    def spread(self, scores: FloatArray, kept: BoolArray, is_difference: bool) -> Spread | None:
        """Estimate the spread of that mean as DeLong does, from the means by unit in each class."""
        shares = self.weights[kept] / self.weights[kept].sum()
        parts = shares * (scores - shares @ scores)
        by_class = np.array([np.bincount(own[kept], parts, self.n_units) for own in self.units])
        dofs = np.array([effective_count(np.bincount(own[kept], shares)) - 1 for own in self.units])
        if dofs.min() < 1e-6:
            return None
        variances = (by_class**2).sum(axis=1) * (dofs + 1) / dofs
        if not is_difference:
            # A few members of a rare class often score alike by chance. So each class gains the
            # squared deviation of one member whose share is uniform.
            variances += 1 / 12 / (dofs * (dofs + 1))
        total = variances.sum()
        dof = total**2 / (variances**2 / dofs).sum() if total else dofs.min()  # Welch's
        error = np.sqrt(total * self.inflation)
        return Spread(float(error), float(max(dof, 1)), folded(by_class.sum(axis=0)))
