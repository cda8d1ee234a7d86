"""Runs one round of some models, with shared work or by the plain refit loop."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from math import inf
from unittest.mock import patch

import numpy as np
from sklearn.model_selection import KFold

from dcv.core.dataset import Dataset
from dcv.core.model import Model, Params, shared_task
from dcv.core.notes import Note
from dcv.core.outcome import Origin
from dcv.core.splits import Splits
from dcv.fitting.batch import Batch, run_batch
from dcv.fitting.job import Job, Outputs, RoundPart
from dcv.fitting.refit import Refit
from dcv.fitting.workload import WorkerState, Workload
from dcv.scoring.metric import parse_scoring
from dcv.shortcuts.base import Path
from dcv.shortcuts.models import iterations
from dcv.shortcuts.plan.sharing import fitting_jobs
from dcv.shortcuts.registry import covered_types

RESPONSES = Outputs(responses=True)
# Those whose only exact path is over max_iter derive nothing from a few iterations.
WITH_PATHS = [kind for kind in covered_types(Path) if kind not in iterations.PATHS[0].estimators]


@dataclass
class Run:
    outcomes: list
    warnings: set
    notes: set
    messages: list

    def of(self, model):
        return [outcome for outcome in self.outcomes if outcome.model == model]

    @property
    def n_derived(self):
        return sum(len(o.splits) for o in self.outcomes if o.origin == Origin.SHORTCUT)

    @property
    def failures(self):
        return sorted(
            (outcome.model, failure.split, failure.kind, failure.in_fit, failure.message)
            for outcome in self.outcomes
            for failure in outcome.failures
        )


class Case:
    def __init__(
        self, estimators, X, y, outputs=RESPONSES, *, cv=3, params=None, scoring=None, **extras
    ):
        self.level = extras.pop("level", "exact")
        data = Dataset.of(X, y, shared_task(estimators), X_new=extras.pop("X_new", None))
        each = params if isinstance(params, list) else [params] * len(estimators)
        models = tuple(
            Model(str(index), estimator, Params.of(given, data.n_samples))
            for index, (estimator, given) in enumerate(zip(estimators, each, strict=True))
        )
        self.workload = Workload(data, models, 7, parse_scoring(scoring), **extras)
        splits = Splits.of(KFold(cv).split(X), data.n_samples) if isinstance(cv, int) else cv
        self.round = RoundPart(0, splits, outputs)

    def jobs(self, slots=1):
        return self._planned(slots)[0]

    def _planned(self, slots):
        models = range(len(self.workload.models))
        return fitting_jobs(self.workload, self.round, models, slots, self.level)

    def shared(self, slots=1):
        return self._run(*self._planned(slots))

    def separate(self):
        models = range(len(self.workload.models))
        return self._run([Job(Refit(model), self.round) for model in models], {})

    def checked(self, slots=1):
        """The shared run, which has given all that separate fits give."""
        shared = self.shared(slots)
        self.assert_equal(shared, self.separate())
        return shared

    def assert_equal(self, shared, separate):
        assert shared.failures == separate.failures
        assert shared.warnings == separate.warnings
        found, expected = self._values(shared), self._values(separate)
        assert found.keys() == expected.keys()
        # Small predictions from a huge target carry the target's rounding, in any fit.
        target = self.workload.data.target
        least = 1e-2 + (1e-6 * np.abs(target.values).max() if target.task == "regression" else 0)
        for key, value in expected.items():
            _assert_equal_up_to_rounding(found[key], value, least, key)

    def _run(self, jobs, notes):
        replies = run_batch(WorkerState(self.workload), Batch(jobs, inf))
        return Run(
            [outcome for reply in replies for outcome in reply.outcomes],
            {caught.kind[:2] for reply in replies for caught in reply.warnings},
            {Note.of(reasons).text for reasons in notes.values()} or {""},
            [message for reply in replies for message in reply.messages],
        )

    def _values(self, run):
        parts, new = {}, {}
        for outcome in run.outcomes:
            ends = np.cumsum(self.round.splits.numbered(outcome.splits).tests.sizes)
            by_split = {name: np.split(r, ends[:-1]) for name, r in outcome.responses.items()}
            by_split |= {("test", name): scores for name, scores in outcome.scores.items()}
            by_split |= {("train", name): scores for name, scores in outcome.train_scores.items()}
            for name in outcome.extracts[0] if outcome.extracts else ():
                by_split["extract", name] = [extract[name] for extract in outcome.extracts]
            for name, values in by_split.items():
                for split, value in zip(outcome.splits, values, strict=True):
                    assert (outcome.model, split, name) not in parts
                    parts[outcome.model, split, name] = np.asarray(value)
            for name, tally in outcome.new.items():
                new[outcome.model, name] = new.get((outcome.model, name), 0) + tally.total
        return parts | new


def _assert_equal_up_to_rounding(found, expected, least_scale, key):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), key
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, err_msg=str(key))
        return
    # Each number is judged by its own size or a typical one, so an extreme row hides no other.
    scale = max(np.median(np.nan_to_num(np.abs(expected), posinf=0)), least_scale)
    tolerance = 1e-8 if expected.dtype == np.float64 else 1e-5
    np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=str(key))


@contextmanager
def counting(kind, method="fit"):
    """Counts the calls of a method of a class, under the key "calls"."""
    counter, original = Counter(), getattr(kind, method)

    @wraps(original)
    def counted(*args, **kwargs):
        counter["calls"] += 1
        return original(*args, **kwargs)

    with patch.object(kind, method, counted):
        yield counter


def regression(rows=60, columns=5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows)


def classification(rows=60, columns=5, classes=3):
    X, y = regression(rows, columns)
    codes = np.argsort(np.argsort(y)) * classes // rows
    return X, np.array(["ant", "beetle", "cicada"])[codes]
