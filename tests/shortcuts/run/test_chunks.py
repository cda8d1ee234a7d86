"""Leave-one-out from sums over the chunks of X gives what refits on all the rows give."""

import gc
from itertools import product

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.shortcuts.base import Features
from dcv.shortcuts.linalg.moments import Moments
from dcv.shortcuts.run.condensing import Condenser, CountedRows

MSE = "neg_mean_squared_error"
MODELS = [
    LinearRegression(),
    LinearRegression(fit_intercept=False),
    Ridge(3.0),
    make_pipeline(StandardScaler(), Ridge(30.0)),
    make_pipeline(StandardScaler(), Ridge(30.0, fit_intercept=False)),
    make_pipeline(StandardScaler(with_mean=False), Ridge(30.0, fit_intercept=False)),
    make_pipeline(StandardScaler(), RidgeClassifier(30.0, class_weight={0: 3, 1: 1, 2: 1})),
    GaussianNB(var_smoothing=0.01),
    make_pipeline(StandardScaler(), GaussianNB(var_smoothing=0.01)),
    MultinomialNB(),
    ComplementNB(),
    BernoulliNB(binarize=1.0),
    LDA(),
    make_pipeline(StandardScaler(), LDA()),
    LDA(solver="lsqr", shrinkage=0.2),
]


@pytest.fixture(autouse=True)
def too_large_to_join():
    """Nothing can then be refitted, so every answer in these tests has come from the sums."""
    with dask.config.set({"dcv.largest-join": 1}):
        yield


def table(model, seed=0, n_rows=90):
    generator = np.random.default_rng(seed)
    X = generator.gamma(2, size=(n_rows, 3)) * [1, 20, 0.5]
    y = X @ [1, 0.1, -2] + generator.normal(size=n_rows)
    return X, np.digitize(y, np.quantile(y, [0.3, 0.7])) if is_classifier(model) else y


def main_method(model):
    return next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))


def left_out(model, X, y, **options):
    scoring = None if is_classifier(model) else MSE
    return dcv.evaluate(model, X, y, cv="loo", scoring=scoring, **options)


