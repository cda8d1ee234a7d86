"""The models that are commonly cross-validated by leave-one-out, and everyday variants of them.

Each runs at the level that it needs.
"""

from collections.abc import Iterator

import numpy as np
from sklearn import linear_model as lm
from sklearn import preprocessing as pp
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier as Neighbours
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC

from benchmarks import _tables as tables
from benchmarks._sampled import against_sample
from benchmarks.harness import Row, warm_up

ALPHAS = np.geomspace(0.01, 1000, 8)


def scaled(*steps):
    return make_pipeline(pp.StandardScaler(), *steps)


def snv(X):
    return (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)


def tuned_ridge():
    return GridSearchCV(
        lm.Ridge(), {"alpha": ALPHAS}, cv=LeaveOneOut(), scoring="neg_mean_squared_error"
    )


def models():
    """Yield a name, a model, its data, its level and any target."""
    numbers, logistic = tables.correlated(2000, 30), lm.LogisticRegression
    labels, table = tables.labelled(numbers), tables.mixed_table(5000)
    small = tables.correlated(1000, 20)
    yield "OLS", lm.LinearRegression(), numbers, "exact"
    yield "S + ridge", scaled(lm.Ridge()), numbers, "exact"
    yield "S + neighbours", scaled(Neighbours()), labels, "exact"
    yield "MinMax + neighbours", make_pipeline(pp.MinMaxScaler(), Neighbours()), labels, "exact"
    yield "LDA", LDA(), labels, "exact"
    yield "Shrinkage LDA", LDA(solver="lsqr", shrinkage="auto"), labels, "exact"
    yield "GaussianNB", GaussianNB(), labels, "exact"
    yield "Sparse MultinomialNB", MultinomialNB(), tables.word_counts(2000, 10_000), "exact"
    yield "S + RidgeCV", scaled(lm.RidgeCV(ALPHAS)), numbers, "exact"
    yield "GridSearchCV of ridge", tuned_ridge(), tables.correlated(200, 20), "exact", 1000
    yield (
        "S + PCA + OLS",
        scaled(PCA(10), lm.LinearRegression()),
        tables.correlated(5000, 50),
        "exact",
        10,
    )
    yield "PLS", PLSRegression(10), tables.spectra(5000, 200), "exact", 80
    yield "S + logistic", scaled(logistic()), labels, "solver"
    yield (
        "S + balanced logistic",
        scaled(logistic(class_weight="balanced")),
        tables.labelled(numbers, 0.2),
        "solver",
    )
    yield (
        "Impute, one-hot + logistic",
        tables.prepared(logistic()),
        tables.labelled(table),
        "solver",
        20,
    )
    yield "S + PCA + logistic", scaled(PCA(10), logistic()), labels, "solver"
    yield "S + SelectKBest + logistic", scaled(SelectKBest(), logistic()), labels, "solver"
    yield (
        "S + L1 logistic",
        scaled(logistic(C=0.1, l1_ratio=1, solver="liblinear")),
        labels,
        "solver",
    )
    yield "S + lasso", scaled(lm.Lasso(0.01)), tables.correlated(2000, 100), "solver", 15
    yield "S + LinearSVC", scaled(LinearSVC()), labels, "solver"
    yield "S + SVC, linear", scaled(SVC(kernel="linear")), tables.labelled(small), "solver"
    yield "S + SVC, rbf", scaled(SVC()), tables.labelled(small), "solver"
    yield "S + SVR", scaled(SVR()), small, "solver"
    yield "S + SVR, wide", scaled(SVR()), tables.correlated(200, 5000), "exact"
    yield (
        "Random forest",
        RandomForestClassifier(),
        tables.labelled(tables.correlated(1000, 10)),
        "all",
        100,
    )


def variants():
    numbers, spectra, ridge = tables.correlated(2000, 30), tables.spectra(150, 700), lm.Ridge()
    labels, positive = tables.labelled(numbers), (numbers[0], np.exp(numbers[1]))
    subset = make_column_transformer(("passthrough", list(range(10))))
    logged = TransformedTargetRegressor(ridge, func=np.log, inverse_func=np.exp)
    yield "Ridge, sparse", ridge, tables.word_counts(2000, 500), "solver"
    yield "Ridge, log target", logged, positive, "exact"
    yield "RobustScaler + ridge", make_pipeline(pp.RobustScaler(), ridge), numbers, "exact"
    yield "VarianceThreshold + ridge", make_pipeline(VarianceThreshold(1), ridge), numbers, "exact"
    yield "Column subset + ridge", make_pipeline(subset, ridge), numbers, "exact"
    yield "Imputer without gaps + ridge", make_pipeline(SimpleImputer(), ridge), numbers, "exact"
    yield "Impute, one-hot + ridge", tables.prepared(ridge), tables.mixed_table(5000), "exact", 100
    yield "SNV + ridge", make_pipeline(pp.FunctionTransformer(snv), ridge), spectra, "exact"
    yield (
        "S + polynomial + ridge",
        scaled(pp.PolynomialFeatures(), ridge),
        tables.correlated(2000, 8),
        "exact",
    )
    yield "OLS, spectra", lm.LinearRegression(), spectra, "exact"
    yield "LDA, wide", LDA(), tables.labelled(tables.correlated(150, 2000)), "exact"
    yield "Cosine neighbours", Neighbours(metric="cosine"), labels, "exact"
    yield (
        "Jaccard neighbours",
        Neighbours(metric="jaccard"),
        tables.fingerprints(1000, 1024),
        "exact",
    )
    yield (
        "Balanced RidgeClassifier",
        lm.RidgeClassifier(class_weight="balanced"),
        tables.labelled(numbers, 0.2),
        "exact",
    )
    yield "Unpenalised logistic", lm.LogisticRegression(C=np.inf), labels, "solver"
    fixed = GaussianProcessRegressor(RBF(5, "fixed"), alpha=0.2, normalize_y=True)
    yield "Gaussian process, fixed kernel", fixed, tables.correlated(1000, 10), "exact"


def others():
    wide = tables.labelled(tables.correlated(200, 20_000))
    yield "RidgeCV", lm.RidgeCV(ALPHAS), tables.correlated(1000, 50), "exact", 10
    yield "Linear SVC, wide", SVC(kernel="linear"), wide, "exact", 30
    yield "S + linear SVC, wide", scaled(SVC(kernel="linear")), wide, "exact", 3


def run() -> Iterator[Row]:
    warm_up()
    for name, model, data, *rest in (*models(), *variants(), *others()):
        yield from against_sample(
            "{}, {:,} × {:,}".format(name, *data[0].shape), model, data, *rest
        )
