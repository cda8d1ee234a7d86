"""Scores kept predictions, for many test sets at once.

Calling a scorer costs far more than the arithmetic on a small test set, and leave-one-out has one
for each row. So the common metrics are computed by the array functions in ``formulas``. Any other
metric, and any value that a formula leaves undefined, goes to the scorer itself, with a ``StandIn``
in the fitted model's place.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator

from dcv.core.arrays import Array, FloatArray, IntArray, Ragged, segments_by_size
from dcv.core.dataset import Target
from dcv.core.rows import take_rows
from dcv.scoring.formulas import Formula, Sums, areas
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import has_class_axis, one_set_per_output, output_shape


class NotANumberError(ValueError):
    """A scorer returned something other than one number, which no ``error_score`` excuses."""


def as_estimator_returns(response: Array, target: Target) -> Any:
    """Return a response as an estimator would: for a multi-output classifier, as a list.

    Such a response is kept as one array of shape (n_rows, n_outputs, most classes of any output).
    """
    if response.ndim != 3 or not target.has_classes or target.is_single_label:
        return response
    widths = [len(classes) for classes in target.classes_by_output]
    return [response[:, output, :width] for output, width in enumerate(widths)]


class StandIn(BaseEstimator):
    """Takes a fitted model's place before a scorer, and returns the kept responses for any X."""

    def __init__(self, responses: Mapping[str, Array], target: Target) -> None:
        self.responses = responses
        self.target = target

    @property
    def classes_(self) -> Any:
        if self.target.is_single_label or any(r.ndim == 3 for r in self.responses.values()):
            return self.target.classes
        # One column per label: scikit-learn's multilabel models number them. Three at least,
        # or a scorer would take them for the two classes of one label and keep a single column.
        return np.arange(max(3, self.target.values.shape[1]))

    def __getattr__(self, name: str) -> Callable[[Any], Any]:
        if name not in vars(self).get("responses", ()):
            raise AttributeError(name)

        def replay(X: Any) -> Any:
            return as_estimator_returns(self.responses[name].copy(), self.target)

        replay.__name__ = name
        return replay

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.target.has_classes else "regressor"
        return tags


def replay_score(
    metric: Metric, target: Target, rows: IntArray, responses: Mapping[str, Array]
) -> float:
    """Score one test set by calling the metric's scorer."""
    params = metric.params.for_rows(rows)
    if target.is_single_label and metric.info.takes_labels:
        params["labels"] = target.classes
    truth = take_rows(target.y, rows)
    # A scorer takes keywords other than sample_weight only while routing is on.
    routing = get_config()["enable_metadata_routing"] or bool(params.keys() - {"sample_weight"})
    with config_context(enable_metadata_routing=routing):
        return as_number(metric.scorer(StandIn(responses, target), None, truth, **params), metric)


def as_number(score: Any, metric: Metric) -> float:
    """Return what a scorer gave as a float, or raise ``NotANumberError``."""
    if np.size(score) != 1 or np.asarray(score).dtype.kind not in "biuf":
        raise NotANumberError(
            f"scoring must return a number, got {score} ({type(score)}) instead. "
            f"(scorer={metric.name})"
        )
    return float(np.asarray(score).item())


