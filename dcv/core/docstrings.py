"""Holds the text that several public docstrings share, and fills it in.

In a docstring, a line such as ``{client, store}`` stands for those entries of ``_SHARED``.
"""

import inspect
import re
import textwrap
from typing import TypeVar

_Documented = TypeVar("_Documented")
_PLACEHOLDER = re.compile(r"^( *)\{(\w+(?:, \w+)*)\}$", re.MULTILINE)


def with_shared_text(documented: _Documented) -> _Documented:
    """Fill in the placeholders in the docstring of a function or a class."""
    if documented.__doc__:  # python -OO strips docstrings
        documented.__doc__ = _filled(documented.__doc__)
    return documented


def _filled(text: str) -> str:
    def entries(match: re.Match[str]) -> str:
        parts = (_filled(inspect.cleandoc(_SHARED[name])) for name in match[2].split(", "))
        return textwrap.indent("\n".join(parts), match[1])

    return _PLACEHOLDER.sub(entries, text)


_RUN_OPTIONS = {
    "client": """
        client : Client, Cluster, str or path, default=None
            The Dask cluster to run on, which may be given by its scheduler's address or scheduler
            file. By default it is that of the active Dask client, if there is one.
        """,
    "n_jobs_meaning": """
        The number of workers of the local cluster, which is used if there is no other. -1 means
        one for each core, and 1 runs in this process even if a Dask client is active.
        """,
    "n_jobs": """
        n_jobs : int, default=None
            {n_jobs_meaning}
            None starts no local cluster, unless ``joblib.parallel_config`` sets a number.
        """,
    "store": """
        store : str or path, default=None
            A file in which the outcome of each fit is saved as it arrives. A later call with the
            same store does not repeat those fits.
        """,
    "timeout": """
        timeout : float, default=None
            The seconds after which a fit is ended and counts as failed. By default there is no
            limit.
        """,
    "shortcuts": """
        shortcuts : {"exact", "solver", "all", "off"}, default="exact"
            Which cheaper ways to a fit's result may replace it. "exact" allows those that equal it
            up to rounding, "solver" also those that equal it once its solver has fully converged,
            and "all" also those for trees and forests, which equal it in distribution. "off"
            allows none.
        """,
    "progress": """
        progress : bool, default=None
            Whether to show progress. By default a long call shows a bar on a terminal or in a
            notebook, and elsewhere prints a line a minute.
        """,
}

_DATA = {
    "X": """
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The features, in any form that the estimator takes. Rows are matched to ``y`` by
            position.
        """,
    "y": """
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target.
        """,
    "optional_y": """
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The target. An unsupervised model needs none.
        """,
    "time": """
        time : array-like of shape (n_samples,), default=None
            Each row's time, as a number, a date or a period. A number of folds then means splits
            that train on the past and test what follows. Rows of equal time stay together, and the
            order of the rows does not matter. ``TimeSplit`` tests fixed periods.
        """,
    "split_arguments": """
        y : array-like, default=None
            It is not used.
        groups : array-like of shape (n_samples,), default=None
            Each row's time, if there is no ``time``. This is how scikit-learn's own functions can
            pass it.
        time : array-like of shape (n_samples,), default=None
            Each row's time, as a number, a date or a period. Without this or ``groups``, X must
            have an index of dates or periods.
        """,
    "new_X": """
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The new rows, in the form of those that the model was fitted on.
        """,
}

