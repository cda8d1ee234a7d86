"""Draws a study: data with a known source, models, splits and options, all from one seed."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RepeatedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import dcv

MODELS = "plain", "pipeline", "search", "early-stopping", "stack", "wrapped"
SPLITS = "k-fold", "repeated", "loo", "lpo", "groups", "loo-groups", "time"
# The number of independent units, and the rows in each. Leaving out takes many fits, so gets few.
SIZES = {
    "k-fold": (150, 1),
    "repeated": (120, 1),
    "loo": (50, 1),
    "lpo": (30, 1),
    "groups": (50, 4),
    "loo-groups": (16, 4),
    "time": (60, 3),
}


class Recorder(TransformerMixin, BaseEstimator):
    """A step that logs the rows it was fitted on, each time that it is applied to others.

    A row is known by its value in the last column. The log is a file, so workers can write to it.
    """

    def __init__(self, log):
        self.log = log

    def fit(self, X, y=None):
        self.seen_ = np.asarray(X)[:, -1].copy()
        return self

    def fit_transform(self, X, y=None):
        self.fit(X)
        return X

    def transform(self, X):
        with Path(self.log).open("ab", buffering=0) as log:
            log.write(pickle.dumps((self.seen_, np.asarray(X)[:, -1])))
        return X


def recorded(log):
    """Yield the last column of the training rows and of the test rows, for each use of a fit."""
    with Path(log).open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


class ReversedClasses(ClassifierMixin, BaseEstimator):
    """A logistic regression whose ``classes_`` descend, as CatBoost's may."""

    def __init__(self, C=1.0):
        self.C = C

    def fit(self, X, y):
        self.model_ = LogisticRegression(C=self.C).fit(X, y)
        self.classes_ = self.model_.classes_[::-1]
        return self

    def predict(self, X):
        return self.model_.predict(X)

    def predict_proba(self, X):
        return self.model_.predict_proba(X)[:, ::-1]


def with_previous_row(X):
    """Add a feature that depends on the order of the rows."""
    return np.column_stack([np.roll(X[:, 2], 1), X])


@dataclass(frozen=True)
class Sample:
    X: np.ndarray
    y: np.ndarray
    unit: np.ndarray
    """Each row's own number, its group or its time."""
    weights: np.ndarray | None

    def take(self, rows):
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.X[rows], self.y[rows], self.unit[rows], weights)

    def renamed(self):
        """The same sample with labels that sort the other way round."""
        return replace(self, y=np.where(self.y == "ill", "sick", "healthy"))


