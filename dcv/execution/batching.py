"""Cut the waiting jobs into batches, by how long their fits have taken so far.

A Dask task costs milliseconds, which is more than a quick fit, so fits go out in batches. But with
long batches the last worker finishes well after the others. So the queue measures each strategy's
*pace*, in seconds per piece, and gives out a small share of the remaining time, slowest jobs first.

A strategy has no pace until its first result is back. Until then it gets short batches, sized by
the latest pace of any other, and the batch's time budget makes a worker return the pieces that it
has not reached. On a cluster that it has to itself, a run begins with single pieces.
"""

import heapq
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field

from dcv.fitting.batch import Batch
from dcv.fitting.job import Job, JobResult, Strategy

# A task costs a few milliseconds. Long batches hide that; short ones keep the last workers even.
_SECONDS_PER_TASK = 0.003
_SHORTEST_BATCH = 0.05
_LONGEST_BATCH = 1.0
_TIME_BUDGET_FACTOR = 1.5
_MOST_UNTIMED_PIECES = 64
# A slot's last pieces go in the shortest batches, since no work is left to hide a long one behind.
_LAST_PIECES = 50
# Each round may hold arrays as long as the data, so only so many are drawn from a lazy plan.
_ROWS_AHEAD = 5_000_000
_JOBS_AHEAD = 4096
# A run is near its end when each slot has less work left than this many seconds, or slowest pieces.
_LAST_SECONDS, _LAST_SLOW_PIECES = 2.0, 3
_UNTIMED = (-math.inf,)


@dataclass(order=True)
class _QueuedJob:
    """The splits of a job from position ``start`` on, ordered by ``rank`` and then ``turn``.

    Untimed strategies go first, taking turns. ``BatchQueue._rank`` orders the others.
    """

    rank: tuple[float, ...]
    turn: int
    job: Job = field(compare=False)
    start: int = field(default=0, compare=False)

    @property
    def n_pieces(self) -> int:
        return math.ceil((len(self.job.splits) - self.start) / self.job.strategy.piece_size)