_DROP_INS = {
    "estimator": """
        estimator : estimator
            The model, which may be a pipeline. Each fit works on a copy of it.
        """,
    "groups": """
        groups : array-like of shape (n_samples,), default=None
            Each row's group, such as its subject. A number of folds then keeps each group in one
            fold, and "loo" leaves out one group at a time. With metadata routing on, pass them in
            ``params``.
        """,
    "scorer": """
        scoring : str or callable, default=None
            A metric's name, or a function ``scorer(estimator, X, y)`` such as ``make_scorer``
            gives. Higher is better. By default it is the estimator's ``score`` method.
        """,
    "cv": """
        cv : int, "loo", splitter or iterable of (train, test), default=None
            The splits. A number means that many unshuffled folds, with the classes or a sorted
            target spread over them, and None means 5. "loo" leaves out one row at a time, or one
            group if there are groups.
        """,
    "verbose": """
        verbose : int, default=0
            1 shows the progress bar, 2 prints a line for each fit, and 3 adds its scores.
        """,
    "params": """
        params : dict, default=None
            Arguments for the estimator's ``fit``. Those with an entry per sample are cut down to
            the training rows, unless wrapped in ``whole``. With metadata routing on, the splitter
            and the scorers also get those that they request.
        """,
    "pre_dispatch_meaning": """
        It is accepted for scikit-learn's sake. dcv bounds the work in flight by itself.
        """,
    "pre_dispatch": """
        pre_dispatch : int or str, default="2*n_jobs"
            {pre_dispatch_meaning}
        """,
    "return_train_score": """
        return_train_score : bool, default=False
            Whether to score each model on its own training rows too.
        """,
    "error_score": """
        error_score : float or "raise", default=np.nan
            The score that a failed fit gets, with a warning. With "raise" its error ends the call.
        """,
    "selector_params": """
        **params : dict
            ``groups`` and ``time``, as for ``evaluate``. Any others, such as ``sample_weight``,
            need metadata routing to be on, and go to whatever requests them.
        """,
    "selector_attributes": """
        n_fits_ : int
            The number of real fits, without those of an audit. The other results came from a
            shortcut or the store.
        n_features_in_ : int
            The number of columns of X.
        feature_names_in_ : ndarray of shape (n_features,)
            Their names, if X has names that are all strings.
        """,
    "search_scoring": """
        scoring : str, callable, pooled metric, list or dict, default=None
            A metric's name, a scorer or the result of ``pooled``; or a list of names, or a dict of
            any of these by name. By default it is the estimator's ``score`` method.
        """,
    "search_refit": """
        refit : bool, str or callable, default=True
            Whether to fit the best candidate on all the rows, so that the search can predict. With
            several metrics, give the name of the one that decides. A function is given
            ``cv_results_``, and returns the position of the candidate to take.
        """,
    "search_race": """
        race : bool, default=False
            Whether to stop fitting a candidate once it is clear that it cannot win. It then has
            NaN for its mean and for the splits that it missed, and ranks behind those that ran
            longer. ``cv_results_["dropped_after"]`` says how many splits it ran. ``refit`` cannot
            be a function then.
        """,
    "search_attributes": """
        cv_results_ : dict of arrays of shape (n_candidates,)
            A table of the candidates, ready for ``pandas.DataFrame``: their ``params``, their
            times, and their scores as ``split0_test_score``, ``mean_test_score``,
            ``std_test_score``, ``rank_test_score`` and so on. With several metrics, each one's
            name replaces "score". Where the test sets cannot carry a metric, as in leave-one-out,
            the mean is its one score over all the predictions. So it is for a result of
            ``pooled``, which has NaN as the standard deviation and no test score by split.
        best_estimator_ : estimator
            The best candidate, fitted on all the rows. It needs ``refit``.
        best_index_ : int
            The best candidate's position in ``cv_results_``. With several metrics, this and the
            next two need ``refit``.
        best_params_ : dict
            The best candidate's parameters.
        best_score_ : float
            Its mean test score, which is optimistic because it was picked for it. It is absent if
            ``refit`` is a function.
        scorer_ : callable or dict
            The scorer, or the scorers by name.
        n_splits_ : int
            The number of splits.
        refit_time_ : float
            The seconds that fitting ``best_estimator_`` took.
        multimetric_ : bool
            Whether there were several metrics.
        classes_ : ndarray of shape (n_classes,)
            The labels of ``best_estimator_``, if it is a classifier.
        n_features_in_ : int
            The number of features that ``best_estimator_`` was fitted on.
        feature_names_in_ : ndarray of shape (n_features,)
            Their names, if X had any.
        """,
}

_RESULTS = {
    "model": """
        model : str, default=None
            A name from ``models``. It may be left out if there is only one model.
        """,
    "method": """
        method : str, default="predict"
            Whose answers to give: "predict", "predict_proba", "decision_function", or another
            method that the run kept.
        """,
    "metrics": """
        scoring : str, scorer, list or dict, default=None
            The metrics, as for ``evaluate``; by default those of the run. A new metric is computed
            from the predictions, so it must be a name or come from ``make_scorer``.
        """,
    "metric": """
        scoring : str or scorer, default=None
            One metric; by default the run's main one. A new metric is computed from the
            predictions, so it must be a name or come from ``make_scorer``.
        """,
    "existing_store": """
        store : str or path
            The file that was given as ``store``.
        """,
    "level": """
        level : float, default=0.95
            The confidence level of the intervals, between 0 and 1.
        """,
}

_STACKS = {
    "meta_model": """
        final_estimator : estimator, ConvexWeights or GreedyWeights, default=None
            The meta-model. By default it is ``ConvexWeights()``, or with ``passthrough`` logistic
            regression or ``RidgeCV``.
        """,
    "passthrough": """
        passthrough : bool, default=False
            Whether the meta-model reads X as well as the predictions. ``ConvexWeights`` and
            ``GreedyWeights`` cannot.
        """,
    "base_models": """
        models : list of str, default=None
            The names of the base models. By default they are all that have no failed split.
        """,
    "run_options": """
        **run_options : dict
            Any of ``client``, ``n_jobs``, ``store``, ``timeout``, ``shortcuts`` and ``progress``,
            as for ``evaluate``. Those that are left out stay as they were for the result.
        """,
    "estimators": """
        estimators : list of (str, estimator)
            The base models, each with its name. "drop" in place of an estimator leaves it out.
        """,
    "stack_verbose": """
        verbose : int, default=0
            Any number above 0 shows the progress bar.
        """,
    "stack_attributes": """
        estimators_ : list of estimators
            The base models, fitted on all the rows. One that is dropped or has no weight is not
            among them.
        named_estimators_ : Bunch
            The same by name, with "drop" for the others.
        final_estimator_ : estimator
            The fitted meta-model.
        stack_method_ : list of str
            The method by which each of ``estimators_`` answers the meta-model.
        weights_ : Series of shape (n_estimators,)
            Each base model's weight, if the meta-model is ``ConvexWeights`` or ``GreedyWeights``.
        n_features_in_ : int
            The number of features that the first base model was fitted on.
        feature_names_in_ : ndarray of shape (n_features,)
            The names of the features, if X had any.
        """,
}

