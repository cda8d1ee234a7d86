"""With ``model_resources``, every fit of a model runs on a worker that has what it needs."""

import os
import pickle

import dask
import numpy as np
import pytest
from distributed import Client
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import dcv
from tests.clusters import wait_until
from tests.execution.faulty import Faulty, SlowStep, assert_undisturbed, in_thread, leave_one_out
from tests.learners import Mean, logged_fits, numbered_rows

GPU = {"gpu": {"GPU": 1}}
X, Y = numbered_rows(40)


@pytest.fixture
def with_gpu(four):
    return {worker.pid for worker in four.workers[:2]}


@pytest.mark.slow
def test_others_run_while_the_gpus_are_busy(four, with_gpu, gate, log, tmp_path):
    other = tmp_path / "other.log"
    models = {"cpu": Faulty(log=other), "gpu": Faulty(log=log, gate=gate)}
    run = in_thread(leave_one_out, models, 30, client=four.address, model_resources=GPU)
    wait_until(lambda: len(logged_fits(other)) >= 30 and len(logged_fits(log)) == 2)
    gate.unlink()
    result = run.result(240)
    assert set(logged_fits(log)) == with_gpu
    for name in models:
        assert_undisturbed(result, name)


@pytest.mark.slow
@pytest.mark.parametrize("manner", ["race", "search", "shared steps"])
def test_every_further_fit_keeps_to_the_resources(four, with_gpu, log, manner):
    gpu, cpu = Mean(0.01, log=log), Mean()
    if manner == "search":
        gpu = dcv.GridSearchCV(gpu, {"seconds": [0.0, 0.01]}, cv=3)
    elif manner == "shared steps":
        gpu, cpu = make_pipeline(SlowStep(), gpu), make_pipeline(SlowStep(), cpu)
    models, options = {"cpu": cpu, "gpu": gpu}, {"cv": 5, "race": manner == "race"}
    result = dcv.evaluate(models, X, Y, client=four.address, model_resources=GPU, **options)
    for further in (
        lambda: dcv.finalize(result, "gpu"),
        lambda: dcv.stack(result, Ridge()),
        lambda: dcv.assess_stack(result),
    ):
        n_fits = len(logged_fits(log))
        further()
        assert len(logged_fits(log)) > n_fits
    assert set(logged_fits(log)) <= with_gpu
    expected = dcv.evaluate(models, X, Y, n_jobs=1, **options)
    np.testing.assert_array_equal(result.oof_matrix(), expected.oof_matrix())


@pytest.mark.slow
def test_shortcuts_are_taken_and_a_result_is_finalized_without_the_cluster(four, log):
    models = {"cpu": Ridge(2), "gpu": Ridge(1), "own": Mean(log=log)}
    options = {"cv": "loo", "model_resources": GPU | {"own": {"GPU": 0.5}}}
    with Client(four.address, set_as_default=False) as client:
        result = dcv.evaluate(models, X, Y, client=client, **options)
    assert result.work["shortcut"].to_dict() == {"cpu": 40, "gpu": 40, "own": 0}
    stack = dcv.stack(pickle.loads(pickle.dumps(result)), Ridge(), n_jobs=1)
    assert logged_fits(log)[-1] == os.getpid()
    assert stack.predict(X).shape == Y.shape


@pytest.mark.slow
def test_a_submitted_run_keeps_to_the_resources(four, with_gpu, log):
    models = {"cpu": Mean(), "gpu": Mean(0.05, log=log)}
    dcv.submit(models, X, Y, cv=10, client=four.address, model_resources=GPU).result()
    assert len(logged_fits(log)) >= 10
    assert set(logged_fits(log)) <= with_gpu


def test_resources_that_no_worker_has_are_refused_before_any_fit(remote, log):
    models = {"cpu": Mean(log=log), "gpu": Mean()}
    message = (
        r"'gpu' needs the resources \{'GPU': 1\}, and the workers have none.*--resources GPU=1"
    )
    with pytest.raises(dcv.ClusterError, match=message):
        dcv.evaluate(models, X, Y, client=remote, model_resources=GPU)
    assert not logged_fits(log)


@pytest.mark.slow
def test_a_cluster_that_begins_empty_is_waited_for(cluster):
    message = r"no worker with resources \{'GPU': 1\}"
    with dask.config.set({"dcv.wait": "1s"}), pytest.raises(dcv.ClusterError, match=message):
        dcv.evaluate({"gpu": Mean()}, X, Y, client=cluster.address, model_resources=GPU)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gpus": {"GPU": 1}}, "model in model_resources.*did you mean 'gpu'"),
        ({"GPU": 1}, "must map models' names"),
        ({"gpu": {"GPU": 0}}, "positive amounts"),
        ({"gpu": {"GPU": "1"}}, "positive amounts"),
        (GPU, "needs a Dask cluster"),
    ],
)
def test_bad_resources_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        dcv.evaluate({"gpu": Mean()}, X, Y, model_resources=given)
