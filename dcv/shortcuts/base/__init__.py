"""All that the author of a shortcut needs. Import it from here; ``dcv.shortcuts`` has the recipes.

==============  ==================================================================================
``family``      ``Family`` and ``Solver``: many splits from one pass over all the rows
``problem``     ``Problem`` and ``Features``: what a family's solver is given
``answers``     ``Answer``: what it returns, with helpers that turn error bounds into risks
``costs``       ``Size`` and ``Cost``: the rough times that decide whether a family pays
``grid``        ``Path`` and ``PathSolver``: many candidates on one split, from a few real fits
``subsets``     ``SubsetSolver``: many subsets of the columns on one split
``step_rule``   ``StepRule`` and ``StepSolver``: what a transformer learns on each split
``table``       ``Table``: the rows that a step's solver is given and returns
``parameters``  Checks for the parameter values that a shortcut covers, and ``NoShortcut``
``float64``     A wrapper that lets a real fit converge, for the audit of an iterative estimator
==============  ==================================================================================
"""

from dcv.shortcuts.base.answers import (
    SINGLE_TOLERANCE,
    TOLERANCE,
    Answer,
    allowance,
    from_likelihoods,
    from_log_odds,
    margin_risk,
    number_risk,
    winners,
    worst,
)
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, WIDE, Cost, Size
from dcv.shortcuts.base.family import Family, Solver, Sums, Variation
from dcv.shortcuts.base.float64 import OnDoubles, is_single
from dcv.shortcuts.base.grid import Fit, FromLargest, Grid, Path, PathSolver, Responses, Setting
from dcv.shortcuts.base.parameters import (
    NoShortcut,
    ParamSpec,
    Required,
    anything,
    at_least,
    check_parameters,
    class_weights,
    count,
    either,
    flag,
    free,
    one_of,
    positive,
    unset,
)
from dcv.shortcuts.base.problem import (
    Features,
    Problem,
    Scaling,
    checked_numbers,
    checked_weights,
    typical_sizes,
)
from dcv.shortcuts.base.step_rule import StepInput, StepRule, StepSolver
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.blocks import per_block

__all__ = [
    "CALL", "ELEMENT", "FLOP", "SINGLE_TOLERANCE", "TOLERANCE", "WIDE", "Answer", "Cost", "Family",
    "Features", "Fit", "FromLargest", "Grid", "NoShortcut", "OnDoubles", "ParamSpec", "Path",
    "PathSolver", "Problem", "Required", "Responses", "Scaling", "Setting", "Size", "Solver",
    "StepInput", "StepRule", "StepSolver", "Sums", "Table", "Variation", "allowance", "anything",
    "at_least", "check_parameters", "checked_numbers", "checked_weights", "class_weights", "count",
    "either", "flag", "free", "from_likelihoods", "from_log_odds", "is_single", "margin_risk",
    "number_risk", "one_of", "per_block", "positive", "typical_sizes", "unset", "winners", "worst",
]  # fmt: skip