class BatchQueue:
    """A priority queue of jobs, which gives them out in batches."""

    def __init__(self) -> None:
        self._heap: list[_QueuedJob] = []
        self._turns = itertools.count()
        self._pace: dict[Strategy, float] = {}  # seconds per piece
        self._latest_pace = 0.0
        self._pieces: Counter[Strategy] = Counter()
        self.timed_seconds = 0.0
        """Time that one slot would take over the waiting jobs whose pace is known."""
        self.n_pieces = 0
        self._slowest_pace, self._is_near_end = 0.0, True

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def seconds(self) -> float:
        """Estimate the time that one slot would take over all the waiting jobs."""
        untimed = sum(n for strategy, n in self._pieces.items() if strategy not in self._pace)
        return self.timed_seconds + untimed * _LONGEST_BATCH

    def estimate(self, batch: Batch) -> float:
        """Return the seconds that a batch should take, or infinity if part of it is untimed."""
        return sum(job.n_pieces * self._pace.get(job.strategy, math.inf) for job in batch.jobs)

    def wants_more(self, slots: int) -> bool:
        """Return whether there is room for more jobs, within a bound on their memory."""
        jobs = len(self._heap)
        if jobs < 4 * slots:
            return True
        return jobs < min(_JOBS_AHEAD, _ROWS_AHEAD // self._heap[0].job.splits.n_samples)

    def add(self, job: Job) -> None:
        waiting = _QueuedJob(_UNTIMED, next(self._turns), job)
        self._count(job.strategy, waiting.n_pieces)
        heapq.heappush(self._heap, waiting)

    def cancel(self, round: int) -> None:
        for waiting in self._heap:
            if waiting.job.round.number == round:
                self._count(waiting.job.strategy, -waiting.n_pieces)
        self._heap = [waiting for waiting in self._heap if waiting.job.round.number != round]
        heapq.heapify(self._heap)

    def record_time(self, done: JobResult) -> None:
        """Update a strategy's pace to the mean of the old one and this job's."""
        strategy = done.job.strategy
        measured = max(done.seconds, 1e-6) / done.job.n_pieces
        pace = (measured + self._pace.get(strategy, measured)) / 2
        self.timed_seconds += self._pieces[strategy] * (pace - self._pace.get(strategy, 0.0))
        self._pace[strategy] = self._latest_pace = pace

    def next_batch(self, slots: int, threads: int | None, wait: float = 0.0) -> Batch:
        """Remove and return a batch of half a slot's remaining time, and at most a second.

        Batches thus shrink towards the end of a run. Nor does a batch take more than one slot's
        share of the pieces, unless they are too quick to be worth another task. ``wait`` is
        how long the batch will wait for the tasks of others. It then lasts as long itself, so that
        quick fits get their share of a cluster.
        """
        # A batch gains nothing by being shorter than it takes to serve every slot once.
        round_trip = max(slots * _SECONDS_PER_TASK, _SHORTEST_BATCH, wait / 2)
        spare = self.timed_seconds / slots - _LAST_PIECES * (self._pace_of_first() or 0.0)
        seconds = max(min(spare / 2, _LONGEST_BATCH), 2 * round_trip)
        n_untimed = min(max(self.n_pieces // (4 * slots), 1), _MOST_UNTIMED_PIECES)
        guess = self._latest_pace or (0.0 if wait else math.inf)  # a turn is too rare to waste
        fair_share = math.ceil(self.n_pieces / slots)
        jobs: list[Job] = []
        self._choose_order(slots)
        room = 1.0  # each piece fills a share of the batch
        while self._heap:
            pace = self._pace_of_first()
            if pace is None:
                share = min(max(1 / n_untimed, guess / (3 * round_trip)), 1.0)
            else:
                share = max(pace / seconds, min(1 / fair_share, pace / round_trip))
            pieces = int(room / share + 1e-9)
            if jobs and not pieces:
                break
            pieces = min(max(pieces, 1), self._heap[0].n_pieces)
            jobs.append(self._cut_first(pieces))
            room = max(room - pieces * share, 0.0)
        return Batch(jobs, seconds * _TIME_BUDGET_FACTOR, threads)

    def _pace_of_first(self) -> float | None:
        """Return the pace of the first job, after re-ranking any that have just been timed."""
        while (first := self._heap[0]).rank == _UNTIMED and first.job.strategy in self._pace:
            self._slowest_pace = max(self._slowest_pace, self._pace[first.job.strategy])
            first.rank = self._rank(first)
            heapq.heapreplace(self._heap, first)
        return self._pace.get(first.job.strategy)

    def _rank(self, waiting: _QueuedJob) -> tuple[float, ...]:
        """Put the job that is furthest behind first or, near the end of the run, the slowest.

        A round's models then advance together, and can be compared at any moment. Jobs that state
        their cost do not take turns, since each worker would have to set up their solvers again.
        """
        job, pace = waiting.job, self._pace[waiting.job.strategy]
        if self._is_near_end:
            return (-pace,)
        next_split = int(job.splits.numbers[waiting.start]) if job.seconds is None else -1
        return job.round.number, next_split, -pace

    def _choose_order(self, slots: int) -> None:
        """Rank the timed jobs again, if the run has come near its end or has got more work."""
        last_seconds = max(_LAST_SECONDS, _LAST_SLOW_PIECES * self._slowest_pace)
        if self._is_near_end != (self.timed_seconds / slots < last_seconds):
            self._is_near_end = not self._is_near_end
            for waiting in self._heap:
                waiting.rank = waiting.rank if waiting.rank == _UNTIMED else self._rank(waiting)
            heapq.heapify(self._heap)

    def _cut_first(self, pieces: int) -> Job:
        """Remove this many pieces from the first job, and return them as a job."""
        first = heapq.heappop(self._heap)
        start, strategy = first.start, first.job.strategy
        first.start += pieces * strategy.piece_size
        self._count(strategy, -pieces)
        if first.start < len(first.job.splits):
            first.turn = first.turn if strategy in self._pace else next(self._turns)
            first.rank = first.rank if first.rank == _UNTIMED else self._rank(first)
            heapq.heappush(self._heap, first)
        return first.job.part(slice(start, first.start))

    def _count(self, strategy: Strategy, pieces: int) -> None:
        """Add waiting pieces to the totals, or with a negative number take them off."""
        self._pieces[strategy] += pieces
        self.n_pieces += pieces
        self.timed_seconds += pieces * self._pace.get(strategy, 0.0)
