"""Run options as parameters of an estimator."""

import copy
from dataclasses import fields
from typing import Any

from dcv.core.options import RunOptions, portable_client


class RunOptionsMixin:
    """For estimators whose ``__init__`` stores each run option. List it before BaseEstimator.

    A clone shares a live client, and a pickle leaves it out.
    """

    client: Any

    def _run_options(self) -> RunOptions:
        return RunOptions(**{field.name: getattr(self, field.name) for field in fields(RunOptions)})

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**state, "client": portable_client(self.client)}

    def __sklearn_clone__(self) -> Any:
        twin = super(RunOptionsMixin, copy.copy(self)).__sklearn_clone__()  # type: ignore[misc]
        twin.client = self.client
        return twin
