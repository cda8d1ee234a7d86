"""Importance by fitting the model again without some columns (Lei et al., 2018, call it LOCO).

Taking a column out shifts those after it. A model that picks columns by position would then read
the wrong ones without any error, and one that picks them by name would fail. So unless a model is
known to do neither, it keeps the column. Its ``ColumnTransformer`` is then told to ignore the
column, or as a last resort the column is held constant.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

from dcv.boosters.threads import LIBRARIES
from dcv.core.limits import Limit
from dcv.core.model import Model, final_step
from dcv.core.parts import Location, own_params, walk
from dcv.engine.record import Record
from dcv.engine.run import Run
from dcv.fitting.sklearn_only import is_sklearn_only
from dcv.inspection.column_sets import ColumnSet, count_columns
from dcv.inspection.rewiring import rewired
from dcv.inspection.study import Findings, Study

# The parameters by which scikit-learn and the boosters take names or positions of columns.
_OF_COLUMNS = re.compile(
    r"^categories$|categorical|column|constraints|_cst$|_constraint$|forced|penalt(ies|y_)"
    r"|(cat|text|embedding|ignored)_features?$|feature_(contri|names?|types|weights|penalty)$"
)
_NO_COLUMNS = None, True, False, "auto", "from_dtype"
_HELD = (
    "The column was held constant, not removed, which can differ for a kernel, a discriminant "
    "analysis or a model without an intercept."
)


def by_dropping(study: Study, sets: Sequence[ColumnSet]) -> Findings:
    """Fit the model on every split without each set of columns."""
    model, X = study.model, study.workload.data.X
    width = count_columns(X)
    _check_droppable(study)
    Limit.DROPPED_COLUMNS.check(len(sets) * width)
    Limit.FITS.check(len(sets) * len(study.splits))
    # At the level "all", answers differ from refits by more than a column's effect might.
    options, whole = study.options, _known_record(study)
    options = replace(options, shortcuts="solver") if options.shortcuts == "all" else options
    must_keep = may_pick_columns(model) or len(getattr(X, "shape", ())) > 2
    models = [_without(model, each, X, must_keep) for each in sets]
    with Run(study.workload, options) as run:
        records = study.fit(run, models if whole else [*models, model])
        whole = whole or records.pop()
        # Some models need their number of columns, as one with a weight for each does.
        failed = [at for at, record in enumerate(records) if record.n_failed]
        if again := [at for at in failed if not models[at].constant_columns]:
            held = study.fit(run, [_holding(model, sets[at]) for at in again])
            for at, record in zip(again, held, strict=True):
                if record.n_failed < records[at].n_failed:
                    records[at], models[at] = record, _holding(model, sets[at])
    notes = {
        at: _HELD for at, m in enumerate(models) if m.constant_columns and records[at].done.any()
    }
    return Findings(whole, [[record] for record in records], own_notes=notes)


def _check_droppable(study: Study) -> None:
    if isinstance(final_step(study.model.estimator), FrozenEstimator):
        cause = "is frozen, and cannot be fitted without a column"
    elif study.contents.target.y is None:
        cause = "has no y, and its scores on different columns cannot be compared"
    else:
        return
    raise ValueError(f'Model {study.model.name!r} {cause}. Use method="permute".')


def may_pick_columns(
    model: Model, entry: Location | None = None, unaffected: Sequence[Location] = ()
) -> bool:
    """Tell whether any part of a model may pick columns by their names or positions.

    The part at ``entry`` does not count, nor does anything within the ``unaffected``.
    """
    for location, part in walk(model.estimator):
        if location == entry or any(location[: len(each)] == each for each in unaffected):
            continue
        if not hasattr(part, "get_params"):  # a splitter
            continue
        is_known = type(part).__module__.partition(".")[0] in ("sklearn", "dcv", *LIBRARIES)
        has_function = isinstance(part, FunctionTransformer) and not _is_elementwise(part.func)
        if not is_known or has_function or isinstance(part, ColumnTransformer):
            return True
        if _may_name_columns(own_params(part)):
            return True
    return _may_name_columns(model.params.fixed)


def _is_elementwise(function: Any) -> bool:
    return function is None or isinstance(function, np.ufunc)


def _may_name_columns(value: Any, name: str = "") -> bool:
    """Search parameters, and a search's grids, for columns, and for code of the user's."""
    if _OF_COLUMNS.search(name.rpartition("__")[2]):  # not the steps on the way to it
        return not (isinstance(value, str | bool | None) and value in _NO_COLUMNS)
    if name.endswith(("scoring", "eval_metric", "callbacks", "refit")):
        return False
    if isinstance(value, Mapping):
        return any(_may_name_columns(each, str(key)) for key, each in value.items())
    if isinstance(value, list | tuple):
        return any(map(_may_name_columns, value))
    # ``walk`` leaves out a frozen part, which was fitted on all the columns.
    is_own_function = callable(value) and not is_sklearn_only(value)
    return is_own_function or isinstance(value, FrozenEstimator)


def _without(model: Model, dropped: ColumnSet, X: Any, must_keep: bool) -> Model:
    """Return the model without these columns, or else with them held constant."""
    held, kept = _holding(model, dropped), np.delete(np.arange(count_columns(X)), dropped.positions)
    if not len(kept):
        return held
    if not must_keep:
        return model.on_columns(kept, held.name)
    found = rewired(model.estimator, X, dropped.positions)
    if found is None or may_pick_columns(model, found.entry, found.unaffected):
        return held
    return replace(model, name=held.name, estimator=found.estimator)


def _holding(model: Model, dropped: ColumnSet) -> Model:
    name = f"{model.name} without {dropped.name}"
    return replace(model, name=name, constant_columns=dropped.positions)


def _known_record(study: Study) -> Record | None:
    """Return the result's record of the whole model, if the metric can be read from it."""
    record, metric = study.record.rebalanced if study.is_rebalanced else study.record, study.metric
    if record is None or study.inputs.options.shortcuts == "all":
        return None
    is_scored = metric.needs_model and metric in study.contents.metrics
    return record if is_scored or metric.method_in(record.responses) else None
