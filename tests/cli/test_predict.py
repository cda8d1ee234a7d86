import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from dcv.cli.saved import SavedModel
from tests.versions import opens_old_pickles

SAVED = Path(__file__).parent / "saved"


def test_the_best_model_is_refitted_on_all_rows(numbers, run, command):
    run("numbers.csv", "--save", "model.pkl", models="baseline,linear", target="y")
    design = numbers[["a", "b", "c"]].assign(one=1)
    expected = design @ np.linalg.lstsq(design, numbers.y)[0]
    found = command("predict", "model.pkl", "numbers.csv").table
    assert list(found) == ["row", "prediction"]
    np.testing.assert_allclose(found.prediction, expected)


def test_a_saved_stack_predicts_as_the_library_stack_does(numbers, run, command):
    X = numbers[["a", "b", "c"]]
    y = np.where(numbers.y + 3 * X.c**2 > 2, "yes", "no")
    X.assign(kind=y).to_csv("votes.csv", index=False)
    run("votes.csv", "--stack", "--save", "model.pkl", models="linear,ridge,knn")
    models = [LogisticRegression(), RidgeClassifier(), KNeighborsClassifier()]
    models = [make_pipeline(StandardScaler(), model) for model in models]
    cv = StratifiedKFold(3, shuffle=True, random_state=0)
    stack = dcv.stack(dcv.evaluate(models, X, y, cv=cv, n_jobs=1))
    assert (stack.weights_ > 0).sum() > 1
    found = command("predict", "model.pkl", "votes.csv").table
    assert found.prediction.tolist() == stack.predict(X).tolist()
    np.testing.assert_allclose(found[["probability:no", "probability:yes"]], stack.predict_proba(X))


def test_a_model_that_needs_codes_predicts_labels(birds, run, command):
    Path("boosters.py").write_text("import xgboost\nx = xgboost.XGBClassifier(n_estimators=9)")
    run("birds.csv", "--save", "model.pkl", models="boosters.py:x")
    assert (
        command("predict", "model.pkl", "birds.csv").table.prediction == birds.kind
    ).mean() > 0.8


def test_probabilities_follow_a_models_own_order_of_classes(birds, run, command):
    Path("odd.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\n"
        "class Reversed(GaussianNB):\n"
        "    def fit(self, X, y):\n"
        "        super().fit(X, y)\n"
        "        for name in 'classes_', 'theta_', 'var_', 'class_prior_':\n"
        "            setattr(self, name, getattr(self, name)[::-1])\n"
        "        return self\n"
        "odd = Reversed()"
    )
    run("birds.csv", "--save", "model.pkl", models="odd.py:odd")
    found = command("predict", "model.pkl", "birds.csv").table
    likeliest = found.filter(like="probability:").idxmax(axis=1)
    assert likeliest.tolist() == ("probability:" + found.prediction).tolist()


@pytest.mark.slow
def test_new_rows_are_read_as_the_training_file_was(birds, run, command):
    birds.to_csv("birds.csv", index=False, date_format="%d/%m/%Y")
    run("birds.csv", "--save", "model.pkl", models="linear")
    at = birds.index[(birds.seen.dt.day <= 12) & (birds.seen.dt.day != birds.seen.dt.month)][:1]
    expected = command("predict", "model.pkl", "birds.csv").table.loc[at].drop(columns="row")
    new = birds.loc[at, ["seen", "site", "mass", "wing"]].assign(site=birds.site.str.upper())
    new.rename(columns=str.title).to_csv("new.csv", index=False, date_format="%d/%m/%Y")
    new.to_parquet("new.parquet", index=False)
    for file in ("new.csv", "new.parquet"):
        found = command("predict", "model.pkl", file).table.drop(columns="row")
        pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))


def test_what_is_wrong_with_new_rows_is_named(birds, run, command):
    run("birds.csv", "--save", "model.pkl")

    def predict(table):
        table.to_csv("new.csv", index=False)
        return command("predict", "model.pkl", "new.csv")

    assert "new categories: 'east'" in predict(birds.assign(site="east")).err
    assert "'mass' has 'heavy' in data row 1" in predict(birds.assign(mass="heavy")).mistake
    assert predict(birds.rename(columns={"mass": "mas"})).mistake.endswith("did you mean 'mas'?")


