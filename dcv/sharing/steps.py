"""A model as a sequence of steps, each with the fit parameters meant for it."""

from typing import Any

from sklearn.pipeline import Pipeline

from dcv.core.model import Model, Params

_PLAIN_PIPELINE = {"transform_input": (None, ("X_val",)), "memory": (None,), "verbose": (False,)}


def can_take_apart(model: Model) -> bool:
    """Whether fitting the steps one by one is all that fitting the model would do.

    A pipeline that scikit-learn would refuse stays whole, to fail in scikit-learn's words.
    """
    pipeline = model.estimator
    if type(pipeline) is not Pipeline:
        return not isinstance(pipeline, Pipeline)
    settings = {name: value for name, value in vars(pipeline).items() if name != "steps"}
    is_plain = all(value in _PLAIN_PIPELINE.get(name, ()) for name, value in settings.items())
    if not is_plain or not _are_valid(pipeline.steps):
        return False
    fitted = tuple(f"{name}__" for name, step in pipeline.steps if not is_skipped(step))
    return all(name.startswith(fitted) for name in (*model.params.per_row, *model.params.fixed))


def steps_of(estimator: Any) -> list[Any]:
    return [step for _, step in estimator.steps] if type(estimator) is Pipeline else [estimator]


def params_of(model: Model, depth: int) -> Params:
    """The fit parameters of one step, under the names that the step knows them by."""
    if type(model.estimator) is not Pipeline or not model.params:
        return model.params
    prefix = f"{model.estimator.steps[depth][0]}__"
    per_row, fixed = (
        {name.removeprefix(prefix): v for name, v in params.items() if name.startswith(prefix)}
        for params in (model.params.per_row, model.params.fixed)
    )
    return Params(per_row, fixed)


def is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def _are_valid(steps: Any) -> bool:
    if not (isinstance(steps, list | tuple) and steps and all(map(_is_named_step, steps))):
        return False
    *transformers, final = (step for _, step in steps)
    return (
        len({name for name, _ in steps}) == len(steps)
        and hasattr(final, "fit")
        and all(
            is_skipped(t) or (hasattr(t, "fit") and hasattr(t, "transform")) for t in transformers
        )
    )


def _is_named_step(pair: Any) -> bool:
    match pair:
        case (str(name), step) if not isinstance(step, type):
            is_ambiguous = "__" in name or name.endswith("_")
            return not is_ambiguous and name not in ("steps", *_PLAIN_PIPELINE)
    return False
