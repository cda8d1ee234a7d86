"""``EarlyStopping``, and the conventions of LightGBM, XGBoost and CatBoost.

These libraries follow scikit-learn's interface only in part. The modules here cover the
differences, for every fit that dcv makes:

- ``threads``: by default they take every core.
- ``labels``: XGBoost takes only the labels 0 to k - 1.
- ``offsets``: a per-row term given to ``fit`` must also be given to ``predict``.
- ``predicting``: each library takes that term in its own way.
- ``rankers``: a ranker's queries must stay whole, and be scored one by one.

``early_stopping`` has the public estimator. It chooses the validation rows, and fits any steps
before the booster on the other rows. ``adapters`` tells each library to stop. No library is
imported until one of its models is met.
"""