def test_a_gap_that_the_model_cannot_fill_leaves_its_row_empty(numbers, run, command):
    run("numbers.csv", "--save", "model.pkl", target="y")
    numbers.loc[2, "b"] = np.nan
    numbers.to_csv("new.csv", index=False)
    ended = command("predict", "model.pkl", "new.csv")
    assert ended.table.prediction.isna().tolist() == [at == 2 for at in range(60)]
    assert "data row 3 has no 'b'" in ended.err


def test_the_file_holds_what_finalize_returns(numbers, run, command):
    run("numbers.csv", "--stack", "--save", "model.pkl", models="ridge,tree", target="y")
    content = pickle.loads(Path("model.pkl").read_bytes())
    final = pickle.loads(content["model"])
    assert (content["format"], content["version"]) == ("dcv model", 2)
    assert (type(final).__name__, final.model_) == ("FinalRegressor", "stack")
    found = command("predict", "model.pkl", "numbers.csv", "--interval", 0.8).table
    X = numbers[["a", "b", "c"]]
    np.testing.assert_allclose(found.prediction, final.predict(X))
    np.testing.assert_allclose(found[["low", "high"]], final.predict_interval(X, 0.8))


def test_the_saved_stack_has_the_printed_weights_after_leave_one_out(numbers, run):
    flags = "--cv", "loo", "--stack", "--save", "model.pkl"
    printed = run("numbers.csv", *flags, models="ridge,knn", target="y").json["stack"]["weights"]
    assert SavedModel.load(Path("model.pkl")).final.weights_.to_dict() == pytest.approx(printed)


@opens_old_pickles
@pytest.mark.parametrize("is_stack", [False, True])
def test_a_member_of_format_1_that_predicts_codes_gives_labels(command, is_stack):
    content = pickle.loads((SAVED / "0.2.0/labels.pkl").read_bytes())
    model = pickle.loads(content["members"][0]["estimator"])
    model[-1].classes_ = model[-1]._label_binarizer.classes_ = np.arange(2)
    content["members"][0] |= {"estimator": pickle.dumps(model), "predicts_codes": True}
    Path("model.pkl").write_bytes(pickle.dumps(content | {"is_stack": is_stack}))
    found = command("predict", "model.pkl", SAVED / "0.2.0/rows.csv").table
    assert found.prediction.equals(pd.read_csv(SAVED / "0.2.0/labels.csv").prediction)


@opens_old_pickles
def test_a_regressor_of_0_1_0_has_no_intervals(command):
    content = pickle.loads((SAVED / "0.2.0/intervals.pkl").read_bytes())
    del content["errors"]
    Path("model.pkl").write_bytes(pickle.dumps(content))
    ended = command("predict", "model.pkl", SAVED / "0.2.0/rows.csv", "--interval", 0.8)
    assert "save the model again" in ended.mistake


@opens_old_pickles
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_file_of_format_1_still_predicts_the_same(command):
    """Never write these files again: they stand for those that users have."""
    found = command("predict", SAVED / "format-1.pkl", SAVED / "rows.csv").table
    pd.testing.assert_frame_equal(found, pd.read_csv(SAVED / "format-1.csv"))


