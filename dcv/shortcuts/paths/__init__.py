"""Holds the paths, on which one fit answers for every smaller value of a parameter."""
