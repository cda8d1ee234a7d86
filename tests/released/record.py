"""Records a release: its interface, its pickles and a store, and what they answered.

Run ``python -m tests.released.record`` on the commit that is released. It writes a directory named
after the version. That directory is never written again, and every later release is tested on it.
"""

import json
import pickle
import platform
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

import dcv
from tests.released import interface
from tests.released.cases import CASES, STORED_RUNS, plain

LIBRARIES = ("lightgbm", "numpy", "pandas", "pyarrow", "sklearn", "xgboost")


def write_json(path, entries):
    """Writes an entry to a line."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def without_paths(pickled):
    """Hides the checkout's place in tracebacks. A string in a pickle must keep its length."""
    checkout = bytes(Path(dcv.__file__).parents[1])
    return pickled.replace(checkout, b".".ljust(len(checkout), b"/"))


def record_store(directory):
    store = directory / "runs.dcv"
    for name, (make, _) in STORED_RUNS.items():
        make(store=store, run_name=name)
    answers = {name: plain(read(dcv.load(store, name))) for name, (_, read) in STORED_RUNS.items()}
    write_json(directory / "runs.json", answers)


def record(directory):
    directory.mkdir()
    answers = {}
    for name, (make, read) in CASES.items():
        np.random.seed(0)
        value = make()
        # Reading comes first, so that whatever it caches is in the pickle too.
        answers[name] = plain(read(value))
        (directory / f"{name}.pkl").write_bytes(without_paths(pickle.dumps(value)))
    record_store(directory)
    versions = {name: import_module(name).__version__ for name in LIBRARIES}
    write_json(directory / "versions.json", {"python": platform.python_version()} | versions)
    write_json(directory / "answers.json", answers)
    write_json(directory / "signatures.json", interface.signatures())
    write_json(directory / "commands.json", interface.commands())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record(Path(__file__).with_name(dcv.__version__))
