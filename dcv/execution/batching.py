"""Cutting the jobs that wait into batches, by how long their fits have taken so far."""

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
_OVERRUN = 1.5
_LARGEST_PROBE = 64
# Each round may hold arrays as long as the data, so only so many are drawn from a lazy plan.
_ROWS_AHEAD = 5_000_000
_JOBS_AHEAD = 4096


@dataclass(order=True)
class _QueuedJob:
    """This is the rest of a job. Untimed strategies go first, in turn, and then the slowest."""

    rank: float
    turn: int
    job: Job = field(compare=False)
    start: int = field(default=0, compare=False)

    @property
    def pieces(self) -> int:
        return math.ceil((len(self.job.splits) - self.start) / self.job.strategy.piece_size)


class BatchQueue:
    """The queue takes jobs, learns their pace from those that finish, and gives out batches."""

    def __init__(self) -> None:
        self._heap: list[_QueuedJob] = []
        self._turns = itertools.count()
        self._pace: dict[Strategy, float] = {}  # seconds per piece
        self._pieces: Counter[Strategy] = Counter()
        self.timed_seconds = 0.0
        """One slot would take this long over the waiting jobs whose pace is known."""
        self.n_pieces = 0

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def seconds(self) -> float:
        """Estimate how long one slot would take over all that waits."""
        untimed = sum(n for strategy, n in self._pieces.items() if strategy not in self._pace)
        return self.timed_seconds + untimed * _LONGEST_BATCH

    def estimate(self, batch: Batch) -> float:
        """Return the seconds that a batch should take, or infinity if part of it is untimed."""
        return sum(job.n_pieces * self._pace.get(job.strategy, math.inf) for job in batch.jobs)

    def wants_more(self, slots: int) -> bool:
        jobs = len(self._heap)
        if jobs < 4 * slots:
            return True
        return jobs < min(_JOBS_AHEAD, _ROWS_AHEAD // self._heap[0].job.splits.n_samples)

    def add(self, job: Job) -> None:
        waiting = _QueuedJob(-math.inf, next(self._turns), job)
        self._count(job.strategy, waiting.pieces)
        heapq.heappush(self._heap, waiting)

    def cancel(self, round: int) -> None:
        for waiting in self._heap:
            if waiting.job.round.number == round:
                self._count(waiting.job.strategy, -waiting.pieces)
        self._heap = [waiting for waiting in self._heap if waiting.job.round.number != round]
        heapq.heapify(self._heap)

    def learn(self, done: JobResult) -> None:
        """Take a finished job's time as the pace of its strategy, with half the weight."""
        strategy = done.job.strategy
        measured = max(done.seconds, 1e-6) / done.job.n_pieces
        pace = (measured + self._pace.get(strategy, measured)) / 2
        self.timed_seconds += self._pieces[strategy] * (pace - self._pace.get(strategy, 0.0))
        self._pace[strategy] = pace

    def next_batch(self, slots: int, threads: int | None) -> Batch:
        """Take a small share of what is left, so that batches shrink as the end comes near."""
        # A batch gains nothing by being shorter than it takes to serve every slot once.
        lap = max(slots * _SECONDS_PER_TASK, _SHORTEST_BATCH)
        seconds = max(min(self.timed_seconds / (2 * slots), _LONGEST_BATCH), 2 * lap)
        probe = min(max(self.n_pieces // (4 * slots), 1), _LARGEST_PROBE)
        most = math.ceil(self.n_pieces / slots)
        jobs: list[Job] = []
        room = 1.0
        while self._heap:
            pace = self._pace_of_first()
            share = 1 / probe if pace is None else max(pace / seconds, min(1 / most, pace / lap))
            pieces = int(room / share + 1e-9)
            if jobs and not pieces:
                break
            pieces = min(max(pieces, 1), self._heap[0].pieces)
            jobs.append(self._cut_first(pieces))
            room = max(room - pieces * share, 0.0)
        return Batch(jobs, seconds * _OVERRUN, threads)

    def _pace_of_first(self) -> float | None:
        """Move jobs that have been timed since they were queued to their place."""
        while (first := self._heap[0]).rank == -math.inf and first.job.strategy in self._pace:
            first.rank = -self._pace[first.job.strategy]
            heapq.heapreplace(self._heap, first)
        return self._pace.get(first.job.strategy)

    def _cut_first(self, pieces: int) -> Job:
        first = heapq.heappop(self._heap)
        start, strategy = first.start, first.job.strategy
        first.start += pieces * strategy.piece_size
        self._count(strategy, -pieces)
        if first.start < len(first.job.splits):
            first.turn = first.turn if strategy in self._pace else next(self._turns)
            heapq.heappush(self._heap, first)
        return first.job.part(slice(start, first.start))

    def _count(self, strategy: Strategy, pieces: int) -> None:
        self._pieces[strategy] += pieces
        self.n_pieces += pieces
        self.timed_seconds += pieces * self._pace.get(strategy, 0.0)
