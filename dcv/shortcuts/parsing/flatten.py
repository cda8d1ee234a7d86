"""Takes nested pipelines apart into a row of steps, and gives each its fit parameters.

Only a plain ``Pipeline`` is taken apart: one whose ``fit`` does nothing but fit its steps in turn.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from dcv.core.model import Model, Params
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import NoShortcut

# The settings of a plain pipeline, with the values that each may have.
_PLAIN = {"transform_input": (None, ("X_val",)), "memory": (None,), "verbose": (False,)}


class Step(NamedTuple):
    """An estimator, and its place among nested pipelines."""

    estimator: Any
    prefix: str = ""
    """The names of its fit parameters begin with this."""
    position: tuple[int, ...] = ()

    def params(self, model: Model) -> Params:
        """Return the step's fit parameters, under the names that it knows them by."""
        per_row, fixed = (
            {n.removeprefix(self.prefix): v for n, v in part.items() if n.startswith(self.prefix)}
            for part in (model.params.per_row, model.params.fixed)
        )
        return Params(per_row, fixed)


def steps_of(estimator: Any, *, ignore_memory: bool = False) -> list[Step]:
    """List the steps of nested pipelines in a row, without those that are skipped.

    A pipeline counts as one step if it is not plain, or if scikit-learn would refuse it, so that it
    fails in scikit-learn's words. Its ``memory`` changes no result, but saves fits: set
    ``ignore_memory`` only if the steps will hardly be fitted.
    """
    return list(_flattened(Step(estimator), is_final=True, ignore_memory=ignore_memory))


def transformers_of(branch: Any) -> list[Any]:
    """List in the same way the steps of a pipeline that ends in a transformer."""
    if _is_skipped(branch):
        return []
    return [step.estimator for step in _flattened(Step(branch), is_final=False, ignore_memory=True)]


def _flattened(step: Step, *, is_final: bool, ignore_memory: bool) -> Iterator[Step]:
    if not _is_plain(step.estimator, is_final, ignore_memory):
        yield step
        return
    for at, (name, part) in enumerate(parts := step.estimator.steps):
        if not _is_skipped(part):
            inner = Step(part, f"{step.prefix}{name}__", (*step.position, at))
            is_last = is_final and at == len(parts) - 1
            yield from _flattened(inner, is_final=is_last, ignore_memory=ignore_memory)


def with_steps(estimator: Any, fitted: Iterator[Any], is_final: bool = True) -> Any:
    """Build the pipeline again, with ``fitted`` in place of what ``steps_of`` lists."""
    if not _is_plain(estimator, is_final, ignore_memory=False):
        return estimator if _is_skipped(estimator) else next(fitted)
    last = estimator.steps[-1][0]
    return Pipeline(
        [(n, with_steps(s, fitted, is_final and n == last)) for n, s in estimator.steps]
    )


def check_fit_params(workload: Workload, model: Model, steps: list[Step]) -> None:
    """Raise ``NoShortcut`` unless each fit parameter goes to the step that its name says."""
    if model.params and steps[-1].prefix and workload.sklearn_config["enable_metadata_routing"]:
        raise NoShortcut("fit parameters are routed")
    for name in (*model.params.per_row, *model.params.fixed):
        if not name.startswith(tuple(step.prefix for step in steps)):
            raise NoShortcut(f"the fit parameter {name} is for no step")


def sample_weights(model: Model, step: Step) -> Any:
    """Return the step's sample weights or None. No other fit parameter is covered."""
    params = step.params(model)
    if others := [*params.per_row.keys() - {"sample_weight"}, *params.fixed]:
        raise NoShortcut(f"the fit parameter {step.prefix}{min(others)} is not covered")
    return params.per_row.get("sample_weight")


def _is_plain(pipeline: Any, is_final: bool, ignore_memory: bool) -> bool:
    if type(pipeline) is not Pipeline:
        return False
    steps, settings = pipeline.steps, vars(pipeline).keys() - {"steps", ignore_memory and "memory"}
    if not (isinstance(steps, list | tuple) and steps and all(map(_is_named_step, steps))):
        return False
    transformers = [step for _, step in steps[: len(steps) - is_final] if not _is_skipped(step)]
    return (
        all(getattr(pipeline, name) in _PLAIN.get(name, ()) for name in settings)
        and len({name for name, _ in steps}) == len(steps)
        and (not is_final or hasattr(steps[-1][1], "fit"))
        and all(hasattr(step, "fit") and hasattr(step, "transform") for step in transformers)
    )


def _is_named_step(pair: Any) -> bool:
    """Tell whether this is a (name, step) whose name cannot be misread in a parameter's name."""
    match pair:
        case (str(name), step) if not isinstance(step, type):
            is_ambiguous = "__" in name or name.endswith("_")
            return not is_ambiguous and name not in ("steps", *_PLAIN)
    return False


def _is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")
