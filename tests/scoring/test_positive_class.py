"""A scorer about one class says which, and its numbers are the scorer's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer, recall_score
from sklearn.model_selection import cross_val_score

import dcv


@pytest.mark.parametrize("labels", [("ill", "well"), (0, 1), (False, True), (7, 2)], ids=str)
def test_each_class_has_its_own_column(labels, X, y_binary, tmp_path):
    y, model, store = np.array(labels)[y_binary], LogisticRegression(), tmp_path / "runs.dcv"
    scorers = [make_scorer(recall_score, pos_label=label) for label in labels]
    result = dcv.evaluate(model, X, y, scoring=scorers, n_jobs=1, store=store)
    for label, scorer in zip(labels, scorers, strict=True):
        name = "recall" if label == 1 else f"recall_of_{label}"
        assert_allclose(result.scores()[name], cross_val_score(model, X, y, scoring=scorer))
        pooled = recall_score(y, result.oof(), pos_label=label)
        assert_allclose(dcv.load(store).pooled(name), pooled)


@pytest.mark.slow
def test_the_report_names_the_class(X, y_binary, tmp_path):
    y, scorer = np.array(["ill", "well"])[y_binary], make_scorer(f1_score, pos_label="ill")
    dcv.report(dcv.evaluate(LogisticRegression(), X, y, scoring=scorer, n_jobs=1), tmp_path / "r")
    assert "Positive class of" in (tmp_path / "r").read_text()


@pytest.mark.parametrize("more", [{"greater_is_better": False}, {"zero_division": 1}], ids=str)
def test_any_further_difference_makes_it_another_metric(more, X, y_binary):
    scorer = make_scorer(recall_score, pos_label=0, **more)
    result = dcv.evaluate(LogisticRegression(), X, y_binary, scoring=scorer, n_jobs=1)
    assert list(result.scores()) == ["score"]
