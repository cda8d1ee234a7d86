"""What the report says of each kind of result."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import RepeatedKFold, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import dcv
from dcv.reporting.wording import distinct, number_format
from tests.learners import Mean, refit_loop
from tests.reporting.reading import page_of


class Erratic(Mean):
    def predict(self, X):
        return np.where(X[:, 0] > 0, np.nan, X[:, 1])


@pytest.mark.slow
def test_a_classifier_from_a_store(X, y_binary, tmp_path):
    y = pd.Series(np.array(["no", "yes"])[y_binary], pd.RangeIndex(100, 160, name="visit"))
    models, store = {"bayes": GaussianNB(), "ridge": RidgeClassifier()}, tmp_path / "runs.dcv"
    live = dcv.evaluate(models, X, y, scoring=["accuracy", "roc_auc"], store=store, n_jobs=1)
    page, summary = page_of(dcv.load(store), tmp_path), live.summary()
    best = summary.index[0]

    assert f"{best} has the best accuracy: {summary['score'].iloc[0]:.3f}" in page.text["verdict"]
    assert f"expect about {live.best().score:.3f}" in page.text["verdict"]
    assert page.column("models", "Model") == list(summary.index)
    intervals = [f"{row.low:.3f} to {row.high:.3f}" for row in summary.itertuples()]
    assert page.column("models", "95% interval") == intervals
    areas = live.summary("roc_auc")["score"][summary.index]
    assert page.numbers("models", "roc_auc") == pytest.approx(list(areas), abs=5e-4)
    assert "'ridge' has no predict_proba" in page.text["predictions"]

    wrong = {name: cross_val_predict(model, X, y) != y for name, model in models.items()}
    listed = list(map(int, page.column("worst", "visit")))
    assert sorted(listed) == list(y.index[wrong[best]])
    assert page.column("worst", "True") == list(y[listed])
    assert page.column("worst", "Models wrong") == [
        f"{n} of 2" for n in sum(wrong.values())[listed]
    ]


@pytest.mark.slow
def test_the_worst_mistakes_are_the_most_confident(X, y_real, tmp_path):
    y = np.digitize(y_real, [-2, -1, 0, 1, 2])
    page = page_of(dcv.evaluate(GaussianNB(), X, y, cv=3, n_jobs=1), tmp_path)
    said = cross_val_predict(GaussianNB(), X, y, cv=3, method="predict_proba")
    beliefs = pd.Series(said[np.arange(60), y])[said.argmax(axis=1) != y].nsmallest(15)
    assert page.numbers("worst", "Position") == list(beliefs.index)
    shown = page.numbers("worst", "Probability of the truth")
    assert shown == pytest.approx(list(beliefs), abs=5e-4)


@pytest.mark.slow
def test_several_outputs_on_repeated_splits(X, y_real, tmp_path):
    y = pd.DataFrame({"metres": y_real, "grams": 1000 * X[:, 0] ** 2})
    cv = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    page = page_of(dcv.evaluate(Ridge(), X, y, cv=cv, n_jobs=1), tmp_path)
    assert "Residuals: ridge, output grams" in page.pictures["predictions"]
    assert "Every sample is tested 2 times" in page.text["splits"]
    truth = y.iloc[np.concatenate([test for _, test in cv.split(X)])]
    errors = (truth - refit_loop(Ridge(), X, y, cv.split(X))).abs() / y.std(ddof=0)
    worst = errors.sum(axis=1).groupby(level=0).mean().nlargest(15).index
    assert page.numbers("worst", "Position") == list(worst)
    assert page.column("worst", "Output") == list(
        errors.groupby(level=0).max().idxmax(axis=1)[worst]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_failures_on_time_ordered_splits(X, y_real, tmp_path):
    models = {"late": Mean(fail_without=X[20, 0]), "broken": Ridge(-1), "erratic": Erratic()}
    result = dcv.evaluate(models, X, y_real, cv=TimeSeriesSplit(3), n_jobs=1)
    page = page_of(result, tmp_path)
    assert "4 of 9 fits failed" in page.text["verdict"]
    assert "3 scores could not be computed" in page.text["verdict"]
    assert page.column("models", "Splits") == ["2 of 3", "0 of 3", "0 of 3"]
    assert "assumes no drift" in page.text["models"]
    assert "Never tested: 15 samples" in page.text["splits"]
    assert f"NaN or infinite: {np.sum(X[15:, 0] > 0)} predictions" in page.text["predictions"]
    assert min(page.numbers("worst", "Position")) >= 30
    assert "broken (3×): InvalidParameterError" in page.text["failures"]
    assert "raise ArithmeticError" in page.text["failures"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_run_in_which_everything_failed(X, y_real, tmp_path):
    with pytest.raises(ValueError, match="All the 10 fits failed"):
        dcv.evaluate([Ridge(-1), Ridge(-2)], X, y_real, store=tmp_path / "runs.dcv", n_jobs=1)
    page = page_of(dcv.load(tmp_path / "runs.dcv", 1), tmp_path)
    assert "No model has a score" in page.text["verdict"]
    assert "Got -2 instead" in page.text["failures"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_stack_assessed_on_merged_folds_says_so(X, y_real, tmp_path):
    result = dcv.evaluate([Ridge(), Mean()], X, y_real, cv="loo", n_jobs=1)
    page = page_of(dcv.assess_stack(result), tmp_path)
    assert "merged into 10 folds" in page.text["verdict"]
    assert "Weights of stack" in page.pictures["stack"]


@pytest.mark.slow
def test_a_pilot_of_leave_one_out_whose_scorer_is_not_in_the_store(X, y_real, tmp_path):
    scoring, store = make_scorer(lambda a, b: -mean_absolute_error(a, b)), tmp_path / "runs.dcv"
    dcv.evaluate(Mean(), X, y_real, cv="loo", scoring=scoring, pilot=10, store=store, n_jobs=1)
    page = page_of(dcv.load(store), tmp_path)
    assert "cannot be ranked" in page.text["verdict"]
    assert "pilot, on 10 of 60 splits" in page.text["verdict"]
    assert "Repeat evaluate" in page.text["models"]
    assert "tests a single sample" in page.text["scores"]
    assert len(page.column("worst", "Position")) == 10


@pytest.mark.slow
def test_a_model_without_a_target(X, tmp_path):
    page = page_of(dcv.evaluate(KMeans(2, n_init=1), X, None, cv=3, n_jobs=1), tmp_path)
    assert page.column("models", "Model") == ["kmeans"]
    assert "Only classifiers and regressors" in page.text["predictions"]


@pytest.mark.slow
def test_a_million_rows_make_a_small_file(tmp_path):
    X = np.random.default_rng(0).normal(size=(1_000_000, 2))
    y = X[:, 0] + X[:, 1] ** 3
    page = page_of(dcv.evaluate([Ridge(), Mean()], X, y, cv=3, n_jobs=1), tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
    assert page.numbers("worst", "Position")[0] == np.abs(X[:, 1]).argmax()


@pytest.mark.slow
def test_hundreds_of_models_are_all_listed_and_the_best_drawn(X, y_real, tmp_path):
    models = dcv.grid(DummyRegressor(strategy="constant"), {"constant": range(200)})
    result = dcv.evaluate(models, X, y_real, cv=2, n_jobs=1)
    page = page_of(result, tmp_path)
    assert page.column("models", "Model") == list(result.summary().index)
    assert "Score and 95% interval (20 of 200 models)" in page.pictures["models"]
    assert (tmp_path / "report.html").stat().st_size < 2_000_000


@pytest.mark.slow
def test_a_slow_correction_is_left_to_the_reader(tmp_path):
    y = np.random.default_rng(0).normal(size=(2000, 200))
    page = page_of(dcv.evaluate([Ridge(), DummyRegressor()], y[:, :3], y, cv=2, n_jobs=1), tmp_path)
    assert "result.best() corrects for that" in page.text["verdict"]
    assert "Correlation of errors, in the first 20 of 200 outputs" in page.pictures["errors"]


def test_a_refused_report_leaves_the_old_one(X, y_real, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(TypeError, match="Result of dcv.evaluate"):
        dcv.report(None, path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        dcv.report(dcv.evaluate(Mean(), X, y_real, n_jobs=1), tmp_path / "absent" / "report.html")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_long_names_keep_their_values_and_stay_distinct():
    names = [f"decisiontreeclassifier(max_depth={depth}, min_samples_leaf=20)" for depth in (3, 4)]
    assert distinct(names, 44)[0] == "decisiontree…(max_depth=3, min_samples_…=20)"
    assert distinct(["0123456789", "01x3456789"], 7) == ["01…6789 #1", "01…6789 #2"]


@pytest.mark.parametrize(
    ("value", "uncertainty", "text"),
    [
        (0.97412, 0.02, "0.974"),
        (0.974123, 0.0004, "0.97412"),
        (-30123.4, 900, "−30,123"),
        (2.5e-9, 1e-9, "2.50e−09"),
        (0.0, 0.0, "0.000"),
    ],
)
def test_figures_have_the_digits_that_their_interval_needs(value, uncertainty, text):
    assert number_format(value, uncertainty)(value) == text
