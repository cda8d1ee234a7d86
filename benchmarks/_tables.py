"""Makes data of the kinds that people cross-validate."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMBERS, TEXT = [f"x{at}" for at in range(10)], ["region", "kind", "grade"]


def correlated(rows: int, columns: int) -> tuple[Any, Any]:
    """Columns share five factors, and differ in scale and mean. A third of them matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5)) @ rng.normal(size=(5, columns)) / 2
    X += rng.normal(size=(rows, columns))
    signal = X[:, ::3] @ rng.normal(size=len(X.T[::3]))
    y = signal / signal.std() + rng.normal(size=rows) / 2
    return X * rng.uniform(0.5, 2, columns) + rng.normal(size=columns), y


def labelled(data: tuple[Any, Any], share: float = 0.5) -> tuple[Any, Any]:
    return data[0], (data[1] > np.quantile(data[1], 1 - share)).astype(int)


def survey(rows: int, columns: int, has_classes: bool) -> tuple[Any, Any]:
    """Correlated measurements, skewed amounts, counts and flags, with a noisy target.

    The target depends on some columns linearly, and on a few by a product and a threshold.
    """
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(rows, 5)) @ rng.normal(size=(5, columns)) / 5**0.5
    Z = 0.75 * factors + 0.65 * rng.normal(size=(rows, columns))
    X = np.round(Z * rng.uniform(1, 20, columns) + rng.uniform(0, 100, columns), 2)
    X[:, 1::4] = np.round(100 * np.exp(0.7 * Z[:, 1::4]))
    X[:, 2::4] = np.clip(np.round(2 * Z[:, 2::4] + 3), 0, None)
    X[:, 3::4] = Z[:, 3::4] > rng.uniform(-0.5, 1, len(Z.T[3::4]))
    linear = Z[:, ::3] @ rng.normal(size=len(Z.T[::3]))
    y = linear / linear.std() + 0.4 * Z[:, 0] * Z[:, 1] + 0.8 * (Z[:, 4] > 0.5)
    y += 0.6 * rng.normal(size=rows)
    return labelled((X, y), share=0.35) if has_classes else (X, y)


def mixed_table(rows: int) -> tuple[pd.DataFrame, Any]:
    """Ten numbers, of which three have gaps, and three columns of text."""
    rng, (X, y) = np.random.default_rng(1), correlated(rows, 10)
    X[:, :3][rng.random((rows, 3)) < 0.1] = np.nan
    frame = pd.DataFrame(X, columns=NUMBERS)
    for name, n_levels in zip(TEXT, (8, 5, 3), strict=True):
        codes = rng.integers(n_levels, size=rows)
        frame[name], y = np.array(list("abcdefgh"))[codes], y + rng.normal(size=n_levels)[codes] / 3
    return frame, y


def prepared(estimator: Any) -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (text, TEXT)), estimator)


def spectra(rows: int, columns: int) -> tuple[Any, Any]:
    """Twelve overlapping peaks, and the noise of an instrument."""
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, columns)
    amounts = rng.uniform(size=(rows, 12))
    peaks = np.exp(-(((axis - rng.uniform(size=(12, 1))) / 0.08) ** 2))
    X = amounts @ peaks + rng.normal(size=(rows, columns)) / 500
    return X, 10 * amounts[:, 0] + rng.normal(size=rows) / 10


def word_counts(rows: int, columns: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    topics, y = rng.dirichlet(np.full(columns, 0.3), 3), rng.integers(3, size=rows)
    counts = [
        sparse.csr_array(rng.multinomial(60, topics[[at]] / 8 + topics.mean(0) * 7 / 8)) for at in y
    ]
    return sparse.vstack(counts).astype(float), y


def fingerprints(rows: int, columns: int) -> tuple[Any, Any]:
    X, y = labelled(correlated(rows, columns))
    return np.quantile(X, 0.85, axis=0) < X, y
