"""The three places to run give the same numbers."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import dcv


def test_unseeded_models_and_splits_follow_the_global_seed(place, X, y_binary):
    def run(**options):
        np.random.seed(0)
        models = [RandomForestClassifier(3), LogisticRegression()]
        return dcv.evaluate(models, X, y_binary, cv=ShuffleSplit(12), **options)

    ours, reference = run(**place), run(n_jobs=1)
    assert ours.predictions().equals(reference.predictions())
    assert ours.scores("neg_log_loss").equals(reference.scores("neg_log_loss"))


def test_a_default_target_encoder_follows_the_runs_seed(place, X, y_binary):
    def run(**options):
        model = make_pipeline(TargetEncoder(), LogisticRegression())
        result = dcv.evaluate(model, X.round(), y_binary, random_state=0, **options)
        return result.oof(method="predict_proba")

    np.testing.assert_array_equal(run(**place), run(n_jobs=1))
