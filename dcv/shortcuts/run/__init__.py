"""Runs the shortcuts on a worker."""
