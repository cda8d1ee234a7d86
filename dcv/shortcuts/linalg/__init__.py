"""Holds the algebra that the models share."""
