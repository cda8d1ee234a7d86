"""X may be on the cluster already. It then stays there, and the results are those of plain data."""

import os
import pickle
import signal
import threading
import time
import uuid
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import dcv
from tests.clusters import CommandLineCluster, kill_tree, wait_until

pytestmark = pytest.mark.filterwarnings("error:X is brought to the driver")
MODELS = {"ridge": Ridge(), "tree": DecisionTreeRegressor(random_state=0)}


@pytest.fixture(scope="module")
def client(remote):
    with Client(remote, set_as_default=False) as client:
        yield client


def assert_same_predictions(found, expected):
    np.testing.assert_allclose(found.oof_matrix(), expected.oof_matrix(), atol=1e-10)


HOLDERS = {
    "scattered": lambda client, data: client.scatter(data, hash=False),
    "submitted": lambda client, data: client.submit(np.array, data, pure=False),
    "delayed": lambda client, data: dask.delayed(np.array)(data),
    "array": lambda client, data: da.from_array(data, chunks=25),
    "persisted": lambda client, data: client.persist(da.from_array(data, chunks=25) + 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("cv", [3, "loo"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_gives_the_same_and_leaves_nothing(client, holder, cv, X, y_real):
    held = [HOLDERS[holder](client, part) for part in (X, y_real)]
    own = {future.key for future in client.futures_of(held)}
    found = dcv.evaluate(MODELS, *held, cv=cv, client=client)
    assert_same_predictions(found, dcv.evaluate(MODELS, X, y_real, cv=cv, n_jobs=1))
    assert (found.work["shortcut"]["ridge"] == 60) == (cv == "loo")
    wait_until(lambda: set().union(*client.has_what().values()) <= own)


def confined():
    """Return the type of a frame that cannot be unpickled in this process."""
    driver = os.getpid()

    class Confined(pd.DataFrame):
        def __reduce_ex__(self, protocol):
            return rebuild, (np.asarray(self).tolist(),)

    def rebuild(values):
        assert os.getpid() != driver, "X came to the driver"
        return Confined(values)

    return Confined


@pytest.mark.slow
def test_no_entry_point_brings_X_to_the_driver(client, X, y_real):
    kind = confined()
    held = client.submit(lambda rows: kind(rows), X.tolist(), pure=False)
    search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, cv=3)
    time = np.arange(60) // 2

    def answers(rows, **options):
        result = dcv.evaluate(MODELS | {"search": search}, rows, y_real, **options)
        stacked = dcv.StackingRegressor(list(MODELS.items()), **options).fit(rows, y_real)
        tuned = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, **options).fit(rows, y_real)
        return [
            result.oof_matrix(),
            dcv.stack(result).predict(X),
            dcv.assess_stack(result).oof("stack"),
            dcv.finalize(result, "tree").predict(X),
            dcv.evaluate(MODELS, rows, y_real, time=time, **options).scores(),
            dcv.evaluate(MODELS, rows, y_real, race=True, **options).oof("ridge"),
            dcv.cross_val_predict(Ridge(), rows, y_real, **options),
            dcv.learning_curve(Ridge(), rows, y_real, **options)[2],
            stacked.predict(X),
            tuned.predict(X),
        ]

    # The future names its own cluster.
    for found, expected in zip(answers(held), answers(X, n_jobs=1), strict=True):
        np.testing.assert_allclose(np.asarray(found), np.asarray(expected), atol=1e-10)
    with pytest.raises(Exception, match="X came to the driver"):
        held.result()


@pytest.mark.slow
def test_a_store_knows_X_by_its_content(client, X, y_real, tmp_path):
    def restored(rows):
        held = client.scatter(rows, hash=False)
        return dcv.evaluate(MODELS, held, y_real, store=tmp_path / "runs.dcv").work["restored"]

    assert [restored(rows).sum() for rows in (X, X.copy(), X + 1)] == [0, 10, 0]


@pytest.mark.slow
def test_a_delayed_X_is_computed_once_for_a_call(remote, X, y_real, tmp_path):
    def load():
        (tmp_path / uuid.uuid4().hex).touch()
        return sparse.coo_matrix(X)

    found = dcv.evaluate(MODELS, dask.delayed(load)(), y_real, client=remote)
    assert_same_predictions(found, dcv.evaluate(MODELS, sparse.coo_matrix(X), y_real, n_jobs=1))
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.slow
def test_a_frame_keeps_its_labels_and_types(client, X, y_real):
    frame = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical(X[:, 1] > 0), "y": y_real})
    frame.index = pd.date_range("2020-01-01", periods=60, name="day")
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough"), Ridge()
    )
    chunked, kept = dd.from_pandas(frame.assign(day=range(60)), npartitions=4), frame[20:]
    chunked = chunked[chunked["day"] >= 20]  # the first chunk is now empty
    found = dcv.evaluate(model, chunked[["a", "kind"]], chunked["y"], client=client)
    expected = dcv.evaluate(model, kept[["a", "kind"]], kept["y"], n_jobs=1)
    pd.testing.assert_series_equal(found.oof(), expected.oof(), check_freq=False)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": np.linspace(-1e-9, 1e-9, 60)}),
        pd.DataFrame({"id": 10**9 + np.arange(60)}),
        pd.get_dummies(np.arange(60) % 5).add_prefix("is_"),
        pd.DataFrame({"word": list("abcde") * 12}),
        pd.DataFrame({"day": pd.date_range("2020-01-01", periods=60)}),
    ],
)
@pytest.mark.slow
def test_a_frame_whose_rows_change_order_is_an_error(client, table, y_real):
    chunked = dd.from_pandas(table, npartitions=3)
    shuffled = chunked.map_partitions(lambda part: part.sample(frac=1, ignore_index=True))
    with pytest.raises(ValueError, match="other rows when it was computed again"):
        dcv.evaluate(Ridge(), shuffled, y_real, client=client)


