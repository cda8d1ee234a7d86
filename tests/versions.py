"""Skipping what an older scikit-learn cannot do."""

import pytest
import sklearn
from packaging.version import Version


def has_scikit_learn(version):
    return Version(sklearn.__version__) >= Version(version)


def needs_scikit_learn(version):
    return pytest.mark.skipif(not has_scikit_learn(version), reason=f"needs scikit-learn {version}")
