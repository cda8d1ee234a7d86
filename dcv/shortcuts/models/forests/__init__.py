"""Decision trees, random forests, extra trees and bagged trees."""

from dcv.shortcuts.models.forests.leave_out import FAMILY
from dcv.shortcuts.models.forests.path import PATHS

__all__ = ["FAMILY", "PATHS"]
