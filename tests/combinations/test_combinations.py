"""What must hold for any mix of models, splits, weights, labels, races and stores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer

import dcv
from tests.combinations.studies import SIZES, Sample, Study, recorded

# Both say truly which models and folds a stack uses.
pytestmark = pytest.mark.filterwarnings("ignore:The stack (leaves out|and its base models)")

QUICK = {0, 11, 13, 30}
STUDIES = [
    pytest.param(study, id=str(study), marks=() if study.seed in QUICK else pytest.mark.slow)
    for study in map(Study.draw, range(42))
]


@dataclass
class Analysis:
    """One pass from ``evaluate`` to the models that a user would deploy."""

    figures: pd.DataFrame
    """The score and interval of each model and of their stack, and the corrected best."""
    deployed: dict
    """The fitted model for each row of ``figures`` that has one."""
    uses: list
    """The units that each fit was trained on, and those it was then tested or validated on."""


def analyse(study: Study, sample: Sample, folder) -> Analysis:
    log, store = folder / "log", folder / "runs.dcv" if study.store else None
    options = {**study.arguments(sample), "store": store, "n_jobs": 1, "progress": False}
    result = dcv.evaluate(study.models(log), **options)
    figures = result.summary()[["score", "low", "high"]]
    if store:
        pd.testing.assert_frame_equal(dcv.load(store).summary()[figures.columns], figures)
    best = result.best()
    figures.loc["best"] = best.score, best.low, best.high
    deployed = {"best": dcv.finalize(result), "drawn": dcv.finalize(result, "drawn")}
    if study.scoring == "roc_auc" and not study.race:  # a calibration must keep the ranking
        deployed["shrunk"] = dcv.finalize(result, "shrunk", calibrate="sigmoid")
    meta = {"final_estimator": study.meta_model(log), "passthrough": True}
    deployed["stack"] = dcv.stack(result, **meta)
    if study.is_costly:  # no model here is much better than the best alone
        figures.loc["stack"] = figures.loc["best"]
    else:
        figures.loc["stack"] = dcv.assess_stack(result, **meta).summary().loc["stack"]
    assert result.failures.empty
    unit_of = pd.Series(sample.unit, index=sample.X[:, -1])
    uses = [
        (unit_of[train].to_numpy(), unit_of[test].to_numpy())
        for train, test in recorded(log)
        # After leave-pair-out, a calibration reads the final model's mean on all of its own rows.
        if not (study.splits == "lpo" and len(train) == len(test) == len(unit_of))
    ]
    return Analysis(figures.astype(float).sort_index(), deployed, uses)


@pytest.fixture(scope="module", params=STUDIES)
def study(request):
    return request.param


@pytest.fixture(scope="module")
def analysis(study, tmp_path_factory):
    return analyse(study, study.sample(), tmp_path_factory.mktemp("study"))


def test_no_fit_sees_a_row_group_or_time_that_it_is_judged_on(study, analysis):
    assert analysis.uses
    for trained, judged in analysis.uses:
        assert not set(trained) & set(judged)
        assert not study.has_time or trained.max() < judged.min()


def test_the_reported_score_is_near_that_on_fresh_data(study, analysis):
    fresh, scorer = study.sample(2000), get_scorer(study.scoring)
    # The source leaves a standard error of under 0.4 / sqrt(units) in any of the metrics.
    allowed = 1.2 / np.sqrt(SIZES[study.splits][0])
    for name, model in analysis.deployed.items():
        actual = scorer(model, fresh.X, fresh.y)
        assert analysis.figures.loc[name, "score"] == pytest.approx(actual, abs=allowed), name


def test_the_names_of_classes_and_the_order_of_timed_rows_change_nothing(study, analysis, tmp_path):
    sample = study.sample()
    if study.classifies:
        sample = sample.renamed()
    if study.has_time:
        sample = sample.take(np.random.default_rng(0).permutation(len(sample.y)))
    again = analyse(study, sample, tmp_path)
    # Rounding may break a tie between the models the other way, in one resample of best().
    pd.testing.assert_frame_equal(again.figures, analysis.figures, atol=1e-4)
    X = study.sample(50).X
    for name, model in again.deployed.items():
        before = analysis.deployed[name]
        if study.classifies:
            ours, theirs = _probability(model, X, "sick"), _probability(before, X, "ill")
        else:
            ours, theirs = model.predict(X), before.predict(X)
        np.testing.assert_allclose(ours, theirs, atol=1e-3, err_msg=name)


def _probability(model, X, label):
    return model.predict_proba(X)[:, list(model.classes_).index(label)]