def assert_equals_refits(result, model, X, y):
    method = main_method(model)
    expected = ms.cross_val_predict(model, X, y, cv=ms.LeaveOneOut(), method=method)
    answered = ~np.isin(np.arange(len(y)), result.failures["split"])
    found = np.asarray(result.oof(method=method))
    np.testing.assert_allclose(found[answered], expected[answered], rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_family(model):
    X, y = table(model)
    order = np.argsort(y)  # so that most chunks lack some class
    X, y = X[order], y[order]
    result = left_out(model, da.from_array(X, chunks=((40, 1, 0, 29, 20), (2, 1))), y)
    assert result.failures.empty
    assert "sums over the chunks" in result.work["note"].item()
    assert_equals_refits(result, model, X, y)


def _outlier(X, generator):
    X[generator.integers(len(X)), 0] = 1e5


def _offset(X, generator):
    X[:, 1] += 10.0 ** generator.integers(3, 9)


def _set_once(X, generator):
    X[:, 2] = np.arange(len(X)) == generator.integers(len(X))


def _collinear(X, generator):
    X[:, 2] = X[:, 0] * (1 + generator.choice([0, 1e-9, 1e-4]) * generator.random(len(X)))


def _constant(X, generator):
    X[:, generator.integers(3)] = generator.choice([0, 0.1, 7])


def _sorted_by_size(X, generator):
    X *= np.geomspace(1e-3, 1e3, len(X))[:, None]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_hostile_data_gives_a_refits_number_or_none():
    outcomes = []

    @settings(max_examples=60)
    @given(
        st.sampled_from(MODELS),
        st.sampled_from([_outlier, _offset, _set_once, _collinear, _constant, _sorted_by_size]),
        st.integers(0, 10**6),
    )
    def check(model, spoil, seed):
        (X, y), generator = table(model, seed), np.random.default_rng(seed)
        spoil(X, generator)
        try:
            result = left_out(model, da.from_array(X, chunks=(generator.integers(8, 60), -1)), y)
        except ValueError as error:
            assert "sums cannot stand for" in str(error)
            outcomes.append(0)
        else:
            outcomes.append(1 - len(result.failures) / len(y))
            assert_equals_refits(result, model, X, y)

    check()
    assert np.mean(outcomes) > 0.75


@pytest.mark.parametrize(
    ("model", "spoil"),
    [
        *product([Ridge(1e-6), LinearRegression(), GaussianNB()], [_outlier, _set_once]),
        (LDA(), _outlier),
    ],
)
def test_a_row_that_dominates_a_sum_is_recomputed_without_it(model, spoil):
    X, y = table(model)
    spoil(X, np.random.default_rng(0))
    result = left_out(model, da.from_array(X, chunks=(30, -1)), y)
    assert result.failures.empty
    assert_equals_refits(result, model, X, y)


def test_a_split_in_doubt_fails_if_it_cannot_be_refitted():
    X, y = table(GaussianNB())
    y[17] = 3
    with pytest.warns(FitFailedWarning, match="sums cannot stand for this fit"):
        result = left_out(GaussianNB(), da.from_array(X, chunks=(30, -1)), y)
    assert result.failures["split"].tolist() == [17]


@pytest.mark.slow
def test_frames_labels_several_outputs_and_grids():
    X, y = table(Ridge())
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(90) * 2).assign(y=y, z=y**2)
    chunked = dd.from_pandas(frame, npartitions=3)
    models = dcv.grid(Ridge(), {"alpha": [0.1, 100]}) | {"ols": LinearRegression()}
    options = {"cv": "loo", "scoring": MSE, "score_weights": np.arange(90) % 3 + 1}
    found = dcv.evaluate(models, chunked[list("abc")], chunked[["y", "z"]], **options)
    expected = dcv.evaluate(models, frame[list("abc")], frame[["y", "z"]], n_jobs=1, **options)
    pd.testing.assert_frame_equal(found.pooled(), expected.pooled())
    pd.testing.assert_frame_equal(found.oof("ols"), expected.oof("ols"))
    labels = pd.Series(np.where(y > 2, "high", "low"), frame.index)
    assert_equals_refits(left_out(LDA(), chunked[list("abc")], labels), LDA(), X, labels)


def test_sparse_counts_stay_sparse():
    X = sparse.random(80, 5000, density=0.01, format="csr", random_state=0)
    y = np.arange(80) % 3
    chunked = da.from_array(X, chunks=(30, -1), asarray=False)
    assert_equals_refits(left_out(MultinomialNB(), chunked, y), MultinomialNB(), X, y)


def test_single_precision_is_summed_in_double():
    X, y = table(Ridge())
    X = X.astype(np.float32)
    result = left_out(Ridge(), da.from_array(X, chunks=(30, -1)), y)
    assert_equals_refits(result, Ridge(), X.astype(np.float64), y)


@pytest.mark.slow
def test_drop_ins_a_pilot_and_a_store(tmp_path):
    X, y = table(Ridge())
    chunked, options = da.from_array(X, chunks=(30, -1)), {"cv": ms.LeaveOneOut(), "scoring": MSE}
    expected = ms.cross_val_score(Ridge(), X, y, **options)
    np.testing.assert_allclose(dcv.cross_val_score(Ridge(), chunked, y, **options), expected)
    ours, theirs = (
        module.permutation_test_score(Ridge(), rows, y, n_permutations=2, **options)[1]
        for module, rows in ((dcv, chunked), (ms, X))
    )
    np.testing.assert_allclose(ours, theirs)
    left_out(Ridge(), chunked, y, pilot=7, store=tmp_path / "runs.dcv")
    result = left_out(Ridge(), chunked, y, store=tmp_path / "runs.dcv")
    assert result.work["restored"].item() == 7
    assert_equals_refits(result, Ridge(), X, y)
    assert not left_out(Ridge(), 2 * chunked, y, store=tmp_path / "runs.dcv").work["restored"].any()


def counting(X, readings):
    def read(block):
        readings.append(len(block))
        return block

    return da.from_array(X, chunks=(30, -1)).map_blocks(read, meta=X[:0])


