"""What the fits of both selectors share: the set-up, the open run, and the choice of the best."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dcv.compat.cv_setup import CallOptions, CVSetup
from dcv.compat.metadata import Metadata, is_routing
from dcv.compat.scorers import Scorers
from dcv.core.arrays import FloatArray, IntArray
from dcv.core.options import RunOptions
from dcv.core.outcome import Origin
from dcv.core.splits import Splits
from dcv.engine.record import Record
from dcv.engine.run import Run
from dcv.inner_splits import without_time
from dcv.results.entries import counted_once
from dcv.selection.checks import check_takes_any_columns
from dcv.shortcuts.base import NoShortcut
from dcv.shortcuts.run.subset_scores import Estimates
from dcv.shortcuts.run.subsets import SubsetShortcut

T = TypeVar("T")


def set_up(
    selector: Any,
    options: RunOptions,
    scorers: Scorers,
    X: Any,
    y: Any,
    checked_X: Any,
    params: Mapping[str, Any],
) -> CVSetup:
    """Draw the splits. Rows are matched by the index of ``X``, and the fits get ``checked_X``."""
    others = without_time(params, selector.cv, selector.estimator)[0].keys() - {"groups"}
    if others and not is_routing():
        raise ValueError(
            f"Passing {sorted(others)} to {type(selector).__name__}.fit is only supported if "
            "enable_metadata_routing=True, which sklearn.set_config turns on."
        )
    scorers.metrics[0].check_higher_is_better("choose columns")
    metadata, call = Metadata.of_search(selector, scorers, params), CallOptions(options)
    setup = CVSetup.of(selector.estimator, X, y, selector.cv, scorers, metadata, call)
    check_takes_any_columns(setup.workload.models[0])
    data = replace(setup.workload.data, X=checked_X)
    return replace(setup, workload=replace(setup.workload, data=data))


class Selection:
    """One attempt at choosing columns. A subclass has the loop."""

    def __init__(self, setup: CVSetup, run: Run, may_derive: bool) -> None:
        self._setup, self._run, self._may_derive = setup, run, may_derive
        self._model, self._overall = setup.workload.models[0], setup.overall["score"]
        self._n_fits = 0

    @classmethod
    def run(cls: type[T], setup: CVSetup, select: Callable[[T], dict[str, Any]]) -> dict[str, Any]:
        """Return what ``select`` does. If the shortcut fails at any point, begin again without."""
        make: Callable[..., T] = cls
        with setup.open_run(has_result=False) as run, suppress(NoShortcut):
            return select(make(setup, run, may_derive=True))
        with setup.open_run(has_result=False) as run:
            return select(make(setup, run, may_derive=False))

    def _shortcut_on(self, splits: Splits) -> SubsetShortcut | None:
        workload = self._setup.workload
        (metric,) = workload.metrics_for(0)
        if metric.is_pooled:
            metric = counted_once(metric, splits.tests.values, splits.n_samples)
        with suppress(NoShortcut):
            if self._may_derive:
                return SubsetShortcut(workload, splits, metric, self._run.options.shortcuts)
        return None

    def _count_fits(self, records: Iterable[Record]) -> None:
        self._n_fits += sum(int((record.origins == Origin.FITTED).sum()) for record in records)

    def _explain_nan(self) -> str:
        return self._setup.explain_nan()

    def _best(self, found: Estimates, refitted: Callable[[IntArray], FloatArray]) -> int:
        """Return the first position with the highest score by real fits. NaN never wins.

        Where the errors leave that open, ``refitted`` gives the real scores at some positions,
        which replace the estimates in ``found``.
        """
        scores, errors = found
        if np.isnan(scores).all():
            raise ValueError(f"Every subset's score is NaN, so none is best: {self._explain_nan()}")
        contenders = np.flatnonzero(scores + errors >= np.nanmax(scores - errors))
        if len(contenders) > 1 and len(estimated := contenders[errors[contenders] > 0]):
            scores[estimated], errors[estimated] = refitted(estimated), 0
            return self._best(found, refitted)
        return int(contenders[0])