@opens_old_pickles
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("model", sorted(SAVED.glob("0.2.0/*.pkl")), ids=lambda path: path.stem)
def test_a_model_saved_by_0_2_0_still_predicts_the_same(command, model):
    expected = pd.read_csv(model.with_suffix(".csv"))
    flags = ["--interval", 0.8] if "low" in expected else []
    ended = command("predict", model, model.with_name("rows.csv"), *flags)
    pd.testing.assert_frame_equal(ended.table, expected, rtol=1e-12)
    assert ("time order" in ended.err) == (model.stem == "backtest")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content | {"version": 3}, "has format 3, and this dcv reads up to 2"),
        (
            lambda content: content | {"members": [{"name": "m", "estimator": b"cgone\nM\n."}]},
            "saved with",
        ),
        (lambda content: LogisticRegression(), "no model that 'dcv run --save' wrote"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(command, change, cause):
    content = pickle.loads((SAVED / "format-1.pkl").read_bytes())
    Path("model.pkl").write_bytes(pickle.dumps(change(content)))
    assert cause in command("predict", "model.pkl", SAVED / "rows.csv").mistake


def test_arguments_in_the_wrong_order_are_refused(command):
    assert "is no model" in command("predict", SAVED / "rows.csv", SAVED / "format-1.pkl").mistake


@pytest.mark.parametrize(("missing", "alike"), [("T", "t"), ("x1_1", "x11")])
def test_a_missing_column_is_not_filled_from_another(numbers, run, command, missing, alike):
    table = numbers.rename(columns={"a": missing, "b": alike})
    table.to_csv("old.csv", index=False)
    table.drop(columns=missing).to_csv("new.csv", index=False)
    run("old.csv", "--save", "model.pkl", target="y")
    assert f"no column {missing!r}" in command("predict", "model.pkl", "new.csv").mistake


def test_a_column_that_stands_in_is_named(numbers, run, command):
    run("numbers.csv", "--save", "model.pkl", target="y")
    numbers.rename(columns={"a": "A"}).to_csv("new.csv", index=False)
    assert "no column 'a', so 'A' is read" in command("predict", "model.pkl", "new.csv").err


@pytest.mark.parametrize(("flags", "threshold"), [(["--stack"], 0.5), ([], 0.1)])
def test_a_threshold_holds_alone_and_not_in_a_stack(numbers, run, command, flags, threshold):
    Path("eager.py").write_text(
        "from sklearn.linear_model import LogisticRegression\n"
        "from sklearn.model_selection import FixedThresholdClassifier\n"
        "eager = FixedThresholdClassifier(LogisticRegression(), threshold=0.1)"
    )
    numbers.assign(y=(numbers.a > 0).astype(int)).to_csv("signs.csv", index=False)
    run("signs.csv", "--save", "model.pkl", *flags, models="baseline,eager.py:eager", target="y")
    found = command("predict", "model.pkl", "signs.csv").table
    assert found["probability:1"].between(0.1, 0.5).any()
    assert found.prediction.tolist() == (found["probability:1"] > threshold).tolist()


def test_only_a_model_of_dcv_is_called_damaged(command):
    Path("cut.pkl").write_bytes((SAVED / "format-1.pkl").read_bytes()[:500])
    Path("other.pkl").write_bytes(pickle.dumps(LogisticRegression()))
    assert "is damaged" in command("predict", "cut.pkl", SAVED / "rows.csv").mistake
    assert "damaged" not in command("predict", "other.pkl", SAVED / "rows.csv").mistake


def test_keep_copies_columns_as_they_are_written(numbers, run, command):
    run("numbers.csv", "--save", "model.pkl", target="y")
    numbers.loc[2, "b"] = np.nan
    new = numbers.assign(id=[f"{at:03}" for at in range(60)], n=range(60), note="=1+1", row=1)
    new.to_csv("new.csv", index=False)
    new.to_parquet("new.parquet")
    ended = command("predict", "model.pkl", "new.csv", "--keep", "id,note")
    assert list(ended.table) == ["row", "id", "note", "prediction"]
    assert ended.out.splitlines()[3].startswith("""3,"002","'=1+1",""")
    command("predict", "model.pkl", "new.parquet", "--keep", "id,n,a", "--output", "out.parquet")
    found = pd.read_parquet("out.parquet")
    assert found[["id", "n", "a"]].to_csv() == new[["id", "n", "a"]].to_csv()
    assert "no column 'idd'" in command("predict", "model.pkl", "new.csv", "--keep", "idd").mistake
    assert "of its own" in command("predict", "model.pkl", "new.csv", "--keep", "row").mistake
