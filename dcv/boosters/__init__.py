"""``EarlyStopping``, and the conventions of the boosting libraries."""
