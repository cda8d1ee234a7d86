"""The models of a round advance together, so that a run can be judged before its end."""

import numpy as np
import pytest

import dcv
from dcv.core.splits import Splits
from dcv.execution.batching import BatchQueue
from dcv.fitting.job import Job, JobResult, Outputs, RoundPart
from dcv.fitting.refit import Refit
from tests.learners import Mean
from tests.submitting import held
from tests.submitting.held import interrupt_after


def order_of_fits(paces, n_splits, slots):
    """Each (model, split) in the order in which a queue gives it out, once all are timed."""
    splits = Splits.leave_one_label_out(np.arange(n_splits))
    queue, order = BatchQueue(), []
    for model, pace in enumerate(paces):
        queue.add(job := Job(Refit(model), RoundPart(0, splits, Outputs())))
        queue.record_time(JobResult(job, (), seconds=pace * n_splits))
    while queue:
        jobs = queue.next_batch(slots, 1).jobs
        order += [(job.strategy.model, split) for job in jobs for split in job.splits.numbers]
    return order


def test_a_queue_goes_split_by_split_and_ends_with_the_quick_fits():
    order = order_of_fits([2.0, 30.0, 5.0], n_splits=100, slots=4)
    assert order[:240] == [(model, split) for split in range(80) for model in (1, 2, 0)]
    assert [model for model, _ in order[-5:]] == [0] * 5
    assert len(set(order)) == len(order) == 300


def test_a_slow_model_that_would_end_the_run_late_goes_first():
    order = order_of_fits([0.1] * 30 + [10.0], n_splits=10, slots=16)
    assert [model for model, _ in order[:10]] == [30] * 10


def test_models_take_turns_in_this_process(monkeypatch):
    monkeypatch.setattr("dcv.execution.executor._SECONDS_BETWEEN_REPORTS", 0)
    models = {f"model {number}": Mean() for number in range(10)}
    with pytest.raises(KeyboardInterrupt) as caught:
        dcv.evaluate(models, held.X, held.Y, extract=interrupt_after(20), n_jobs=1, **held.CALL)
    assert caught.value.result.work["fitted"].tolist() == [2] * 10
