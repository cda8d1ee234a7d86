"""Targets and responses of any shape, in every table, in print and in the report."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, model_selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.neighbors import KNeighborsClassifier

import dcv
from dcv.scoring import predictions
from tests.results.runs import Says, noisy, run

N = 24
GROUPS = np.arange(N) // 6
REPEATED = RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)


class Slides(ClassifierMixin, BaseEstimator):
    """Gives row i the i-th entry of ``proba``, which has classes last and outputs before them."""

    def __init__(self, proba=()):
        self.proba = proba

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return self.proba[X[:, 0]]

    def decision_function(self, X):
        proba = self.predict_proba(X)
        return proba[..., 1] if proba.shape[-1] == 2 else proba

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=-1)]


def sliding(outputs, n_classes):
    votes = np.random.default_rng(0).integers(1, 6, (N, *outputs, n_classes))  # with ties
    return np.arange(N) % n_classes, votes / votes.sum(axis=-1, keepdims=True)


@pytest.fixture
def scorer_calls(monkeypatch):
    calls, replay = [], predictions.replay_score
    monkeypatch.setattr(predictions, "replay_score", lambda *a: calls.append(1) or replay(*a))
    return calls


@pytest.mark.parametrize("cv", [KFold(2), REPEATED], ids=["once", "twice"])
@pytest.mark.parametrize(("outputs", "n_classes"), [((5,), 2), ((2,), 2), ((3,), 3), ((2, 3), 2)])
def test_several_predictions_of_one_label_stay_whole(outputs, n_classes, cv):
    y, proba = sliding(outputs, n_classes)
    result = run({"m": Slides(proba)}, pd.Series(y), cv=cv)
    labels = proba.argmax(axis=-1)
    assert_allclose(result.oof(method="predict_proba"), proba)
    assert_array_equal(result.oof(), labels)
    assert_array_equal(result.oof_matrix(), labels.reshape(N, -1))
    kept = (proba[..., 1] if n_classes == 2 else proba).reshape(N, -1)
    assert_allclose(result.oof_matrix("predict_proba"), kept)
    assert_allclose(result.oof_matrix("decision_function"), kept)
    table = result.predictions()
    assert_array_equal(table.filter(like="prediction"), labels.reshape(N, -1)[table["sample"]])
    assert f"{np.mean(y == labels.T):.4f}" in repr(result)
    assert "per_output=True" in result.summary().note.item()


@pytest.mark.filterwarnings("ignore:Number of classes")
def test_several_predictions_keep_their_classes_where_a_fold_lacks_one():
    class Lacks(Slides):
        def predict_proba(self, X):
            return self.proba[X[:, 0]][..., self.classes_]

    y, proba = sliding((4,), 3)
    y = np.sort(y)
    result = run(Lacks(proba), y, cv=KFold(3), X_new=np.arange(2)[:, None])
    is_unseen = np.broadcast_to(y[:, None, None] == np.arange(3), proba.shape)
    assert_allclose(result.oof(method="predict_proba"), np.where(is_unseen, 0, proba))
    assert_array_equal(np.isnan(result.oof(method="decision_function")), is_unseen)
    assert result.new().shape == (2, 4)


@pytest.mark.parametrize(
    ("wrapper", "model", "scoring"),
    [
        ("SlidingEstimator", KNeighborsClassifier(3), "roc_auc"),  # it has no decision_function
        ("GeneralizingEstimator", KNeighborsClassifier(3), None),
        ("SlidingEstimator", Ridge(), None),
    ],
)
@pytest.mark.filterwarnings("ignore:This is the raw")
@pytest.mark.slow
def test_mnes_estimators_under_leave_one_subject_out(wrapper, model, scoring):
    from mne import decoding

    y = np.arange(N) % 2
    X = noisy(np.zeros((N, 2, 3)), 1, seed=0) + y[:, None, None] * np.arange(3)
    model = getattr(decoding, wrapper)(model, scoring, verbose=False)
    result = dcv.evaluate(model, X, y, cv="loo", groups=GROUPS, n_jobs=1)
    cv = model_selection.LeaveOneGroupOut()
    theirs = decoding.cross_val_multiscore(model, X, y, GROUPS, cv=cv, verbose=False)
    assert_allclose(result.scores().iloc[:, 0], theirs.reshape(4, -1).mean(axis=1))
    method = "predict_proba" if scoring else "predict"
    oof = model_selection.cross_val_predict(model, X, y, groups=GROUPS, cv=cv, method=method)
    table = result.pooled(per_output=True)
    score = getattr(metrics, f"{table.columns.item()}_score")
    columns = (oof[..., 1] if scoring else oof).reshape(N, -1).T
    assert_allclose(table.iloc[:, 0], [score(y, column) for column in columns])
    assert result.failures.empty and result.summary().low.notna().all()


def test_cross_val_predict_keeps_every_output_and_no_drop_in_averages_them():
    y, proba = sliding((5,), 2)
    arguments = Slides(proba), np.arange(N)[:, None], y
    ours = dcv.cross_val_predict(*arguments, method="predict_proba", n_jobs=1)
    assert_array_equal(ours, model_selection.cross_val_predict(*arguments, method="predict_proba"))
    with pytest.warns(UserWarning, match="Scoring failed"):
        assert np.isnan(dcv.cross_val_score(*arguments, scoring="accuracy", n_jobs=1)).all()


@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 2, N)], ids=["plain", "weighted"])
def test_each_time_point_scores_as_it_does_alone(weights, scorer_calls):
    y, proba = sliding((4,), 2)
    names = ["accuracy", "f1", "balanced_accuracy", "roc_auc", "average_precision", "neg_log_loss"]
    result = run(Slides(proba), y, cv=KFold(2), score_weights=weights)
    table = result.pooled(names, per_output=True).loc["slides"]
    assert not scorer_calls
    rows = np.arange(N)[:, None]
    for name in names:
        alone = (Slides(proba[:, at]).fit(rows, y) for at in range(4))
        expected = [metrics.get_scorer(name)(one, rows, y, sample_weight=weights) for one in alone]
        assert_allclose(table[name], expected)
    assert_allclose(result.pooled(names).iloc[0], table.mean())


@pytest.mark.parametrize("scoring", ["accuracy", "f1", "roc_auc"])
def test_copies_of_one_output_get_its_interval(scoring, scorer_calls):
    y, proba = sliding((), 2)
    models = {"one": Slides(proba), "three": Slides(np.stack([proba] * 3, axis=1))}
    table = run(models, y, cv="loo", groups=2 * GROUPS + y).summary(scoring)[
        ["score", "low", "high"]
    ]
    assert_allclose(table.loc["three"], table.loc["one"])
    assert len(scorer_calls) < 5


def test_each_column_of_y_has_its_score(scorer_calls):
    y = pd.DataFrame(noisy(np.zeros((N, 3)), 1, seed=0), columns=list("abc")).assign(flat=1.0)
    y_pred, weights = noisy(y.to_numpy(), 0.5, seed=1), np.linspace(1, 2, N)
    result = run({"m": Says(y_pred)}, y, scoring="neg_mean_squared_error", score_weights=weights)
    own = metrics.make_scorer(lambda y, y_pred, sample_weight: np.max(y - y_pred))
    table = result.pooled({"r2": "r2", "own": own}, per_output=True)
    assert list(table.index) == [("m", name) for name in y]
    expected = metrics.r2_score(y, y_pred, sample_weight=weights, multioutput="raw_values")
    assert_allclose(table["r2"], expected)
    assert_allclose(table["own"], (y - y_pred).max())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 1, 2), (3, 3), (2, 3)], ids=str)
def test_each_label_has_its_score(sizes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 2))
    y = np.column_stack([rng.permutation(N) % size + (size == 1) for size in sizes])
    names = ["accuracy", "f1_macro", *["roc_auc"] * (max(sizes) == 2), "neg_log_loss"]

    def pooled(y, **how):
        model = KNeighborsClassifier(3)
        return dcv.evaluate(model, X, y, cv=KFold(2), n_jobs=1).pooled(names, **how)

    varies = np.array(sizes) > 1
    expected = pd.concat([pooled(column) for column in y.T[varies]])
    assert_allclose(pooled(y, per_output=True)[varies], expected)


def test_fifty_thousand_outputs_take_no_call_of_a_scorer(scorer_calls):
    y = noisy(np.zeros((N, 50_000)), 1, seed=0)
    result = dcv.evaluate(Ridge(), y[:, :3], y, cv=2, n_jobs=1, shortcuts="off")
    expected = metrics.r2_score(y, result.oof(), multioutput="raw_values")
    assert_allclose(result.pooled(per_output=True)["r2"], expected)
    assert not scorer_calls


def test_a_target_of_three_axes():
    y = noisy(np.zeros((N, 2, 3)), 1, seed=0)
    result = run(Says(y + 1), y, cv="loo", groups=GROUPS, scoring="neg_mean_absolute_error")
    table = result.pooled(per_output=True)
    assert table.index[-1] == ("says", (1, 2)) and np.allclose(table, -1)
    assert_array_equal(result.predictions()["truth_1_2"], y[:, 1, 2])
    assert result.per_unit().oof().shape == (4, 2, 3)


@pytest.mark.slow
def test_the_plots_and_the_report_take_one_output_at_a_time(tmp_path):
    y, proba = sliding((2,), 2)
    result = run(Slides(proba), y, cv=KFold(2))
    with pytest.raises(ValueError, match="2 outputs"):
        dcv.plot.roc(result)
    legend = dcv.plot.roc(result, output=1, ax=Figure().subplots()).get_legend().texts[0]
    assert f"{metrics.roc_auc_score(y, proba[:, 1, 1]):.3f}" in legend.get_text()
    dcv.report(result, tmp_path / "report.html")
    assert "slides, output 1" in (tmp_path / "report.html").read_text("utf-8")


class Risks(BaseEstimator):
    """A survival model, whose risks move with the training set."""

    def __init__(self, risks=()):
        self.risks = risks

    def fit(self, X, y):
        self.offset_ = y["time"].mean()
        return self

    def predict(self, X):
        return self.risks[X[:, 0]] + self.offset_


def concordance(y, risk):
    is_known = y["event"][:, None] & (y["time"][:, None] < y["time"])
    return np.mean((risk[:, None] > risk)[is_known]) if is_known.any() else np.nan


SURVIVAL = np.array([(at % 3 > 0, at + 1) for at in range(N)], [("event", "?"), ("time", "f8")])


def survival(**options):
    models = {name: Risks(noisy(-SURVIVAL["time"], 5, seed)) for seed, name in enumerate("ab")}
    return run(models, SURVIVAL, **{"scoring": metrics.make_scorer(concordance)} | options)


@pytest.mark.slow
def test_a_structured_target_has_a_column_for_each_field(tmp_path):
    result = survival(cv=3, store=tmp_path / "runs.dcv")
    for each in (result, dcv.load(tmp_path / "runs.dcv"), dcv.combine(result)):
        table = each.predictions()
        assert list(table)[-3:] == ["truth_event", "truth_time", "prediction"]
        assert table["truth_event"].dtype == bool
        assert_array_equal(table["truth_time"], np.tile(SURVIVAL["time"], 2))
        assert "truth_time" in repr(table) and "fails" not in repr(each)
    assert len(dcv.combine(result, survival(cv=3)).models) == 4
    assert result.per_unit(np.arange(N)).summary().score.equals(result.summary().score)
    dcv.report(result, tmp_path / "report.html")


def test_risks_that_are_predicted_twice_are_averaged():
    result = survival(cv=REPEATED)
    means = result.predictions().query("model == 'a'").groupby("sample")["prediction"].mean()
    assert_allclose(result.oof("a"), means)


@pytest.mark.filterwarnings("ignore:Scoring failed")
@pytest.mark.slow
def test_a_ranking_metric_of_ones_own_says_that_it_is_pooled_over_fits():
    result = survival(cv="loo")
    for ask in (result.pooled, result.summary):
        with pytest.warns(UserWarning, match="predictions of different fits"):
            table = ask()
    assert table.note.str.contains("predictions of different fits").all()
    assert "different fits" not in survival(cv=3).summary().note.iloc[0]
