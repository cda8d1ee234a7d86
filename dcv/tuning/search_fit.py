"""The steps of a search's ``fit``: set up, cross-validate the candidates, choose, and refit.

They are kept apart from the estimators, since ``nested`` takes the same steps in another run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import ParameterGrid, ParameterSampler

from dcv.compat.arguments import check_arguments
from dcv.compat.cv_setup import CallOptions, Candidate, CVSetup
from dcv.compat.metadata import Metadata, scorer_of
from dcv.compat.score_matrix import ScoreMatrix
from dcv.compat.scorers import Scorers
from dcv.core.limits import check_search
from dcv.core.options import RunOptions
from dcv.core.remote import RemoteRows
from dcv.core.splits import Splits
from dcv.core.splitting import split_arguments
from dcv.core.time_splits import TimeSplit
from dcv.engine.preparing import stored_seed
from dcv.engine.run import Round, Run
from dcv.tuning.drop_rule import DropRule
from dcv.tuning.racing import submit_or_race
from dcv.tuning.search_results import search_results


class SearchFit:
    """One call of ``fit`` on one of dcv's searches. It reads the search, and changes nothing in it.

    The constructor checks the arguments, and draws the candidates and the splits. The steps that
    follow return dicts of the search's fitted attributes, such as ``best_params_``.
    """

    def __init__(
        self, search: Any, options: RunOptions, X: Any, y: Any, params: Mapping[str, Any]
    ) -> None:
        self._search = search
        check_arguments(type(search).__name__, search.get_params(deep=False))
        self._scorers = scorers = scorers_of(search)
        _check_refit_and_race(search, scorers)
        check_search(search)
        metadata = Metadata.of_search(search, scorers, params)
        # A store keeps random candidates under the target, but a backtest's target grows.
        is_backtest = metadata.time is not None or isinstance(search.cv, TimeSplit)
        candidates = _candidates(search, None if is_backtest else y, options)
        main = search.refit if isinstance(search.refit, str) else "score"
        call = CallOptions(options, search.verbose, search.error_score, main, search.race)
        self.setup = CVSetup.of(
            search.estimator, X, y, search.cv, scorers, metadata, call, candidates
        )
        _check_number_of_splits(self.setup)
        if search.refit:
            _check_can_refit(self.setup.workload.data.X)
        if search.verbose:
            n_splits, n_candidates = len(self.setup.splits), len(candidates)
            print(
                f"Fitting {n_splits} folds for each of {n_candidates} candidates, "
                f"totalling {n_splits * n_candidates} fits"
            )

    def round(self, splits: Splits | None = None) -> Round:
        """Return the round of every candidate on these splits, by default the search's own."""
        outputs = self.setup.outputs(train_scores=self._search.return_train_score)
        return self.setup.round(outputs, splits)

    def drop_rule(self) -> DropRule | None:
        """Return the rule of the race, or None if the search is not one."""
        if not self._search.race:
            return None
        setup, metric = self.setup, self.setup.main_metric
        return DropRule(setup.workload, setup.splits, metric, is_pooled=metric.is_pooled)

    def cross_validate(self, run: Run) -> list[Round]:
        """Fit every candidate. Return its round, and that on ``second_splits`` if there are any."""
        rounds = [self.round()]
        submit_or_race(run, rounds[0], self.drop_rule())
        if splits := self.setup.second_splits:
            rounds.append(self.round(splits))
            run.submit(rounds[1])
        self.setup.wait(run)
        return rounds

    def choose_best(self, round: Round, second: Round | None = None) -> dict[str, Any]:
        """Return every fitted attribute but those of the refit, from the finished rounds."""
        search, scorers = self._search, self._scorers
        matrix = ScoreMatrix.of(round.records, scorers, search.error_score)
        is_multimetric = scorers.are_several or list(matrix.names) != ["score"]
        if is_multimetric:  # the keys of a scorer's dict were not known before
            _check_refit_names_one(search.refit, matrix.names)
        second_records = second.records if second else ()
        results = search_results(matrix, self.setup, second_records, search.return_train_score)
        named = {metric.name: scorer_of(metric, search.estimator) for metric in scorers.metrics}
        fitted = {
            "cv_results_": results,
            "multimetric_": is_multimetric,
            "n_splits_": len(self.setup.splits),
            "scorer_": named if scorers.are_several else named["score"],
        }
        if is_multimetric and not search.refit:
            return fitted
        if callable(search.refit):
            best = _checked_index(search.refit(results), len(self.setup.candidates))
        else:
            means = results[f"mean_test_{search.refit if is_multimetric else 'score'}"]
            best = _best_index(means, matrix, self.setup)
            fitted["best_score_"] = means[best]
        return fitted | {"best_index_": best, "best_params_": self.setup.candidates[best]}

    def refit(self, run: Run, best: int) -> dict[str, Any]:
        """Fit the best candidate on all the rows."""
        workload = self.setup.workload
        # This fit is alone. On the driver it can use every core, where a worker has only its share.
        round = replace(Round.refit([workload.models[best]], workload.data), runs_on_driver=True)
        run.complete(round)
        (record,) = round.records
        return {
            "best_estimator_": self.setup.without_seeds(record.fitted[0], best),
            "refit_time_": float(record.fit_seconds[0]),
        }


