"""Running batches in child processes, where a crash or a timeout costs only one fit."""
