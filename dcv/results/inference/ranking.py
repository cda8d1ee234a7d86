"""Putting models in order, so that none gains from the splits that it has no score on."""

import numpy as np

from dcv.results.inference.methods import Method


def ranked(method: Method) -> list[str]:
    """Best first: the complete models, then those with gaps, then those without a score."""
    complete = complete_models(method)
    rest = [model for model in method.contents.records if model not in complete]
    partial = [model for model in rest if method.scored(model).any()]
    unscored = [model for model in rest if model not in partial]
    return [*_in_order(method, complete), *_in_order(method, partial), *unscored]


def complete_models(method: Method) -> list[str]:
    """Those that have a score wherever any model has one."""
    masks = {model: method.scored(model) for model in method.contents.records}
    anywhere = np.logical_or.reduce(list(masks.values()))
    return [model for model, kept in masks.items() if kept.any() and np.all(kept == anywhere)]


def _in_order(method: Method, models: list[str]) -> list[str]:
    """By the score on the splits that they share or, if there is none, by how many they have."""
    if not models:
        return []
    shared = np.logical_and.reduce([method.scored(model) for model in models])
    scores = {model: method.score(model, shared) for model in models}
    if np.isnan(list(scores.values())).any():
        return sorted(models, key=lambda model: -np.count_nonzero(method.scored(model)))
    # Rounded, so that a tie goes to the earlier model and not to the order of summation.
    return sorted(models, key=lambda model: -float(f"{scores[model]:.13g}"))
