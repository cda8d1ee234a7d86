"""Partial least squares.

``leave_out`` answers many splits from the sums of products of all the rows. ``path`` answers a grid
over the number of components on one split, from the fit with the most.
"""

from dcv.shortcuts.models.pls.leave_out import FAMILY
from dcv.shortcuts.models.pls.path import PATHS

__all__ = ["FAMILY", "PATHS"]
