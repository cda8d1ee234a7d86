"""The meta-models that are a weighted mean of the base models.

A ``Weighting`` chooses the weights, and a ``WeightedMean`` applies them. Both work on one block of
columns per base model: its predictions, or its probability for each class.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from dcv.core.arrays import Array, FloatArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.docstrings import with_shared_text
from dcv.core.splits import entry_weights
from dcv.core.timeline import Timeline
from dcv.fitting.responses import aligned
from dcv.results.contents import ResultContents, weighted
from dcv.results.entries import counted_once
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions
from dcv.stacking import simplex


@dataclass(frozen=True, eq=False)
class MetaTarget:
    """The target of a meta-model's training rows. A sample has a row for each test of it."""

    target: Target
    samples: IntArray
    """The sample of each row, shape (n_rows,)."""
    sample_weight: FloatArray | None = None
    """Shape (n_samples,). Like the target, the groups and the time, it is not by row."""
    groups: Any = None
    time: Timeline | None = None

    @classmethod
    def of(cls, contents: ResultContents, samples: IntArray) -> "MetaTarget":
        return cls(contents.target, samples, contents.score_weights, contents.groups, contents.time)

    @property
    def classes(self) -> list[Array] | None:
        return self.target.class_lists

    @property
    def repeats_samples(self) -> bool:
        return bool(np.bincount(self.samples).max() > 1)

    @property
    def row_weights(self) -> FloatArray:
        """Each row's weight, shape (n_rows,). The rows of one sample share that sample's."""
        row_weights = entry_weights(self.samples)
        return (
            row_weights
            if self.sample_weight is None
            else row_weights * self.sample_weight[self.samples]
        )

    @property
    def true_columns(self) -> Array:
        """The block of a perfect base model, shape (n_rows, width): y, or one-hot classes."""
        values = self.target.values[self.samples].reshape(len(self.samples), -1)
        if self.classes is None:
            return values.astype(np.float64)
        return np.hstack([values[:, [at]] == known for at, known in enumerate(self.classes)])


def one_entry_each(samples: IntArray) -> IntArray:
    """Return the position of one random entry of each sample, ascending. The seed is fixed."""
    shuffled = np.random.RandomState(0).permutation(len(samples))
    return np.sort(shuffled[np.unique(samples[shuffled], return_index=True)[1]])


class WeightedMean(BaseEstimator):
    """Averages the base models' blocks. X has the shape (n_rows, n_weights * width)."""

    def __init__(self, weights: Array, classes: list[Array] | None) -> None:
        self.weights = weights
        self.classes = classes

    def predict(self, X: Array) -> Array:
        if self.classes is None:
            mean = self._mean(X)
            return mean[:, 0] if mean.shape[1] == 1 else mean
        parts = zip(self.classes, self._probabilities(X), strict=True)
        labels = [known[probabilities.argmax(axis=1)] for known, probabilities in parts]
        return labels[0] if len(labels) == 1 else np.column_stack(labels)

    @available_if(lambda self: self.classes is not None)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Array) -> Any:
        parts = self._probabilities(X)
        return parts[0] if len(parts) == 1 else parts

    def _probabilities(self, X: Array) -> list[Array]:
        ends = np.cumsum([len(known) for known in self.classes or ()])
        # Rounding can take a mean of ones past 1, which log loss refuses.
        return np.split(np.minimum(self._mean(X), 1.0), ends[:-1], axis=1)

    def _mean(self, X: Array) -> Array:
        return np.asarray(self.weights @ X.reshape(len(X), len(self.weights), -1))


class Weighting(BaseEstimator, ABC):
    """Chooses the weights of a ``WeightedMean``."""

    @abstractmethod
    def _weigh(self, blocks: Array, truth: MetaTarget) -> Array:
        """Return a weight per base model, from ``blocks`` of shape (n_models, n_rows, width)."""


