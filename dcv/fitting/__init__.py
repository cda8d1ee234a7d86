"""What a worker runs: slice, clone, fit, predict, and keep the warnings and errors."""
