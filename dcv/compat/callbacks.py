"""Telling a search's callbacks of its fits, from wherever each fit runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dcv.compat.trial import Trial

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupportMixin
    from sklearn.callback import with_callbacks as with_callbacks
except ImportError:  # they came with scikit-learn 1.9

    class CallbackSupportMixin: ...  # type: ignore[no-redef]

    def with_callbacks(fit: Any) -> Any:
        return fit


def _task_data(X: Any, y: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """What a callback is shown of a fit."""
    weights = params.get("sample_weight")
    return {"X": X, "y": y, "metadata": None if weights is None else {"sample_weight": weights}}


@dataclass(frozen=True, eq=False)
class _FitTasks:
    """A callback context for each fit, model after model."""

    search: Any
    contexts: Sequence[Any]
    n_splits: int

    @contextmanager
    def __call__(
        self, model: int, split: int, estimator: Any, X: Any, y: Any, params: Mapping[str, Any]
    ) -> Iterator[None]:
        context, data = self.contexts[model * self.n_splits + split], _task_data(X, y, params)
        try:
            with context.propagate_callback_context(estimator):
                context.call_on_fit_task_begin(estimator=self.search, **data)
                yield
        finally:
            context.call_on_fit_task_end(estimator=self.search, **data)


@contextmanager
def reporting_fit(search: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Iterator[Any]:
    """Gives the root of the callbacks' contexts, or None if the search has no callbacks."""
    if not getattr(search, "_skl_callbacks", None):  # set_callbacks has no getter
        yield None
        return
    root = search._init_callback_context(max_subtasks=1 + bool(search.refit))
    root.call_on_fit_task_begin(estimator=search, **_task_data(X, y, params))
    yield root
    root.call_on_fit_task_end(estimator=search, **_task_data(X, y, params))


@contextmanager
def reporting_search(search: Any, root: Any, trial: Trial) -> Iterator[Trial]:
    if root is None:
        yield trial
        return
    n_fits = len(trial.workload.models) * len(trial.splits)
    task = root.subcontext("search", max_subtasks=n_fits, sequential_subtasks=False)
    task.call_on_fit_task_begin(estimator=search)
    contexts = [task.subcontext("candidate-split-evaluation", at) for at in range(n_fits)]
    yield _observed(trial, _FitTasks(search, contexts, len(trial.splits)))
    task.call_on_fit_task_end(estimator=search)


def reporting_refit(search: Any, root: Any, trial: Trial) -> Trial:
    if root is None:
        return trial
    return _observed(trial, _FitTasks(search, [root.subcontext("refit-with-best-params")], 1))


def _observed(trial: Trial, tasks: _FitTasks) -> Trial:
    """Callbacks expect every fit to take place, so none is spared or shared."""
    workload = replace(trial.workload, around_fit=tasks)
    options = replace(trial.conduct.options, shortcuts="off")
    return replace(trial, workload=workload, conduct=replace(trial.conduct, options=options))
