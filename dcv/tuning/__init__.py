"""Searches, races, nested searches and Optuna trials."""
