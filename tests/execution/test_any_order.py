"""However batches are cut, ordered, cut short or lost, every fit is counted once."""

import pickle
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from dcv.core.outcome import Failure
from dcv.core.splits import Splits
from dcv.execution.batching import BatchQueue
from dcv.execution.messages import IsolatedReply, LostBatch
from dcv.execution.retries import RetryPolicy
from dcv.execution.settings import Settings
from dcv.fitting.batch import run_batch
from dcv.fitting.job import Job, JobResult, Outputs, RoundPart
from dcv.fitting.refit import Refit
from dcv.fitting.workload import WorkerState
from tests.execution.faulty import failed
from tests.learners import Mean, refit_loop


class Chaos:
    """An executor with the real batching and blaming, whose timing and luck come from a seed.

    Model 0 crashes on split 1. Shortcuts and shared work crash at random.
    """

    def __init__(self, seed, slots, workload):
        self.slots, self._random, self._state = slots, random.Random(seed), WorkerState(workload)
        self._queue, self._in_flight = BatchQueue(), []
        self.add, self.cancel = self._queue.add, self._queue.cancel
        self._policy = RetryPolicy(Settings.read(), None, self.add)

    @property
    def is_busy(self):
        return bool(self._queue or self._policy.retries or self._in_flight)

    @property
    def wants_more(self):
        return self._queue.wants_more(self.slots)

    def advance(self, patience):
        self._in_flight += [self._policy.retries.pop() for _ in list(self._policy.retries)]
        while self._queue and len(self._in_flight) <= self.slots:
            self._in_flight.append(self._policy.request(self._queue.next_batch(self.slots, 1)))
        request = self._in_flight.pop(self._random.randrange(len(self._in_flight)))
        if self._policy.is_given_up(request):
            return self._policy.give_up(request)
        finished = self._policy.receive(request, self._answer(request))
        for done in finished:
            self._queue.record_time(replace(done, seconds=10 ** self._random.uniform(-4, 0)))
        return finished

    def close(self):
        pass

    def _answer(self, request):
        batch = replace(request.batch, seconds=self._random.choice([0, np.inf]))
        pieces = list(batch.pieces())
        if request.n_losses < 3 and self._random.random() < 0.1:
            return LostBatch("Bad luck.")
        if not request.is_isolated:
            is_fatal = any(map(self._crashes, pieces))
            return LostBatch("A crash.") if is_fatal else run_batch(self._state, batch)
        replies = []
        for piece in pieces[: self._random.randint(1, len(pieces))]:
            if self._crashes(piece):
                return IsolatedReply(replies, Failure(0, "crash", "A crash."))
            replies += map(pickle.dumps, run_batch(self._state, replace(batch, jobs=[piece])))
        return IsolatedReply(replies)

    def _crashes(self, piece):
        if isinstance(piece.strategy, Refit):
            return (piece.strategy.model, piece.splits.numbers[0]) == (0, 1)
        return self._random.random() < 0.1


def sgd(alpha):
    return SGDRegressor(alpha=alpha, max_iter=2, tol=None, shuffle=False)  # row order matters


MODELS = {
    "crashing": Mean(),
    "a": make_pipeline(StandardScaler(), sgd(0.1)),
    "b": make_pipeline(StandardScaler(), sgd(0.2)),
    "ridge": Ridge(),
}
seeds, counts = st.integers(0, 999), st.integers(2, 12)
splitters = st.one_of(
    st.builds(ms.RepeatedKFold, n_splits=counts, n_repeats=st.just(2), random_state=seeds),
    st.builds(ms.ShuffleSplit, counts, train_size=counts, test_size=counts, random_state=seeds),
    st.builds(ms.TimeSeriesSplit, counts),
    st.builds(ms.LeaveOneOut),
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@settings(max_examples=25)
@given(splitters, st.sampled_from([1, 2, 5, 64]), seeds)
def test_predictions_equal_a_plain_loop(splitter, slots, seed):
    X, y = np.random.default_rng(seed).normal(size=(2, 30, 1))
    y, splits = y.ravel(), list(splitter.split(X))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dcv.execution.dispatch.InProcessExecutor", partial(Chaos, seed, slots))
        result = dcv.evaluate(MODELS, X, y, cv=splitter, n_jobs=1, scoring="neg_mean_squared_error")
    assert failed(result) == {("crashing", 1): "crash"}
    table = result.predictions().dropna(subset="prediction")
    for name, model in MODELS.items():
        sound = splits[:1] + splits[2:] if name == "crashing" else splits
        rows = table[table.model == name]
        np.testing.assert_array_equal(rows["sample"], np.concatenate([test for _, test in sound]))
        np.testing.assert_allclose(rows.prediction, refit_loop(model, X, y, sound), atol=1e-10)


def batch_sizes(n_fits, seconds_per_fit, slots, wait=0.0):
    backlog, sizes = BatchQueue(), []
    splits = Splits.leave_one_label_out(np.arange(n_fits))
    job = Job(Refit(0), RoundPart(0, splits, Outputs()))
    backlog.add(job)
    backlog.record_time(JobResult(job, (), seconds=n_fits * seconds_per_fit))
    while backlog:
        sizes.append(sum(len(job.splits) for job in backlog.next_batch(slots, 1, wait).jobs))
    assert sum(sizes) == n_fits
    return sizes


def test_batches_last_a_second_and_shrink_to_50_ms_at_the_end():
    sizes = batch_sizes(10_000, 0.01, slots=2)
    assert (sizes[0], sizes[-2:]) == (100, [6, 5])
    assert sizes == sorted(sizes, reverse=True)


def test_a_batch_lasts_as_long_as_it_waits_for_others():
    assert batch_sizes(200, 0.1, slots=8)[0] == 1
    assert batch_sizes(200, 0.1, slots=8, wait=2.0)[0] == 20


def test_slow_fits_travel_alone():
    assert batch_sizes(10, 5.0, slots=2) == [1] * 10


def test_on_a_thousand_slots_no_batch_is_so_short_as_to_flood_the_scheduler():
    assert min(batch_sizes(100_000, 0.1, slots=1000)[:-1]) >= 30
