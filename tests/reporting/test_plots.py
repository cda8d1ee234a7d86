"""The numbers in the plots are scikit-learn's, on the predictions of a plain loop."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_blobs, make_classification
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

import dcv
from tests.learners import Mean, refit_loop
from tests.reporting.reading import labels

REPEATED = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
REGRESSORS = {"ridge": Ridge(), "near": KNeighborsRegressor(), "mean": DummyRegressor()}


def looped(estimator, X, y, method="predict"):
    """The samples that the repeated splits test, and the responses for them."""
    splits = list(REPEATED.split(X))
    samples = np.concatenate([test for _, test in splits])
    return samples, refit_loop(estimator, X, y, splits, method)


def curves(ax):
    return [line for line in ax.lines if not line.get_label().startswith("_")]


def points(ax, at=0):
    return np.asarray(ax.collections[at].get_offsets())


@pytest.fixture(params=["unweighted", "weighted"])
def weights(request):
    return None if request.param == "unweighted" else np.arange(60) % 4.0


@pytest.fixture
def y_three(y_real):
    return np.array(["low", "middle", "high"])[np.digitize(y_real, [-1, 1])]


def test_summary_shows_the_tables_scores_and_intervals(X, y_real, ax):
    result = dcv.evaluate(REGRESSORS, X, y_real, n_jobs=1)
    table = result.summary("neg_mean_squared_error", 0.9)
    assert dcv.plot.summary(result, "neg_mean_squared_error", 0.9, ax=ax) is ax
    assert labels(ax.get_yticklabels()) == list(table.index)
    np.testing.assert_allclose(points(ax, 1)[:, 0], table["score"])
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table[["low", "high"]])
    assert "90% interval" in ax.get_title()


def test_a_model_that_diverged_does_not_squash_the_others(X, y_real, ax):
    wild = DummyRegressor(strategy="constant", constant=1e6)
    result = dcv.evaluate({**REGRESSORS, "wild": wild}, X, y_real, n_jobs=1)
    dcv.plot.scores(result, ax=ax)
    assert ax.get_xlim()[0] > -5
    assert labels(ax.texts)[0].startswith("← at most −")


def test_scores_are_those_of_cross_val_score(X, y_real, ax):
    result = dcv.evaluate(REGRESSORS, X, y_real, cv=REPEATED, n_jobs=1)
    dcv.plot.scores(result, models=["near", "ridge"], ax=ax)
    expected = [cross_val_score(REGRESSORS[m], X, y_real, cv=REPEATED) for m in ("near", "ridge")]
    np.testing.assert_allclose(points(ax)[:, 0], np.ravel(expected))
    assert "2 of 3 models" in ax.get_title()


def test_many_splits_become_quartiles(X, y_real, ax):
    cv = ShuffleSplit(101, test_size=20, random_state=0)
    result = dcv.evaluate(Mean(), X, y_real, cv=cv, n_jobs=1)
    whiskers, box, _ = dcv.plot.scores(result, ax=ax).collections
    drawn = np.ravel([part.get_segments()[0][:, 0] for part in (whiskers, box)])
    np.testing.assert_allclose(drawn, result.scores()["r2"].quantile([0, 1, 0.25, 0.75]))


def test_time_ordered_scores_are_lines(X, y_real, ax):
    cv = TimeSeriesSplit(4)
    (line,) = dcv.plot.scores(dcv.evaluate(Ridge(), X, y_real, cv=cv, n_jobs=1), ax=ax).lines
    np.testing.assert_allclose(line.get_ydata(), cross_val_score(Ridge(), X, y_real, cv=cv))


def test_splits_show_who_trains_who_is_tested_and_who_is_not_used(X, y_real, ax):
    cv = TimeSeriesSplit(3, gap=2, max_train_size=20)
    dcv.plot.splits(dcv.evaluate(Mean(), X, y_real, cv=cv, n_jobs=1), ax=ax)
    keys = {key.get_label(): key.get_facecolor() for key in ax.get_legend().legend_handles}
    for row, (train, test) in zip(ax.images[0].get_array(), cv.split(X), strict=False):
        for role, samples in ("Train", train), ("Test", test):
            assert np.flatnonzero((row == keys[role]).all(axis=1)).tolist() == samples.tolist()


def test_a_lone_test_sample_shows_among_thousands(ax):
    cv = [(np.delete(np.arange(6000), 3003), [3003])]
    result = dcv.evaluate(
        Mean(),
        np.zeros((6000, 1)),
        np.arange(6000.0),
        cv=cv,
        n_jobs=1,
        scoring="neg_mean_squared_error",
    )
    row = dcv.plot.splits(result, ax=ax).images[0].get_array()[0]
    assert np.flatnonzero((row != row[0]).any(axis=1)).tolist() == [300]


def test_confusion_counts_each_sample_once_over_the_repeats(X, y_three, weights, ax):
    result = dcv.evaluate(GaussianNB(), X, y_three, cv=REPEATED, score_weights=weights, n_jobs=1)
    samples, said = looped(GaussianNB(), X, y_three)
    shares = None if weights is None else weights[samples]
    counts = metrics.confusion_matrix(y_three[samples], said, sample_weight=shares) / 2
    dcv.plot.confusion(result, ax=ax)
    assert [float(text.split()[0]) for text in labels(ax.texts)] == counts.ravel().tolist()
    np.testing.assert_allclose(ax.images[0].get_array(), counts / counts.sum(1, keepdims=True))
    assert labels(ax.get_yticklabels()) == ["high", "low", "middle"]


def test_of_many_classes_the_most_confused_are_shown(ax):
    X, y = make_blobs(600, centers=40, random_state=0)
    dcv.plot.confusion(dcv.evaluate(GaussianNB(), X, y, cv=3, n_jobs=1), ax=ax)
    said = cross_val_predict(GaussianNB(), X, y, cv=3)
    whole = metrics.confusion_matrix(y, said, normalize="true")
    shown, drawn = list(map(int, labels(ax.get_yticklabels()))), ax.images[0].get_array()
    np.testing.assert_allclose(drawn[:, :-1], whole[np.ix_(shown, shown)])
    np.testing.assert_allclose(drawn.sum(axis=1), 1)
    assert set(divmod((whole - np.diag(np.diag(whole))).argmax(), 40)) <= set(shown)
    assert "12 most confused of 40" in ax.get_title()


@pytest.mark.parametrize(
    ("model", "method"), [(GaussianNB(), "predict_proba"), (RidgeClassifier(), "decision_function")]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_roc_curves(model, method, n_classes, X, y_real, weights, ax):
    y = np.digitize(y_real, [-1, 1][: n_classes - 1])
    result = dcv.evaluate(model, X, y, cv=REPEATED, score_weights=weights, n_jobs=1)
    samples, said = looped(model, X, y, method)
    shares = None if weights is None else weights[samples]
    lines = curves(dcv.plot.roc(result, ax=ax))
    for label, line in zip([1] if n_classes == 2 else range(3), lines, strict=True):
        inputs = y[samples] == label, said if said.ndim == 1 else said[:, label]
        area = metrics.roc_auc_score(*inputs, sample_weight=shares)
        assert metrics.auc(*line.get_data()) == pytest.approx(area)
        assert f"AUC {area:.3f}" in line.get_label()
        if weights is None:
            np.testing.assert_allclose(line.get_data(), metrics.roc_curve(*inputs)[:2])


def test_a_long_roc_curve_is_thinned_to_points_on_it(ax):
    X, y = make_classification(20_000, 4, flip_y=0.4, random_state=0)
    (line,) = curves(dcv.plot.roc(dcv.evaluate(GaussianNB(), X, y, cv=2, n_jobs=1), ax=ax))
    said = cross_val_predict(GaussianNB(), X, y, cv=2, method="predict_proba")[:, 1]
    whole = set(zip(*metrics.roc_curve(y, said)[:2], strict=True))
    assert set(map(tuple, line.get_xydata())) < whole
    assert len(line.get_xdata()) <= 802
    assert metrics.auc(*line.get_data()) == pytest.approx(metrics.roc_auc_score(y, said), abs=1e-4)


def test_leave_one_out_has_no_scores_per_split(X, y_binary, ax):
    result = dcv.evaluate(GaussianNB(), X, y_binary, cv="loo", n_jobs=1)
    with pytest.raises(ValueError, match="tests a single sample"):
        dcv.plot.scores(result, ax=ax)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibration_curves(n_classes, X, y_real, weights, ax):
    y = np.digitize(y_real, [-1, 1][: n_classes - 1])
    result = dcv.evaluate(GaussianNB(), X, y, cv=REPEATED, score_weights=weights, n_jobs=1)
    samples, said = looped(GaussianNB(), X, y, "predict_proba")
    truth = y[samples]
    inputs = (truth, said[:, 1]) if n_classes == 2 else (said.argmax(1) == truth, said.max(1))
    times = 1 if weights is None else weights[samples].astype(int)
    observed, promised = calibration_curve(*(np.repeat(x, times) for x in inputs), n_bins=10)
    (line,) = curves(dcv.plot.calibration(result, ax=ax))
    np.testing.assert_allclose(line.get_data(), [promised, observed])


def test_models_can_share_axes(X, y_binary, ax):
    result = dcv.evaluate({"_a": GaussianNB(), "b": LogisticRegression()}, X, y_binary, n_jobs=1)
    for model in result.models:
        dcv.plot.calibration(result, model, ax=ax)
    assert [text.strip("\u200b") for text in labels(ax.get_legend().texts)] == ["_a", "b"]
    assert len({line.get_color() for line in curves(ax)}) == 2


@pytest.mark.parametrize("wrap", [MultiOutputClassifier, OneVsRestClassifier])
def test_each_label_of_several_has_its_own_curve(wrap, X, y_binary, ax):
    y = np.column_stack([X[:, 2] > 0, y_binary]).astype(int)
    result = dcv.evaluate(wrap(GaussianNB()), X, y, cv=REPEATED, n_jobs=1)
    samples, said = looped(GaussianNB(), X, y_binary, "predict_proba")
    (line,) = curves(dcv.plot.roc(result, output=1, ax=ax))
    np.testing.assert_allclose(line.get_data(), metrics.roc_curve(y[samples, 1], said[:, 1])[:2])


def test_predictions_and_residuals_of_one_output(X, y_real, ax):
    y = pd.DataFrame({"first": X[:, 0], "second": y_real})
    result = dcv.evaluate(REGRESSORS, X, y, cv=REPEATED, n_jobs=1)
    samples, said = looped(Ridge(), X, y_real)
    dcv.plot.predictions(result, output="second", ax=ax)
    np.testing.assert_allclose(points(ax), np.c_[said, y_real[samples]])
    ax.clear()
    dcv.plot.residuals(result, "ridge", output=1, ax=ax)
    np.testing.assert_allclose(points(ax), np.c_[said, y_real[samples] - said])
    sixths = pd.Series(y_real[samples] - said).groupby(pd.qcut(said, 6), observed=True).mean()
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), sixths)
    with pytest.raises(ValueError, match="2 outputs; choose one, as in output='first'"):
        dcv.plot.residuals(result, ax=ax)


def test_errors_correlate_on_the_splits_that_both_models_have(X, y_real, weights, ax):
    models = {"ridge": Ridge(), "flaky": Mean(fail_without=X[0, 0])}
    with pytest.warns(match="failed"):
        result = dcv.evaluate(models, X, y_real, cv=KFold(3), score_weights=weights, n_jobs=1)
    errors = [(y_real - cross_val_predict(m, X, y_real, cv=3))[20:] for m in (Ridge(), Mean())]
    covariance = np.cov(errors, aweights=None if weights is None else weights[20:])
    drawn = dcv.plot.error_correlation(result, ax=ax).images[0].get_array()
    assert drawn[0, 1] == pytest.approx(covariance[0, 1] / np.sqrt(np.diag(covariance).prod()))


def test_classifiers_correlate_in_being_wrong(X, y_three, ax):
    models = [GaussianNB(), RidgeClassifier()]
    dcv.plot.error_correlation(dcv.evaluate(models, X, y_three, n_jobs=1), ax=ax)
    wrong = [cross_val_predict(model, X, y_three) != y_three for model in models]
    assert ax.images[0].get_array()[0, 1] == pytest.approx(metrics.matthews_corrcoef(*wrong))


def test_weights_are_those_that_made_the_stacks_predictions(X, y_real, ax):
    assessed = dcv.assess_stack(dcv.evaluate(REGRESSORS, X, y_real, cv=KFold(3), n_jobs=1))
    dcv.plot.weights(assessed, ax=ax)
    members = [label.split()[0] for label in labels(ax.get_yticklabels())]
    by_split, said = points(ax)[:, 0].reshape(3, 3), assessed.oof_matrix()
    mixed = (said[members] * np.repeat(by_split, 20, axis=0)).sum(axis=1)
    np.testing.assert_allclose(mixed, said["stack"])
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], by_split.mean(axis=0))


def test_time_adds_up_to_the_table_of_work(X, y_real, ax):
    result = dcv.evaluate(REGRESSORS, X, y_real, n_jobs=1)
    fitting, scoring = dcv.plot.work(result, ax=ax).containers
    seconds = result.work["seconds"].sort_values(ascending=False)
    assert labels(ax.get_yticklabels()) == list(seconds.index)
    np.testing.assert_allclose(fitting.datavalues + scoring.datavalues, seconds)


def test_mistakes_are_named_before_anything_is_drawn(X, y_real, y_binary, ax):
    numbers = dcv.evaluate(REGRESSORS, X, y_real, cv=3, n_jobs=1)
    classes = dcv.evaluate(RidgeClassifier(), X, y_binary, cv=3, n_jobs=1)
    for plot, arguments, message in [
        (dcv.plot.confusion, [numbers], "for classifiers"),
        (dcv.plot.residuals, [classes], "for regressors"),
        (dcv.plot.residuals, [numbers, "rigde"], "did you mean 'ridge'"),
        (dcv.plot.calibration, [classes], "no predict_proba"),
        (dcv.plot.error_correlation, [classes], "two models"),
        (dcv.plot.summary, [numbers, ["r2", "neg_max_error"]], "one metric at a time"),
        (dcv.plot.weights, [numbers], "assess_stack"),
        (dcv.plot.weights, [dcv.assess_stack(numbers, LinearRegression())], "not a weighted mean"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(*arguments, ax=ax)
    assert not ax.has_data()
    with pytest.raises(TypeError, match="one Matplotlib Axes; got list"):
        dcv.plot.work(numbers, ax=[ax])
    with pytest.raises(TypeError, match="Result of dcv.evaluate"):
        dcv.plot.splits(numbers.summary())


FRESH_PROCESS = """
import sys
import dcv
assert not {"matplotlib", "numpy"} & set(sys.modules)

