"""The quick routes to a resample's score, against scikit-learn on the rows written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score, get_scorer_names, roc_auc_score

from dcv.core.arrays import Ragged
from dcv.core.dataset import Target
from dcv.results.contents import weighted
from dcv.scoring.info import METRICS
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions, replay_score
from dcv.scoring.resampling import ResampleScorer

N, N_UNITS = 90, 30
AVERAGED = [
    f"{family}_{average}"
    for family in ("f1", "precision", "recall", "jaccard")
    for average in ("macro", "micro", "weighted")
]
OF_ANY_CLASSES = [*AVERAGED, "balanced_accuracy", "matthews_corrcoef", "accuracy", "neg_log_loss"]
OF_TWO_CLASSES = ["f1", "precision", "recall", "jaccard", "roc_auc", "average_precision"]
OF_NUMBERS = [n for n, info in METRICS.items() if info.formula and info.formula.inputs == "numbers"]


def classified(classes):
    rng, classes = np.random.default_rng(0), np.array(classes)
    votes = rng.integers(1, 5, (N, len(classes)))  # few values, so that they tie
    y_pred = {"predict": classes[votes.argmax(1)], "predict_proba": votes / votes.sum(1)[:, None]}
    target = Target(rng.choice(classes, N), "classification")
    return Predictions(target, Ragged.of([rng.permutation(N)]), y_pred)


def regressed(shape):
    rng = np.random.default_rng(0)
    target = Target(1e6 + rng.random(shape), "regression")
    return Predictions(target, Ragged.of([np.arange(N)]), {"predict": 1e6 + rng.random(shape)})


CASES = [
    *((classified([0, 1]), name) for name in OF_TWO_CLASSES + OF_ANY_CLASSES),
    *((classified(["a", "b", "c"]), name) for name in [*OF_ANY_CLASSES, "roc_auc_ovr"]),
    *((classified([1, 2]), name) for name in OF_TWO_CLASSES),
    *(
        (classified(["a", "b"]), Metric.of_class(name, positive))
        for name in ("f1", "average_precision")
        for positive in "ab"
    ),
    *((regressed(N), name) for name in OF_NUMBERS if name != "neg_max_error"),
    *((regressed((N, 2)), name) for name in ("r2", "neg_root_mean_squared_error")),
]


@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, N)], ids=["plain", "weighted"])
@pytest.mark.parametrize(("predictions", "name"), CASES)
def test_a_resample_scores_as_its_rows_do(predictions, name, weights):
    metric, units = weighted(Metric.of(name), weights), np.arange(N) % N_UNITS

    def by_scorer(counts):
        rows = np.repeat(np.arange(N), counts[units])
        y_pred = {method: response[rows] for method, response in predictions.responses.items()}
        return replay_score(metric, predictions.target, predictions.tests.values[rows], y_pred)

    counts = np.random.default_rng(1).poisson(size=(3, N_UNITS))
    whole = by_scorer(np.ones(N_UNITS, int))
    found = ResampleScorer(predictions, metric, units, N_UNITS, whole).scores(counts.astype(float))
    assert_allclose(np.concatenate(list(found)), list(map(by_scorer, counts)), rtol=1e-6)


@pytest.mark.parametrize("share", [0.001, 0.05, 0.5])
@pytest.mark.parametrize(
    ("name", "exact"), [("roc_auc", roc_auc_score), ("average_precision", average_precision_score)]
)
def test_a_long_curve_is_coarsened_without_changing_its_spread(name, exact, share):
    rng, rows = np.random.default_rng(0), np.arange(20_000)
    y = (rng.random(len(rows)) < share).astype(int)
    y_pred, counts = 3 * y + rng.normal(size=len(y)), rng.poisson(size=(12, 500))
    target = Target(y, "classification")
    predictions = Predictions(target, Ragged.of([rows]), {"decision_function": y_pred})
    resampled = ResampleScorer(predictions, Metric.of(name), rows % 500, 500, exact(y, y_pred))
    expected = [exact(y, y_pred, sample_weight=drawn[rows % 500]) for drawn in counts]
    (found,) = resampled.scores(counts.astype(float))
    assert_allclose(found, expected, atol=0.05 * np.std(expected))


def test_every_named_scorer_has_a_row_with_a_range():
    assert [name for name in get_scorer_names() if np.isinf(METRICS[name].limits).all()] == []
