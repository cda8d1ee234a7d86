"""The models of a run, gathered by the solver that they would share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dcv.core.dataset import Dataset
from dcv.core.model import task_of
from dcv.core.notes import Reason
from dcv.core.splits import Splits
from dcv.fitting.job import Outputs, needs_fitted_model
from dcv.fitting.workload import Workload
from dcv.shortcuts.costs import Cost, Size
from dcv.shortcuts.parameters import NoShortcut
from dcv.shortcuts.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Group:
    """Models in the order of the parameter in which they differ, and the recipe of the first."""

    models: tuple[int, ...]
    recipe: Recipe

    def cost(self, data: Dataset, splits: Splits) -> Cost:
        recipe, shape = self.recipe, list(getattr(data.X, "shape", ()))
        columns = recipe.columns_from(shape[1]) if len(shape) == 2 else 1
        target = data.target
        counts_classes = target.is_single_label and task_of(recipe.estimator) == "classification"
        outputs = len(target.classes) if counts_classes else target.values[0:1].size
        left_out = max(1.0, data.n_samples - float(np.mean(splits.train_sizes)))
        size = Size(
            data.n_samples, columns, outputs, left_out, len(self.models), recipe.steps.scale
        )
        return recipe.family.cost(size)


def gather(
    workload: Workload, models: Sequence[int], outputs: Outputs
) -> tuple[list[Group], dict[int, Reason]]:
    """The groups, and for each of the other models why it has no shortcut."""
    alike: dict[Hashable, dict[int, Recipe]] = {}
    reasons = {}
    for model in models:
        try:
            recipe = Recipe.of(workload, model)
            _check_data(workload.data, recipe)
            if wanted := needs_fitted_model(workload, model, outputs):
                raise NoShortcut(f"it cannot serve {wanted}")
            alike.setdefault(recipe.key, {})[model] = recipe
        except NoShortcut as refusal:
            reasons[model] = refusal.reason
    return [_group(recipes) for recipes in alike.values()], reasons


def _group(recipes: dict[int, Recipe]) -> Group:
    models = tuple(sorted(recipes, key=lambda model: recipes[model].setting))
    return Group(models, recipes[models[0]])


def _check_data(data: Dataset, recipe: Recipe) -> None:
    if data.y is None or sparse.issparse(data.y):
        raise NoShortcut("y is missing or sparse")
    is_table = len(getattr(data.X, "shape", ())) == 2 and not sparse.issparse(data.X)
    if recipe.family.reads_features and not is_table:
        raise NoShortcut("X is not a dense array or a data frame")
