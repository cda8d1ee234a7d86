"""``--cv`` and the library's ``cv`` name the same random splits."""

import pickle

import numpy as np
import pytest
from sklearn import model_selection as selection
from sklearn.linear_model import Ridge, RidgeClassifier

import dcv
from dcv.results.result import contents_of

GROUPS = np.arange(60) % 12


def twice(kind, y):
    folds = kind(3, shuffle=True, random_state=np.random.RandomState(4))
    return [pair for _ in range(2) for pair in folds.split(y, y, GROUPS)]


@pytest.mark.parametrize("has_classes", [False, True])
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("text", ["3x2", "shuffle:4:0.3"])
def test_a_text_names_the_splitter_that_suits_the_data(X, y_real, text, groups, has_classes):
    y, model = (y_real > 0, RidgeClassifier()) if has_classes else (y_real, Ridge())
    kind = "Stratified" * has_classes
    if text != "3x2":
        kind = kind if groups is None else "Group"
        shuffles = getattr(selection, f"{kind}ShuffleSplit")(4, test_size=0.3, random_state=4)
        expected = shuffles.split(X, y, groups)
    elif groups is None:
        repeated = getattr(selection, f"Repeated{kind}KFold")
        expected = repeated(n_splits=3, n_repeats=2, random_state=4).split(X, y)
    else:
        expected = twice(getattr(selection, f"{kind}GroupKFold"), y)
    result = dcv.evaluate(model, X, y, cv=text, groups=groups, random_state=4, n_jobs=1)
    splits = contents_of(pickle.loads(pickle.dumps(result))).splits
    assert [set(test) for _, test in splits] == [set(test) for _, test in expected]


def test_a_search_inside_a_run_keeps_the_groups_of_its_text(X, y_real):
    search = dcv.GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv="5x2")
    options = {"cv": "loo", "groups": GROUPS % 4, "keep_models": True, "n_jobs": 1}
    (record,) = contents_of(dcv.evaluate(search, X, y_real, **options)).records.values()
    assert record.fitted[0].n_splits_ == 3 * 2  # three groups are left


def test_the_command_makes_the_library_s_splits(numbers, run):
    numbers.assign(site=GROUPS).to_csv("t.csv", index=False)
    found = run("t.csv", "--group", "site", "--cv", "3x2", models="linear", target="y").scores
    options = {"cv": "3x2", "groups": GROUPS.astype(str), "random_state": 0, "n_jobs": 1}
    result = dcv.evaluate(Ridge(0), numbers[["a", "b", "c"]], numbers.y, **options)
    assert found["linear"] == pytest.approx(result.best().score)