@with_shared_text
class ConvexWeights(Weighting):
    """Weigh the base models so that their mean has the least squared error or log loss.

    The weights are not negative and sum to 1: the super learner. Pass it as ``final_estimator``; it
    is the default of ``stack``, ``blend`` and ``assess_stack``. Classifiers are mixed as
    probabilities, and one without ``predict_proba`` gives its predicted class probability 1.

    See Also
    --------
    GreedyWeights : Weigh them by any metric.

    References
    ----------
    {van_der_laan_2007}

    Examples
    --------
    {regression_result}
    >>> dcv.blend(result, dcv.ConvexWeights()).weights.round(2).to_dict()
    {'ridge': 0.72, 'near': 0.28}
    """

    def _weigh(self, blocks: Array, truth: MetaTarget) -> Array:
        true_columns, row_weights = truth.true_columns, truth.row_weights
        if truth.classes is None:
            residuals = (blocks - true_columns) * np.sqrt(row_weights)[:, None]
            return simplex.least_squares(residuals.reshape(len(blocks), -1).T)
        return simplex.most_likely(
            blocks[:, true_columns].T, np.repeat(row_weights, len(truth.classes))
        )


@with_shared_text
class GreedyWeights(Weighting):
    """Weigh the base models by ensemble selection, which suits any metric and many models.

    Each step adds to the mean the base model that improves its score most, which may be one that it
    already has. The best mean on the way is kept. Pass it as ``final_estimator``.

    Parameters
    ----------
    scoring : str or scorer, default=None
        A metric's name, or the result of ``make_scorer``. By default it is the result's main
        metric; in a Stacking estimator, log loss or squared error.
    n_steps : int, default=50
        How many additions to try, so that no more models than this get a weight.

    See Also
    --------
    ConvexWeights : Find the exact best weights for squared error or log loss.

    References
    ----------
    Caruana, Niculescu-Mizil, Crew and Ksikes (2004). Ensemble selection from libraries of models.
    International Conference on Machine Learning.

    Examples
    --------
    {regression_result}
    >>> greedy = dcv.GreedyWeights("neg_mean_absolute_error", n_steps=10)
    >>> dcv.blend(result, greedy).weights.round(2).to_dict()
    {'ridge': 0.57, 'near': 0.43}
    """

    def __init__(self, scoring: Any = None, n_steps: int = 50) -> None:
        self.scoring = scoring
        self.n_steps = n_steps

    def _weigh(self, blocks: Array, truth: MetaTarget) -> Array:
        if not isinstance(self.n_steps, Integral) or self.n_steps < 1:
            raise ValueError(f"n_steps must be a positive integer; got {self.n_steps!r}.")
        scorer = _BlendScorer(self._metric(truth), truth)
        counts, total = np.zeros(len(blocks)), np.zeros(blocks.shape[1:])
        steps = []
        for size in range(1, self.n_steps + 1):
            ratings = [scorer.rating((total + block) / size) for block in blocks]
            chosen = max(range(len(blocks)), key=ratings.__getitem__)
            counts[chosen] += 1
            total += blocks[chosen]
            steps.append((ratings[chosen], counts / size))
        rating, weights = max(steps, key=lambda step: step[0])
        if rating[0] == -np.inf:
            raise ValueError(
                f"{scorer.metric.name} is undefined for every model; use another metric."
            )
        return np.asarray(weights)

    def _metric(self, truth: MetaTarget) -> Metric:
        default = "neg_log_loss" if truth.target.is_single_label else "neg_mean_squared_error"
        metric = Metric.of(default if self.scoring is None else self.scoring)
        if metric.needs_model:
            raise ValueError("GreedyWeights needs a metric's name, or a scorer from make_scorer.")
        metric.check_higher_is_better("choose weights")
        metric = weighted(metric, truth.sample_weight)
        return counted_once(metric, truth.samples, len(truth.target.values))


class _BlendScorer:
    """Rates a candidate mean of blocks by the metric of ``GreedyWeights``."""

    def __init__(self, metric: Metric, truth: MetaTarget) -> None:
        self.metric, self._target = metric, truth.target
        self._true_columns, self._row_weights = truth.true_columns, truth.row_weights
        self._rows = Ragged.of([truth.samples])
        self._model = WeightedMean(np.ones(1), truth.classes)
        self._method = metric.method_among(lambda name: hasattr(self._model, name)) or "predict"

    def rating(self, mean: Array) -> tuple[float, float]:
        """Return the score, and minus the squared error to break ties between equal labels."""
        answer = getattr(self._model, self._method)(mean)
        response = aligned(answer, self._method, None, self._target)
        scores = Predictions(self._target, self._rows, {self._method: response}).score(self.metric)
        if scores.errors:
            raise scores.errors[0]
        score = -np.inf if np.isnan(scores.values[0]) else float(scores.values[0])
        return score, -float((self._row_weights @ (mean - self._true_columns) ** 2).sum())
