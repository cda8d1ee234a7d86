"""Killed drivers, full disks, other drivers, and files that are not what they should be."""

import itertools
import os
import random
import signal
import sqlite3
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path, PureWindowsPath

import numpy as np
import psutil
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.tree import ExtraTreeRegressor

import dcv
from dcv.store.database import _connect
from tests.learners import Mean, logged_fits, numbered_rows
from tests.store.checks import assert_same, assert_same_numbers, computed, output_of, python

X, Y = numbered_rows(1500)
EXPECTED = (Y.sum() - Y) / (len(Y) - 1)


def leave_one_out(store, seconds=0.0, log=None):
    return dcv.evaluate(Mean(seconds, log=log), X, Y, cv="loo", X_new=X[:1], store=store, n_jobs=1)


def loaded(store):
    with warnings.catch_warnings(action="ignore"):
        return dcv.load(store)


def sql(store, statement):
    with closing(sqlite3.connect(store)) as connection, connection:
        return connection.execute(statement).fetchall()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_drivers(store, times):
    """Forks drivers that commit without pause, and kills each. Runs in a process of its own."""
    from dcv.execution import executor as in_process
    from dcv.store import writer

    writer._SHARE_OF_TIME, in_process._SECONDS_BETWEEN_REPORTS = 1.0, 0.0
    moments, torn = random.Random(0), 0
    dcv.evaluate(Mean(), X, Y, n_jobs=1, store=f"{store}.warm")
    for _ in range(times):
        if not (driver := os.fork()):
            leave_one_out(store)
            os._exit(0)
        time.sleep(moments.uniform(0, 0.25))
        os.kill(driver, signal.SIGKILL)
        os.waitpid(driver, 0)
        torn += Path(f"{store}-journal").exists()
        if Path(store).exists() and len(table := dcv.runs(store)):
            assert sql(store, "PRAGMA integrity_check") == [("ok",)]
            if saved := table["done"].iloc[-1]:
                found = loaded(store).oof()
                assert np.count_nonzero(np.isclose(found, EXPECTED)) == saved
    print(torn)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_kills_at_random_moments_never_damage_the_file(store):
    script = f"from {__name__} import *; kill_drivers({str(store)!r}, 40)"
    killed_in_mid_write = int(output_of(python("-c", script, OPENBLAS_NUM_THREADS="1")))
    assert killed_in_mid_write > 0
    resumed = leave_one_out(store)
    assert resumed.work["restored"].item() > 0
    assert_same_numbers(resumed, leave_one_out(None))


class Stalls(Mean):
    """Quick, until it comes to the split that lacks row 300."""

    def fit(self, X, y):
        super().fit(X, y)
        while 300 not in X:
            pass
        return self


@pytest.mark.slow
def test_what_has_arrived_is_saved_although_the_driver_is_stuck_in_a_fit(store, log):
    call = f"dcv.evaluate(Stalls(log={str(log)!r}), X, Y, cv='loo', n_jobs=1, store={str(store)!r})"
    report_every_fit = "import dcv.execution.executor as p; p._SECONDS_BETWEEN_REPORTS = 0"
    with python("-c", f"from {__name__} import *; {report_every_fit}; {call}") as driver:
        try:
            wait_until(lambda: len(logged_fits(log)) == 301)
            wait_until(lambda: dcv.runs(store)["done"].item() == 300)
            with pytest.warns(UserWarning, match="unfinished, with 300 of 1,500 fits"):
                np.testing.assert_allclose(dcv.load(store).oof()[:300], EXPECTED[:300])
        finally:
            driver.kill()


def test_a_run_can_be_loaded_before_its_first_outcome(run, store, X, y_real):
    with pytest.raises(KeyboardInterrupt):
        run(Ridge(), X, y_real, extract=interrupt)
    assert computed(loaded(store)) == [0]
    assert loaded(store).summary()["score"].isna().all()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_keeps_the_quick_fits_that_came_before_it(run, store, monkeypatch, n_jobs):
    fit, n_fits = Ridge.fit, itertools.count()

    def fit_ten(self, *args, **kwargs):
        return fit(self, *args, **kwargs) if next(n_fits) < 10 else interrupt()

    monkeypatch.setattr(Ridge, "fit", fit_ten)
    monkeypatch.setattr("dcv.execution.small_jobs._is_safe_model", lambda model: True)
    monkeypatch.setattr("dcv.execution.small_jobs._SECONDS_PER_RUN", 3600)
    with pytest.raises(KeyboardInterrupt):
        run(Ridge(), X, Y, cv=100, shortcuts="off", n_jobs=n_jobs)
    assert dcv.runs(store)["done"].item() == 10


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.slow
def test_two_drivers_share_a_store_and_its_draws(store):
    call = f"unseeded({str(store)!r})"
    drivers = [
        python("-c", f"from {__name__} import *; print({call}.oof('tree').sum())") for _ in "ab"
    ]
    sums = {float(output_of(driver)) for driver in drivers}
    third = unseeded(store)
    assert (computed(third), sums) == ([0, 0], {third.oof("tree").sum()})
    for number in (1, 2):
        assert_same_numbers(dcv.load(store, number), third)


