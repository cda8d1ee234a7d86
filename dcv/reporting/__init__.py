"""Plots of a result, and the HTML report that gathers them."""