def test_all_the_models_share_two_passes():
    (X, y), readings = table(LDA()), []
    models = [LDA(), GaussianNB(), BernoulliNB(binarize=1.0)]
    dcv.evaluate(models, counting(X, readings), y, cv="loo")
    assert readings == [30] * 6


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (DecisionTreeRegressor(), {}, "none is known for DecisionTreeRegressor"),
        (make_pipeline(MinMaxScaler(), Ridge()), {}, "other steps than StandardScaler"),
        (Ridge(), {"cv": 5}, "not leave-one-out"),
        (Ridge(), {"shortcuts": "off"}, "off"),
        (Ridge(), {"params": {"sample_weight": np.ones(90)}}, "sample weights"),
        (Ridge(), {"keep_models": True}, "fitted models"),
    ],
)
def test_what_needs_all_the_rows_is_refused_before_any_is_read(model, options, cause):
    (X, y), readings = table(model), []
    with pytest.raises(ValueError, match=rf"in one place \(.*{cause}.*\), but X takes 2.11 kiB"):
        dcv.evaluate(model, counting(X, readings), y, **{"cv": "loo", **options})
    assert not readings


@pytest.mark.parametrize(
    ("model", "value", "cause"), [(Ridge(), np.nan, "finite"), (MultinomialNB(), -1, "negative")]
)
def test_one_bad_cell_leaves_no_split_answered(model, value, cause):
    X, y = table(model)
    X[70, 1] = value
    with pytest.raises(ValueError, match=cause):
        left_out(model, da.from_array(X, chunks=(30, -1)), y)


@pytest.mark.parametrize("change", [lambda t: t[list("cba")], lambda t: t.astype(np.float32)])
def test_partitions_must_have_the_same_columns(change):
    X, y = table(Ridge())
    frame = pd.DataFrame(X, columns=list("abc"))
    parts = [frame[:45], change(frame[45:])]
    with pytest.raises(ValueError, match="partitions of X differ"):
        left_out(Ridge(), dd.from_map(lambda at: parts[at], range(2), enforce_metadata=False), y)


def test_an_invalid_parameter_is_reported_in_its_estimators_words():
    X, y = table(LDA())
    with pytest.raises(ValueError, match="'tol' parameter"):
        left_out(RidgeClassifier(tol=-1), da.from_array(X, chunks=(30, -1)), y)


def test_a_search_cannot_refit_and_says_so_first():
    (X, y), readings = table(Ridge()), []
    search = dcv.GridSearchCV(Ridge(), {"alpha": [1, 1e4]}, cv=ms.LeaveOneOut(), scoring=MSE)
    with pytest.raises(ValueError, match="Pass refit=False"):
        search.fit(counting(X, readings), y)
    assert not readings
    assert search.set_params(refit=False).fit(counting(X, []), y).best_params_ == {"alpha": 1}


def test_the_audit_notices_wrong_sums(monkeypatch):
    condense = Condenser.__call__

    def overweight(self, *parts):
        rows = condense(self, *parts)
        return CountedRows(rows.X, rows.y, 1.001 * rows.counts)

    monkeypatch.setattr(Condenser, "__call__", overweight)
    X, y = table(Ridge())
    with pytest.raises(ValueError, match="failed its audit"):
        left_out(Ridge(), da.from_array(X, chunks=(30, -1)), y)


def test_rows_that_change_between_readings_are_an_error():
    X, y = table(Ridge())
    shuffled = da.from_array(X, chunks=(30, -1)).map_blocks(
        lambda block: np.random.default_rng().permutation(block), meta=X[:0]
    )
    with pytest.raises(ValueError, match="other rows when it was computed again"):
        left_out(Ridge(), shuffled, y)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_no_cycle_keeps_a_chunk_in_memory(model):
    """A worker that waited for the garbage collector would fill up with chunks."""
    X, y = table(model)
    gc.collect(0)
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        left_out(model, da.from_array(X, chunks=(45, -1)), y)
        gc.collect(0)
        kept = {type(each) for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
    assert kept.isdisjoint({Features, Moments, CountedRows})
