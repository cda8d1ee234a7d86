"""Says what the sums over chunks cover, and what becomes of the rest if X is too large to join."""

from sklearn.preprocessing import StandardScaler

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.notes import Code, Reason
from dcv.core.outcome import Failure, Outcome
from dcv.fitting.job import RoundPart
from dcv.shortcuts.base import NoShortcut
from dcv.shortcuts.parsing.pipeline import Leaf, ParsedPipeline

MOST_FAILURES = 10_000
"""With more unanswered splits than this, the data is at fault, and the run ends."""
_MOST_BYTES_OF_SUMS = 2**30


def check_covered(parsed: ParsedPipeline, data: Dataset, round: RoundPart) -> None:
    """Raise ``NoShortcut`` unless sums over the chunks can answer for this model and round."""
    if parsed.family.sums is None:
        raise NoShortcut(type(parsed.estimator).__name__, Code.NO_FAMILY)
    splits, weights = round.splits, (parsed.weights, *(leaf.weights for leaf in parsed.leaves))
    is_scaled = all(isinstance(n, Leaf) and type(n.step) is StandardScaler for n in parsed.nodes)
    is_balanced = getattr(parsed.estimator, "class_weight", None) == "balanced"
    obstacles = {
        "the splits are not leave-one-out": not splits.is_leave_one_out,
        "it has other steps than StandardScaler": not is_scaled or parsed.target_function,
        "it has sample weights": any(each is not None for each in weights),
        "it has balanced class weights, and not a dict of them": is_balanced,
        "it is to predict X_new": round.outputs.new,
    }
    if found := next((text for text, is_met in obstacles.items() if is_met), None):
        raise NoShortcut(found)
    if splits.test_counts.max() > 1:
        raise NoShortcut("some splits are the same")
    n_classes = len(data.target.classes) if data.target.is_single_label else 1
    n_rows, width = data.X.shape
    n_condensed = n_classes * (2 * width if parsed.family.sums.needs_scatter else 1)
    if n_condensed > n_rows:
        raise NoShortcut("X has too few rows for its columns")
    if 8 * n_condensed * width * data.X.n_chunks > _MOST_BYTES_OF_SUMS:
        raise NoShortcut("the sums of so many chunks and columns would take over 1 GiB")


def not_covered_error(model: str, reason: Reason, obstacle: str) -> ValueError:
    """Return the error for a model that needs refits, where ``obstacle`` prevents joining X."""
    return ValueError(
        f"Model {model!r} needs all the rows in one place ({reason}), but {obstacle}. Only "
        "leave-one-out of least squares, ridge, naive Bayes and LDA can work on the chunks where "
        "they lie. Use a sample of the rows or more memory, or raise dcv.largest-join in Dask's "
        "configuration."
    )


def unanswered_error(model: str, reason: Reason, obstacle: str) -> ValueError:
    """Return the error for a covered model whose sums leave too many splits unanswered."""
    return ValueError(
        f"The sums cannot stand for the fits of model {model!r} ({reason}). Refits would need all "
        f"the rows in one place, but {obstacle}. If the values of X are the cause, fill or drop "
        "those that are missing, drop columns that are constant or follow from others (such as one "
        "dummy of each category), and put a StandardScaler before the model."
    )


def failed_splits(model: int, round: int, numbers: IntArray, reason: Reason) -> Outcome:
    """Return a few unanswered splits as failed fits."""
    message = f"The sums cannot stand for this fit ({reason}), and X is too large to refit."
    return Outcome.failed(model, round, (Failure(n, "error", message) for n in numbers.tolist()))
