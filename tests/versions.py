"""Skipping what another version of scikit-learn cannot do."""

import pytest
import sklearn
from packaging.version import Version
from sklearn.linear_model import LogisticRegression


def has_scikit_learn(version):
    return Version(sklearn.__version__) >= Version(version)


def needs_scikit_learn(version):
    return pytest.mark.skipif(not has_scikit_learn(version), reason=f"needs scikit-learn {version}")


opens_old_pickles = pytest.mark.skipif(
    not sklearn.__version__.startswith("1.9."), reason="needs scikit-learn 1.9, which pickled them"
)


def logistic_penalty(name):
    """Return the parameters that ask this version for "l1", or with None for no penalty."""
    if LogisticRegression().get_params().get("penalty") == "l2":
        return {"penalty": name}
    return {"l1_ratio": 1} if name else {"C": float("inf")}
