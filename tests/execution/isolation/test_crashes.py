"""A fit that takes its process down fails, and no other does."""

import threading

import dask
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from tests.clusters import CommandLineCluster
from tests.execution.faulty import (
    Faulty,
    SlowStep,
    assert_undisturbed,
    failed,
    leave_one_out,
)
from tests.learners import logged_fits

pytestmark = pytest.mark.slow

KINDS = {
    "segfault": "crash",
    "os._exit": "exit",
    "os._exit(0)": "exit",
    "sys.exit": "exit",
    "sigkill": "memory",
    "locked error": "error",
    "generator exit": "error",
}


def assert_each_fault_costs_its_fit(**options):
    models = {fault: Faulty(fault, [5 * at]) for at, fault in enumerate(KINDS)}
    result = leave_one_out({**models, "sound": Faulty()}, 60, **options)
    assert failed(result) == {(name, m.rows[0]): KINDS[name] for name, m in models.items()}
    for name, model in models.items():
        assert_undisturbed(result, name, but=model.rows)
    assert_undisturbed(result, "sound")
    return result.failures.set_index("model")


def test_on_the_local_cluster():
    failures = assert_each_fault_costs_its_fit(n_jobs=2)
    assert "SIGSEGV" in failures.message["segfault"]
    assert "in segfault" in failures.traceback["segfault"]
    assert "status 1" in failures.message["os._exit"]
    assert "holds a lock" in failures.message["locked error"]


def test_isolated_without_a_cluster():
    with dask.config.set({"dcv.isolate": True}):
        assert_each_fault_costs_its_fit(n_jobs=1)


def test_isolated_on_a_shared_cluster_no_worker_dies(client):
    before = client.nthreads()
    with dask.config.set({"dcv.isolate": True}):
        assert_each_fault_costs_its_fit(client=client)
    assert client.nthreads() == before


def test_on_a_cluster_with_a_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")  # fewer restarts
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", "forkserver")
    models = {"greedy": Faulty("memory", [11]), "sound": Faulty()}
    with CommandLineCluster(tmp_path) as cluster:
        cluster.add_worker("--memory-limit", "600MB")
        result = leave_one_out(models, 30, client=cluster.address)
    assert failed(result) == {("greedy", 11): "memory"}
    assert_undisturbed(result, "greedy", but=[11])
    assert_undisturbed(result, "sound")


def test_a_model_that_always_crashes_is_given_up(log):
    models = {"doomed": Faulty("os._exit", range(300), log=log), "sound": Faulty()}
    result = leave_one_out(models, 300, n_jobs=2)
    assert failed(result) == {("doomed", split): "exit" for split in range(300)}
    assert 20 <= len(logged_fits(log)) < 60
    assert result.failures.message.str.startswith("Given up").sum() > 240
    assert_undisturbed(result, "sound")


def test_a_model_that_has_succeeded_is_never_given_up():
    with dask.config.set({"dcv.isolate": True, "dcv.give-up-after": 2}):
        result = leave_one_out(Faulty("os._exit", range(1, 9)), 12, n_jobs=1)
    assert_undisturbed(result, but=range(1, 9))


@pytest.mark.parametrize(
    ("rows", "options"),
    [([7], {"n_jobs": 2}), (range(12), {"n_jobs": 1, "timeout": 60})],
    ids=["one split", "every split"],
)
def test_a_crash_in_shared_work_is_traced_to_its_model(rows, options):
    last_steps = {"a": Faulty(), "b": Faulty("segfault", rows), "c": Faulty(seconds=0.001)}
    models = {name: make_pipeline(SlowStep(), last) for name, last in last_steps.items()}
    result = leave_one_out(models, 12, **options)
    assert failed(result) == {("b", row): "crash" for row in rows}
    assert_undisturbed(result, "a")
    assert_undisturbed(result, "c")


def test_on_error_raise_names_the_crash():
    with pytest.raises(RuntimeError, match="SIGSEGV") as caught:
        leave_one_out(Faulty("segfault", [3]), 8, n_jobs=1, timeout=60, on_error="raise")
    assert "split 3" in caught.value.__notes__[0]


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize("awkward", [lambda: threading.Lock(), Unloadable], ids=["dump", "load"])
def test_an_extract_that_cannot_travel_fails_its_fit(awkward):
    def extract(fitted, X, y):
        return {"value": np.array([awkward() if y[0] == 9 else None], dtype=object)}

    result = leave_one_out(Faulty(), 20, n_jobs=2, extract=extract)
    assert list(failed(result)) == [("faulty", 9)]
    assert "does not survive pickling" in result.failures.message.item()
    assert_undisturbed(result, but=[9])
