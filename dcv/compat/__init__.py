"""scikit-learn's cross-validation interface on the engine: argument and result shapes only."""
