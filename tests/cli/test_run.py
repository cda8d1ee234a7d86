import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dcv
from tests.clusters import ROOT

FOLDS = KFold(3, shuffle=True, random_state=0)
STRATIFIED = StratifiedKFold(3, shuffle=True, random_state=0)
RIDGE = make_pipeline(StandardScaler(), Ridge())


@pytest.mark.parametrize(
    ("form", "cv"),
    [
        ("3", FOLDS),
        ("3x2", RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)),
        ("shuffle:4:0.3", ShuffleSplit(4, test_size=0.3, random_state=0)),
        ("time:3", TimeSeriesSplit(3)),
    ],
)
def test_scores_equal_those_of_scikit_learn(numbers, run, form, cv):
    expected = cross_val_score(RIDGE, numbers[["a", "b", "c"]], numbers.y, cv=cv).mean()
    assert run("numbers.csv", "--cv", form, target="y").scores["ridge"] == pytest.approx(expected)


def test_columns_are_prepared_inside_each_fold(birds, run):
    run("birds.csv", "--drop", "kind,seen", "--oof", "oof.csv", target="mass")
    filled = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (filled, ["wing"]), (OneHotEncoder(handle_unknown="ignore"), ["site"])
    )
    expected = cross_val_predict(make_pipeline(columns, Ridge()), birds, birds.mass, cv=FOLDS)
    np.testing.assert_allclose(pd.read_csv("oof.csv").ridge, expected)


@pytest.mark.slow
def test_leave_one_out_on_plain_numbers_takes_shortcuts_and_equals_refitting(numbers, run):
    flags, models = ["numbers.csv", "--cv", "loo"], "baseline,linear,ridge,knn"
    found = run(*flags, "--oof", "oof.csv", models=models, target="y").json
    assert [row["shortcut"] for row in found["models"]] == [60] * 4
    found = run(*flags, "--shortcuts", "off", models="baseline", target="y").json
    assert found["models"][0]["shortcut"] == 0
    expected = cross_val_predict(RIDGE, numbers[["a", "b", "c"]], numbers.y, cv=LeaveOneOut())
    np.testing.assert_allclose(pd.read_csv("oof.csv").ridge, expected)


@pytest.mark.slow
def test_the_default_models_are_ranked_with_intervals(birds, command):
    found = command("run", "birds.csv", "--target", "mass", "--cv", 2, "--jobs", 1, "--json").json
    rows = found["models"]
    assert {row["model"] for row in rows} == {"baseline", "linear", "knn", "forest", "boosting"}
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert all(row["low"] <= row["score"] <= row["high"] for row in rows)
    assert found["best"]["model"] == rows[0]["model"] != "baseline"


def test_the_keys_of_the_json_are_those_promised(numbers, run):
    found = run("numbers.csv", "--stack", models="ridge,tree", target="y").json
    promised = "file rows rows_without_target target task classes columns cv seed metric positive"
    assert set(found) >= {*promised.split(), "splits", "models", "best", "stack"}
    promised = "model score low high difference p_value distinguishable method splits failed note"
    assert set(found["models"][0]) >= {*promised.split(), "shortcut", "scores"}
    assert set(found["best"]) >= {"model", "score", "low", "high"}
    assert set(found["stack"]) >= {"weights", "splits", "models"}


def test_the_text_states_what_was_inferred(birds, command):
    ended = command("run", "birds.csv", "--target", "KIND", "--models", "ridge", "--jobs", 1)
    assert ended.err == ""
    assert ended.out.splitlines()[:7] == [
        "file        birds.csv: 60 rows",
        "task        classification of 'kind' into finch, robin, wren",
        "numbers     wing, mass",
        "categories  site",
        "dates       seen",
        "splits      5 folds, stratified, shuffled with seed 0",
        "metric      accuracy",
    ]


def test_the_seed_fixes_the_result(numbers, run):
    scores = [run("numbers.csv", "--seed", s, models="tree", target="y").scores for s in (1, 1, 2)]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize(
    ("values", "flags", "classes"),
    [
        ([0, 1, 2], [], [0, 1, 2]),
        ([0, 1, 2], ["--task", "regression"], None),
        ([0.5, 1.5], [], ["0.5", "1.5"]),
        ([True, False], [], ["False", "True"]),
        (["None", "Mild"], [], ["Mild", "None"]),
        (["1", "2", "3a"], ["--task", "classification"], ["1", "2", "3a"]),
        (list(range(30)), [], None),
    ],
)
def test_the_task_follows_from_the_target(numbers, run, values, flags, classes):
    numbers.assign(y=np.resize(values, 60)).to_csv("other.csv", index=False)
    assert run("other.csv", *flags, target="y").json["classes"] == classes


