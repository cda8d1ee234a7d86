"""Holds a shortcut's outcomes back until real fits have confirmed a sample of them.

Each part of a job brings its first, its last and its riskiest split as samples. Once a round's
parts are all in, up to three of those are refitted, and if they agree, every part is released.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dcv.fitting.job import Job, JobResult
from dcv.shortcuts.run.audit import Audit
from dcv.shortcuts.run.messages import AuditSample

# A long job is audited in stretches, so that it shows progress and a store can keep its results.
_STRETCH_SECONDS = 20.0
_STRETCH_AUDITS = 20
# Permuted targets exercise the same code on the same rows. After so many audits, only a split
# that is much harder than any checked before calls for another.
_ENOUGH_AUDITS = 2
_MUCH_HARDER = 10
_HARMLESS_RISK = 1e-3


class AuditQueue:
    """Holds the finished parts of one solver's jobs. One audit is under way at a time."""

    def __init__(self, is_slow: bool) -> None:
        self._is_slow = is_slow
        self._owed: Counter[int] = Counter()  # splits still to arrive, by round
        self._held: list[JobResult] = []
        self._in_audit: list[JobResult] = []
        self._awaited: set[tuple[int, int, int]] = set()  # round, model and split
        self._cancelled: set[int] = set()
        self._n_passed = 0
        self._highest_risk = self._audit_seconds = 0.0

    def expect(self, job: Job) -> None:
        """Note a job whose parts will arrive."""
        self._owed[job.round.number] += len(job.splits)

    def add(self, done: JobResult) -> None:
        """Take in a part of the shortcut, or a refit of the audit."""
        round = done.job.round.number
        if isinstance(audit := done.job.strategy, Audit):
            self._awaited.discard((round, audit.sample.model, audit.sample.split))
            self._audit_seconds = done.seconds
        else:
            self._held.append(done)
            self._owed[round] -= len(done.job.splits)

    def cancel(self, round: int) -> None:
        """Forget a round. If the audit was to refit a split of it, the audit starts again."""
        self._cancelled.add(round)
        if any(awaited == round for awaited, _, _ in self._awaited):
            self._held, self._awaited = self.drain(), set()

    def drain(self) -> list[JobResult]:
        """Remove every part that has not passed, and return those that are still wanted."""
        parts, self._in_audit, self._held = self._in_audit + self._held, [], []
        return [part for part in parts if part.job.round.number not in self._cancelled]

    def advance(self) -> Iterator[JobResult | Job]:
        """Yield the parts that have passed, and the refits that are now due."""
        if self._awaited:
            return
        if passed := self._in_audit:
            self._in_audit, self._n_passed = [], self._n_passed + 1
            self._highest_risk = max(self._highest_risk, *(s.risk for s in _samples(passed)))
            yield from passed
        stretch = max(_STRETCH_SECONDS, _STRETCH_AUDITS * self._audit_seconds)
        ends_a_round = any(not self._owed[part.job.round.number] for part in self._held)
        if not ends_a_round and sum(part.seconds for part in self._held) <= stretch:
            return
        parts = self.drain()
        samples = _samples(parts)
        if not samples or self._needs_no_audit(parts, max(sample.risk for sample in samples)):
            yield from parts
            return
        self._in_audit, group = parts, parts[0].job.strategy.models
        for sample in _chosen(list(samples), group, self._is_slow):
            job = samples[sample]
            self._awaited.add((job.round.number, sample.model, sample.split))
            split = replace(job.round, splits=job.splits.numbered(np.array([sample.split])))
            yield Job(Audit(sample, group), split, job.runs_on_driver)

    def _needs_no_audit(self, parts: list[JobResult], risk: float) -> bool:
        """Tell whether these are permutations that earlier audits have covered."""
        return (
            self._n_passed >= _ENOUGH_AUDITS
            and all(part.job.round.target_order is not None for part in parts)
            and risk <= max(_MUCH_HARDER * self._highest_risk, _HARMLESS_RISK)
        )


def _samples(parts: list[JobResult]) -> dict[AuditSample, Job]:
    return {m: part.job for part in parts for m in part.messages if isinstance(m, AuditSample)}


def _chosen(
    samples: list[AuditSample], models: tuple[int, ...], is_slow: bool
) -> list[AuditSample]:
    """Choose the first, the last and the riskiest, whatever the order in which they arrived."""
    samples.sort(key=lambda sample: (models.index(sample.model), sample.split))
    chosen = (
        samples[0],
        samples[-1],
        max(samples, key=lambda sample: (sample.risk, bool(sample.new))),
    )
    if is_slow and len(models) == 1:
        return [chosen[-1]]
    return list({(sample.model, sample.split): sample for sample in chosen}.values())
