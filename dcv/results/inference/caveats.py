"""What a reader must know of an interval before trusting it."""

from dcv.results.inference import layout
from dcv.results.inference.methods import Method, Pooled


def caveats(method: Method) -> list[str]:
    """Those that hold for every model."""
    study, metric, notes = method.study, method.metric, []
    if study.pilot_of is not None:
        notes.append(f"A pilot, on {len(study.splits):,} of {study.pilot_of:,} splits.")
    if layout.follows_time(study.splits):
        notes.append("With time-ordered splits the interval is approximate: it assumes no drift.")
    if isinstance(method, Pooled) and layout.pools_ranks(study, metric):
        notes.append(layout.POOLED_RANKS)
    if metric.needs_model and study.splits.tests.sizes.min() == 1:
        notes.append(
            "This scorer takes the model, so it cannot be pooled, and on one row it may mean "
            "little. Name a metric or use make_scorer."
        )
    return notes
