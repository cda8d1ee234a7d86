"""Shared work through the front door, wherever the run takes place."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv


def test_a_grid_equals_the_same_grid_without_sharing(X, y_binary, place):
    models = dcv.grid(
        make_pipeline(StandardScaler(), PCA(), RandomForestClassifier()),
        {"pca__n_components": [1, 2, 3], "randomforestclassifier__n_estimators": [2, 4, 6]},
    )
    given = {"cv": 3, "random_state": 0, "X_new": X[:5]}
    shared = dcv.evaluate(models, X, y_binary, **given, **place)
    separate = dcv.evaluate(models, X, y_binary, **given, n_jobs=1, shortcuts="off")
    pd.testing.assert_frame_equal(shared.scores(), separate.scores())
    for name in models:
        for ask in ("oof", "new"):
            ours, theirs = (getattr(r, ask)(name, "predict_proba") for r in (shared, separate))
            np.testing.assert_array_equal(ours, theirs)
    assert list(shared.work["shortcut"]) == [3, 3, 0] * 3
    assert shared.work["note"].str.contains("shared fit across n_estimators").all()
