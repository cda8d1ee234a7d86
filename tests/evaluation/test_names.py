"""How models and grids are named."""

from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv


def test_unnamed_models_are_named_like_pipeline_steps(X, y_real):
    models = [Ridge(), make_pipeline(StandardScaler(), Ridge()), Lasso()]
    assert dcv.evaluate(models, X, y_real, n_jobs=1).models == ["ridge-1", "ridge-2", "lasso"]


def test_a_grid_keeps_its_values_when_merged_with_other_models(X, y_real):
    grid = dcv.grid(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1000, 0.1]})
    summary = dcv.evaluate({**grid, "lasso": Lasso()}, X, y_real, n_jobs=1).summary()
    assert summary.index[0] == "ridge(alpha=0.1)"
    assert summary["param_ridge__alpha"].dropna().tolist() == [0.1, 1000]


def test_values_that_print_alike_still_get_a_model_each():
    assert len(dcv.grid(Ridge(), {"alpha": [1.0, 1.00000001]})) == 2