def scorers_of(search: Any) -> Scorers:
    return Scorers.of(search.estimator, search.scoring, overall=True)


def _candidates(search: Any, y: Any, options: RunOptions) -> list[Candidate]:
    if isinstance(search, model_selection.GridSearchCV):
        source = ParameterGrid(search.param_grid)
    else:
        seed = stored_seed(search.random_state, y, options)
        source = ParameterSampler(search.param_distributions, search.n_iter, random_state=seed)
    if not (candidates := list(source)):
        raise ValueError("No fits were performed: there are no candidates to search.")
    return candidates


def _check_refit_and_race(search: Any, scorers: Scorers) -> None:
    if scorers.are_several:
        _check_refit_names_one(search.refit, [metric.name for metric in scorers.metrics])
    for metric in () if callable(search.refit) else scorers.metrics:
        if not scorers.are_several or metric.name == search.refit:
            metric.check_higher_is_better("choose a candidate")
    if search.race and callable(search.refit):
        raise ValueError(
            "A race drops the candidates that cannot have the best score, but a function as "
            "refit may choose any of them. Pass race=False, or leave the choice to the score."
        )
    if search.race and scorers.are_several and not isinstance(search.refit, str):
        raise ValueError("A race is run on one metric: name it as refit, or pass race=False.")


def _check_refit_names_one(refit: Any, names: Sequence[str]) -> None:
    if not (refit is False or callable(refit) or refit in names):
        raise ValueError(
            "For multi-metric scoring, the parameter refit must be set to a scorer key or a "
            f"callable to refit the best, or else to False. {refit!r} was passed, and "
            f"the keys are {list(names)}."
        )


def _check_can_refit(X: Any) -> None:
    if isinstance(X, RemoteRows) and (obstacle := X.too_large()):
        raise ValueError(
            f"Refitting the best candidate needs all the rows in one place, but {obstacle}. Pass "
            "refit=False to get the scores and best_params_ alone."
        )


def _check_number_of_splits(setup: CVSetup) -> None:
    data, metadata = setup.workload.data, setup.metadata
    if not hasattr(setup.splitter, "get_n_splits") or data.target.is_partly_labelled:
        return
    params = {"groups": data.groups} if metadata.split is None else metadata.split
    params = split_arguments(setup.splitter, data, params)
    X = data.X_for(setup.splitter)
    if (expected := setup.splitter.get_n_splits(X, data.y, **params)) != len(setup.splits):
        raise ValueError(
            "cv.split and cv.get_n_splits return inconsistent results. "
            f"Expected {expected} splits, got {len(setup.splits)}."
        )


def _checked_index(index: Any, n_candidates: int) -> Any:
    if not isinstance(index, Integral):
        raise TypeError(f"best_index_ returned is not an integer: refit gave {index!r}.")
    if not 0 <= int(index) < n_candidates:
        raise IndexError(f"best_index_ index out of range: refit gave {index} of {n_candidates}.")
    return index


def _best_index(means: Any, matrix: ScoreMatrix, setup: CVSetup) -> Any:
    known = np.flatnonzero(~np.isnan(means))
    if len(known):
        return known[means[known].argmax()]
    failure = next((failure for record in matrix.records for failure in record.failures), None)
    cause = f"the first failure was {failure.message}" if failure else setup.explain_nan()
    raise ValueError(f"Every candidate's score is NaN, so none is best: {cause}")
