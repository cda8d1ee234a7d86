"""Each row's time decides the splits, inside models too, wherever the row lies."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import LassoCV, Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeRegressor

import dcv
from dcv.core.timeline import Timeline

pytestmark = pytest.mark.filterwarnings("error")

# A panel sorted by entity: 4 entities on 60 days. The first column is the day.
ENTITY, DAY = np.divmod(np.arange(240), 60)
DATE = pd.Timestamp("2024-01-01") + pd.to_timedelta(DAY, "D")
X = np.c_[DAY, np.random.default_rng(0).normal(size=(240, 2))]
Y = X[:, 1] + np.sin(DAY / 4) + np.random.default_rng(1).normal(size=240)
CV = dcv.TimeSplit("2024-02-10", "10D", gap="3D")
PAIRS = [(np.flatnonzero(d - 3 > DAY), np.flatnonzero(d // 10 == DAY // 10)) for d in (40, 50)]
BOOSTER = LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1)


def evaluate(models, rows=slice(None), **arguments):
    usual = {"cv": CV, "time": DATE[rows], "n_jobs": 1, "on_error": "raise"}
    return dcv.evaluate(models, X[rows], Y[rows], **usual | arguments)


def spans(cv, time):
    """List the first and last position of each training and test set."""
    return [(a[0], a[-1], b[0], b[-1]) for a, b in cv.split(np.zeros(len(time)), time=time)]


DAYS = pd.date_range("2024-03-25", periods=12)  # Berlin's clocks change on the 31st


@pytest.mark.parametrize(
    ("time", "arguments"),
    [
        (np.arange(12, dtype=np.uint8), (6, 4, 1, 3)),
        (pd.array(np.arange(12) / 2, "Float64"), (3, 2.0, 0.5, 1.5)),
        (DAYS, ("2024-03-31", "4D", "24h", timedelta(3))),
        (DAYS.tz_localize("Europe/Berlin"), ("2024-03-31", "4D", "1D", "3 days")),
        (pl.Series(DAYS.tz_localize("Asia/Tokyo")), ("2024-03-30T15:00Z", "4D", "1D", "3D")),
        (pa.array(DAYS.tz_localize("Asia/Tokyo")), ("2024-03-31", "4D", "1D", "3D")),
        (list(DAYS.date), (DAYS[6].date(), np.timedelta64(4, "D"), "1D", pd.DateOffset(days=3))),
        (pd.Categorical(DAYS.astype(str)), ("2024-03-31", "4D", "1D", "3D")),
        (pd.date_range("2024", periods=12, freq="ME"), ("2024-07-31", "4M", "31D", "1Q")),
        (pd.period_range("2024-01", periods=12, freq="M"), ("2024-07", 4, 1, "3M")),
    ],
)
def test_a_period_is_tested_after_its_window_and_its_gap(time, arguments):
    assert spans(dcv.TimeSplit(*arguments), time) == [(2, 4, 6, 9), (6, 8, 10, 11)]


def test_periods_without_rows_are_skipped_however_many():
    assert spans(dcv.TimeSplit(1, 1), [0, 5, 10**15]) == [(0, 0, 1, 1), (0, 1, 2, 2)]


@pytest.mark.parametrize(
    ("cv", "time", "cause"),
    [
        (CV, None, "needs each row's time"),
        (CV, "date", "one time for each row"),
        (CV, DATE[1:], "inconsistent numbers"),
        (CV, DATE.where(DAY > 0), "4 missing values"),
        (CV, DATE.strftime("%d/%m/%Y"), "pd.to_datetime"),
        (CV, DAY, "start must be a number"),
        (dcv.TimeSplit(40, "3D"), DAY, "must be one too"),
        (dcv.TimeSplit("2024-02-10", 10), DATE, "not a length of time"),
        (dcv.TimeSplit("2024-02-10T00Z", "1D"), DATE, "has a time zone"),
        (dcv.TimeSplit(40, 0), DAY, "horizon must be a positive"),
        (dcv.TimeSplit(40, 5, gap=-1), DAY, "gap must not be negative"),
        (dcv.TimeSplit(60, 5), DAY, "after the last time"),
        (dcv.TimeSplit(2, 5, gap=2), DAY, "no rows to train on"),
        (5, DAY // 30, "need 6 different times"),
    ],
)
def test_bad_times_are_refused(cv, time, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(Ridge(), cv=cv, time=time)


def test_every_entry_point_takes_a_time_split():
    expected = ms.cross_val_score(Ridge(), X, Y, cv=PAIRS)
    scores = evaluate(Ridge()).scores().r2["ridge"]
    assert_allclose(scores, expected)
    assert list(scores.index.astype(str)) == ["2024-02-10", "2024-02-20"]
    assert_allclose(ms.cross_val_score(Ridge(), X, Y, cv=CV, groups=DATE), expected)
    assert_allclose(dcv.cross_val_score(Ridge(), pd.DataFrame(X, DATE), Y, cv=CV), expected)
    for given in ({"time": DATE}, {"groups": DATE}):
        assert_allclose(dcv.cross_val_score(Ridge(), X, Y, cv=CV, **given), expected)
        search = dcv.GridSearchCV(Ridge(), {"alpha": [1]}, cv=CV).fit(X, Y, **given)
        assert_allclose([search.cv_results_[f"split{n}_test_score"][0] for n in (0, 1)], expected)
    curve = dcv.validation_curve(Ridge(), X, Y, param_name="tol", param_range=[1], cv=CV, time=DATE)
    assert_allclose(curve[1][0], expected)
    with config_context(enable_metadata_routing=True):
        assert_allclose(dcv.cross_val_score(Ridge(), X, Y, cv=CV, params={"time": DATE}), expected)
        assert_allclose(ms.cross_val_score(Ridge(), X, Y, cv=CV, params={"time": DATE}), expected)


def test_a_number_means_forward_splits_of_whole_times():
    days = ms.TimeSeriesSplit(3).split(range(60))
    pairs = [[np.flatnonzero(np.isin(DAY, side)) for side in pair] for pair in days]
    expected = ms.cross_val_score(Ridge(), X, Y, cv=pairs)
    assert_allclose(evaluate(Ridge(), cv=3, groups=ENTITY).scores().r2, expected)
    assert_allclose(dcv.cross_val_score(Ridge(), X, Y, cv=3, time=DAY), expected)


@pytest.mark.slow
def test_nothing_depends_on_the_order_of_the_rows():
    models = [
        ExtraTreeRegressor(random_state=0),
        BaggingRegressor(n_estimators=2),
        dcv.EarlyStopping(BOOSTER),
    ]
    shuffled = np.random.default_rng(0).permutation(240)
    tables = []
    for rows in (np.arange(240), shuffled):
        result = evaluate(models, rows, random_state=0)
        meta = SGDRegressor(random_state=0, max_iter=3, tol=None)
        assessed = dcv.assess_stack(result, meta)
        assert "earlier folds" in assessed.work.note["stack"]
        by_entity = result.summary_by(ENTITY[rows])
        tables.append([assessed.scores(), by_entity.select_dtypes("number")])
    for ours, theirs in zip(*tables, strict=True):
        assert_frame_equal(ours, theirs)


class Spy(RegressorMixin, TransformerMixin, BaseEstimator):
    """Notes the last day that it learns from, and the first of each later set that it is shown."""

    seen = set()  # noqa: RUF012

    def fit(self, X, y):
        self.first_, self.last_ = X[:, 0].min(), X[:, 0].max()
        return self

    def fit_transform(self, X, y):
        self.fit(X, y)
        return X

    def transform(self, X):
        self.seen.add((self.last_, X[:, 0].min()))
        return X

    def predict(self, X):
        return self.transform(X)[:, 1]


STOPPING = dcv.EarlyStopping(make_pipeline(Spy(), BOOSTER), hold_out="time")
SPLIT_AGAIN = {
    "stopping": STOPPING,
    "auto": make_pipeline("passthrough", dcv.EarlyStopping(make_pipeline(Spy(), BOOSTER))),
    "search": ms.GridSearchCV(Spy(), {}, cv=2),
    "series": ms.GridSearchCV(Spy(), {}, cv=ms.TimeSeriesSplit(2)),
    "own start": ms.GridSearchCV(Spy(), {}, cv=dcv.TimeSplit("2024-01-30", "1M")),
    "wrapped": TransformedTargetRegressor(ms.GridSearchCV(Spy(), {}, cv=2)),
    "dcv": dcv.GridSearchCV(Spy(), {}, cv=ms.TimeSeriesSplit(2)),
    "both": ms.GridSearchCV(STOPPING, {}, cv=2),
    "both dcv": make_pipeline(dcv.GridSearchCV(STOPPING, {}, cv=2)),
    "bagged": BaggingRegressor(STOPPING, 1),
    "stack": make_pipeline(dcv.StackingRegressor([("a", Spy())], Ridge(), cv=2)),
}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", SPLIT_AGAIN)
def test_inner_splits_go_forward_and_keep_the_gap(name, routing):
    Spy.seen.clear()
    with config_context(enable_metadata_routing=routing):
        evaluate(SPLIT_AGAIN[name], groups=ENTITY)
    assert len({first for _, first in Spy.seen} - {40, 50}) >= 1
    assert min(first - last for last, first in Spy.seen) == 4


def test_an_assessed_stack_keeps_the_gap():
    result = evaluate([Spy(), Ridge()])
    Spy.seen.clear()
    dcv.assess_stack(result)
    assert Spy.seen == {(23, 27)}


def test_a_path_model_gets_forward_splits():
    train, test = PAIRS[0]
    inner = [(DAY[train] < d - 3, (DAY[train] - 1) // 12 == d // 12) for d in (13, 25)]
    expected = LassoCV(cv=inner).fit(X[train], Y[train]).predict(X[test])
    assert_allclose(evaluate(LassoCV(cv=2)).oof()[test], expected, atol=1e-9)


def test_a_final_fit_keeps_the_window():
    cv = dcv.TimeSplit(40, 10, gap=3, window=20)
    search = dcv.GridSearchCV(Spy(), {}, cv=cv).fit(X, Y, time=DAY)
    stack = dcv.stack(evaluate(Spy(), cv=cv, time=DAY))
    fitted = dcv.StackingRegressor([("a", Spy())], cv=cv).fit(X, Y, time=DAY)
    for spy in (search.best_estimator_, stack.estimators_[0], fitted.estimators_[0]):
        assert (spy.first_, spy.last_) == (40, 59)


@pytest.mark.parametrize("unit", ["ME", "MS", "BME", "BMS"])
def test_a_final_window_of_three_months_has_three_monthly_rows(unit):
    for n in range(14, 26):
        months = pd.date_range("2023-01-01", periods=n, freq=unit)
        cv = dcv.TimeSplit("2024-01-01", "1M", window="3M")
        assert {len(train) for train, _ in cv.split(months, time=months)} == {3}
        assert Timeline(months, window="3M").final_rows().tolist() == [n - 3, n - 2, n - 1]


@pytest.mark.parametrize(
    ("time", "window", "size"),
    [
        (pd.date_range("2024-01-01", "2024-06-30"), "3M", 91),
        (pd.period_range("2024-01", periods=6, freq="M"), 3, 3),
        (np.arange(13) * 0.1, 0.3, 3),
        (np.array([0, 10, 20], np.uint8), 1, 1),
    ],
)
def test_a_final_window_has_its_length(time, window, size):
    assert len(Timeline(pd.Index(time), window=window).final_rows()) == size


def test_an_estimators_own_time_argument_stays_its_own():
    class Survival(Ridge):
        def fit(self, X, y, time):
            assert_array_equal(time, X[:, 0])
            return super().fit(X, y)

    search = dcv.GridSearchCV(Survival(), {}, cv=2).fit(X, Y, time=DAY)
    assert_allclose(search.best_score_, ms.cross_val_score(Ridge(), X, Y, cv=2).mean())


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (Ridge(), {"cv": ms.TimeSeriesSplit(2)}, "Split 0 trains on the future"),
        (Ridge(), {"cv": [([0, 1], [61, 62])]}, "Split 0 trains on the future"),
        (LassoCV(cv=ms.KFold(2)), {}, "LassoCV splits its rows without regard to the time"),
        (STOPPING, {"cv": PAIRS, "time": None}, "do not look ordered"),
        (LassoCV(cv=ms.TimeSeriesSplit(2)), {"cv": PAIRS, "time": None}, "do not look ordered"),
    ],
)
def test_what_cannot_follow_the_time_says_so_once(model, arguments, cause):
    with pytest.warns(UserWarning, match=cause) as caught:
        evaluate([model, model], **arguments)
    assert len(caught) == 1


def test_early_stopping_follows_splits_in_row_order_at_every_entry_point():
    order, model = np.argsort(DAY), dcv.EarlyStopping(make_pipeline(Spy(), BOOSTER))
    Spy.seen.clear()
    dcv.cross_val_score(model, X[order], Y[order], cv=ms.TimeSeriesSplit(2))
    dcv.StackingRegressor([("a", model)], cv=ms.TimeSeriesSplit(2)).fit(X[order], Y[order])
    assert all(last <= first for last, first in Spy.seen)
    assert model.hold_out == "auto"


def test_early_stopping_refuses_a_backtest_whose_latest_rows_it_cannot_tell():
    with pytest.raises(ValueError, match="cannot tell which rows are the latest"):
        evaluate(dcv.EarlyStopping(BOOSTER), cv=PAIRS, time=None)


def test_without_time_a_backtest_out_of_row_order_is_noticed():
    result = evaluate(Ridge(), cv=PAIRS, time=None)
    assert "pass time=" in result.summary().note.iloc[0]
    assert "pass time=" in result.summary_by(ENTITY).note.iloc[0]
    with pytest.warns(UserWarning, match="inner folds that ignore time"):
        dcv.assess_stack(result)


def test_time_survives_a_pickle_and_a_store_and_labels_the_plots(tmp_path):
    result = evaluate(Ridge(), time=DATE.tz_localize("UTC"), store=tmp_path / "runs.dcv")
    assert "block" in result.summary_by(ENTITY).method.iloc[0]
    for copy in (pickle.loads(pickle.dumps(result)), dcv.load(tmp_path / "runs.dcv")):
        assert_frame_equal(copy.scores(), result.scores())
        assert_frame_equal(copy.summary_by(ENTITY), result.summary_by(ENTITY))
    assert len(result.per_unit(DAY).scores().loc["ridge", DATE[40:41].tz_localize("UTC"), :]) == 1
    assert dcv.plot.scores(result).get_xlabel() == "Period"
    drawn = dcv.plot.splits(result).images[0].get_array()[0]
    assert np.count_nonzero(np.diff(drawn, axis=0).any(axis=1)) == 3  # train, gap, test, unused
