"""The ``Result`` that ``evaluate`` returns."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from dcv.core.arrays import IntArray
from dcv.results import display, pickling, tables
from dcv.results.contents import ResultContents
from dcv.results.methods import methods_text
from dcv.results.oof import for_new_rows, labelled, out_of_fold, wide_table
from dcv.results.selection import Best, best
from dcv.results.summary import Comparison, breakdown_table, compare, summary_table
from dcv.results.units import per_unit
from dcv.scoring.metric import Metric


class Result:
    """Holds the out-of-fold predictions of some models on the same splits.

    Nothing here fits a model. ``model`` is a model's name, and may be left out when there is only
    one. ``scoring`` is anything that ``evaluate`` takes, and defaults to what it was given.
    """

    def __init__(self, contents: ResultContents) -> None:
        self._contents = contents

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_contents": pickling.to_plain(self._contents)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Version 0.1.0 pickled the contents as they were, under another name.
        self._contents = vars(self).pop("_study", None) or pickling.from_plain(*state["_contents"])

    @property
    def models(self) -> list[str]:
        """The models' names."""
        return list(self._contents.records)

    @property
    def classes(self) -> Any:
        """The sorted labels of y, which probability columns follow; None in regression."""
        return self._contents.target.classes

    @property
    def test_counts(self) -> IntArray:
        """For each sample, how many splits tested it."""
        return self._contents.splits.test_counts

    @property
    def failures(self) -> pd.DataFrame:
        """A row per failure: model, split, kind, message, traceback."""
        return tables.failures_table(self._contents)

    @property
    def work(self) -> pd.DataFrame:
        """By model: splits fitted, shortcut, restored and failed; seconds; a note on the method.

        A result with a search also has ``inner_fits``, and a race has ``dropped_after``.
        """
        return tables.work_table(self._contents)

    @property
    def pilot(self) -> pd.DataFrame | None:
        """None, unless this result is a pilot's and covers only a sample of the splits.

        Then by model: the splits ``sampled``, the ``splits`` of the whole job, the ``core_hours``
        projected for it, and whether a shortcut makes that only an ``upper_bound``.
        """
        return None if self._contents.pilot_of is None else tables.pilot_table(self._contents)

    def oof(self, model: str | None = None, method: str = "predict") -> Any:
        """Return the out-of-fold predictions, where row ``i`` is sample ``i``.

        A sample that was tested several times gets the mean, or for labels the vote. That is an
        ensemble and flatters the model, so use ``pooled`` for a score. A sample that was never
        tested, or whose fit failed, gets a missing value. If X or y was pandas, so is the answer.
        """
        contents = self._contents
        values = out_of_fold(contents, contents.name_of(model), method)
        return labelled(values, method, contents.target, contents.index)

    def new(self, model: str | None = None, method: str = "predict") -> Any:
        """Predict ``X_new`` by the mean over the folds' models, or for labels by their vote."""
        contents = self._contents
        values = for_new_rows(contents, contents.name_of(model), method)
        return labelled(values, method, contents.target, contents.new_index)

    def oof_matrix(self, method: str = "predict") -> pd.DataFrame:
        """Put ``oof`` of every model side by side: a row per sample and a column per model.

        With two classes a model's column is that of the second; with more, or with several
        outputs, it has a column "model:label" for each.
        """
        contents = self._contents
        by_model = {name: out_of_fold(contents, name, method) for name in contents.records}
        return wide_table(by_model, method, contents.target, contents.index)

    def new_matrix(self, method: str = "predict") -> pd.DataFrame:
        """Put ``new`` of every model side by side, with the columns of ``oof_matrix``."""
        contents = self._contents
        by_model = {name: for_new_rows(contents, name, method) for name in contents.records}
        return wide_table(by_model, method, contents.target, contents.new_index)

    def extracted(self, model: str | None = None) -> pd.DataFrame:
        """Tabulate what ``extract`` returned: a row per split and a column per name."""
        return tables.extracts_table(self._contents, self._contents.name_of(model))

    def chosen(self, model: str | None = None) -> pd.DataFrame:
        """Tabulate the parameters that a search chose on each split.

        Parameters
        ----------
        model : str, optional
            A model that is a search, or a pipeline that ends in one. It may be left out if there
            is only one model.

        Returns
        -------
        DataFrame
            It has a row per split on which the search succeeded, and a column per parameter. From
            a store, a value such as an estimator comes back as its text.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.svm import SVC
        >>> from dcv import GridSearchCV, evaluate
        >>> search = GridSearchCV(SVC(), {"C": [0.01, 1]})
        >>> evaluate(search, *load_iris(return_X_y=True), cv=3, n_jobs=1).chosen()["C"].tolist()
        [1, 1, 1]
        """
        return tables.chosen_table(self._contents, self._contents.name_of(model))

    def predictions(self) -> pd.DataFrame:
        """List each prediction: model, split, sample (its position), group, truth, prediction."""
        return tables.predictions_table(self._contents)

    def scores(self, scoring: Any = None) -> pd.DataFrame:
        """Score each split: a row per (model, split) and a column per metric.

        Under a ``TimeSplit`` the second level is "period", and holds each period's beginning.
        """
        return tables.scores_table(self._contents, self._contents.metrics_for(scoring))

    def pooled(self, scoring: Any = None, *, per_output: bool = False) -> pd.DataFrame:
        """Score the predictions of all the splits at once.

        Parameters
        ----------
        scoring : str, scorer, list or dict, optional
            The metrics; by default those of the run.
        per_output : bool, default=False
            Whether to score each output on its own. An output is a column of y, or one of several
            predictions of the same y, such as the time points of MNE's ``SlidingEstimator``.

        Returns
        -------
        DataFrame
            It has a column per metric, and a row per model or per (model, output). An output is
            named by its column of y, or else by its position: a tuple if it spans several axes.

        Examples
        --------
        >>> from sklearn.datasets import load_linnerud
        >>> from sklearn.linear_model import Ridge
        >>> from dcv import evaluate
        >>> X, y = load_linnerud(return_X_y=True, as_frame=True)
        >>> result = evaluate(Ridge(), X, y, cv="loo", n_jobs=1)
        >>> result.pooled("r2", per_output=True).loc["ridge", "r2"].round(1).to_dict()
        {'Weight': -0.3, 'Waist': -0.0, 'Pulse': -0.4}
        """
        return tables.pooled_table(self._contents, self._contents.metrics_for(scoring), per_output)

    def summary(self, scoring: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Rank the models, best first, by a metric: by default the main one.

        A model that lacks scores which others have is ranked after them, whatever its score. With
        several metrics the table has a row per (metric, model), and each metric ranks for itself.

        Returns
        -------
        DataFrame
            score, low, high
                The score and its confidence interval. It is the mean over the splits, or the
                pooled score where ``method`` says so.
            difference, difference_low, difference_high, p_value, distinguishable
                The score less the best model's, on the splits where both have one, and whether
                the two can be told apart. These allow for the number of models.
            method
                How the interval was made, which follows from the splits and the metric.
            splits, failed
                How many splits gave a score, and how many were run and gave none.
            note
                Any reason to doubt the row.
            param_*
                The values of the parameters, for models from ``grid``.
        """
        by_name = {metric.name: table for metric, table in self._summaries(scoring, level).items()}
        first, *others = by_name.values()
        table = pd.concat(by_name, names=["metric"]) if others else first
        return table.assign(note=table["note"].map(" ".join))

    def methods(self, scoring: Any = None, level: float = 0.95) -> str:
        """Write a paragraph on how this result was made, for the methods section of a paper.

        Parameters
        ----------
        scoring, level
            These are as for ``summary``, whose intervals the paragraph describes.

        Returns
        -------
        str
            It gives the data's size, the splits, the models with their parameters, any tuning, the
            seed, shortcuts, failed fits, the method of the intervals with its source, and the
            versions with which the run was made. What a store did not record is said to be unknown.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> from dcv import evaluate
        >>> evaluate(Ridge(), *load_diabetes(return_X_y=True), n_jobs=1).methods()[:77]
        'We evaluated 1 model on 442 samples (10 features) by 5-fold cross-validation '
        """
        return methods_text(self._contents, self._summaries(scoring, level), level)

    def _summaries(self, scoring: Any, level: float) -> dict[Metric, pd.DataFrame]:
        metrics = self._contents.metrics_for(scoring)
        wanted = metrics[:1] if scoring is None else metrics
        return {metric: summary_table(self._contents, metric, level) for metric in wanted}

    def compare(self, a: str, b: str, scoring: Any = None, level: float = 0.95) -> Comparison:
        """Estimate the paired difference ``a - b``, with its confidence interval and p-value.

        It is for a pair chosen before seeing the scores. ``summary`` allows for looking first.
        """
        contents = self._contents
        return compare(
            contents,
            contents.name_of(a),
            contents.name_of(b),
            self._contents.metric_for(scoring),
            level,
        )

    def best(self, scoring: Any = None, level: float = 0.95) -> Best:
        """Pick the first model of ``summary``, and correct its score for having been picked.

        Raises ValueError if no model has a score.
        """
        return best(self._contents, self._contents.metric_for(scoring), level)

    def summary_by(
        self, labels: Any = None, scoring: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Give the pooled score within each site, subject or other label, with its interval.

        ``labels`` has an entry per sample, and defaults to the groups. The table has a row per
        (model, label), and the columns score, low, high, method, samples and note.
        """
        return breakdown_table(self._contents, labels, self._contents.metric_for(scoring), level)

    def per_unit(self, units: Any = None) -> "Result":
        """Make a result with one sample for each unit, such as a subject with many recordings.

        ``units`` has an entry per sample, and defaults to the groups. Predictions, and y in
        regression, are averaged within each. A unit's class is its likeliest on average, or the
        vote of its rows for a model whose predictions do not follow its probabilities.
        """
        return Result(per_unit(self._contents, units))

    def select(self, models: str | Iterable[str]) -> "Result":
        """Make a result that has only some of the models.

        Parameters
        ----------
        models : str or list of str
            Their names, in the order that the new result is to have.

        Returns
        -------
        Result
            Its ``summary`` and ``best`` allow only for these models. If you chose them by their
            scores, the whole result gives the honest figures.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Lasso, Ridge
        >>> from dcv import evaluate
        >>> result = evaluate([Ridge(), Lasso()], *load_diabetes(return_X_y=True), n_jobs=1)
        >>> result.select("lasso").models
        ['lasso']
        """
        return Result(self._contents.only([models] if isinstance(models, str) else list(models)))

    def __repr__(self) -> str:
        return display.as_text(self._contents)

    def _repr_html_(self) -> str:
        return display.as_html(self._contents)


def contents_of(result: Result) -> ResultContents:
    """Return the contents of a result, for the rest of dcv."""
    if not isinstance(result, Result):
        raise TypeError(f"Expected the Result of dcv.evaluate; got {type(result).__name__}.")
    return result._contents
