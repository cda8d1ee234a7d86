"""Prints a line for each finished fit, as scikit-learn's ``verbose`` does."""

from collections.abc import Iterator

from dcv.core.outcome import Outcome
from dcv.engine.run import Round, Run


def as_completed(run: Run, verbose: int) -> Iterator[tuple[Round, Outcome]]:
    """Yield the run's outcomes. From ``verbose=2`` print each fit, and from 3 its scores too."""
    for round, outcome in run.as_completed():
        if verbose >= 2:
            _print_fits(round, outcome, with_scores=verbose >= 3)
        yield round, outcome


def _print_fits(round: Round, outcome: Outcome, with_scores: bool) -> None:
    name = round.models[outcome.model].name
    lines = {failure.split: [failure.message] for failure in outcome.failures}
    for at, split in enumerate(outcome.splits.tolist()):
        seconds = outcome.fit_seconds[at] + outcome.score_seconds[at]
        scores = _format_scores(outcome, at) if with_scores else []
        lines[split] = [*scores, *lines.get(split, ()), f"total time={seconds:.1f}s"]
    for split, parts in lines.items():
        print(f"[CV {split + 1}/{len(round.splits)}] END {name}; {' '.join(parts)}", flush=True)


def _format_scores(outcome: Outcome, at: int) -> list[str]:
    return [
        f"{name}=(train={outcome.train_scores[name][at]:.3f}, test={scores[at]:.3f})"
        if name in outcome.train_scores
        else f"{name}={scores[at]:.3f}"
        for name, scores in outcome.scores.items()
    ]
