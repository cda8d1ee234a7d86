"""Meta-models over out-of-fold predictions, fitted in the caller's process."""
