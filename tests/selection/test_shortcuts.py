"""Linear models answer subsets without fits, and leave to real fits whatever is close."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import fbeta_score, make_scorer, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import dcv
from dcv.shortcuts.base.subsets import SplitRows
from dcv.shortcuts.models.linear.subsets import GramSubsets
from dcv.shortcuts.models.logistic.objective import converged
from tests.selection.comparing import labels, recursive, sequential, table

X, Y = table()
TWO, THREE = labels(Y, (7, 3)), labels(Y, ("b", "c", "a"))
SOLVER = {"shortcuts": "solver"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def n_fits(estimator, X, y, **arguments):
    """Compare both directions and an elimination. Count their real fits, less ``estimator_``."""
    last = estimator.steps[-1][0] if hasattr(estimator, "steps") else None
    getter = f"named_steps.{last}.coef_" if last else "auto"
    forward = sequential(estimator, X, y, **arguments)
    kept = X.shape[1] - 2
    backward = sequential(
        estimator, X, y, direction="backward", n_features_to_select=kept, **arguments
    )
    eliminated = recursive(estimator, X, y, importance_getter=getter, **arguments)
    return forward.n_fits_, backward.n_fits_, eliminated.n_fits_ - 1


@pytest.mark.parametrize(
    ("estimator", "y", "scoring"),
    [
        (Ridge(3), Y, None),
        slow(LinearRegression(), Y, "neg_mean_absolute_error"),
        slow(Ridge(fit_intercept=False, solver="svd"), np.c_[Y, 100 * X[:, 4] - Y], "r2"),
        slow(make_pipeline(StandardScaler(), Ridge(10)), Y, "neg_root_mean_squared_error"),
        slow(make_pipeline(MinMaxScaler(), RidgeClassifier()), THREE, None),
        slow(
            RidgeClassifier(class_weight="balanced"),
            TWO,
            make_scorer(fbeta_score, beta=2, pos_label=3),
        ),
    ],
)
def test_least_squares_takes_no_fits(estimator, y, scoring):
    assert n_fits(estimator, X, y, scoring=scoring) == (0, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", ["roc_auc", "f1_macro"])
def test_ranks_and_shares_are_refitted_only_in_a_tie(scoring):
    assert sum(n_fits(RidgeClassifier(), X, TWO, scoring=scoring)) < 25  # of some 70


@pytest.mark.parametrize(
    ("estimator", "y", "scoring"),
    [
        (LogisticRegression(C=0.3), TWO, "neg_log_loss"),
        slow(LogisticRegression(fit_intercept=False, class_weight="balanced"), THREE, None),
        slow(LogisticRegression(), THREE, "neg_log_loss"),
        slow(LogisticRegression(C=np.inf), labels(Y + 3 * np.sin(np.arange(60))), "neg_log_loss"),
    ],
)
@pytest.mark.filterwarnings("ignore:Setting penalty=None")
@pytest.mark.slow
def test_logistic_regression_equals_converged_fits(estimator, y, scoring):
    arguments = {"theirs": converged(clone(estimator)), "scoring": scoring, "rtol": 1e-6}
    assert n_fits(estimator.set_params(max_iter=999), X, y, options=SOLVER, **arguments) == (
        0,
        0,
        0,
    )


@pytest.mark.slow
def test_liblinears_intercept_is_penalised():
    model = LogisticRegression(solver="liblinear", C=0.1, intercept_scaling=2, tol=1e-12)
    assert n_fits(model, X, TWO, options=SOLVER, scoring="neg_log_loss", rtol=1e-5) == (0, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "rows", "y", "arguments"),
    [
        (LogisticRegression(), X, TWO, {}),
        (Ridge(), X, Y, {"options": {"shortcuts": "off"}}),
        (Ridge(), X.astype(np.float32), Y, {"rtol": 1e-5}),
        (Ridge(), X, Y, {"scoring": lambda m, X, y: m.coef_.sum()}),
        (make_pipeline(Normalizer(), Ridge()), X, Y, {}),
    ],
)
def test_what_is_not_covered_is_fitted(estimator, rows, y, arguments):
    assert (
        recursive(estimator, rows, y, importance_getter=getter_of(estimator), **arguments).n_fits_
        > 15
    )


def getter_of(estimator):
    return "named_steps.ridge.coef_" if hasattr(estimator, "steps") else "auto"


def test_weights_reach_the_fits_and_the_scores():
    weights = np.random.default_rng(0).integers(0, 4, len(X)).astype(float)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge(5).set_fit_request(sample_weight=True)
        scorer = make_scorer(mean_squared_error, greater_is_better=False)
        arguments = {"scoring": scorer.set_score_request(sample_weight=True)}
        assert n_fits(model, X, Y, params={"sample_weight": weights}, **arguments) == (0, 0, 0)


def with_last_column(column):
    return np.c_[X[:, :-1], column]


STRONGEST = np.abs(np.corrcoef(X.T, Y)[-1, :-1]).argmax()
CLOSE = {
    "a copy": (Ridge(), with_last_column(X[:, STRONGEST]), Y),
    "a copy without a penalty": (LinearRegression(), with_last_column(X[:, STRONGEST]), Y),
    "nearly a copy": (Ridge(1e-9), with_last_column(X[:, STRONGEST] * (1 + 1e-15)), Y),
    "a sum": (LinearRegression(), with_last_column(X[:, 0] + X[:, 1]), Y),
    "a constant": (LinearRegression(), with_last_column(np.full(len(X), 0.1)), Y),
    "a perfect fit": (LinearRegression(), X, 2 * X[:, 1]),
    "unlike scales": (LinearRegression(), X * [1e-9, 1, 1, 1, 1e6], Y),
    "far from the origin": (Ridge(), X + 1e10, Y),
}


@pytest.mark.parametrize("case", [case if case == "a copy" else slow(case) for case in CLOSE])
def test_real_fits_decide_what_rounding_could(case):
    assert sum(n_fits(*CLOSE[case])) > 0


def test_a_gain_that_equals_tol_is_decided_by_real_fits():
    exact = dcv.SequentialFeatureSelector(Ridge(), cv=3, shortcuts="off").fit(X, Y)
    gain = np.diff(exact.cv_results_["mean_test_score"])[0]
    for tol, n_kept in (gain, 2), (np.nextafter(gain, 1), 1):
        selector = dcv.SequentialFeatureSelector(Ridge(), cv=3, tol=tol).fit(X, Y)
        assert (min(selector.n_features_to_select_, 2), selector.n_fits_) == (n_kept, 6)


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 7])
def test_a_long_elimination_of_wide_rows(step):
    assert recursive(Ridge(5), *table(45, 50), step=step).n_fits_ == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [dcv.SequentialFeatureSelector, dcv.RFECV])
@pytest.mark.parametrize("rows", [X[:16], CLOSE["a copy"][1][:16]], ids=["plain", "a copy"])
def test_pooled_scores_equal_those_of_refits(kind, rows):
    ours, refits = (
        kind(Ridge(), cv="loo", shortcuts=at).fit(rows, Y[:16]) for at in ("exact", "off")
    )
    np.testing.assert_array_equal(ours.support_, refits.support_)
    means = [each.cv_results_["mean_test_score"] for each in (ours, refits)]
    np.testing.assert_allclose(*means, equal_nan=False)
    assert ours.n_fits_ < refits.n_fits_


@pytest.mark.parametrize("wrong_from", [0, 1], ids=["at once", "later"])
def test_a_wrong_answer_fails_the_audit(monkeypatch, wrong_from):
    adding = GramSubsets.adding

    def wrong(self, columns, changed):
        fits = adding(self, columns, changed)
        return fits._replace(values=fits.values + 1e-4 * (len(columns) >= wrong_from))

    monkeypatch.setattr(GramSubsets, "adding", wrong)
    assert sequential(Ridge(), X, Y).n_fits_ == (5 + 4) * 3


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [Ridge(1e-8), LinearRegression()], ids=repr)
@pytest.mark.parametrize("noise", [1, 1e-2, 1e-3])
def test_the_error_bounds_hold_as_the_rank_is_lost(estimator, noise):
    rows, y = table(80, 12)
    rows[:, 6:] = rows[:, :6] + noise * rows[:, 6:]
    split = SplitRows(estimator, rows[:60], y[:60, None], np.ones(60), rows[60:], 0, np.ones(1))
    solver, every = GramSubsets(split), np.arange(12)
    dropped, fits = solver.eliminating(every, [1] * 11)
    answers = [
        (fits, [np.setdiff1d(every, dropped[:at]) for at in range(len(dropped))]),
        (solver.dropping(every, every), [np.delete(every, at) for at in every]),
        (solver.adding(every[:7], every[7:]), [np.append(every[:7], at) for at in every[7:]]),
    ]
    for (values, errors), subsets in answers:
        assert len(subsets) > 0
        for found, error, columns in zip(values, errors, subsets, strict=True):
            real = clone(estimator).fit(rows[:60, columns], y[:60]).predict(rows[60:, columns])
            assert np.abs(found[:, 0] - real).max() <= error < 1
