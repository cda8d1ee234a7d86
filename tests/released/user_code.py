"""A user's own code, which the released pickles name. It must not move, or import dcv."""

import numpy as np
from sklearn.linear_model import LogisticRegression


class NeedsMarkedRow(LogisticRegression):
    """Fails on the split that holds out the row whose first value is 3."""

    def fit(self, X, y, sample_weight=None):
        if 3 not in np.asarray(X)[:, 0]:
            raise ArithmeticError("The marked row is missing.")
        return super().fit(X, y, sample_weight)


def sizes(fitted, X, y):
    return {"rows": len(X), "first": np.asarray(X)[0]}


def count_rows(fitted, X, y, sample_weight):
    return float(sum(sample_weight))
