"""The variance of an AUC that is averaged over left-out pairs.

Each sample is in many pairs, so the pairs' scores are far from independent. DeLong et al. (1988)
first average them by sample, which gives its *placement value*. The variance of the AUC is then
``var(placements) / n``, summed over the two classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray, IntArray
from dcv.results.contents import ResultContents
from dcv.results.inference.estimates import (
    StandardError,
    bundled,
    effective_sample_size,
    nadeau_bengio_factor,
)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Holds the two units of each split. A unit is a sample or a group, and has one class."""

    units: IntArray
    """Shape (2, n_splits). In a mixed pair, row 0 has the unit of the first class."""
    n_units: int
    is_mixed: BoolArray
    """Whether a split's two units differ in class, shape (n_splits,). Only those have an AUC."""
    weights: FloatArray
    """The product of the two units' weights, shape (n_splits,). A unit weighs as its rows do."""
    inflation: float
    """The ``nadeau_bengio_factor`` of the splits."""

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
        is_by_design = np.bincount(units.ravel()).max() > 1 or (is_mixed.all() and sizes.max() == 1)
        if not (is_by_design and is_mixed.any()):
            return None
        weights = np.bincount(unit_of, contents.score_weights)[units].prod(axis=0)
        inflation = nadeau_bengio_factor(splits.test_counts, splits.train_sizes)
        units = np.where(class_of[units[0]] == 0, units, units[::-1])
        return cls(units, len(sizes), is_mixed, weights.astype(np.float64), inflation)

    def mean(self, scores: FloatArray, kept: BoolArray) -> float:
        """Return the weighted mean of ``scores``, which has a value for each kept split."""
        return float(np.average(scores, weights=self.weights[kept]))

    def standard_error(
        self, scores: FloatArray, kept: BoolArray, is_difference: bool
    ) -> StandardError | None:
        """Return DeLong's standard error of that mean, or None if a class has only one unit.

        Its degrees of freedom are those of Welch and Satterthwaite for the sum of two variances.
        """
        shares = self.weights[kept] / self.weights[kept].sum()
        parts = shares * (scores - shares @ scores)
        by_class = np.array([np.bincount(own[kept], parts, self.n_units) for own in self.units])
        dofs = np.array(
            [effective_sample_size(np.bincount(own[kept], shares)) - 1 for own in self.units]
        )
        if dofs.min() < 1e-6:
            return None
        variances = (by_class**2).sum(axis=1) * (dofs + 1) / dofs
        if not is_difference:
            # A few members of a rare class often have equal placements by chance. So each class
            # gets one more squared deviation: 1/12, the variance of a uniform placement.
            variances += 1 / 12 / (dofs * (dofs + 1))
        total = variances.sum()
        dof = total**2 / (variances**2 / dofs).sum() if total else dofs.min()
        error = np.sqrt(total * self.inflation)
        return StandardError(float(error), float(max(dof, 1)), bundled(by_class.sum(axis=0)))