def test_free_text_and_seasons_are_learnt_from(command, run):
    days = pd.date_range("2020-01-01", periods=120, freq="5D")
    mood = np.random.default_rng(0).choice(["good", "bad"], 120)
    remarks = [f"visit number {at} was {word}" for at, word in enumerate(mood)]
    y = (mood == "good") + 2.0 * (days.day_of_week >= 5)
    pd.DataFrame({"day": days, "remark": remarks, "y": y}).to_csv("visits.csv", index=False)
    ended = run("visits.csv", "--task", "regression", target="y")
    assert ended.json["columns"] == {"day": "date", "remark": "text"}
    assert ended.scores["ridge"] > 0.9


@pytest.mark.parametrize("form", ["3", "3x2", "loo", "shuffle:4"])
def test_a_group_is_never_on_both_sides(command, run, form):
    """Each patient has one label and one telltale value, so only a leak can score well."""
    random, patient = np.random.default_rng(0), np.repeat(np.arange(24), 4)
    table = pd.DataFrame({"patient": patient, "x": patient + random.normal(0, 0.01, 96)})
    table.assign(kind=patient % 2).to_csv("visits.csv", index=False)
    assert "pass --group 'patient'" in run("visits.csv", "--drop", "patient").mistake
    leaky = run("visits.csv", "--drop", "patient", "--trust", "patient", models="tree")
    grouped = run("visits.csv", "--group", "patient", "--cv", form, models="tree")
    assert list(grouped.json["columns"]) == ["x"]
    assert grouped.scores["tree"] < 0.5 < 0.8 < leaky.scores["tree"]


def test_folds_in_time_follow_a_column_and_keep_ties_together(numbers, run):
    day = np.random.default_rng(0).permutation(np.repeat(np.arange(4), [10, 20, 5, 25]))
    numbers.assign(day=day).to_csv("days.csv", index=False)
    run("days.csv", "--cv", "time:3:day", "--oof", "oof.csv", models="baseline", target="y")
    expected = [numbers.y[day < today].mean() for today in day]
    np.testing.assert_allclose(pd.read_csv("oof.csv").baseline, expected)


def test_a_metric_of_one_class_is_told_which(numbers, run):
    X, y = numbers[["a", "b", "c"]], np.where(numbers.y > 1, "fraud", "ok")
    X.assign(kind=y).to_csv("cards.csv", index=False)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    for flags, positive in (([], "ok"), (["--positive", "fraud"], "fraud")):
        found = run("cards.csv", "--scoring", "roc_auc,recall", *flags, models="linear").json
        recall = make_scorer(recall_score, pos_label=positive)
        expected = cross_val_score(model, X, y, cv=STRATIFIED, scoring=recall).mean()
        assert (found["metric"], found["positive"]) == ("roc_auc", positive)
        assert found["models"][0]["scores"]["recall"] == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["f1", "average_precision", "neg_brier_score"])
def test_named_classes_get_the_intervals_of_zeros_and_ones(numbers, run, metric):
    X, flags = numbers[["a", "b", "c"]], ["--cv", "shuffle:1:0.5", "--scoring", metric]
    X.assign(kind=np.where(numbers.y > 1, "fraud", "ok")).to_csv("cards.csv", index=False)
    X.assign(kind=np.where(numbers.y > 1, 1, 2)).to_csv("coded.csv", index=False)

    def figures(ended):
        return [ended.json["models"][0][key] for key in ("score", "low", "high")]

    stored = [*flags, "--store", "runs.dcv"]
    run("cards.csv", *stored, "--positive", "ok", models="knn")  # whose scores must not be reused
    named = figures(run("cards.csv", *stored, "--positive", "fraud", models="knn"))
    assert named == pytest.approx(figures(run("coded.csv", *flags, "--positive", 1, models="knn")))
    assert dcv.load("runs.dcv").summary().loc["knn", ["score", "low", "high"]].tolist() == named


