"""Parallel and distributed cross-validation and stacking for scikit-learn."""
