"""The driver that every recipe runs. Put your own models and data in a copy of it."""

import os

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv

X, y = load_breast_cancer(return_X_y=True)
models = {
    "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
    "forest": RandomForestClassifier(n_estimators=30),
}
result = dcv.evaluate(
    models, X, y, cv=10, random_state=0, client=os.environ["DASK_SCHEDULER_ADDRESS"]
)
print(result.summary().to_string())
