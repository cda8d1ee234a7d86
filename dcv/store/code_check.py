"""Check that a worker runs the code that the driver fingerprinted.

Workers import the user's modules themselves, so they see edits that the driver has not reloaded.
Those of a user's cluster also miss globals that it set after the import. Their outcomes would then
be saved under a false key. So each worker fingerprints the same names, and warns if one differs.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import cloudpickle

from dcv.fitting.warning_log import WarningRecord
from dcv.store.code_hash import Name
from dcv.store.fingerprint import Fingerprinter, NoFingerprint


@dataclass(frozen=True, eq=False)
class WorkerCodeCheck:
    """A workload's ``on_arrival``. It does nothing here, and unpickles as a ``_CodeComparison``."""

    fingerprint: Fingerprinter

    def __call__(self) -> list[WarningRecord]:
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        by_value = tuple(f"{name}." for name in cloudpickle.list_registry_pickle_by_value())
        names = [name for name in self.fingerprint.names if not f"{name[0]}.".startswith(by_value)]
        return _CodeComparison, (_digests(sorted(names), self.fingerprint),)


@dataclass(frozen=True, eq=False)
class _CodeComparison:
    """The driver's fingerprint of each name, for a worker to compare with its own."""

    digests: Mapping[Name, str]

    def __call__(self) -> list[WarningRecord]:
        """Return a warning if this process has other code than the driver."""
        here = _digests(self.digests, Fingerprinter())
        changed = (name for name, digest in here.items() if digest != self.digests[name])
        if (name := next(changed, None)) is None:
            return []
        message = (
            f"{'.'.join(filter(None, name))}, or something that it uses, is not the same on a "
            "worker as in this process, and the worker ran its own. Workers import modules from "
            "their files: reload an edited module, and pass settings as parameters"
        )
        return [WarningRecord(message, ("builtins:UserWarning",), __file__, 0, __name__)]


def is_code_mismatch(caught: WarningRecord) -> bool:
    """Return whether this is the warning of a worker whose code differs."""
    return caught.module == __name__


def _digests(names: Iterable[Name], fingerprint: Fingerprinter) -> dict[Name, str]:
    digests = {}
    for module, member in names:
        # A fit that needs what is absent will fail, and say so itself.
        with suppress(AttributeError, ImportError, NoFingerprint):
            found = import_module(module)
            digests[module, member] = fingerprint(getattr(found, member) if member else found)
    return digests
