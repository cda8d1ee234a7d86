"""Turns the arguments of ``evaluate`` or ``submit`` into a plan, which leaves nothing to chance."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from dcv.core.arrays import FloatArray
from dcv.core.options import RunOptions
from dcv.core.rows import dense, index_of
from dcv.core.splitting import follows_groups, is_lpo
from dcv.engine.journal import Journal
from dcv.engine.naming import named_estimators
from dcv.engine.preparing import Setup, prepare
from dcv.engine.run import OnError, Run
from dcv.evaluation import arguments
from dcv.evaluation.running import Descriptions, Evaluation, describe
from dcv.fitting.workload import Workload
from dcv.results.contents import ResultContents, RunInputs
from dcv.store.writer import RunLabel
from dcv.tuning.grids import GridName
from dcv.tuning.nested import spread_search
from dcv.tuning.trials import for_trial


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked call with its splits and its seed. Wherever it is run, it gives the same result."""

    workload: Workload
    contents: ResultContents
    """The whole result but for the records."""
    options: RunOptions
    label: RunLabel
    on_error: OnError
    race: bool
    trial: Any
    keep_models: bool
    descriptions: Descriptions

    @classmethod
    def of(cls, call: SimpleNamespace) -> Self:
        """Check a call, which has each argument of ``evaluate`` as an attribute. Fit nothing."""
        options = options_of(call)
        arguments.check_options(
            call.on_error, call.pilot, call.race, call.keep_models, call.extract
        )
        arguments.check_run_name(run_name := call.run_name)
        estimators = named_estimators(call.models)
        if call.trial is not None:
            estimators, run_name = for_trial(call.trial, call.models, estimators, run_name)
        setup, weights = _set_up(call, estimators, options)
        settings = {str(name): name.settings for name in estimators if isinstance(name, GridName)}
        contents = replace(_empty_contents(setup, call.cv, options, weights), settings=settings)
        if call.pilot is not None:
            contents = _as_pilot(contents, call.pilot)
        label = RunLabel(
            run_name, settings, contents.pilot_of, contents.splits, setup.splitter_text
        )
        race = call.race and call.pilot is None
        how = call.on_error, race, call.trial, call.keep_models
        return cls(
            setup.workload,
            contents,
            options,
            label,
            *how,
            describe(setup.workload, options.shortcuts),
        )

    def open(self, journal: Journal | None = None) -> Run:
        return Run(self.workload, self.options, self.label, spread_search, journal)

    def evaluation(self, run: Run) -> Evaluation:
        return Evaluation(
            run,
            self.contents,
            self.on_error,
            race=self.race,
            trial=self.trial,
            keep_models=self.keep_models,
            descriptions=self.descriptions,
        )


def options_of(call: SimpleNamespace) -> RunOptions:
    return RunOptions(
        call.client, call.n_jobs, call.store, call.timeout, call.shortcuts, call.progress
    )


def _set_up(
    call: SimpleNamespace, estimators: dict[str, Any], options: RunOptions
) -> tuple[Setup, FloatArray | None]:
    """Return the data, the models and the splits; and the weights of the scores."""
    arguments.check_response_methods(call.response_methods, estimators.values())
    data = arguments.dataset(
        estimators, call.X, call.y, call.groups, call.time, call.X_new, call.cv, options
    )
    fit_params = arguments.fit_params(estimators, call.params, call.model_params)
    scoring = "roc_auc" if call.scoring is None and is_lpo(call.cv) else call.scoring
    metrics, weights, fit_params = arguments.metrics(
        estimators, scoring, call.score_weights, fit_params, data
    )
    models = arguments.models(estimators, fit_params, call.response_methods, metrics, data)
    models = arguments.with_resources(models, call.model_resources, options, data)
    setup = prepare(
        data,
        models,
        call.cv,
        options,
        metrics=metrics,
        extract=call.extract,
        random_state=call.random_state,
    )
    return setup, weights


def _empty_contents(
    setup: Setup, cv: Any, options: RunOptions, weights: FloatArray | None
) -> ResultContents:
    workload, data = setup.workload, setup.workload.data
    splitter = setup.splitter if hasattr(setup.splitter, "split") else None
    if follows_groups(cv) and data.groups is None and data.time is None:
        splitter = 5 if cv is None else cv  # it can then follow the groups of a later fit
    return ResultContents(
        data.target,
        setup.splits,
        {},
        workload.metrics,
        groups=None if data.groups is None else dense(data.groups),
        time=data.time,
        score_weights=weights,
        index=data.index,
        new_index=index_of(data.X_new),
        inputs=RunInputs(workload, options, data.spot_check_rows(), splitter),
        seed=workload.seed,
        splitter=setup.splitter_text,
    )


def _as_pilot(contents: ResultContents, size: int) -> ResultContents:
    """Keep a sample of the splits. It is the same on every call, and a larger one includes it."""
    splits = contents.splits
    sample = np.sort(splits.sampling_order[:size])
    return replace(contents, splits=splits.take(sample), pilot_of=len(splits))
