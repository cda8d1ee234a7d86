"""Which models are fitted together."""

from collections.abc import Sequence

from dcv.fitting.job import Method, Round
from dcv.fitting.refit import Refit
from dcv.fitting.workload import Workload


def fitting_methods(
    workload: Workload, round: Round, models: Sequence[int], slots: int
) -> list[tuple[Method, str]]:
    """Methods that cover each of these models once, each with a note on what it shares."""
    return [(Refit(model), "") for model in models]