def test_the_stack_is_the_assessed_one(numbers, run):
    ended = run("numbers.csv", "--stack", models="linear,ridge", target="y")
    models = {"linear": make_pipeline(StandardScaler(), LinearRegression()), "ridge": RIDGE}
    result = dcv.evaluate(models, numbers[["a", "b", "c"]], numbers.y, cv=FOLDS, n_jobs=1)
    assert ended.scores == pytest.approx(dcv.assess_stack(result).summary().score.to_dict())
    assert ended.json["stack"]["weights"] == pytest.approx(dcv.stack(result).weights_.to_dict())


@pytest.mark.slow
def test_a_stack_under_leave_one_out_is_shown_on_its_own_splits(numbers, run, command):
    flags = ["numbers.csv", "--cv", "loo", "--stack"]
    found = run(*flags, models="ridge,knn", target="y").json
    assert {r["model"]: r["splits"] for r in found["models"]} == {
        "ridge": 60,
        "knn": 60,
        "stack": 10,
    }
    assert [row["splits"] for row in found["stack"]["models"]] == [10, 10, 10]
    text = command("run", *flags, "--target", "y", "--models", "ridge,knn", "--jobs", 1).out
    assert "assessed on 10 folds" in text and "Stack: held-out r2" in text


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_oof_has_a_row_for_each_row_of_the_file(numbers, run, suffix):
    table = numbers.assign(y=(numbers.y > 0).astype("Int64"))
    table.loc[[0, 17, 59], "y"] = pd.NA
    table.to_csv("gaps.csv", index=False)
    ended = run("gaps.csv", "--stack", "--oof", f"oof.{suffix}", models="linear,tree", target="y")
    assert "3 rows without a target (data row 1, 18, 60)" in ended.err
    oof = {"csv": pd.read_csv, "tsv": pd.read_table, "parquet": pd.read_parquet}[suffix](
        f"oof.{suffix}"
    )
    assert list(oof)[:5] == ["row", "truth", "linear", "linear:0", "linear:1"]
    assert oof.row.tolist() == list(range(1, 61))
    assert oof["stack"].isna().tolist() == table.y.isna().tolist()
    kept, model = table.dropna(), make_pipeline(StandardScaler(), LogisticRegression())
    X, y = kept[["a", "b", "c"]], kept.y.astype(int)
    expected = cross_val_predict(model, X, y, cv=STRATIFIED, method="predict_proba")
    np.testing.assert_allclose(oof["linear:1"][kept.index], expected[:, 1])


@pytest.mark.slow
def test_the_report_numbers_rows_as_the_file_does(numbers, run):
    numbers.loc[[0, 1, 56], "y"] = [np.nan, np.nan, 1000]
    numbers.rename(columns={"y": "<b>y"}).to_csv("odd.csv", index=False)
    run("odd.csv", "--report", "report.html", target="<b>y")
    page = Path("report.html").read_text(encoding="utf-8")
    assert re.search(r"Data row.*?>57<", page, re.DOTALL)
    assert "<b>y" not in page and "&lt;b&gt;y" in page


def test_labels_stay_text_in_a_spreadsheet(birds, run):
    labels = {"finch": "=1+1", "robin": "-3", "wren": "a;@b"}
    birds.assign(kind=birds.kind.map(labels)).to_csv("odd.csv", index=False)
    run("odd.csv", "--oof", "oof.csv")
    text = Path("oof.csv").read_text()
    assert {row["truth"] for row in csv.DictReader(text.splitlines())} == {"'=1+1", "-3", "a;@b"}
    assert ",a;@b" not in text


@pytest.mark.slow
def test_a_cluster_gives_the_same_scores(birds, run, remote):
    there = run("birds.csv", "--jobs", -1, "--scheduler", remote, models="ridge,tree")
    assert there.scores == pytest.approx(run("birds.csv", models="ridge,tree").scores)


def test_help_imports_no_numerical_library():
    code = "import sys, dcv.cli; dcv.cli.main(['run', '--help']); print(*sys.modules)"
    ended = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "--target COLUMN" in ended.stdout
    assert not {"numpy", "pandas", "sklearn", "dask", "duckdb"} & set(ended.stdout.split())


@pytest.mark.parametrize(("flags", "label"), [([], "wren"), (["--positive", "robin"], "robin")])
@pytest.mark.slow
def test_the_report_names_the_positive_class(birds, run, flags, label):
    birds[20:].to_csv("two.csv", index=False)
    run("two.csv", "--scoring", "roc_auc,recall,f1", "--report", "two.html", *flags)
    with Path("two.html").open(encoding="utf-8") as page:
        assert f"Positive class of recall and f1: {label}" in page.read()