import matplotlib
from sklearn.dummy import DummyRegressor
result = dcv.evaluate(DummyRegressor(), [[0]] * 20, list(range(20)), cv=2, n_jobs=1)
matplotlib.rcParams.update({"text.usetex": True, "figure.facecolor": "#123456"})
settings = dict(dict.items(matplotlib.rcParams))
dcv.report(result, "report.html")
assert dict(dict.items(matplotlib.rcParams)) == settings

draw = dcv.plot.splits
assert "matplotlib.pyplot" not in sys.modules
matplotlib.use("agg")
assert draw(result) is sys.modules["matplotlib.pyplot"].gca()
"""


@pytest.mark.slow
def test_only_a_plot_without_axes_touches_pyplot(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], cwd=tmp_path, check=True)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_roc_gives_each_of_several_models_a_curve(n_classes, X, y_binary, y_three, ax):
    y = y_binary if n_classes == 2 else y_three
    models = {"bayes": GaussianNB(), "flat": GaussianNB(var_smoothing=1)}
    result = dcv.evaluate(models, X, y, cv=2, n_jobs=1)
    lines = curves(dcv.plot.roc(result, ["flat", "bayes"], ax=ax))
    for name, line in zip(["flat", "bayes"], lines, strict=True):
        said = result.oof(name, "predict_proba")
        area = metrics.roc_auc_score(y, said[:, 1] if n_classes == 2 else said, multi_class="ovr")
        assert line.get_label() == f"{name} (AUC {area:.3f})"
        assert metrics.auc(*line.get_data()) == pytest.approx(area, abs=0.003)


def test_importance_shows_the_tables_rows_under_their_literal_names(X, y_real, ax):
    result = dcv.evaluate(Ridge(), pd.DataFrame(X, columns=["a", "$b$", "c"]), y_real, n_jobs=1)
    table = dcv.importance(result, columns={"$b$": "$b$", 7: "c"})
    dcv.plot.importance(table, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$b\$", "7"]
    np.testing.assert_allclose(points(ax, 1)[:, 0], table["importance"])
    ends = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, table[["low", "high"]])
    with pytest.raises(TypeError, match=r"table of dcv\.importance"):
        dcv.plot.importance(result)
