"""Spreads the growing of an ensemble's members over several jobs, and adds up what they return.

Other shortcuts are spread by their splits. Here every split needs members from the same sequence,
so each job takes all the splits and a share of the members. The number of shares depends on the
size of the data alone, so the result is the same on any number of workers.
"""

from dataclasses import replace

import numpy as np

from dcv.fitting.job import Job, JobResult
from dcv.shortcuts.base import Answer, Cost
from dcv.shortcuts.parsing.pipeline import ParsedPipeline
from dcv.shortcuts.run.leave_out import BlockAnswer, Share, Shortcut

_SECONDS_PER_SHARE = 1.5
# A share grows members until every split has enough that never saw its rows. The surplus
# that other splits get is wasted, and is larger in a small share.
_FEWEST_MEMBERS = 12


class ShareCollector:
    """Holds the shares of each round and model until the last one arrives."""

    def __init__(self) -> None:
        self._arrived: dict[tuple[int, tuple[int, ...], int], dict[int, JobResult]] = {}

    def shares(self, job: Job, parsed: ParsedPipeline, cost: Cost) -> list[Job]:
        """Divide the job of an ensemble into one job for each share of its members."""
        assert isinstance(job.strategy, Shortcut)
        # The inverse of a target function applies to the mean, and cannot be taken in shares.
        most = 1 if parsed.target_function else parsed.estimator.n_estimators // _FEWEST_MEMBERS
        count = max(1, min(most, round(cost.setup / _SECONDS_PER_SHARE)))
        strategies = (replace(job.strategy, share=(at, count)) for at in range(count))
        return [replace(job, strategy=strategy) for strategy in strategies]

    def add(self, done: JobResult) -> JobResult | list[Job]:
        """Return a result that stands for a whole job, or else the jobs that are now due.

        After the last share, that is one job, which turns their sum into outcomes.
        """
        job, strategy = done.job, done.job.strategy
        if not isinstance(strategy, Shortcut) or strategy.share[1] == 1:
            return done
        key = job.round.number, strategy.models, int(job.splits.numbers[0])
        arrived = self._arrived.setdefault(key, {})
        arrived[strategy.share[0]] = done
        if len(arrived) < strategy.share[1]:
            return []
        shares = []
        for _, result in sorted(self._arrived.pop(key).items()):
            if not (own := [message for message in result.messages if isinstance(message, Share)]):
                return result  # it was refused or lost, and so is the whole
            shares += own
        parts = [_sum(same) for same in zip(*(share.parts for share in shares), strict=True)]
        total = Share(parts, shares[0].refit_reason, sum(share.seconds for share in shares))
        return [replace(job, strategy=replace(strategy, share=(0, 1), total=total))]

    def cancel(self, round: int) -> None:
        self._arrived = {key: held for key, held in self._arrived.items() if key[0] != round}


def _sum(parts: tuple[BlockAnswer, ...]) -> BlockAnswer:
    """Add up the shares' answers on one block. A split's risk is the highest that any gives it."""
    answers = [part.answer for part in parts]
    responses = {m: np.sum([a.responses[m] for a in answers], axis=0) for m in answers[0].responses}
    return parts[0]._replace(answer=Answer(responses, np.max([a.risk for a in answers], axis=0)))
