"""liblinear and libsvm have one random generator for each process."""

import os

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import dcv
from dcv.core.shared_generators import draws_from_shared_generator, seeds_shared_generator

X, Y = make_classification(300, flip_y=0.2, random_state=0)
CALL = {"cv": 10, "shortcuts": "off", "extract": lambda *_: {"process": os.getpid()}}
MODEL = LinearSVC(dual=True, max_iter=100, random_state=0)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    ("model", "seeds", "draws"),
    [
        (LogisticRegression(), False, False),
        (SVC(), True, False),
        (SVC(probability=True), True, True),
        (make_pipeline(LinearSVC()), True, True),
        (LogisticRegression(solver="liblinear"), True, True),
        (GridSearchCV(LogisticRegression(), {"solver": ["lbfgs", "liblinear"]}), True, True),
    ],
)
def test_which_models_use_one(model, seeds, draws):
    assert (seeds_shared_generator(model), draws_from_shared_generator(model)) == (seeds, draws)


def processes_of(result):
    """Check the result against fits made one at a time, and return the processes that made it."""
    expected = dcv.evaluate(MODEL, X, Y, n_jobs=1, **CALL)
    np.testing.assert_allclose(*(r.oof(method="decision_function") for r in (result, expected)))
    return set(np.ravel(result.extracted()["process"]))


@pytest.mark.slow
def test_the_threads_of_a_worker_do_not_share_one(client):
    result = dcv.evaluate(MODEL, X, Y, client=client, **CALL)
    assert processes_of(result).isdisjoint(client.run(os.getpid).values())


@pytest.mark.slow
def test_a_run_in_the_background_does_not_share_the_callers():
    assert os.getpid() not in processes_of(dcv.submit(MODEL, X, Y, n_jobs=1, **CALL).result())
