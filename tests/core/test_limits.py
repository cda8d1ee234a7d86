"""A job past a stated limit is refused at once, in little memory."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import LeavePOut

from dcv.core.dataset import Dataset
from dcv.core.limits import Limit
from dcv.core.splitting import make_splits
from tests.pages import ROOT

SCRIPT = """
import itertools, resource, sys
import numpy as np
from scipy.stats import uniform
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge
import dcv, psutil
X, y, ridge = np.zeros((1000, 1)), np.zeros(1000), Ridge()
wide = dict.fromkeys(["alpha", "tol", "max_iter"], range(1000))
dcv.evaluate(ridge, X, y, n_jobs=1), dcv.GridSearchCV
most = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (most, most))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for call in sys.argv[1:]:
    try:
        eval(call)
    except ValueError as error:
        print(error)
"""
BILLION = "1,000,000,000"
TOO_LARGE = {
    "dcv.evaluate(ridge, X, y, cv=ms.LeavePOut(5))": ("8,250,291,250,200", Limit.SPLITS),
    "dcv.cross_val_score(ridge, X, y, cv=ms.LeavePOut(500))": ("about 10^299", Limit.SPLITS),
    "dcv.evaluate(ridge, X, y, cv=ms.RepeatedKFold(n_repeats=10**9))": ("5,000,", Limit.SPLITS),
    "dcv.evaluate(ridge, X, y, cv=ms.ShuffleSplit(10**7))": ("10,000,000,000", Limit.SPLIT_ROWS),
    "dcv.evaluate(ridge, X, y, cv=itertools.repeat(([0], [1])))": (
        "at least 200,001",
        Limit.UNCOUNTED_SPLITS,
    ),
    "dcv.grid(ridge, wide)": (BILLION, Limit.CANDIDATES),
    "dcv.evaluate(itertools.repeat(ridge), X, y)": ("at least 100,001", Limit.CANDIDATES),
    "dcv.GridSearchCV(ridge, [wide]).fit(X, y)": (BILLION, Limit.CANDIDATES),
    "dcv.evaluate(ms.GridSearchCV(ridge, wide), X, y)": (BILLION, Limit.CANDIDATES),
    "dcv.RandomizedSearchCV(ridge, {'alpha': uniform()}, n_iter=10**9).fit(X, y)": (
        BILLION,
        Limit.CANDIDATES,
    ),
    "dcv.validation_curve(ridge, X, y, param_name='alpha', param_range=range(10**9))": (
        BILLION,
        Limit.CANDIDATES,
    ),
    "dcv.evaluate([ridge] * 2100, X, y, cv=ms.LeavePOut(2))": ("1,048,950,000", Limit.FITS),
    "dcv.permutation_test_score(ridge, X, y, n_permutations=10**9)": (BILLION, Limit.PERMUTATIONS),
}


@pytest.mark.slow
def test_a_job_past_a_limit_is_refused_under_a_cap_on_memory_and_time():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *TOO_LARGE], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for message, (count, limit) in zip(done.stdout.splitlines(), TOO_LARGE.values(), strict=True):
        assert f"has {count}" in message
        assert f"limit is {limit.most:,}." in message


def test_the_docs_state_every_limit():
    page = (ROOT / "docs/reference/evaluation.md").read_text("utf-8")
    table = page.partition("## Limits")[2].partition("\n#")[0]
    stated = [row.split("|")[2].strip() for row in table.splitlines() if row.startswith("|")][2:]
    assert sorted(stated) == sorted(f"{limit.most:,}" for limit in Limit)


def test_leave_p_out_gives_scikit_learns_splits():
    X = np.zeros((6, 1))
    ours = make_splits(LeavePOut(3), Dataset.of(X, None, "other"))
    assert_array_equal(list(ours), list(LeavePOut(3).split(X)))
