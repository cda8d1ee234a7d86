"""scikit-learn's installed tests of these functions and estimators, run on dcv's."""

import json
import os
import subprocess
import sys

import pytest
import sklearn

from tests.clusters import ROOT

MODULES = (
    "sklearn.model_selection.tests.test_validation",
    "sklearn.model_selection.tests.test_search",
    "sklearn.ensemble.tests.test_stacking",
    "sklearn.feature_selection.tests.test_rfe",
    "sklearn.feature_selection.tests.test_sequential",
)

NO_WINNER = "Every score is NaN. scikit-learn calls the first candidate best; dcv raises."
NO_FILLER = (
    "For a class that a training fold lacks, scikit-learn makes up -1.8e308. dcv gives NaN as its "
    "decision value and -inf as its log probability."
)
FRESH_ROWS = (
    "The test's estimator recognises its training rows by `is`. dcv scores a fresh copy of them, "
    "since a fit may have written to its own."
)
OWN_X = "The test's mock recognises X by `is`. dcv gives each model a copy, as it may write to it."
DIFFERENCES = {
    "test_cross_val_predict_class_subset": NO_FILLER,
    "test_cross_val_predict_decision_function_shape": (
        "A training fold has one class. scikit-learn raises; dcv warns, and gives NaN for that "
        "fold alone."
    ),
    "test_cross_val_predict_with_method_multilabel_ovr": (
        "OneVsRestClassifier refuses a multilabel y of 1s and 2s. scikit-learn hides that by "
        "encoding the labels, which misdirects class_weight; dcv fits on the labels as given."
    ),
    "test_cross_val_predict_with_method_multilabel_rf_rare_class": NO_FILLER,
    "test_cross_val_predict_with_method_rare_class": NO_FILLER,
    "test_learning_curve": FRESH_ROWS,
    "test_learning_curve_unsupervised": FRESH_ROWS,
    "test_learning_curve_with_boolean_indices": FRESH_ROWS,
    "test_stacking_prefit[StackingClassifier-DummyClassifier-predict_proba-final_estimator0-X0-y0]": OWN_X,  # noqa: E501
    "test_stacking_prefit[StackingRegressor-DummyRegressor-predict-final_estimator1-X1-y1]": OWN_X,
    "test_unsupported_sample_weight_scorer": NO_WINNER,
    "test_validation_curve": FRESH_ROWS,
}


def outcomes_on_dcv(directory):
    """For each case that reaches dcv, its failure or None. Swapping needs a process of its own."""
    outcomes = directory / "outcomes.json"
    options = ["-p", "tests.compat.swap_plugin", "--outcomes", outcomes, "-q", "--tb=short"]
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-p", "no:cacheprovider", "--pyargs", *MODULES],
        cwd=directory,
        env={**inherited, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), run
    return json.loads(outcomes.read_text())


@pytest.mark.slow
@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="the list is for 1.9")
def test_all_pass_but_the_listed_differences(tmp_path):
    outcomes = outcomes_on_dcv(tmp_path)
    failed = {case: report for case, report in outcomes.items() if report}
    print(f"{len(outcomes) - len(failed)} of the {len(outcomes)} cases that reach dcv pass")
    unexpected = [f"{case}\n{report}" for case, report in failed.items() if case not in DIFFERENCES]
    assert not unexpected, "\n\n".join(unexpected)
    assert failed.keys() == DIFFERENCES.keys()
    assert len(outcomes) >= 280
    assert len(failed) <= 0.05 * len(outcomes)