def test_sums_for_new_rows_are_restored_although_another_driver_cut_in(store, monkeypatch):
    def call(**options):
        return dcv.evaluate(Mean(), X, Y, cv=6, X_new=X[:3], store=store, n_jobs=1, **options)

    first = call()
    with monkeypatch.context() as patch:  # as if it had begun before the first had saved anything
        patch.setattr("dcv.store.restore.OutcomeFinder.restore", lambda *_: ())
        call(pilot=2)
    with closing(sqlite3.connect(store)) as database, database:  # and had saved sooner
        of_second = "SELECT outcome FROM entries WHERE run = 2"
        database.execute(f"UPDATE outcomes SET id = -id WHERE id IN ({of_second})")
        database.execute("UPDATE entries SET outcome = -outcome WHERE run = 2")
    again = call()
    assert computed(again) == [0]
    assert_same_numbers(again, first)


def unseeded(store):
    models = {"tree": ExtraTreeRegressor(), "slow": Mean(0.02)}
    cv = KFold(50, shuffle=True)
    return dcv.evaluate(models, X, np.sin(Y), cv=cv, X_new=X[:3], store=store, n_jobs=1)


def test_a_lock_delays_saving_and_loses_nothing(store, monkeypatch):
    monkeypatch.setattr("dcv.store.database._SECONDS_FOR_A_LOCK", 0.01)
    dcv.evaluate(Mean(), X, Y, store=store, n_jobs=1)
    with closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        release = lambda *_: other.rollback() or {}  # noqa: E731
        with pytest.warns(UserWarning, match="cannot spare"):
            dcv.evaluate(Ridge(), X, Y, store=store, n_jobs=1, extract=release)
    assert dcv.runs(store)["done"].tolist() == [5, 5]


