"""Telling a search's callbacks of its fits, from wherever each fit runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dcv.compat.cv_setup import CVSetup
from dcv.compat.metadata import is_routing
from dcv.core.sklearn_private import callbacks_of, root_callback_context

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupportMixin
    from sklearn.callback import with_callbacks as with_callbacks
except ImportError:  # they came with scikit-learn 1.9

    class CallbackSupportMixin: ...  # type: ignore[no-redef]

    def with_callbacks(fit: Any) -> Any:
        return fit


def _tell(context: Any, hook: str, search: Any, X: Any, y: Any, params: Mapping[str, Any]) -> None:
    """Call one hook of the callbacks with what they are shown of a fit."""
    weights = params.get("sample_weight")
    is_shown = weights is not None and _accept_weights(callbacks_of(search), hook)
    metadata = {"sample_weight": weights} if is_shown else None
    getattr(context, f"call_{hook}")(estimator=search, X=X, y=y, metadata=metadata)


def _accept_weights(callbacks: Any, hook: str) -> bool:
    """From scikit-learn 1.10 on, routing refuses what no callback has requested."""
    if is_routing() and hasattr(callbacks, "get_metadata_routing"):
        return bool(callbacks.get_metadata_routing().consumes(hook, ["sample_weight"]))
    return True


@dataclass(frozen=True, eq=False)
class _FitTasks:
    """Holds a callback context for each fit, model after model, and last one for the refit."""

    search: Any
    contexts: Sequence[Any]
    n_splits: int

    @contextmanager
    def __call__(
        self,
        model: int,
        split: int | None,
        estimator: Any,
        X: Any,
        y: Any,
        params: Mapping[str, Any],
    ) -> Iterator[None]:
        context = self.contexts[-1 if split is None else model * self.n_splits + split]
        try:
            with context.propagate_callback_context(estimator):
                _tell(context, "on_fit_task_begin", self.search, X, y, params)
                yield
        finally:
            _tell(context, "on_fit_task_end", self.search, X, y, params)


@contextmanager
def reporting_fit(search: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Iterator[Any]:
    """Gives the root of the callbacks' contexts, or None if the search has no callbacks."""
    if not callbacks_of(search):
        yield None
        return
    root = root_callback_context(search, max_subtasks=1 + bool(search.refit))
    _tell(root, "on_fit_task_begin", search, X, y, params)
    yield root
    _tell(root, "on_fit_task_end", search, X, y, params)


def reporting_fits(search: Any, root: Any, setup: CVSetup) -> tuple[CVSetup, Any]:
    """Return a set-up whose fits call the callbacks, and the context of the search among them."""
    if root is None:
        return setup, None
    n_fits = len(setup.workload.models) * len(setup.splits)
    task = root.subcontext("search", max_subtasks=n_fits, sequential_subtasks=False)
    contexts = [task.subcontext("candidate-split-evaluation", at) for at in range(n_fits)]
    contexts += [root.subcontext("refit-with-best-params")] if search.refit else []
    workload = replace(setup.workload, around_fit=_FitTasks(search, contexts, len(setup.splits)))
    # Callbacks expect every fit to take place, so none is spared or shared.
    call = replace(setup.call, options=replace(setup.call.options, shortcuts="off"))
    return replace(setup, workload=workload, call=call), task


@contextmanager
def reporting_search(search: Any, task: Any) -> Iterator[None]:
    if task is not None:
        task.call_on_fit_task_begin(estimator=search)
    yield
    if task is not None:
        task.call_on_fit_task_end(estimator=search)
