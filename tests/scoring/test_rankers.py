"""A scorer that was not part of a ranker's run would compare rows of different queries."""

import numpy as np
import pytest
from sklearn.metrics import make_scorer, ndcg_score

import dcv


def test_a_loaded_result_refuses_a_new_scorer_too(X, y_binary, tmp_path):
    ranker = pytest.importorskip("lightgbm").LGBMRanker(n_estimators=2, n_jobs=1, verbose=-1)
    scorer = make_scorer(lambda y, predicted: ndcg_score([y], [predicted]))
    queries, store = np.arange(len(X)) // 10, tmp_path / "runs.dcv"
    options = {"groups": queries, "params": {"group": np.bincount(queries)}, "store": store}
    result = dcv.evaluate(ranker, X, y_binary, cv=2, scoring=scorer, n_jobs=1, **options)
    for each in result, dcv.load(store):
        assert each.summary()["score"].notna().all()
        with pytest.raises(ValueError, match="query by query"):
            each.summary(scorer)
