"""The flags for time, pairs and races give what the library gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from dcv.cli.tables.dates import first_day


@pytest.fixture
def sales(command):
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", "2024-06-30")
    table = pd.DataFrame({"day": np.tile(days, 2), "price": rng.normal(size=2 * len(days))})
    table["sold"] = table.price * table.day.dt.month + rng.normal(size=len(table))
    table.assign(week=table.day.dt.day_of_year // 7).to_csv("sales.csv", index=False)
    return table


def on_sales(run, *flags):
    return run("sales.csv", "--drop", "day,week", "--cv", 5, *flags, models="linear", target="sold")


@pytest.mark.parametrize(
    ("flags", "cv"),
    [
        ("--time day", 5),
        (
            "--time day --start 2024-03-01 --horizon 1M --gap 7D --window 30D",
            dcv.TimeSplit("2024-03-01", "1M", "7D", "30D"),
        ),
        ("--time week --start 10 --horizon 4", dcv.TimeSplit(10, 4)),
    ],
)
def test_time(sales, run, flags, cv):
    time = sales.day if "day" in flags else sales.day.dt.day_of_year // 7
    result = dcv.evaluate(LinearRegression(), sales[["price"]], sales.sold, cv=cv, time=time)
    assert on_sales(run, *flags.split()).scores["linear"] == pytest.approx(result.best().score)


def test_the_saved_model_keeps_the_window(sales, run, command):
    flags = "--time day --start 2024-03-01 --horizon 1M --window 30D --save model.pkl"
    assert "fitted on the last window" in on_sales(run, *flags.split()).err
    june = sales[sales.day.dt.month == 6]
    expected = LinearRegression().fit(june[["price"]], june.sold).predict(sales[["price"]])
    found = command("predict", "model.pkl", "sales.csv").table.prediction
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--horizon 1M", "needs --time, --start and --horizon"),
        ("--time day --start 01/03/2024 --horizon 1M", "a date such as 2024-03-31"),
        ("--time day --start 2024-03-01 --horizon 30", "not a length of time"),
        ("--time week --start 10 --horizon 1M", "a number"),
        ("--time day --start 2024-03-01 --horizon 1M --cv loo", "leave out --cv"),
        ("--race --stack", "only one of the two"),
    ],
)
def test_flags_that_do_not_fit(sales, run, flags, cause):
    assert cause in on_sales(run, *flags.split()).mistake


def test_part_of_a_year_teaches_no_seasons(run, command):
    random, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=200)
    table = pd.DataFrame({"date": days, "x": random.normal(size=200)})
    table.assign(y=table.x + random.normal(size=200)).to_csv("t.csv", index=False)
    ended = run("t.csv", "--time", "date", "--cv", 5, models="linear", target="y")
    assert ended.scores["linear"] == pytest.approx(0.43, abs=0.02)
    run("t.csv", "--save", "model.pkl", models="linear", target="y")
    table.assign(date=days + pd.Timedelta(days=200)).to_csv("later.csv", index=False)
    later = command("predict", "model.pkl", "later.csv").table.prediction
    assert np.abs(later - table.x).max() < 1


@pytest.mark.parametrize(
    "spell", ["{0.year}Q{0.quarter}", "{0.year}-q{0.quarter}", "Q{0.quarter} {0.year}"]
)
def test_quarters_are_times_with_seasons(run, spell):
    quarters = pd.period_range("2000Q1", periods=60, freq="Q")
    y = np.array([3, 0, 1, 7])[quarters.quarter - 1] + np.arange(60) / 10
    table = pd.DataFrame({"quarter": map(spell.format, quarters), "y": y})
    table.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    flags = "--time", "quarter", "--start", "2011Q1", "--horizon", "2Y", "--cv", 5
    ended = run("t.csv", *flags, models="linear", target="y")
    assert (ended.json["splits"], ended.scores["linear"]) == (2, pytest.approx(1, abs=0.01))


@pytest.mark.parametrize(
    ("period", "day"),
    [("2019-W02", "2019-01-07"), ("2019M03", "2019-03-01"), ("2019H2", "2019-07-01")],
)
def test_other_periods_count_from_their_first_day(period, day):
    assert first_day(period) == day


def test_by_default_few_groups_get_a_fold_each(numbers, command):
    numbers.assign(site=["north", "east", "south"] * 20).to_csv("t.csv", index=False)
    flags = "--target", "y", "--group", "site", "--models", "ridge", "--jobs", 1, "--json"
    assert command("run", "t.csv", *flags).json["splits"] == 3


def test_leave_pair_out(numbers, run):
    table = numbers[:20].assign(y=numbers.y > 0)
    table.to_csv("few.csv", index=False)
    model = make_pipeline(StandardScaler(), RidgeClassifier())
    expected = dcv.evaluate(model, table[["a", "b", "c"]], table.y, cv="lpo").best().score
    assert run("few.csv", "--cv", "lpo", target="y").scores["ridge"] == pytest.approx(expected)


def test_a_race(numbers, run):
    ended = run("numbers.csv", "--race", "--cv", "6x4", models="baseline,linear", target="y")
    linear, baseline = ended.json["models"]
    assert (ended.code, linear["splits"]) == (0, 24)
    assert f"Dropped from the race after {baseline['splits']} of 24" in baseline["note"]
