"""``evaluate`` as the body of an Optuna objective."""

import numpy as np
import optuna
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import dcv
from tests.learners import Mean, logged_fits


def reports_of(trial):
    return trial.study.trials[trial.number].intermediate_values


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_the_running_mean_is_reported_in_split_order(X, y_real, place, direction, sign):
    trial = optuna.create_study(direction=direction).ask()
    scores = dcv.evaluate(Ridge(), X, y_real, trial=trial, **place).scores()["r2"].to_numpy()
    assert list(reports_of(trial)) == [0, 1, 2, 3, 4]
    expected = sign * scores.cumsum() / np.arange(1, 6)
    np.testing.assert_allclose(list(reports_of(trial).values()), expected)


def test_under_leave_one_out_the_rows_so_far_are_pooled(X, y_real):
    trial = optuna.create_study(direction="maximize").ask()
    result = dcv.evaluate(Ridge(), X, y_real, cv="loo", trial=trial, n_jobs=1)
    assert reports_of(trial)[29] == pytest.approx(r2_score(y_real[:30], result.oof()[:30]))


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_wilcoxon_pruner_gets_scores_that_share_no_rows(X, y_real, is_wrapped):
    pruner = optuna.pruners.WilcoxonPruner()
    pruner = optuna.pruners.PatientPruner(pruner, 1) if is_wrapped else pruner
    study = optuna.create_study(direction="maximize", pruner=pruner)
    result = dcv.evaluate(Ridge(), X, y_real, trial=(trial := study.ask()), n_jobs=1)
    assert reports_of(trial) == dict(enumerate(result.scores()["r2"]))

    oof = dcv.evaluate(Ridge(), X, y_real, cv="loo", trial=(trial := study.ask()), n_jobs=1).oof()
    blocks = {at + 9: r2_score(y_real[at : at + 10], oof[at : at + 10]) for at in range(0, 60, 10)}
    assert reports_of(trial) == pytest.approx(blocks)


@pytest.mark.slow
def test_pruned_trials_keep_the_workers(X, y_real, tmp_path):
    pruner = optuna.pruners.ThresholdPruner(lower=0.5)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    model = Mean(0.3, log=tmp_path / "fits")
    study.optimize(lambda trial: dcv.evaluate(model, X, y_real, cv=20, trial=trial, n_jobs=2), 3)
    assert {trial.state.name for trial in study.trials} == {"PRUNED"}
    assert len(set(logged_fits(model.log))) <= 2


def test_a_pruned_trial_stops_fitting(X, y_real, tmp_path):
    pruner = optuna.pruners.ThresholdPruner(lower=0.5)
    trial = optuna.create_study(direction="maximize", pruner=pruner).ask()
    with pytest.raises(optuna.TrialPruned, match="after 1 of 10"):
        dcv.evaluate(Mean(0.15, log=tmp_path / "fits"), X, y_real, cv=10, trial=trial, n_jobs=1)
    assert len(logged_fits(tmp_path / "fits")) <= 2


@pytest.mark.slow
def test_trials_in_threads_share_a_cluster_and_are_loaded_together(X, y_real, tmp_path):
    store, log = tmp_path / "trials.dcv", tmp_path / "fits"

    def objective(trial):
        model = Mean(trial.suggest_float("seconds", 0.01, 0.02), log=log)
        return dcv.evaluate(model, X, y_real, trial=trial, store=store, n_jobs=2).best().score

    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.NopPruner())
    study.optimize(objective, n_trials=4, n_jobs=4)
    assert len(logged_fits(log)) == 20
    assert len(set(logged_fits(log))) <= 2
    loaded = (dcv.load(store, trial.user_attrs["dcv_run"]) for trial in study.trials)
    summary = dcv.combine(*loaded).summary()
    expected = {f"trial {trial.number}": trial.params["seconds"] for trial in study.trials}
    assert summary["param_seconds"].to_dict() == expected


def test_what_cannot_be_reported_is_refused(X, y_real):
    with pytest.raises(ValueError, match="race=True"):
        dcv.evaluate([Ridge(), Mean()], X, y_real, trial=optuna.create_study().ask())
    with pytest.raises(ValueError, match="several objectives"):
        dcv.evaluate(
            Ridge(), X, y_real, trial=optuna.create_study(directions=["minimize"] * 2).ask()
        )
    with pytest.raises(TypeError, match="Optuna"):
        dcv.evaluate(Ridge(), X, y_real, trial=3)