@dataclass(frozen=True, eq=False)
class Scores:
    """Holds a score per test set. Where the scorer raised, it is NaN and the error is kept."""

    values: FloatArray
    errors: dict[int, Exception]
    """What the scorer raised, by the position of the test set."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """Holds a model's responses on some test sets.

    ``tests`` has each test set's samples. Each response has a row for each of ``tests.values``.
    """

    target: Target
    tests: Ragged
    responses: Mapping[str, Array]

    def pooled(self) -> "Predictions":
        """Return the same rows as a single test set."""
        return replace(self, tests=Ragged(self.tests.values, self.tests.offsets[[0, -1]]))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return output_shape(self.target, self.responses)

    @property
    def lacks_a_class(self) -> bool:
        """Whether y has one label per row, and some test set does not have every class."""
        target = self.target
        if not target.is_single_label:
            return False
        return bool(np.any(self.tests.count_distinct(target.codes) < len(target.classes)))

    def is_averaged(self, metric: Metric) -> bool:
        """Tell whether the score is a mean over outputs that all predict the same y."""
        is_named = metric.standard is not None and metric.averages_outputs
        return is_named and bool(self.output_shape) and self.target.values.ndim == 1

    def by_output(self, metric: Metric) -> Iterator[tuple["Predictions", Metric]]:
        """Yield batches of outputs, with a test set of all the rows for each output."""
        method = metric.method_in(self.responses)
        if method is None or not self.output_shape:
            yield self.pooled(), replace(metric, averages_outputs=False)
            return
        n_outputs = math.prod(self.output_shape)
        for target, tests, response, own in one_set_per_output(
            self.target, self.tests.values, method, self.responses[method], n_outputs, metric
        ):
            yield Predictions(target, tests, {method: response}), own

    def score_outputs(self, metric: Metric) -> Scores:
        """Score each output over all the rows."""
        values: list[float] = []
        errors: dict[int, Exception] = {}
        for part, own in self.by_output(metric):
            scores = part._fill_by_scorer(own, part._by_arrays(own))
            errors |= {len(values) + at: error for at, error in scores.errors.items()}
            values += scores.values.tolist()
        return Scores(np.array(values), errors)

    def score(self, metric: Metric) -> Scores:
        """Score each test set, by formula where there is one and else by the scorer."""
        if not self.is_averaged(metric):
            # The AUC of a pair is 0, 0.5 or 1, so no route can round it unlike the scorer.
            is_of_pairs = metric.info.is_auc and set(self.tests.sizes.tolist()) == {2}
            values = self._by_arrays(metric) if is_of_pairs else self._by_formula(metric)
            return self._fill_by_scorer(metric, values)
        by_set = [self.take(at).score_outputs(metric) for at in range(len(self.tests))]
        errors = {at: error for at, found in enumerate(by_set) for error in found.errors.values()}
        return Scores(np.array([found.values.mean() for found in by_set]), errors)

    def score_quickly(self, metric: Metric) -> Scores:
        """Score each test set. The last digits may differ from the scorer's."""
        if self.output_shape or _has_other_params(metric):
            return self.score(metric)
        values = np.full(len(self.tests), np.nan)
        for sets, rows in segments_by_size(self.tests.offsets):
            responses = {method: each[rows.ravel()] for method, each in self.responses.items()}
            values[sets] = Predictions(self.target, self.tests.take(sets), responses)._by_arrays(
                metric
            )
        return self._fill_by_scorer(metric, values)

    def score_pooled_quickly(self, metric: Metric) -> float:
        """Score all the rows as one test set. The last digits may differ from the scorer's."""
        pooled = self.pooled()
        if self.output_shape or _has_other_params(metric):
            return float(pooled.score(metric).values[0])
        return float(pooled.score_outputs(metric).values[0])

    def take(self, position: int) -> "Predictions":
        """Return one of the test sets."""
        rows = slice(*self.tests.offsets[position : position + 2])
        responses = {method: response[rows] for method, response in self.responses.items()}
        return Predictions(self.target, Ragged.of([self.tests[position]]), responses)

    def row_scores(self, metric: Metric) -> FloatArray | None:
        """Return each row's score, shape (n_rows,), or None unless the metric is their mean."""
        is_averaged = self.is_averaged(metric)
        total = np.zeros(len(self.tests.values))
        for part, own in self.by_output(metric) if is_averaged else [(self, metric)]:
            inputs = part._formula_inputs(own)
            if inputs is None or inputs[0].per_row is None:
                return None
            total += inputs[0].per_row(*inputs[1:]).reshape(-1, len(total)).sum(axis=0)
        return total / math.prod(self.output_shape) if is_averaged else total

    def _fill_by_scorer(self, metric: Metric, values: FloatArray) -> Scores:
        """Replace the ``values`` that are not finite, in place, by what the scorer gives."""
        unknown = ~np.isfinite(values)
        is_multilabel = self.target.has_classes and not self.target.is_single_label
        if metric.info.on_one_row == "undefined" and not is_multilabel:
            alone = self.tests.sizes == 1
            values[alone], unknown[alone] = np.nan, False
        errors: dict[int, Exception] = {}
        for positions in self._equal_cases(metric, np.flatnonzero(unknown)):
            try:
                values[positions] = self._by_scorer(metric, int(positions[0]))
            except Exception as error:
                values[positions] = np.nan
                errors.update(dict.fromkeys(positions.tolist(), error))
        return Scores(values, errors)

    def _formula_inputs(self, metric: Metric) -> tuple[Formula, Array, Array] | None:
        """Return the metric's formula with every row's truth and response, if it applies."""
        formula = metric.info.formula
        method = metric.method_in(self.responses)
        if formula is None or method is None or _has_other_params(metric) or self.target.y is None:
            return None
        arrays = formula.arguments(self.target, self.tests.values, self.responses[method])
        return None if arrays is None else (formula, *arrays)

    def sums(self, metric: Metric) -> Sums | None:
        """Express the metric on these rows as a function of column means, or return None."""
        if metric.info.is_mean_of_rows and (scores := self.row_scores(metric)) is not None:
            return Sums(scores[:, None], lambda means: means[:, 0])
        if inputs := self._formula_inputs(metric):
            return inputs[0].sums and inputs[0].sums(*inputs[1:])
        from_shares = metric.info.from_shares
        if from_shares is None or (terms := self._class_indicators()) is None:
            return None
        if metric.info.for_many_classes and len(self.target.classes) > 2:  # its scorer refuses
            return None
        score = partial(from_shares, self.target.classes == metric.positive_class)
        return Sums(terms, lambda means: score(*np.split(means, 3, axis=1)))

    def weights(self, metric: Metric) -> FloatArray | None:
        """Return each row's ``sample_weight``, shape (n_rows,), or None if the metric has none."""
        weights = metric.params.per_row.get("sample_weight")
        return None if weights is None else np.asarray(weights, np.float64)[self.tests.values]

    def binary_scores(self, metric: Metric) -> tuple[Array, Array] | None:
        """Return which rows are positive, and a score that is higher for positives, or None.

        Both have shape (n_rows,). It is None unless there are two classes and one output.
        """
        target, method = self.target, metric.method_in(self.responses)
        if method is None or not target.is_single_label or len(target.classes) != 2:
            return None
        response = self.responses[method]
        if response.shape[1:] != (2,) * has_class_axis(target, method):
            return None
        second = response.reshape(len(response), -1)[:, -1].astype(np.float64)
        is_second = target.codes[self.tests.values] == 1
        if metric.info.is_of_one_class and target.classes[1] != metric.positive_class:
            return ~is_second, -second
        return is_second, second

    def _class_indicators(self) -> Any:
        """Return one-hot codes of the true class, the predicted class, and their product.

        They lie side by side in a sparse matrix of shape (n_rows, 3 · n_classes). The answer is
        None unless every prediction is one class of y.
        """
        target, y_pred = self.target, self.responses.get("predict")
        if y_pred is None or y_pred.ndim > 1 or not target.is_single_label:
            return None
        if not np.isin(y_pred, target.classes).all():
            return None
        indicator = sparse.eye_array(len(target.classes), format="csr")
        true = indicator[target.codes[self.tests.values]]
        pred = indicator[np.searchsorted(target.classes, y_pred)]
        return sparse.hstack([true, pred, true * pred], "csr")

    def _by_arrays(self, metric: Metric) -> FloatArray:
        """Score test sets of one size by any of the three forms in ``formulas``.

        The last digits may differ from the scorer's, which those of ``_by_formula`` should not.
        """
        info, n_sets, n_rows = metric.info, len(self.tests), len(self.tests.values)
        weights = self.weights(metric)
        weights = np.ones(n_rows) if weights is None else weights
        with np.errstate(all="ignore"):
            if info.from_shares and (sums := self.sums(metric)):
                sets = sparse.csr_array((weights, np.arange(n_rows), self.tests.offsets))
                return sums.score((sets @ sums.terms).toarray() / sets.sum(axis=1)[:, None])
            if info.area and (binary := self.binary_scores(metric)):
                return areas(info.area, *(rows.reshape(n_sets, -1) for rows in (*binary, weights)))
        return self._by_formula(metric)

    def _by_formula(self, metric: Metric) -> FloatArray:
        """Score each test set by the metric's ``Formula``, or give NaN if none applies."""
        values = np.full(len(self.tests), np.nan)
        inputs = self._formula_inputs(metric)
        if inputs is None:
            return values
        formula, truth, response = inputs
        weights = self.weights(metric)
        with np.errstate(all="ignore"):
            for sets, rows in segments_by_size(self.tests.offsets):
                set_weights = None if weights is None else weights[rows]
                values[sets] = formula.per_set(truth[rows], response[rows], set_weights)
        return values

    def _by_scorer(self, metric: Metric, position: int) -> float:
        if metric.method_in(self.responses) is None:
            raise AttributeError(
                f"{metric.name} needs {' or '.join(metric.methods)}, which the model does not have."
            )
        return replay_score(
            metric, self.target, self.tests[position], self.take(position).responses
        )

    def _equal_cases(self, metric: Metric, positions: IntArray) -> list[IntArray]:
        """Group these test sets so that one call of the scorer serves a whole group.

        Test sets of one row have the same score if their true and their predicted labels are the
        same. Any other test set is a group of its own.
        """
        if not (
            len(positions) > 1
            and metric.standard
            and metric.methods == ("predict",)
            and "predict" in self.responses
            and self.target.is_single_label
            and not metric.params
            and np.all(self.tests.sizes == 1)
        ):
            return list(positions[:, None])
        y_pred = np.unique(self.responses["predict"][positions], return_inverse=True)[1].ravel()
        cases = y_pred * len(self.target.classes) + self.target.codes[self.tests.values[positions]]
        order = np.argsort(cases, kind="stable")
        return np.split(positions[order], np.flatnonzero(np.diff(cases[order])) + 1)


def _has_other_params(metric: Metric) -> bool:
    """Tell whether the scorer gets more than weights, which are all that the formulas take."""
    return bool(metric.params.fixed) or metric.has_row_metadata
