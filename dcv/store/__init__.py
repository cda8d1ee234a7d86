"""The run store: one SQLite file of outcomes, each under the fingerprint of what produced it."""
