"""Partial least squares."""

from dcv.shortcuts.models.pls.leave_out import FAMILY
from dcv.shortcuts.models.pls.path import PATHS

__all__ = ["FAMILY", "PATHS"]