@dataclass(frozen=True)
class Study:
    seed: int
    model: str
    splits: str
    classifies: bool
    scoring: str
    weighted: bool
    race: bool
    store: bool
    variant: bool
    """It picks one of two estimators of the kind that ``model`` names."""

    @classmethod
    def draw(cls, seed):
        """Any 42 seeds in a row give every pair of a model and splits. The rest is random."""
        model, splits = MODELS[seed % len(MODELS)], SPLITS[seed % len(SPLITS)]
        classifies, ranks, *options = map(bool, np.random.default_rng(seed).integers(2, size=6))
        classifies, ranks = classifies or splits == "lpo", ranks or splits == "lpo"
        scoring = "r2" if not classifies else "roc_auc" if ranks else "accuracy"
        return cls(seed, model, splits, classifies, scoring, *options)

    def __str__(self):
        options = [name for name in ("weighted", "race", "store") if getattr(self, name)]
        return "-".join([str(self.seed), self.model, self.splits, self.scoring, *options])

    @property
    def has_groups(self):
        return "groups" in self.splits

    @property
    def has_time(self):
        return self.splits == "time"

    @property
    def is_costly(self):
        """Whether nesting it once more, to assess a stack, would take thousands of fits."""
        return self.splits == "lpo" or ("loo" in self.splits and self.model not in MODELS[:2])

    def sample(self, n_units=None):
        """The study's data or, given a number of units, fresh data from the same source."""
        rng = np.random.default_rng([self.seed, n_units or 0])
        size, rows_each = SIZES[self.splits]
        unit = np.repeat(np.arange(n_units or size), rows_each)
        X, noise = rng.normal(size=(len(unit), 4)), rng.normal(size=len(unit))
        truth = X[unit * rows_each] if self.has_groups else X
        if self.has_groups:  # a subject has one target, and its rows are nearly alike
            X, noise = truth + 0.2 * X, noise[unit * rows_each]
        y = truth[:, 0] - 0.5 * truth[:, 1] + 0.3 * noise
        if self.classifies:
            y = np.where(y > np.quantile(y, 0.8 if self.splits == "lpo" else 0.6), "ill", "well")
        return Sample(X, y, unit, rng.uniform(0.5, 2, len(y)) if self.weighted else None)

    def arguments(self, sample):
        """The arguments of ``evaluate``, but for the models and where they run."""
        cv = {"loo": "loo", "loo-groups": "loo", "lpo": "lpo"}.get(self.splits, 4)
        if self.splits == "repeated":
            cv = RepeatedKFold(n_splits=3, n_repeats=3, random_state=0)
        return {
            "X": sample.X,
            "y": sample.y,
            "cv": cv,
            "groups": sample.unit if self.has_groups else None,
            "time": sample.unit if self.has_time else None,
            "scoring": self.scoring,
            "score_weights": sample.weights,
            "race": self.race,
            "random_state": self.seed,
        }

    def models(self, log):
        """The drawn model, and one so shrunk that it predicts little but its training mean."""
        return {"drawn": self._drawn(log), "shrunk": _recording(log, self._linear(1e5))}

    def meta_model(self, log):
        """A meta-model that splits its rows again, and may give a base model any weight."""
        return self._search(GridSearchCV, log, StandardScaler())

    def _linear(self, penalty=0.1):
        return LogisticRegression(C=1 / penalty, tol=1e-8) if self.classifies else Ridge(penalty)

    def _search(self, kind, log, *steps):
        grid = {"model__C" if self.classifies else "model__alpha": [0.2, 5]}
        scoring = "neg_log_loss" if self.classifies else "neg_mean_squared_error"
        return kind(_recording(log, *steps, self._linear()), grid, cv=2, scoring=scoring)

    def _early_stopping(self, log):
        kind = LGBMClassifier if self.classifies else LGBMRegressor
        booster = kind(n_estimators=12, learning_rate=0.3, num_leaves=3, min_child_samples=3)
        booster.set_params(n_jobs=1, verbose=-1, min_data_in_bin=1)
        # Pairs are numbered by how the labels sort, and a split's number would seed the hold-out.
        seed = np.random.RandomState(0) if self.splits == "lpo" else None
        return dcv.EarlyStopping(
            _recording(log, booster), validation_fraction=0.25, patience=3, random_state=seed
        )

    def _drawn(self, log):
        match self.model:
            case "plain":
                return ReversedClasses(10) if self.classifies and self.variant else self._linear()
            case "pipeline":
                step = FunctionTransformer(with_previous_row) if self.has_time else StandardScaler()
                return _recording(log, step, self._linear())
            case "search":
                return self._search(dcv.GridSearchCV if self.variant else GridSearchCV, log)
            case "early-stopping":
                return self._early_stopping(log)
            case "stack":
                kind = dcv.StackingClassifier if self.classifies else dcv.StackingRegressor
                parts = [(f"by{n}", _recording(log, self._linear(n))) for n in (1, 30)]
                return kind(parts, cv=2)
            case "wrapped" if self.classifies:
                return CalibratedClassifierCV(_recording(log, self._linear()), cv=2)
            case "wrapped":
                inside = self._early_stopping(log) if self.variant else self.meta_model(log)
                return TransformedTargetRegressor(inside, transformer=StandardScaler())


def _recording(log, *steps):
    names = [f"step{number}" for number in range(len(steps) - 1)] + ["model"]
    return Pipeline([("recorder", Recorder(str(log))), *zip(names, steps, strict=True)])
