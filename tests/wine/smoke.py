"""What must work on Windows. ``make test-wine`` runs this with Windows Python under Wine."""

import _thread
import faulthandler
import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import dask
import numpy as np
import psutil
from sklearn.datasets import load_iris
from sklearn.dummy import DummyRegressor

import dcv

X, y = np.zeros((20, 1)), np.arange(20)


class Moody(DummyRegressor):
    """Misbehaves on the split that holds out row 7, which is split 1 of five."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def fit(self, X, y):
        if 7 not in y and self.fault == "hang":
            Path("hanging").write_text(str(os.getpid()))
            time.sleep(3600)
        if 7 not in y and self.fault == "abort":
            os.abort()
        if 7 not in y and self.fault == "access violation":
            faulthandler._read_null()
        return super().fit(X, y)


def failures(fault, **options):
    result = dcv.evaluate(Moody(fault), X, y, cv=5, **options)
    assert np.isnan(result.oof()).sum() == 4 * len(result.failures)
    return result.failures[["split", "kind"]].values.tolist()


def readme():
    text = (Path(dcv.__file__).parent.parent / "README.md").read_text(encoding="utf-8")
    for is_allowed in (True, False):
        with dask.config.set({"dcv.small-jobs-in-process": is_allowed}):
            exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})


def local_cluster():
    """The data is large enough to be shared through a file."""
    wide = np.random.default_rng(0).normal(size=(20, 100_000))
    ours, here = (dcv.evaluate(Moody(), wide, y, cv=5, n_jobs=n).oof() for n in (2, 1))
    np.testing.assert_array_equal(ours, here)


def store():
    first = dcv.evaluate(DummyRegressor(), X, y, cv=5, store="runs.dcv")
    np.testing.assert_array_equal(dcv.load("runs.dcv").oof(), first.oof())


def timeout():
    assert failures("hang", timeout=3, n_jobs=2) == [[1, "timeout"]]


def crash():
    assert failures("abort", n_jobs=2) == [[1, "crash"]]
    with dask.config.set({"dcv.isolate": True}):
        assert failures("access violation", n_jobs=1) == [[1, "crash"]]


def ctrl_c():
    """This raises the signal from a thread, since there is no console to press the keys in."""
    (hanging := Path("hanging")).unlink(missing_ok=True)

    def interrupt():
        while not (hanging.exists() and hanging.read_text()):
            time.sleep(0.1)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        failures("hang", n_jobs=2)
    except KeyboardInterrupt:
        assert not psutil.pid_exists(int(hanging.read_text()))
    else:
        raise AssertionError("The run was not interrupted.")


def command_line():
    load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    for command in (
        "run iris.csv --target target --models linear,tree --report report.html --save model.pkl",
        "predict model.pkl iris.csv --output new.csv",
    ):
        subprocess.run([sys.executable, "-m", "dcv", *command.split()], check=True)
    assert "<html" in Path("report.html").read_text(encoding="utf-8")
    assert len(Path("new.csv").read_text().splitlines()) == 151


def file_in_use():
    load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    command = "run iris.csv --target target --models tree --oof oof.csv --save tree.pkl"
    with Path("oof.csv").open("w"):
        subprocess.run([sys.executable, "-m", "dcv", *command.split()], check=True)
    assert Path("oof (2).csv").stat().st_size and Path("tree.pkl").exists()


CHECKS = [readme, local_cluster, store, timeout, crash, ctrl_c, command_line, file_in_use]

assert sys.platform == "win32"
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
    os.chdir(directory)
    for check in CHECKS:
        if check.__name__ in sys.argv or len(sys.argv) == 1:
            check()
            print("passed:", check.__name__)
print("All checks passed with Python", platform.python_version())
