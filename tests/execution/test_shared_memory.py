"""On one machine, large data reaches other processes as one read-only map of a file."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dcv
from dcv.execution import shared_memory
from tests.clusters import wait_until
from tests.learners import Mean, refit_loop

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.usefixtures("no_small_jobs"),
]
WIDE = np.random.default_rng(0).normal(size=(40, 20_000))
Y = np.arange(40.0)


def maps_of(pid, name):
    """The permissions and size of each map whose file has this in its name."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    found = [line.replace("-", " ", 1).split() for line in lines if name in line]
    return [(mode, int(stop, 16) - int(start, 16)) for start, stop, mode, *_ in found]


def run(X, name="memfd:dcv", **options):
    """Return the workers, and the bytes of the read-only maps that each fit saw."""

    def extract(*_):
        size = sum(size for mode, size in maps_of("self", name) if mode == "r--s")
        return {"pid": os.getpid(), "size": size}

    options = {"cv": 2, "n_jobs": 2, "shortcuts": "off"} | options
    result = dcv.evaluate(Ridge(), X, Y, extract=extract, **options)
    expected = dcv.evaluate(Ridge(), X, Y, cv=2, n_jobs=1, shortcuts="off")
    np.testing.assert_allclose(result.oof(), expected.oof(), rtol=1e-6)
    return result.extracted()["pid"], result.extracted()["size"].min()


@pytest.mark.parametrize(
    "form",
    [np.array, np.asfortranarray, lambda X: np.repeat(X, 2, 1)[:, ::2], sparse.csr_array],
    ids=["C", "F", "strided", "sparse"],
)
@pytest.mark.slow
def test_arrays_are_mapped_and_let_go(form):
    pids, size = run(form(WIDE))
    assert size >= WIDE.nbytes
    assert not any("memfd:dcv" in str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir())
    wait_until(lambda: not any(maps_of(int(pid), "memfd:dcv") for pid in pids), seconds=30)


@pytest.mark.slow
def test_a_frames_blocks_are_mapped():
    frame = pd.DataFrame(WIDE[:, :3000]).assign(count=np.arange(40)).rename(columns=str)
    assert run(frame)[1] >= 40 * 3000 * 8


@pytest.mark.slow
def test_an_isolated_fit_maps_it_too():
    assert run(WIDE, n_jobs=1, timeout=60)[1] >= WIDE.nbytes


@pytest.mark.slow
def test_a_memmap_goes_by_its_path(tmp_path):
    np.save(path := tmp_path / "X.npy", np.vstack([WIDE, WIDE]))
    assert run(np.load(path, mmap_mode="r")[50:10:-1, 5:], str(path))[1] >= 2 * WIDE.nbytes


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_memmap_that_differs_from_its_path_is_sent_by_value(tmp_path, monkeypatch, platform):
    monkeypatch.setattr(shared_memory, "sys", type("sys", (), {"platform": platform}))
    np.save(path := tmp_path / "X.npy", np.asfortranarray(WIDE))
    view, private = np.load(path, mmap_mode="r")[3:, ::2], np.load(path, mmap_mode="c")
    rebuild, arguments = pickle.loads(pickle.dumps(shared_memory.reduce_memmap(view)))
    np.testing.assert_array_equal(rebuild(*arguments), view)
    assert shared_memory.reduce_memmap(private) is None
    path.rename(tmp_path / "old.npy")
    assert shared_memory.reduce_memmap(view) is None
    np.save(path, -WIDE)
    assert shared_memory.reduce_memmap(view) is None
    with pytest.raises(OSError, match="was replaced"):
        rebuild(*arguments)


@pytest.mark.parametrize("is_nameless", [True, False])
def test_the_file_is_private_and_goes_when_the_run_ends(monkeypatch, is_nameless):
    files, create = [], shared_memory.MappedFile.of

    def noting(path, flags):
        files.append((Path(path), Path(path).stat()))
        return create(path, flags)

    monkeypatch.setattr(shared_memory, "HAS_NAMELESS_FILES", is_nameless)
    monkeypatch.setattr(shared_memory.MappedFile, "of", noting)
    assert dcv.evaluate(Mean(), WIDE, Y, cv=KFold(2), n_jobs=2).oof()[0] == 29.5
    ((path, status),) = files
    assert (status.st_mode & 0o777, status.st_nlink) == (0o600, not is_nameless)
    assert is_nameless or not path.exists()


@pytest.mark.parametrize("lacking", ["Python", "the system"])
@pytest.mark.slow
def test_without_memfd_create(monkeypatch, lacking):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    if lacking == "the system":
        monkeypatch.setattr(shared_memory, "_in_memory", lambda: None)
    assert run(WIDE, "memfd:dcv" if lacking == "Python" else "(deleted)")[1] >= WIDE.nbytes


@pytest.mark.parametrize("held", ["small", "large", "memmap", "in X"])
def test_a_step_may_write_to_its_own_arrays_at_any_size(tmp_path, held):
    scratch = np.zeros(3 if held == "small" else 100_000)
    if held == "memmap":
        scratch = np.memmap(tmp_path / "scratch", float, "w+", shape=scratch.shape)

    def first_columns(rows):
        (rows[0] if held == "in X" else scratch)[-1] = 1
        return np.array([row[:2] for row in rows])

    model = make_pipeline(FunctionTransformer(first_columns), Ridge())
    result = dcv.evaluate(model, list(WIDE) if held == "in X" else WIDE, Y, cv=KFold(2), n_jobs=2)
    np.testing.assert_allclose(result.oof(), refit_loop(Ridge(), WIDE[:, :2], Y, KFold(2).split(Y)))
    assert not scratch.any()
