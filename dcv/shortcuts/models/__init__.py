"""Holds the families, which answer many splits from one pass over all the rows."""
