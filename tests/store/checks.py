"""What the store's tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal

from dcv.results.result import contents_of

ROOT = Path(__file__).parents[2]


def computed(result):
    """For each model, how many splits were not restored."""
    return (result.work["fitted"] + result.work["shortcut"]).tolist()


def assert_same(a, b):
    if isinstance(a, list):
        for ours, theirs in zip(a, b, strict=True):
            assert_same(ours, theirs)
    elif isinstance(a, pd.DataFrame):
        assert_frame_equal(a, b, check_exact=True)
    elif isinstance(a, pd.Series):
        pd.testing.assert_series_equal(a, b, check_exact=True)
    else:
        np.testing.assert_array_equal(a, b, strict=True)


def assert_same_numbers(a, b):
    """All that a result says, other than how it was come by."""
    assert a.models == b.models
    for table in (lambda r: r.scores(), lambda r: r.predictions(), lambda r: r.summary()):
        assert_same(table(a), table(b))
    assert_same(*(r.failures.drop(columns=["traceback", "worker"]) for r in (a, b)))
    for name, record in contents_of(a).records.items():
        other = contents_of(b).records[name]
        assert (set(record.responses), set(record.new)) == (set(other.responses), set(other.new))
        for method in record.responses:
            assert_same(a.oof(name, method), b.oof(name, method))
        for method in record.new:
            assert_same(a.new(name, method), b.new(name, method))
        if record.extracts or other.extracts:
            assert_same(a.extracted(name), b.extracted(name))


def assert_same_result(loaded, live):
    assert_same_numbers(live, loaded)
    assert_same(loaded.work, live.work)
    assert_same(loaded.failures, live.failures)


def python(*arguments, **variables):
    """Another interpreter, which finds dcv and the tests' estimators."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment | variables, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output