_FINAL_MODELS = {
    "final_parameters": """
        estimator : estimator
            The model, unfitted.
        cv : int, "loo" or splitter, default=5
            The splits, as for ``evaluate``.
        scoring : str, scorer, list or dict, default=None
            The metrics, as for ``evaluate``. They can say which class a threshold is about.
        keep_models : bool, default=False
            Whether each split's model is kept, as for ``evaluate``.
        """,
    "final_refit": """
        refit : bool, default=True
            Whether to fit the model on all the rows. If False, it is the mean of the splits'
            models, which needs ``keep_models=True``.
        """,
    "calibrate": """
        calibrate : {"sigmoid", "isotonic"}, default=None
            How to calibrate a classifier's probabilities on its out-of-fold predictions, with the
            curves of scikit-learn's ``CalibratedClassifierCV``. By default they stay as they are.
        """,
    "threshold": """
        threshold : float, str or scorer, default=None
            For two classes, where to cut the probability of the positive class, or a model's
            decision value if it has no probabilities. A metric of labels, such as "f1", is
            maximised on the out-of-fold predictions. The positive class is the one that this
            metric or one of the run's is about, and by default the second of ``classes_``.
        """,
    "final_attributes": """
        model_ : str
            The model's name in the result.
        estimator_ : estimator
            The fitted model. Its learnt attributes, such as ``coef_``, are this estimator's too.
        """,
}

_PLOTS = {
    "result": """
        result : Result
            It may come from ``evaluate``, ``assess_stack``, ``combine`` or ``load``.
        """,
    "plotted_model": """
        model : str, default=None
            A model's name; by default the best model's.
        """,
    "output": """
        output : str, int or tuple, default=None
            The name or the position of an output, such as a column of y. It is needed if there are
            several.
        """,
    "ax": """
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default they are those of a new pyplot figure.
        """,
    "axes": """
        matplotlib.axes.Axes
            The axes that were drawn on.
        """,
}

# Each example can be pasted into a new interpreter, so each begins with its imports and data.
_EXAMPLES = {
    "diabetes": """
        >>> import dcv
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> X, y = load_diabetes(return_X_y=True)
        """,
    "regressors": """
        {diabetes}
        >>> from sklearn.neighbors import KNeighborsRegressor
        >>> models = {"ridge": Ridge(0.1), "near": KNeighborsRegressor(15)}
        """,
    "regression_result": """
        {regressors}
        >>> result = dcv.evaluate(models, X, y, n_jobs=1)
        """,
    "iris": """
        >>> import dcv
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        """,
    "iris_and_bayes": """
        {iris}
        >>> from sklearn.naive_bayes import GaussianNB
        """,
    "classifiers": """
        {iris_and_bayes}
        >>> from sklearn.neighbors import KNeighborsClassifier
        >>> models = {"bayes": GaussianNB(), "near": KNeighborsClassifier()}
        """,
    "classification_result": """
        {classifiers}
        >>> result = dcv.evaluate(models, X, y, n_jobs=1)
        """,
    "fitted_stack": """
        {classifiers}
        >>> stack = dcv.StackingClassifier(list(models.items())).fit(X, y)
        """,
    "final_classifier": """
        >>> import dcv
        >>> from sklearn.datasets import load_breast_cancer
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = dcv.evaluate(GaussianNB(), X, y, n_jobs=1)
        >>> final = dcv.finalize(result, calibrate="isotonic", threshold="f1")
        """,
    "fitted_booster": """
        {iris}
        >>> from lightgbm import LGBMClassifier
        >>> booster = LGBMClassifier(n_estimators=1000, n_jobs=1, verbose=-1)
        >>> model = dcv.EarlyStopping(booster, random_state=0).fit(X, y)
        """,
    "submitted": """
        {diabetes}
        >>> running = dcv.submit(Ridge(), X, y, run_name="first", n_jobs=1)
        """,
    "filled_store": """
        {diabetes}
        >>> import tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> store = f"{folder.name}/runs.dcv"
        >>> result = dcv.evaluate(Ridge(), X, y, store=store, run_name="first", n_jobs=1)
        """,
}

_SOURCES = {
    "nadeau_2003": """
        Nadeau and Bengio (2003). Inference for the generalization error. Machine Learning 52,
        239-281.
        """,
    "wolpert_1992": """
        Wolpert (1992). Stacked generalization. Neural Networks 5, 241-259.
        """,
    "van_der_laan_2007": """
        Van der Laan, Polley and Hubbard (2007). Super learner. Statistical Applications in
        Genetics and Molecular Biology 6, article 25.
        """,
}

_SHARED = _RUN_OPTIONS | _DATA | _DROP_INS | _RESULTS | _STACKS | _FINAL_MODELS
_SHARED |= _PLOTS | _EXAMPLES | _SOURCES
