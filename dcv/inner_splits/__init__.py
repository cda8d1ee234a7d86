"""Makes the splits inside a model keep groups whole and go forward in time.

Many estimators split their training rows again: a search, ``LassoCV``, a calibration, a target
encoder, a booster that stops early. They know nothing of the run's groups or time, so they would
validate on the subjects that they train on, or on their past.

The rule: a number or None as ``cv`` means what it means for the run (``core.splitting.folds_for``).
A splitter that takes groups or time is given them. Any other splitter stands as the user chose it.

A *part* is an estimator at any depth of a model, and a *wrapper* is a part that fits other parts.

- ``detection`` tells which parts split their rows, and refuses those that cannot follow the rule.
- ``binding`` has the entry point, ``InnerSplits``. It uses ``interception`` to take over the
  ``fit`` of each estimator on the way to such a part.
- ``row_data`` carries the groups and time, and works out which rows a wrapper has given to a part.
- ``folds`` draws the splits of those rows, which replace the part's ``cv`` for that one fit.
- ``routing`` covers scikit-learn's metadata routing, where the user has turned it on.
"""

from dcv.inner_splits.binding import InnerSplits
from dcv.inner_splits.detection import wants_groups
from dcv.inner_splits.routing import ask_for_row_data, without_time

__all__ = ["InnerSplits", "ask_for_row_data", "wants_groups", "without_time"]
