"""The three places to run give the same numbers."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit

import dcv


def test_unseeded_models_and_splits_follow_the_global_seed(place, X, y_binary):
    def run(**options):
        np.random.seed(0)
        models = [RandomForestClassifier(3), LogisticRegression()]
        return dcv.evaluate(models, X, y_binary, cv=ShuffleSplit(12), **options)

    ours, reference = run(**place), run(n_jobs=1)
    assert ours.predictions().equals(reference.predictions())
    assert ours.scores("neg_log_loss").equals(reference.scores("neg_log_loss"))
