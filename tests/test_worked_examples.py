"""The guides' worked examples give what the loops that they replace give."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import r2_score

from docs.examples import ROOT, run_page
from tests.versions import needs_scikit_learn

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Number of classes")]


def guide(name, folder):
    return SimpleNamespace(**run_page(ROOT / "docs" / "guides" / name, folder).variables)


@needs_scikit_learn("1.9")  # for a TargetEncoder with a splitter
def test_competition(tmp_path):
    page = guide("boosters.md", tmp_path)
    jobs = {name: (model, page.train.columns) for name, model in page.boosters.items()}
    jobs["linear"] = page.logistic, page.numeric
    submission = 0
    for name, (model, columns) in jobs.items():
        X, oof = page.train[columns], np.empty(600)
        for train, test in page.folds.split(X, page.label):
            weights = page.recency[train] if name == "lightgbm" else None
            fitted = clone(model).fit(X.iloc[train], page.label[train], sample_weight=weights)
            oof[test] = fitted.predict_proba(X.iloc[test])[:, 1]
            share = page.blend.weights[name] / 5
            submission += share * fitted.predict_proba(page.test[columns])[:, 1]
        np.testing.assert_allclose(
            page.everything.oof_matrix("predict_proba")[name], oof, atol=1e-6
        )
    np.testing.assert_allclose(page.submission, submission, atol=1e-6)


def test_clinical_study(tmp_path):
    page = guide("groups.md", tmp_path)
    X, y, subject = page.recordings, page.diagnosis, page.subject
    chosen, is_right, oof = [], [], np.empty(96)
    for train, test in ms.LeaveOneGroupOut().split(X, y, subject):
        search = ms.GridSearchCV(
            page.pipeline, page.tuned.param_grid, cv=ms.StratifiedGroupKFold(3)
        )
        search.fit(X[train], y[train], groups=subject[train])
        chosen.append(search.best_estimator_[-1].C)
        oof[test] = search.predict(X[test])
        is_right.append(search.predict_proba(X[test]).mean(axis=0).argmax() == y[test[0]])
    assert page.study.extracted().C.tolist() == chosen
    assert page.study.per_unit().summary().score.item() == pytest.approx(np.mean(is_right))
    by_site = (oof == y).reshape(3, -1).mean(axis=1)
    np.testing.assert_allclose(page.study.summary_by(page.site).score, by_site)
    assert page.null.std() > 0
    assert page.p_value == (1 + np.sum(page.null >= page.score)) / 20


def test_chemometrics(tmp_path):
    page = guide("leave-one-out.md", tmp_path)

    def q2(components, y):
        model = PLSRegression(components)
        return r2_score(y, ms.cross_val_predict(model, page.spectra, y, cv=ms.LeaveOneOut()))

    scores = [q2(components, page.concentration) for components in range(1, 7)]
    np.testing.assert_allclose(page.search.cv_results_["mean_test_score"], scores)
    assert page.q2_score == pytest.approx(max(scores))
    permuted = page.concentration[np.random.RandomState(0).permutation(30)]
    assert page.q2_null[0] == pytest.approx(q2(page.chosen.n_components, permuted))
