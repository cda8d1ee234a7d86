"""A split whose own rows are unchanged is restored, whatever happened to the other rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.tree import ExtraTreeRegressor

import dcv

ENTITY, MONTH = np.divmod(np.arange(72), 12)
PANEL = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (72, 4)), columns=list("abyw"))
PANEL["month"] = pd.period_range("2024-01", periods=12, freq="M")[MONTH]
EARLIER = PANEL[MONTH < 11].reset_index(drop=True)
MODELS = {"ridge": Ridge(), "tree": ExtraTreeRegressor(), "lasso": LassoCV(alphas=[0.1, 1], cv=2)}


@pytest.fixture
def backtest(tmp_path):
    def run(data, models=MODELS, gap=0, **arguments):
        usual = {"store": tmp_path / "runs.dcv", "n_jobs": 1, "time": data.month}
        weights = {"params": {"sample_weight": data.w}, "score_weights": data.w}
        cv = dcv.TimeSplit("2024-09", 1, gap)
        return dcv.evaluate(models, data[["a", "b"]], data.y, cv=cv, **usual | weights | arguments)

    return run


@pytest.mark.slow
def test_a_further_month_costs_one_fit_of_each_model(backtest, tmp_path):
    before, after = backtest(EARLIER), backtest(PANEL)
    assert list(after.work.restored) == [3, 3, 3]
    assert_frame_equal(after.scores().loc[before.scores().index], before.scores())
    fresh = backtest(PANEL, store=None)
    for name in ("ridge", "lasso"):
        assert_allclose(after.oof(name), fresh.oof(name))
    assert_frame_equal(dcv.load(tmp_path / "runs.dcv").predictions(), after.predictions())


@pytest.mark.parametrize(("column", "restored"), [("a", 2), ("y", 2), ("w", 3)])
def test_a_revised_row_costs_the_splits_that_use_it(backtest, column, restored):
    backtest(PANEL, Ridge())
    revised = PANEL.copy()
    revised.loc[10, column] += 1  # split 2 tests it, and split 3 trains on it
    result = backtest(revised, Ridge())
    assert result.work.restored.item() == restored
    assert_frame_equal(result.scores(), backtest(revised, Ridge(), store=None).scores())


@pytest.mark.slow
def test_other_times_for_the_same_rows_cost_only_a_model_that_uses_them(backtest):
    backtest(PANEL)
    merged = PANEL.month.where(MONTH != 1, PANEL.month[0])
    assert backtest(PANEL, time=merged).work.restored["lasso"] == 0


def test_splits_in_the_order_of_the_rows_need_no_time(X, y_real, tmp_path):
    for n_splits in (2, 3):
        rows, cv = slice(30 + 10 * n_splits), TimeSeriesSplit(n_splits, test_size=10)
        result = dcv.evaluate(Ridge(), X[rows], y_real[rows], cv=cv, store=tmp_path / "s", n_jobs=1)
    assert result.work.restored.item() == 2


def test_a_permutation_depends_on_rows_outside_its_splits(X, y_real, tmp_path):
    def null(y, **arguments):
        cv = [(np.arange(20), np.arange(20, 30))]
        return dcv.permutation_test_score(Ridge(), X, y, cv=cv, n_permutations=2, **arguments)[1]

    null(y_real, store=tmp_path / "s")
    revised = y_real + (np.arange(60) >= 30)
    assert_allclose(null(revised, store=tmp_path / "s"), null(revised))


def test_groups_that_only_an_inner_splitter_sees_are_part_of_the_key(X, y_real, tmp_path):
    model, cv = LassoCV(alphas=[1], cv=GroupKFold(2)), [(np.arange(20, 60), np.arange(20))]
    arguments = {"cv": cv, "store": tmp_path / "s", "n_jobs": 1}
    for size, restored in ((10, 0), (10, 1), (5, 0)):
        result = dcv.evaluate(model, X, y_real, groups=np.arange(60) // size, **arguments)
        assert result.work.restored.item() == restored
