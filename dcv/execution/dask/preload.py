"""The fork server imports this module, so that every local worker starts with its libraries."""

import gc
import os

import distributed  # noqa: F401
import numpy as np

import dcv.execution.dask.worker  # noqa: F401

# Forked workers would otherwise all draw the same "random" numbers.
os.register_at_fork(after_in_child=np.random.seed)
gc.freeze()  # spares every later collection a walk over the libraries