def test_partitions_of_other_types_are_not_taken_for_changed_rows(client, y_real):
    parts = [
        pd.DataFrame({"a": np.arange(30), "b": np.arange(30) % 2 == 0}),
        pd.DataFrame({"a": np.arange(30) / 7, "b": [True, None, False] * 10}),
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        chunked = dd.from_map(lambda at: parts[at], range(2), enforce_metadata=False)
        found = dcv.cross_val_score(DummyRegressor(), chunked, y_real, client=client)
    np.testing.assert_allclose(found, ms.cross_val_score(DummyRegressor(), y_real, y_real))


@pytest.mark.slow
def test_a_merge_is_refused_until_it_is_persisted(client, X, y_real):
    left, right = (
        dd.from_pandas(pd.DataFrame({"key": range(60), name: values}), npartitions=2)
        for name, values in (("a", X[:, 0]), ("y", y_real))
    )
    merged = left.merge(right, on="key")
    with warnings.catch_warnings(action="error"):
        with pytest.raises(ValueError, match="comes from a Dask shuffle"):
            dcv.evaluate(Ridge(), merged[["a"]], merged["y"], client=client)
        kept = merged.persist(scheduler="threads")
        found = dcv.cross_val_score(Ridge(), kept[["a"]], kept["y"], client=client)
    table = kept.compute(scheduler="threads")
    np.testing.assert_allclose(found, ms.cross_val_score(Ridge(), table[["a"]], table["y"]))


@pytest.mark.parametrize("has_cluster", [False, True])
def test_a_delayed_X_and_y_come_from_one_call_of_their_loader(client, has_cluster, X):
    def load():
        rows = np.random.default_rng().permutation(X)
        return rows, rows[:, 0]

    options = {"client": client} if has_cluster else {"n_jobs": 1}
    scores = dcv.cross_val_score(Ridge(1e-9), *dask.delayed(load, nout=2)(), **options)
    np.testing.assert_allclose(scores, 1)


@pytest.mark.parametrize(
    "lazy",
    [
        lambda shuffle, X: dask.delayed(shuffle)(X),
        lambda shuffle, X: da.from_array(X, (30, -1)).map_blocks(shuffle, meta=X[:0]),
    ],
)
@pytest.mark.slow
def test_an_X_that_has_changed_since_the_run_makes_no_final_model(client, lazy, X, y_real):
    changing = lazy(lambda rows: np.random.default_rng().permutation(rows), X)
    result = dcv.evaluate(MODELS, changing, y_real, client=client)
    with pytest.raises(ValueError, match="other rows when it was computed again"):
        dcv.finalize(result, "tree")


def test_times_weights_and_labels_may_be_dask_objects(client, X, y_real):
    def summary(column):
        weights, time = column(np.arange(60) % 3 + 1), column(np.arange(60)[::-1] // 2)
        result = dcv.evaluate(Ridge(), X, y_real, time=time, score_weights=weights, n_jobs=1)
        return result.summary_by(column(np.arange(60) % 2)).to_numpy()

    for column in (dd.from_array, dask.delayed, client.scatter):
        np.testing.assert_array_equal(summary(column), summary(np.asarray))


@pytest.mark.filterwarnings("ignore:Number of classes")
@pytest.mark.slow
def test_what_the_sums_leave_open_is_refitted_if_X_can_be_joined(client, X, y_binary):
    y_binary[17] = 2
    found = dcv.evaluate(GaussianNB(), da.from_array(X, 25), y_binary, cv="loo", client=client)
    expected = dcv.evaluate(GaussianNB(), X, y_binary, cv="loo", n_jobs=1, shortcuts="off")
    assert_same_predictions(found, expected)
    assert found.work[["shortcut", "fitted"]].to_numpy().tolist() == [[59, 1]]
    assert "sums over the chunks" in found.work["note"].item()


@pytest.mark.slow
def test_what_needs_the_values_on_the_driver_says_so(client, X, y_real):
    class BySign(ms.KFold):
        def split(self, X, y=None, groups=None):
            yield np.flatnonzero(X[:, 0] > 0), np.flatnonzero(X[:, 0] <= 0)

    held = client.scatter(X, hash=False)
    with pytest.warns(UserWarning, match="brought to the driver for BySign.split"):
        found = dcv.cross_val_score(Ridge(), held, y_real, cv=BySign())
    np.testing.assert_allclose(found, ms.cross_val_score(Ridge(), X, y_real, cv=BySign()))
    remote, plain = (dcv.evaluate(MODELS, rows, y_real, cv="loo", n_jobs=1) for rows in (held, X))
    with pytest.warns(UserWarning, match="brought to the driver for prediction intervals"):
        found = dcv.finalize(remote, "ridge").predict_interval(X)
    np.testing.assert_allclose(found, dcv.finalize(plain, "ridge").predict_interval(X))
    remote, plain = (dcv.evaluate(MODELS, rows, y_real, n_jobs=1) for rows in (held, X))
    with pytest.warns(UserWarning, match="brought to the driver for passthrough"):
        found = dcv.stack(remote, passthrough=True).predict(X)
    np.testing.assert_allclose(found, dcv.stack(plain, passthrough=True).predict(X))


def test_a_pickled_result_has_its_predictions_and_not_the_cluster(client, X, y_real):
    result = dcv.evaluate(MODELS, client.scatter(X, hash=False), y_real)
    copy = pickle.loads(pickle.dumps(result))
    assert_same_predictions(copy, result)
    with pytest.raises(ValueError, match="but not the data"):
        dcv.stack(copy)


@pytest.mark.slow
def test_bad_input(client, X, y_real):
    with pytest.raises(TypeError, match="list of Dask objects"):
        dcv.evaluate(Ridge(), client.scatter(list(X)), y_real)
    with pytest.raises(TypeError, match="must compute to an array.*got dict"):
        dcv.evaluate(Ridge(), client.submit(dict), y_real)
    with pytest.raises(TypeError, match="computes to a Dask Array"):
        dcv.evaluate(Ridge(), client.submit(lambda: da.ones((60, 2))), y_real)
    with pytest.raises(FileNotFoundError, match="absent.npy"):
        dcv.evaluate(Ridge(), client.submit(np.load, "absent.npy"), y_real)
    with pytest.raises(ValueError, match=r"inconsistent numbers of samples: \[60, 59\]"):
        dcv.evaluate(Ridge(), client.scatter(X, hash=False), y_real[1:])
    with dask.config.set({"dcv.largest-join": "much"}), pytest.raises(ValueError, match="a size"):
        dcv.evaluate(Ridge(), da.from_array(X), y_real)


@pytest.mark.slow
def test_isolated_fits_get_X_too(client, X, y_real):
    found = dcv.evaluate(MODELS, client.scatter(X, hash=False), y_real, timeout=60)
    assert_same_predictions(found, dcv.evaluate(MODELS, X, y_real, n_jobs=1))


@pytest.mark.slow
def test_the_workers_memory_limits_what_is_joined_and_a_lost_X_is_named(
    client, tmp_path, X, y_real
):
    with CommandLineCluster(tmp_path) as cluster:
        first = cluster.add_worker("--memory-limit", "1.5GiB", "--no-nanny")
        cluster.wait_for_workers(1)
        with Client(cluster.address, set_as_default=False) as own:
            large = da.zeros((10**6, 100), chunks=(10**5, -1))
            with pytest.raises(ValueError, match="limit is 512.00 MiB .a third of the smallest"):
                dcv.evaluate(Ridge(), large, np.zeros(10**6), client=own)
            held = own.scatter(X)
            with pytest.raises(ValueError, match="client= names another"):
                dcv.evaluate(Ridge(), held, y_real, client=client)
            result = dcv.evaluate(MODELS, held, y_real, client=cluster.address)
            cluster.add_worker()
            kill_tree(first)
            with pytest.raises(dcv.ClusterError, match="no longer on the cluster"):
                dcv.stack(result)
            with pytest.raises(dcv.ClusterError, match="no longer on the cluster"):
                dcv.evaluate(Ridge(), held, y_real)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["array", "frame"])
def test_the_limit_holds_on_an_adaptive_cluster_that_has_no_worker_yet(kind):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    large = da.zeros((10**6, 50), chunks=(5 * 10**4, -1))
    large = large if kind == "array" else dd.from_dask_array(large)
    with LocalCluster(
        n_workers=0, threads_per_worker=1, memory_limit="1GiB", **loopback
    ) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        with pytest.raises(ValueError, match="limit is 341.33 MiB"):
            dcv.evaluate(Ridge(), large, np.zeros(10**6), client=cluster)


@pytest.mark.slow
def test_ctrl_c_releases_the_chunks_although_the_exception_is_kept(client, gate, log):
    def read(chunk):
        log.touch()
        while gate.exists():
            time.sleep(0.02)
        return chunk

    def interrupt():
        wait_until(log.exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def n_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    y = np.arange(200.0)
    X = da.from_array(y[:, None], chunks=10).map_blocks(read, meta=np.empty((0, 0)))
    wait_until(lambda: not n_tasks())
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt) as kept:
        dcv.evaluate(Ridge(), X, y, cv="loo", client=client)
    wait_until(lambda: not n_tasks())
    assert kept.tb is not None
