"""The built-in boosting takes categories and gaps as they are."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from dcv.cli.saved import SavedModel


@pytest.fixture
def boost(run):
    def call(table, *flags):
        table.to_csv("t.csv", index=False)
        ended = run("t.csv", "--cv", 2, *flags, models="boosting", target="y")
        assert ended.code == 0, ended.err

    return call


def sales(n_shops, n=300):
    random = np.random.default_rng(0)
    shop, price = np.arange(n) % n_shops, random.normal(size=n)
    y = shop % 3 + price + random.normal(size=n) / 10
    price[random.random(n) < 0.2] = np.nan
    return pd.DataFrame({"shop": [f"shop {at}" for at in shop], "price": price, "y": y})


@pytest.mark.slow
def test_it_predicts_as_boosting_on_pandas_categories_does(boost, command):
    table = sales(6).assign(shop=lambda t: t.shop.mask(t.index % 7 == 0))
    boost(table, "--save", "model.pkl")
    new = table[:20].copy()
    new.loc[1, "shop"] = "elsewhere"
    new.to_csv("new.csv", index=False)
    X, X_new = (t.drop(columns="y").astype({"shop": "category"}) for t in (table, new))
    expected = HistGradientBoostingRegressor().fit(X, table.y).predict(X_new)
    ended = command("predict", "model.pkl", "new.csv")
    np.testing.assert_allclose(ended.table.prediction, expected)
    assert "new categories: 'elsewhere'" in ended.err


def test_past_255_categories_the_rarest_are_pooled(boost):
    table = sales(600, 600)
    table.loc[:99, ["shop", "y"]] = "the big one", 50
    table.loc[100, "shop"] = np.nan
    boost(table, "--cv", "shuffle:1", "--trust", "shop", "--save", "model.pkl")
    model = SavedModel.load(Path("model.pkl")).final.estimator_
    assert model[-1].is_categorical_.tolist() == [True, False]
    assert np.nanmax(model[0].transform(table)[:, 0]) == 254
    assert (model.predict(table) > 40).tolist() == (table.y == 50).tolist()


@pytest.mark.parametrize(
    ("n_values", "flags"),
    [
        (1, []),
        (50, ["--cv", "time:2"]),
        (50, ["--group", "year"]),
        (30, ["--cv", "shuffle:3:0.97"]),
    ],
)
def test_a_column_may_be_empty_in_a_training_set(boost, n_values, flags):
    table = sales(3, 100).assign(year=lambda t: t.index // 50)
    boost(table.assign(late=table.y.where(table.index >= 100 - n_values) ** 2), *flags)
