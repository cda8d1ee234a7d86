"""Holds the step rules, which say what a transformer does on each split."""
