"""Chooses a strategy for each model of a round, and audits the answers."""