@pytest.mark.parametrize("pages", [0, 22])
@pytest.mark.slow
def test_a_full_disk_warns_and_leaves_the_result_whole(store, monkeypatch, pages):
    connect = sqlite3.connect

    def on_a_small_disk(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.execute(f"PRAGMA max_page_count = {1 + pages}")
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", on_a_small_disk)
        with pytest.warns(UserWarning, match="disk is full.* its result is whole") as caught:
            result = leave_one_out(store)
    assert len(caught) == 1
    np.testing.assert_allclose(result.oof(), EXPECTED)
    assert len(dcv.runs(store)) == bool(pages)
    assert_same_numbers(leave_one_out(store), result)


def test_a_write_that_the_system_refuses_halfway_damages_nothing(store):
    resource = pytest.importorskip("resource")
    earlier = dcv.evaluate(Mean(), X, Y, store=store, n_jobs=1)
    limits, wide = resource.getrlimit(resource.RLIMIT_FSIZE), {"wide": np.ones(2**18)}
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.warns(UserWarning, match="cannot be used.* its result is whole"):
            result = dcv.evaluate(Mean(), X, Y, extract=lambda *_: wide, store=store, n_jobs=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(result.oof(), earlier.oof())
    assert sql(store, "PRAGMA integrity_check") == [("ok",)]
    assert_same_numbers(dcv.load(store, 1), earlier)


def test_a_store_that_stays_locked_costs_fits_and_not_the_run(store, monkeypatch):
    monkeypatch.setattr("dcv.store.database._SECONDS_FOR_A_LOCK", 0.01)
    earlier = dcv.evaluate(Mean(), X, Y, store=store, n_jobs=1)
    with closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.warns(UserWarning, match="database is locked"):
            assert_same_numbers(dcv.evaluate(Mean(), X, Y, store=store, n_jobs=1), earlier)


@pytest.mark.slow
def test_each_load_during_a_run_is_a_true_part_of_it(store, monkeypatch):
    monkeypatch.setattr("dcv.store.writer._SHARE_OF_TIME", 1.0)
    monkeypatch.setattr("dcv.execution.executor._SECONDS_BETWEEN_REPORTS", 0.02)
    store.touch()
    counts = []
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="ignore"):
        running = pool.submit(leave_one_out, store, seconds=0.0005)
        wait_until(lambda: len(dcv.runs(store)) and dcv.runs(store)["done"].item())
        while not running.done():
            found = dcv.load(store).oof()
            counts.append(np.count_nonzero(~np.isnan(found)))
            np.testing.assert_allclose(found[: counts[-1]], EXPECTED[: counts[-1]])
            time.sleep(0.05)
    assert counts == sorted(counts)
    assert len(set(counts)) > 1
    assert_same_numbers(dcv.load(store), running.result())


def test_a_run_that_is_dropped_while_it_writes_goes_on(store):
    dropping = threading.Thread(
        target=lambda: (wait_until(lambda: len(dcv.runs(store))), dcv.drop_run(store, 1))
    )
    store.touch()
    dropping.start()
    with pytest.warns(UserWarning) as caught:
        result = dcv.evaluate(
            Mean(), X, Y, store=store, n_jobs=1, extract=lambda *_: dropping.join() or {}
        )
    assert any("Run 1 was dropped" in str(warning.message) for warning in caught)
    assert computed(result) == [5]
    assert dcv.runs(store).empty


def another_database(store, journal="DELETE"):
    store.unlink()
    sql(store, f"PRAGMA journal_mode = {journal}")
    sql(store, "CREATE TABLE runs (distance)")


def overwritten(store, start, content):
    with store.open("r+b") as file:
        file.seek(start)
        file.write(content)


def flip_a_prediction(store):
    start = store.read_bytes().rindex(dcv.load(store).oof()[:2].tobytes())
    overwritten(store, start, bytes([store.read_bytes()[start] ^ 1]))


HARMS = {
    "text": (lambda store: store.write_text("a,b\n1,2\n" * 50), "not a dcv run store"),
    "one byte": (lambda store: store.write_text("\n"), "not a dcv run store"),
    "database": (another_database, "not a dcv run store"),
    "logged database": (lambda store: another_database(store, "WAL"), "not a dcv run store"),
    "newer": (lambda store: sql(store, "PRAGMA user_version = 99"), "format 99.* Upgrade dcv"),
    "cut short": (lambda store: os.truncate(store, store.stat().st_size // 2), "is damaged"),
    "scribbled": (lambda store: overwritten(store, 4096, b"x" * 30_000), "is damaged"),
    "one bit": (flip_a_prediction, "is damaged .*checksum"),
    "table gone": (lambda store: sql(store, "DROP TABLE outcomes"), "is damaged"),
}


@pytest.mark.parametrize(("harm", "message"), HARMS.values(), ids=HARMS)
def test_a_bad_file_is_refused_and_left_alone(run, store, X, y_real, harm, message):
    run(Ridge(), X, y_real)
    harm(store)
    content = store.read_bytes()
    for call in (lambda: run(Ridge(), X, y_real), lambda: dcv.load(store)):
        with pytest.raises(ValueError, match=message):
            call()
    assert store.read_bytes() == content
    assert list(store.parent.iterdir()) == [store]


def test_paths(run, tmp_path, X, y_real):
    with pytest.raises(FileNotFoundError, match="no run store at"):
        dcv.runs(tmp_path / "absent.dcv")
    with pytest.raises(FileNotFoundError, match="no directory"):
        run(Ridge(), X, y_real, store=tmp_path / "absent" / "runs.dcv")
    with pytest.raises(IsADirectoryError, match="a run store is a file"):
        run(Ridge(), X, y_real, store=tmp_path)
    odd = tmp_path / "a b%20é#?mode=ro"
    odd.touch()
    with pytest.raises(ValueError, match="holds no runs"):
        dcv.load(odd)
    run(Ridge(), X, y_real, store=str(odd))
    assert (dcv.load(odd).models, list(tmp_path.iterdir())) == (["ridge"], [odd])


@pytest.mark.parametrize(
    "path", [r"\\server\share\runs.dcv", r"\\?\C:\long\runs.dcv", r"C:\a b\100%#.dcv"]
)
def test_a_windows_path_reaches_sqlite_as_it_is(path, tmp_path, monkeypatch):
    """Here, each is a plain name in the working directory."""
    monkeypatch.chdir(tmp_path)
    with closing(_connect(PureWindowsPath(path), "mode=rwc")) as connection:
        connection.execute("CREATE TABLE t (a)")
    assert [file.name for file in tmp_path.iterdir()] == [path]


@pytest.mark.parametrize("differing", ["model", "data", "splits"])
@pytest.mark.slow
def test_a_call_reads_no_more_of_a_larger_store(run, store, differing):
    X, y = numbered_rows(20_000)

    def bytes_read(at):
        cv = KFold(3, shuffle=True, random_state=at * (differing == "splits"))
        before = psutil.Process().io_counters().read_chars
        model = Mean(seconds=at * 1e-9 * (differing == "model"))
        assert computed(run(model, X, y + at * (differing == "data"), cv=cv)) == [3]
        return psutil.Process().io_counters().read_chars - before

    read = [bytes_read(at) for at in range(16)]
    assert min(read[-3:]) - min(read[1:4]) < store.stat().st_size / 20
