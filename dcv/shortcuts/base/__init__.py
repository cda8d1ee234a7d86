"""Defines all that the author of a shortcut must provide, and what a solver is given."""
