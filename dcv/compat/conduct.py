"""How a call is to be run: where, how talkatively, and what a failure does."""

from dataclasses import dataclass
from functools import partial

from dcv.compat.failures import ErrorScore
from dcv.core.options import RunOptions
from dcv.core.outcome import Outcome
from dcv.engine.collecting import Collector
from dcv.engine.plan import Plan
from dcv.fitting.job import Round


@dataclass(frozen=True)
class Conduct:
    options: RunOptions
    verbose: int = 0
    """1 asks for the progress bar, 2 for a line per fit instead, and 3 for its scores too."""
    error_score: ErrorScore = "raise"

    @property
    def run_options(self) -> RunOptions:
        return self.options.with_bar_if(self.verbose == 1)

    def collect(self, plan: Plan) -> Collector:
        collector = Collector(plan, "raise" if self.error_score == "raise" else "record")
        return collector.run(self.run_options, partial(self.tell, plan))

    def tell(self, plan: Plan, round: Round, outcome: Outcome) -> None:
        if self.verbose < 2:
            return
        name = plan.workload.models[outcome.model].name
        lines = {failure.split: [failure.message] for failure in outcome.failures}
        for at, split in enumerate(outcome.splits.tolist()):
            seconds = outcome.fit_seconds[at] + outcome.score_seconds[at]
            scores = _scores(outcome, at) if self.verbose > 2 else []
            lines[split] = [*scores, *lines.get(split, ()), f"total time={seconds:.1f}s"]
        for split, parts in lines.items():
            print(f"[CV {split + 1}/{len(round.splits)}] END {name}; {' '.join(parts)}", flush=True)


def _scores(outcome: Outcome, at: int) -> list[str]:
    return [
        f"{name}=(train={outcome.train_scores[name][at]:.3f}, test={scores[at]:.3f})"
        if name in outcome.train_scores
        else f"{name}={scores[at]:.3f}"
        for name, scores in outcome.scores.items()
    ]
