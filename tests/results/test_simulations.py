"""Short runs of the simulations in benchmarks/coverage.py, with room for their noise."""

import pytest

from benchmarks import coverage
from benchmarks._worlds import World

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("world", "metrics"),
    [
        (World(False), {"5-fold": [coverage.MSE], "leave-one-out": [coverage.MSE, "r2"]}),
        (World(True, "grouped"), {name: ["accuracy"] for name in coverage.OF_GROUPS}),
    ],
    ids=["regression", "grouped classification"],
)
def test_intervals_cover_the_true_risk(world, metrics):
    shares = {row.work: row.value for row in coverage.coverage(world, metrics, 50)}
    assert min(shares.values()) >= 0.88, shares


@pytest.mark.parametrize(("n_models", "count"), [(2, 100), (20, 30)])
def test_equal_models_are_seldom_told_apart(n_models, count):
    (row,) = coverage.false_rejections(World(True, signal=0), ["5-fold"], n_models, count)
    assert row.value <= 0.07


def test_the_best_of_noise_is_corrected_to_chance():
    distance, covered = coverage.selection(20)
    assert distance.value < 0.03 and covered.value >= 0.9
    assert float(distance.detail.split()[-1]) > 0.58
