"""Holding a shortcut's outcomes back until an audit has passed them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dcv.fitting.job import Job, JobResult
from dcv.shortcuts.audit import Audit, Verdict
from dcv.shortcuts.method import Claim, Refusal

# A long job is audited in stretches, so that it shows progress and a store can keep its results.
_STRETCH_SECONDS = 20.0
_STRETCH_AUDITS = 20
# Permuted targets exercise the same code on the same rows. After so many audits, only a split
# that is much harder than any checked before calls for another.
_AUDITS_THAT_STAND = 2
_MUCH_HARDER = 10
_HARMLESS_RISK = 1e-3


class Custody:
    """The finished parts of one solver's jobs. One audit is under way at a time."""

    def __init__(self) -> None:
        self.objection: Refusal | Verdict | None = None
        """Once there is one, nothing that is held or still to come may be kept."""
        self._owed: Counter[int] = Counter()
        self._held: list[JobResult] = []
        self._is_ripe = False
        self._in_audit: list[JobResult] = []
        self._cleared: list[JobResult] = []
        self._n_awaited = self._n_audits = 0
        self._highest_risk = self._audit_seconds = 0.0

    def expect(self, job: Job) -> None:
        self._owed[job.round.number] += len(job.splits)

    def receive(self, done: JobResult) -> list[Job]:
        """Take in a part of the shortcut or of an audit. Returns the audits that are now due."""
        self.objection = self.objection or _objection(done)
        if isinstance(done.job.strategy, Audit):
            self._n_awaited -= 1
            self._audit_seconds = done.seconds
        else:
            self._hold(done)
        if self.objection or self._n_awaited:
            return []
        self._cleared += self._in_audit
        self._in_audit = []
        return self._audit() if self._is_ripe else []

    def release(self) -> list[JobResult]:
        """The parts that have passed; or, after an objection, all of them."""
        parts, self._cleared = self._cleared, []
        if self.objection:
            parts += self._in_audit + self._held
            self._in_audit, self._held = [], []
        return parts

    def _hold(self, done: JobResult) -> None:
        self._held.append(done)
        number = done.job.round.number
        self._owed[number] -= len(done.job.splits)
        stretch = max(_STRETCH_SECONDS, _STRETCH_AUDITS * self._audit_seconds)
        if not self._owed[number] or sum(part.seconds for part in self._held) > stretch:
            self._is_ripe = True

    def _audit(self) -> list[Job]:
        parts, self._held, self._is_ripe = self._held, [], False
        claims = {r: part for part in parts for r in part.messages if isinstance(r, Claim)}
        risk = max((claim.risk for claim in claims), default=0.0)
        if not claims or self._is_vouched_for(parts, risk):
            self._cleared += parts
            return []
        chosen = _chosen(list(claims), parts[0].job.strategy.models)
        jobs = [_audit_job(claim, claims[claim].job) for claim in chosen]
        self._in_audit, self._n_awaited = parts, len(jobs)
        self._n_audits += 1
        self._highest_risk = max(self._highest_risk, risk)
        return jobs

    def _is_vouched_for(self, parts: list[JobResult], risk: float) -> bool:
        return (
            self._n_audits >= _AUDITS_THAT_STAND
            and all(part.job.round.target_order is not None for part in parts)
            and risk <= max(_MUCH_HARDER * self._highest_risk, _HARMLESS_RISK)
        )


def _objection(done: JobResult) -> Refusal | Verdict | None:
    for message in done.messages:
        if isinstance(message, Refusal) or (isinstance(message, Verdict) and message.mismatch):
            return message
    return Refusal("it ran out of time or lost its worker") if done.is_lost else None


def _chosen(claims: list[Claim], models: tuple[int, ...]) -> Iterator[Claim]:
    """The hardest, the first and the last, whatever the order in which they arrived."""
    claims.sort(key=lambda claim: (models.index(claim.model), claim.split))
    chosen = max(claims, key=lambda claim: claim.risk), claims[0], claims[-1]
    return iter({(claim.model, claim.split): claim for claim in chosen}.values())


def _audit_job(claim: Claim, job: Job) -> Job:
    split = job.splits.numbered(np.array([claim.split]))
    return Job(
        Audit(claim, job.strategy.models), replace(job.round, splits=split), job.runs_on_driver
    )
