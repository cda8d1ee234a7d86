"""The ``Result`` that ``evaluate`` returns."""

from collections.abc import Iterable, Sequence
from typing import Any

from dcv.core.arrays import IntArray
from dcv.core.docstrings import with_shared_text
from dcv.core.optional_pandas import pd
from dcv.results import display, pickling, tables
from dcv.results.contents import ResultContents
from dcv.results.methods_text import methods_text
from dcv.results.oof import for_new_rows, labelled, out_of_fold, wide_table
from dcv.results.per_unit import per_unit
from dcv.results.selection import Best, best, simplest_good
from dcv.results.summary import Comparison, breakdown_table, compare, summary_table
from dcv.scoring.metric import Metric


@with_shared_text
class Result:
    """Hold the out-of-fold predictions of some models on the same splits.

    ``evaluate``, ``assess_stack``, ``combine`` and ``load`` return one. A new question or a new
    metric costs no fit, except that the first AUC under leave-one-out needs a rebalanced round.
    Printing a result ranks its models, and it can be pickled.

    Parameters
    ----------
    contents : object
        What a run gathered. This is internal: get a result from one of the functions above.

    Examples
    --------
    {regression_result}
    >>> result.pooled().round(2)
             r2
    model
    ridge  0.49
    near   0.46
    >>> result.best().model
    'ridge'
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
    @with_shared_text
    def models(self) -> list[str]:
        """The models' names.

        Returns
        -------
        list of str
            The names, in the order in which the models were given.

        Examples
        --------
        {regression_result}
        >>> result.models
        ['ridge', 'near']
        """
        return list(self._contents.records)

    @property
    @with_shared_text
    def classes(self) -> Any:
        """The sorted labels of y, which columns of probabilities follow.

        Returns
        -------
        ndarray of shape (n_classes,), list of them, or None
            A y with several columns has an array for each. Only classifiers have classes.

        Examples
        --------
        {classification_result}
        >>> result.classes
        array([0, 1, 2])
        """
        return self._contents.target.classes

    @property
    @with_shared_text
    def test_counts(self) -> IntArray:
        """How many splits tested each sample.

        Returns
        -------
        ndarray of int of shape (n_samples,)
            Under k-fold splits every entry is 1.

        Examples
        --------
        {diabetes}
        >>> from sklearn.model_selection import RepeatedKFold
        >>> cv = RepeatedKFold(n_splits=2, n_repeats=3)
        >>> dcv.evaluate(Ridge(), X, y, cv=cv, n_jobs=1).test_counts[:4].tolist()
        [3, 3, 3, 3]
        """
        return self._contents.splits.test_counts

    @property
    @with_shared_text
    def failures(self) -> pd.DataFrame:
        """The fits and the scores that failed.

        Returns
        -------
        DataFrame
            It has a row for each failure, and the columns ``model``, ``split``, ``kind``,
            ``message``, ``traceback`` and ``worker``. The kind is "error" if the model raised,
            "scoring" if a metric did, "extract" if that function did, "timeout", or for a process
            that ended "exit", "crash" or "memory". After "scoring" and "extract" the predictions
            are kept. The worker is an address on your own cluster, and otherwise missing.

        Examples
        --------
        {diabetes}
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore"):
        ...     result = dcv.evaluate({"good": Ridge(), "bad": Ridge(-1)}, X, y, cv=2, n_jobs=1)
        >>> result.failures[["model", "split", "kind"]]
          model  split   kind
        0   bad      0  error
        1   bad      1  error
        """
        return tables.failures_table(self._contents)

    @property
    @with_shared_text
    def work(self) -> pd.DataFrame:
        """How each model's predictions were obtained, and in how long.

        Returns
        -------
        DataFrame
            It has a row for each model, and these columns.

            fitted, shortcut, restored, failed
                How many splits were fitted, answered by a shortcut, read from a store, or failed.
            inner_fits
                If a model is a search, how many fits it made inside the splits.
            rebalanced
                How many splits were answered a second time, for a ranking under leave-one-out.
            dropped_after
                In a race, the number of splits after which the model was dropped.
            seconds
                The time spent on fitting, predicting and scoring, summed over the splits.
            note
                Which shortcut was taken, or why none was.

        Examples
        --------
        {regression_result}
        >>> result.work[["fitted", "shortcut", "restored", "failed"]]
               fitted  shortcut  restored  failed
        model
        ridge       5         0         0       0
        near        5         0         0       0
        """
        return tables.work_table(self._contents)

    @property
    @with_shared_text
    def pilot(self) -> pd.DataFrame | None:
        """The projected cost of the whole job, if this result is a pilot's.

        Returns
        -------
        DataFrame or None
            It is None unless ``evaluate`` was given ``pilot``. The table has a row for each model,
            and these columns.

            sampled, splits
                How many splits the pilot ran, and how many the whole job has.
            core_hours
                The mean time of the splits that succeeded, times the splits of the whole job.
            upper_bound
                Whether a shortcut may make the whole job much cheaper than that.

        Examples
        --------
        {diabetes}
        >>> result = dcv.evaluate(Ridge(), X, y, cv="loo", pilot=5, n_jobs=1)
        >>> result.pilot[["sampled", "splits", "upper_bound"]]
               sampled  splits  upper_bound
        model
        ridge        5     442         True
        """
        return None if self._contents.pilot_of is None else tables.pilot_table(self._contents)

    @with_shared_text
    def oof(self, model: str | None = None, method: str = "predict") -> Any:
        """Return the out-of-fold predictions, where row ``i`` is sample ``i``.

        A sample that was tested several times gets the mean of its predictions, or for labels their
        vote. That is an ensemble and flatters the model, so use ``pooled`` for a score. A sample
        that was never tested, or whose fit failed, gets a missing value.

        Parameters
        ----------
        {model, method}

        Returns
        -------
        ndarray, Series or DataFrame of shape (n_samples,) or (n_samples, n_columns)
            It is shaped as the model's own answer, with columns in the order of ``classes``. If X
            or y was pandas, so is this. Probabilities for several outputs come as a list.

        Examples
        --------
        {classification_result}
        >>> result.oof("bayes", "predict_proba")[[0, 70]].round(2)
        array([[1.  , 0.  , 0.  ],
               [0.  , 0.08, 0.92]])
        """
        contents = self._contents
        values = out_of_fold(contents, contents.name_of(model), method)
        return labelled(values, method, contents.target, contents.index)

    @with_shared_text
    def new(self, model: str | None = None, method: str = "predict") -> Any:
        """Predict ``X_new`` by the mean over the splits' models, or for labels by their vote.

        Parameters
        ----------
        {model, method}

        Returns
        -------
        ndarray, Series or DataFrame of shape (n_new,) or (n_new, n_columns)
            It is laid out as ``oof`` is, and is pandas if ``X_new`` was.

        Raises
        ------
        ValueError
            If ``evaluate`` was not given ``X_new``.

        Examples
        --------
        {diabetes}
        >>> result = dcv.evaluate(Ridge(0.1), X[3:], y[3:], X_new=X[:3], n_jobs=1)
        >>> result.new().round()
        array([200.,  74., 174.])
        """
        contents = self._contents
        values = for_new_rows(contents, contents.name_of(model), method)
        return labelled(values, method, contents.target, contents.new_index)

    @with_shared_text
    def oof_matrix(self, method: str = "predict") -> pd.DataFrame:
        """Put the out-of-fold predictions of all the models side by side.

        Parameters
        ----------
        {method}

        Returns
        -------
        DataFrame of shape (n_samples, n_columns)
            A model has one column for a number, a label, or the second of two classes. With more
            classes, or several outputs, it has a column "model:label" for each.

        Examples
        --------
        {regression_result}
        >>> result.oof_matrix().head(3).round()
           ridge   near
        0  199.0  199.0
        1   70.0   88.0
        2  172.0  158.0
        """
        contents = self._contents
        by_model = {name: out_of_fold(contents, name, method) for name in contents.records}
        return wide_table(by_model, method, contents.target, contents.index)

    @with_shared_text
    def new_matrix(self, method: str = "predict") -> pd.DataFrame:
        """Put the predictions of all the models for ``X_new`` side by side.

        Parameters
        ----------
        {method}

        Returns
        -------
        DataFrame of shape (n_new, n_columns)
            It has the columns of ``oof_matrix``, so a model fitted on that can predict from this.

        Examples
        --------
        {regressors}
        >>> result = dcv.evaluate(models, X[2:], y[2:], X_new=X[:2], n_jobs=1)
        >>> result.new_matrix().round()
           ridge   near
        0  199.0  193.0
        1   74.0   97.0
        """
        contents = self._contents
        by_model = {name: for_new_rows(contents, name, method) for name in contents.records}
        return wide_table(by_model, method, contents.target, contents.new_index)

    @with_shared_text
    def extracted(self, model: str | None = None) -> pd.DataFrame:
        """Tabulate what the ``extract`` function of ``evaluate`` returned.

        Parameters
        ----------
        {model}

        Returns
        -------
        DataFrame
            It has a row for each split that succeeded, and a column for each key of the function's
            dict. An array stays whole in its cell.

        Examples
        --------
        {diabetes}
        >>> def slope(fitted, X_test, y_test):
        ...     return {"bmi": fitted.coef_[2]}
        >>> dcv.evaluate(Ridge(), X, y, cv=3, extract=slope, n_jobs=1).extracted().round()
                 bmi
        split
        0      271.0
        1      240.0
        2      261.0
        """
        return tables.extracts_table(self._contents, self._contents.name_of(model))

    @with_shared_text
    def fitted(self, model: str | None = None) -> list[Any]:
        """Return the model as it was fitted on each split.

        Parameters
        ----------
        {model}

        Returns
        -------
        list of estimators
            Entry ``i`` is for split ``i``, and is None if that fit failed or was not run.

        Raises
        ------
        ValueError
            If ``evaluate`` was not given ``keep_models=True``.

        Examples
        --------
        {diabetes}
        >>> result = dcv.evaluate(Ridge(), X, y, cv=3, keep_models=True, n_jobs=1)
        >>> [round(model.coef_[2]) for model in result.fitted()]
        [271, 240, 261]
        """
        contents = self._contents
        kept = contents.kept_models(contents.name_of(model))
        return [kept.get(number) for number in contents.splits.numbers.tolist()]

    @with_shared_text
    def chosen(self, model: str | None = None) -> pd.DataFrame:
        """Tabulate the parameters that a search chose on each split.

        Parameters
        ----------
        model : str, default=None
            The name of a model that is a search, or a pipeline that ends in one. It may be left out
            if there is only one model.

        Returns
        -------
        DataFrame
            It has a row for each split on which the search succeeded, and a column for each
            parameter. From a store, a value such as an estimator comes back as its text.

        Examples
        --------
        {diabetes}
        >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.01, 0.1, 1.0]})
        >>> dcv.evaluate(search, X, y, cv=3, n_jobs=1).chosen()
               alpha
        split
        0        0.1
        1        0.1
        2        0.1
        """
        return tables.chosen_table(self._contents, self._contents.name_of(model))

    @with_shared_text
    def predictions(self) -> pd.DataFrame:
        """List every prediction beside its true value.

        Returns
        -------
        DataFrame
            It has a row for each model, split and tested sample, and the columns ``model``,
            ``split``, ``sample`` (the row's position in X), ``group``, ``truth`` and
            ``prediction``. Several outputs have numbered columns, such as ``prediction_0``.

        Examples
        --------
        {regression_result}
        >>> result.predictions().head(2).round()
           model  split  sample group  truth  prediction
        0  ridge      0       0  None  151.0       199.0
        1  ridge      0       1  None   75.0        70.0
        """
        return tables.predictions_table(self._contents)

    @with_shared_text
    def scores(self, scoring: Any = None) -> pd.DataFrame:
        """Score each model on each split.

        Parameters
        ----------
        {metrics}

        Returns
        -------
        DataFrame of shape (n_models * n_splits, n_metrics)
            It has a row for each (model, split), with NaN where there is no score. Under a
            ``TimeSplit`` the second level is "period", and holds each period's beginning.

        Examples
        --------
        {regression_result}
        >>> result.scores()["r2"].unstack().round(2)
        split     0     1     2     3     4
        model
        near   0.33  0.49  0.45  0.48  0.50
        ridge  0.41  0.52  0.49  0.44  0.54
        """
        return tables.scores_table(self._contents, self._contents.metrics_for(scoring))

    @with_shared_text
    def pooled(self, scoring: Any = None, *, per_output: bool = False) -> pd.DataFrame:
        """Score the predictions of all the splits at once.

        This gives an R² or an F1 even where test sets are too small to have their own, as in
        leave-one-out. A sample that was tested several times counts once in all. An AUC is the raw
        one, which leave-one-out biases down; ``summary`` corrects that.

        Parameters
        ----------
        {metrics}
        per_output : bool, default=False
            Whether to score each output on its own. An output is a column of y, or one of several
            predictions of the same y, such as the time points of MNE's ``SlidingEstimator``.

        Returns
        -------
        DataFrame
            It has a column for each metric, and a row for each model or (model, output). An output
            is named by its column of y, or else by its position: a tuple if it spans several axes.

        Examples
        --------
        {classification_result}
        >>> result.pooled(["accuracy", "f1_macro"]).round(3)
               accuracy  f1_macro
        model
        bayes     0.953     0.953
        near      0.973     0.973
        """
        return tables.pooled_table(self._contents, self._contents.metrics_for(scoring), per_output)

    @with_shared_text
    def summary(self, scoring: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Rank the models, best first, with confidence intervals.

        An interval is for the score on new data of the model fitted on all the rows. It is widened
        because the splits share training rows (Nadeau and Bengio). The comparisons with the best
        model allow for its having been picked among them all (Westfall and Young). A model that
        failed where others have a score is ranked after them, whatever its own score.

        Parameters
        ----------
        scoring : str, scorer, list or dict, default=None
            The metric to rank by, or several; by default the run's main one. A new metric is
            computed from the predictions, so it must be a name or come from ``make_scorer``.
        {level}

        Returns
        -------
        DataFrame
            It has a row for each model or, with several metrics, for each (metric, model), and
            these columns.

            score, low, high
                The score and its confidence interval. It is the mean over the splits, or the pooled
                score where ``method`` says so.
            difference, difference_low, difference_high
                The score less the best model's, on the splits where both have one, and its
                interval.
            p_value, distinguishable
                The two-sided test of that difference, and whether it is below ``1 - level``. False
                does not show that two models are equal.
            method
                How the interval was made, which follows from the splits and the metric.
            splits, failed
                How many splits gave a score, and how many were run and gave none.
            note
                Any reason to doubt the row.
            param_<name>
                The value of each parameter, for models from ``grid``.

        References
        ----------
        {nadeau_2003}

        Westfall and Young (1993). Resampling-Based Multiple Testing: Examples and Methods for
        p-Value Adjustment. Wiley.

        Examples
        --------
        {regression_result}
        >>> result.summary()[["score", "low", "high", "difference", "distinguishable"]].round(2)
               score   low  high  difference  distinguishable
        model
        ridge   0.48  0.38  0.58        0.00            False
        near    0.45  0.31  0.58       -0.03            False
        """
        by_name = {metric.name: table for metric, table in self._summaries(scoring, level).items()}
        first, *others = by_name.values()
        table = pd.concat(by_name, names=["metric"]) if others else first
        return table.assign(note=table["note"].map(" ".join))

    @with_shared_text
    def methods(self, scoring: Any = None, level: float = 0.95) -> str:
        """Write a paragraph on how this result was made, for the methods section of a paper.

        Parameters
        ----------
        scoring : str, scorer, list or dict, default=None
            The metrics to describe, as for ``summary``; by default the run's main one.
        {level}

        Returns
        -------
        str
            It gives the data's size, the splits, the models with their parameters, any tuning, the
            seed, shortcuts, failed fits, the method of the intervals with its source, and the
            versions with which the run was made. What a store did not record is said to be unknown.

        Examples
        --------
        {regression_result}
        >>> print(result.methods())
        We evaluated 2 models on 442 samples (10 features) by 5-fold cross-validation ...
        """
        return methods_text(self._contents, self._summaries(scoring, level), level)

    def _summaries(self, scoring: Any, level: float) -> dict[Metric, pd.DataFrame]:
        metrics = self._contents.metrics_for(scoring)
        wanted = metrics[:1] if scoring is None else metrics
        return {metric: summary_table(self._contents, metric, level) for metric in wanted}

    @with_shared_text
    def compare(self, a: str, b: str, scoring: Any = None, level: float = 0.95) -> Comparison:
        """Estimate the paired difference of two models, with its interval and p-value.

        It is for a pair that was chosen before seeing the scores. ``summary`` allows for looking
        first.

        Parameters
        ----------
        a, b : str
            The names of the two models.
        {metric, level}

        Returns
        -------
        Comparison
            Its ``difference`` is the score of ``a`` less that of ``b``, from ``low`` to ``high``.
            It also has ``p_value``, ``distinguishable``, ``method`` and ``note``.

        Raises
        ------
        ValueError
            If there is no split on which both have a score.

        References
        ----------
        {nadeau_2003}

        Examples
        --------
        {regression_result}
        >>> found = result.compare("ridge", "near")
        >>> print(f"{found.difference:.2f}, from {found.low:.2f} to {found.high:.2f}")
        0.03, from -0.05 to 0.11
        """
        contents = self._contents
        return compare(
            contents, contents.name_of(a), contents.name_of(b), contents.metric_for(scoring), level
        )

    @with_shared_text
    def best(
        self, scoring: Any = None, level: float = 0.95, *, simplest: Sequence[str] | None = None
    ) -> Best:
        """Pick the first model of ``summary``, and correct its score for having been picked.

        The best of many scores is optimistic. The correction resamples the samples or groups, picks
        a winner on each resample, and measures how far it falls behind on those left out. It knows
        only of the models in this result.

        Parameters
        ----------
        {metric, level}
        simplest : list of str, default=None
            Names of models, from simple to complex. The first one that is within one standard error
            of the best is picked instead, if any is.

        Returns
        -------
        Best
            It has the name as ``model``, the corrected ``score`` from ``low`` to ``high``, and the
            ``raw_score`` of the summary.

        Raises
        ------
        ValueError
            If no model has a score.

        References
        ----------
        Tsamardinos, Greasidou and Borboudakis (2018). Bootstrapping the out-of-sample predictions
        for efficient and accurate cross-validation. Machine Learning 107, 1895-1922.

        Examples
        --------
        {classification_result}
        >>> best = result.best()
        >>> print(f"{best.model} scored {best.raw_score:.3f}; expect {best.score:.3f}")
        near scored 0.973; expect 0.969
        >>> result.best(simplest=["bayes", "near"]).model
        'near'
        """
        contents, metric = self._contents, self._contents.metric_for(scoring)
        if simplest is None:
            return best(contents, metric, level)
        return simplest_good(contents, metric, level, simplest)

    @with_shared_text
    def summary_by(
        self, labels: Any = None, scoring: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Give the pooled score within each site, subject or other label, with its interval.

        The intervals are not adjusted for the number of labels.

        Parameters
        ----------
        labels : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
            Each sample's label, matched by position. By default the labels are the run's groups.
            Several columns, such as ``X[["site", "sex"]]``, give each combination that occurs.
        {metric, level}

        Returns
        -------
        DataFrame
            It has a row for each (model, label, ...). The columns ``score``, ``low``, ``high``,
            ``method`` and ``note`` are as in ``summary``, and ``samples`` counts those with a
            prediction.

        Examples
        --------
        {regression_result}
        >>> import numpy as np
        >>> age = np.where(X[:, 0] > 0, "older", "younger")
        >>> result.summary_by(age)[["score", "low", "high", "samples"]].round(2)
                       score   low  high  samples
        model label
        ridge older     0.51  0.39  0.61      240
              younger   0.44  0.24  0.61      202
        near  older     0.45  0.32  0.57      240
              younger   0.44  0.26  0.59      202
        """
        return breakdown_table(self._contents, labels, self._contents.metric_for(scoring), level)

    @with_shared_text
    def per_unit(self, units: Any = None) -> "Result":
        """Make a result with one sample for each unit, such as a subject with many recordings.

        Predictions, and y in regression, are averaged within each unit. A unit's class is its
        likeliest on average, or the vote of its rows for a model whose predictions do not follow
        its probabilities.

        Parameters
        ----------
        units : array-like of shape (n_samples,), default=None
            Each sample's unit, matched by position. By default the units are the run's groups.

        Returns
        -------
        Result
            Its scores and intervals count each unit once. It has no X, so nothing can be refitted
            from it.

        Raises
        ------
        ValueError
            If a split tests only some rows of a unit, or a unit has rows of different classes.

        Examples
        --------
        {iris_and_bayes}
        >>> plants = [row // 5 for row in range(150)]  # as if each plant had five flowers
        >>> flowers = dcv.evaluate(GaussianNB(), X, y, cv="loo", groups=plants, n_jobs=1)
        >>> flowers.pooled().round(2)
                    accuracy
        model
        gaussiannb      0.95
        >>> flowers.per_unit().pooled().round(2)
                    accuracy
        model
        gaussiannb       1.0
        """
        return Result(per_unit(self._contents, units))

    @with_shared_text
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
        {regression_result}
        >>> result.select("near").models
        ['near']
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
