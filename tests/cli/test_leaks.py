"""Columns that would flatter the scores are refused, and honest ones that look like them run."""

import numpy as np
import pandas as pd
import pytest


@pytest.mark.slow
def test_row_ids_are_left_out(birds, run):
    birds.assign(id=range(60), tag=[f"b{at}" for at in range(60)]).to_csv("more.csv", index=False)
    ended = run("more.csv")
    assert "'id' is left out as a row id" in ended.err
    assert ended.scores == run("birds.csv").scores
    assert list(run("more.csv", "--trust", "id").json["columns"])[-1] == "id"


@pytest.mark.parametrize(
    ("make", "target", "cause"),
    [
        (lambda t: range(60), "kind", "a row id, and the file's order gives the target away"),
        (lambda t: t.kind.str[0], "kind", "a copy of the target"),
        (lambda t: np.log(t.mass), "mass", "a copy of the target"),
    ],
)
def test_a_column_that_may_leak_is_refused_unless_trusted(birds, run, make, target, cause):
    birds.assign(n=make(birds)).to_csv("more.csv", index=False)
    assert f"'n' looks like {cause}" in run("more.csv", target=target).mistake
    assert "n" in run("more.csv", "--trust", "n", target=target, models="baseline").json["columns"]


def test_a_count_that_says_nothing_of_the_target_is_a_feature(numbers, run):
    numbers.assign(n=range(60)).to_csv("more.csv", index=False)
    ended = run("more.csv", target="y")
    assert ("warning" in ended.err, list(ended.json["columns"])) == (False, ["a", "b", "c", "n"])


@pytest.mark.parametrize("target", ["ill", "level"])
@pytest.mark.slow
def test_columns_like_subject_ids_are_refused_until_they_are_grouped(run, target):
    random, who = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    level = random.normal(size=40)[who]
    columns = {
        "who": [f"P{at}" for at in who],
        "chart": random.permutation(40)[who],
        "store_id": random.integers(0, 40, 160),
        "visit": np.arange(160) // 2,
        "town": random.choice(list("abcdefghijklmno"), 160),
        "age": random.integers(20, 60, 160),
        "grade": (5 * level).round(),
        target: level > 0 if target == "ill" else level,
    }
    pd.DataFrame(columns).sample(frac=1, random_state=0).to_csv("visits.csv", index=False)

    def named(*flags):
        said = run("visits.csv", *flags, target=target, models="baseline").err
        return [name for name in columns if f"pass --group {name!r}" in said]

    assert "pass --group 'who'" in run("visits.csv", target=target).mistake
    assert named("--trust", "who") == ["chart"]
    assert named("--trust", "who,chart,visit") == named("--group", "who") == []
    assert named("--group", "visit") == ["who", "chart"]
    assert named("--cv", "time:3") == []


RANDOM = np.random.default_rng(0)
COUNT, PRODUCT, NOISE = np.arange(1, 61), RANDOM.integers(0, 12, 60), RANDOM.normal(size=60)
HONEST = {
    "settings in triplicate": (
        np.repeat(np.arange(20), 3),
        np.repeat(np.arange(20), 3) + NOISE / 3,
    ),
    "products": (np.array(list("abcdefghijkl"))[PRODUCT], 10 * np.sin(PRODUCT) + NOISE / 9),
    "numbered types": ([f"type {at}" for at in PRODUCT], PRODUCT % 3),
    "a dose": (COUNT, 2 * COUNT + 5 * NOISE),
    "a dose that kills": (COUNT, COUNT + 8 * NOISE > 30),
}


@pytest.mark.parametrize("case", HONEST)
def test_an_honest_predictor_runs_without_a_word(command, run, case):
    pd.DataFrame(dict(zip("xy", HONEST[case], strict=True))).to_csv("t.csv", index=False)
    ended = run("t.csv", target="y", models="baseline")
    assert (ended.code, "'x'" in ended.err) == (0, False)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_id_of_whole_numbers_is_no_quantity(command, run, suffix):
    table = pd.DataFrame({"store_id": PRODUCT, "y": 10 * np.sin(5 * PRODUCT) + NOISE / 9})
    getattr(table, f"to_{suffix}")(f"t.{suffix}", index=False)
    ended = run(f"t.{suffix}", "--trust", "store_id", target="y", models="baseline")
    assert ended.json["columns"] == {"store_id": "category"}
