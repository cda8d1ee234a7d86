"""A driver whose fits wait at a gate, so that a test knows that a fault falls mid-run."""

import os
import sys
import time
from contextlib import chdir
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor

import dcv

N_SPLITS = 40


class GatedForest(RandomForestRegressor):
    """Notes each fit in the working directory, and waits while a file there says so."""

    def fit(self, X, y):
        with Path("fits").open("a") as fits:
            fits.write(f"{os.getpid()}\n")
        while Path("gate").exists():
            time.sleep(0.05)
        return super().fit(X, y)


def call(function, **place):
    X, y = load_diabetes(return_X_y=True)
    return function(GatedForest(n_estimators=3), X, y, cv=N_SPLITS, random_state=0, **place)


def predictions(**place):
    return call(dcv.evaluate, **place).predictions()


def assert_same_as_in_process(drivers_directory, scratch):
    with chdir(scratch):
        expected = predictions(n_jobs=1)
    found = pd.read_pickle(drivers_directory / "predictions.pickle")
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


if __name__ == "__main__":
    address = os.environ["DASK_SCHEDULER_ADDRESS"]
    if sys.argv[1:] == ["submit"]:
        running = call(dcv.submit, client=address, run_name="night")
        Path("submitted").touch()
        running.result()
    elif sys.argv[1:] == ["attach"]:
        dcv.attach(address, "night").result().predictions().to_pickle("predictions.pickle")
    else:
        predictions(client=address).to_pickle("predictions.pickle")
