"""Calls a search's callbacks, which scikit-learn has from version 1.9 on.

They expect a tree of tasks, each with a context that reports its beginning and its end::

    fit
    ├── search
    │   └── candidate-split-evaluation, for each candidate and split
    └── refit-with-best-params

The driver reports the inner nodes. The leaves are fits, so their contexts travel in the workload
and report from wherever each fit runs.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dcv.compat.cv_setup import CVSetup
from dcv.compat.metadata import is_routing
from dcv.core.sklearn_private import callbacks_of, root_callback_context

try:
    from sklearn.callback import with_callbacks as with_callbacks
except ImportError:

    def with_callbacks(fit: Any) -> Any:
        return fit


def _call_hook(
    context: Any, hook: str, search: Any, X: Any, y: Any, params: Mapping[str, Any]
) -> None:
    """Call one hook of every callback, with the data and the weights of a fit."""
    weights = params.get("sample_weight")
    has_weights = weights is not None and _accept_weights(callbacks_of(search), hook)
    metadata = {"sample_weight": weights} if has_weights else None
    getattr(context, f"call_{hook}")(estimator=search, X=X, y=y, metadata=metadata)


def _accept_weights(callbacks: Any, hook: str) -> bool:
    """Tell whether a hook may get weights. From scikit-learn 1.10, routing needs a request."""
    if is_routing() and hasattr(callbacks, "get_metadata_routing"):
        return bool(callbacks.get_metadata_routing().consumes(hook, ["sample_weight"]))
    return True


@dataclass(frozen=True, eq=False)
class _FitTasks:
    """Wraps each fit in its task. This is the ``around_fit`` of the workload."""

    search: Any
    contexts: Sequence[Any]
    """One for each model and split, model by model, and then one for the refit."""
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
                _call_hook(context, "on_fit_task_begin", self.search, X, y, params)
                yield
        finally:
            _call_hook(context, "on_fit_task_end", self.search, X, y, params)


class SearchCallbacks:
    """The tasks of one call of a search's ``fit``. Without callbacks, its methods do nothing."""

    def __init__(self, search: Any, X: Any, y: Any, params: Mapping[str, Any]) -> None:
        self._search, self._data = search, (X, y, params)
        self._root: Any = None
        self._search_context: Any = None

    @contextmanager
    def fit_task(self) -> Iterator[None]:
        search = self._search
        if not callbacks_of(search):
            yield
            return
        self._root = root_callback_context(search, max_subtasks=1 + bool(search.refit))
        _call_hook(self._root, "on_fit_task_begin", search, *self._data)
        yield
        _call_hook(self._root, "on_fit_task_end", search, *self._data)

    def attach(self, setup: CVSetup) -> CVSetup:
        """Return a set-up whose fits call the callbacks. Call this within ``fit_task``."""
        if (root := self._root) is None:
            return setup
        n_fits = len(setup.workload.models) * len(setup.splits)
        parent = root.subcontext("search", max_subtasks=n_fits, sequential_subtasks=False)
        contexts = [parent.subcontext("candidate-split-evaluation", at) for at in range(n_fits)]
        contexts += [root.subcontext("refit-with-best-params")] if self._search.refit else []
        self._search_context = parent
        tasks = _FitTasks(self._search, contexts, len(setup.splits))
        # Callbacks expect every fit to take place, so none may be skipped or shared.
        call = replace(setup.call, options=replace(setup.call.options, shortcuts="off"))
        return replace(setup, workload=replace(setup.workload, around_fit=tasks), call=call)

    @contextmanager
    def search_task(self) -> Iterator[None]:
        if self._search_context is None:
            yield
            return
        self._search_context.call_on_fit_task_begin(estimator=self._search)
        yield
        self._search_context.call_on_fit_task_end(estimator=self._search)
