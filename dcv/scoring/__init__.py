"""Scores computed from kept predictions, so that a new metric costs no fit."""
