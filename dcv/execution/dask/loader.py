"""Give a worker the driver's dcv, whether it has another one installed or none.

The driver sends this file's text and an archive of dcv with a run. A worker executes the text, so
nothing here may import dcv at the top. An installed dcv that equals the driver's is used as it is.
Otherwise the archive is unpacked in the worker's own directory and put first on its path, where the
processes that isolate fits find it too.

When the last run has ended, the files and the path entry go. The modules are set aside, out of the
import system's sight, so that the next run with the same code need not import them again.
"""

import hashlib
import io
import shutil
import sys
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

Code = tuple[str, str, bytes]
"""(dcv's version, the digest of its source, the zip archive)."""


@cache
def pack() -> tuple[str, Code]:
    """Return the text of this file, and the code for its ``load``. The driver calls this."""
    package, archive = Path(__file__).parents[2], io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, source in _sources(package).items():
            zipped.writestr(f"dcv/{name}", source)
    code = import_module("dcv").__version__, _digest(package), archive.getvalue()
    return Path(__file__).read_text(encoding="utf-8"), code


def load(code: Code, directory: str) -> Any:
    """Make ``dcv`` importable for as long as the returned lease lives, or raise ImportError."""
    version, digest, archive = code
    # Each execution of this text has globals of its own, so the state is kept on sys.
    fresh = SimpleNamespace(lock=threading.RLock(), n_leases=0, digest=None, path=None, modules={})
    state = vars(sys).setdefault("_dcv_from_drivers", fresh)
    lease: Callable[[], None] = lambda: None  # noqa: E731  # it can be referred to weakly
    with state.lock:
        if state.n_leases and state.digest != digest:
            raise ImportError(
                "is busy with a run that sent it another dcv. Wait for that run, or use its dcv."
            )
        if state.n_leases or not ("dcv" in sys.modules or _installed_digest() == digest):
            if not state.n_leases:
                _install(state, digest, archive, directory)
            state.n_leases += 1
            weakref.finalize(lease, _release, state)
        if (found := import_module("dcv").__version__) != version:
            raise ImportError(
                f"has dcv {found} in use, and the caller has {version}. Restart the workers, so "
                "that the caller's can take its place."
            )
    return lease


def _install(state: Any, digest: str, archive: bytes, directory: str) -> None:
    """Unpack the archive, put it first on the path, and bring back modules that were set aside."""
    if state.digest != digest:
        state.digest, state.modules = digest, {}
        state.path = tempfile.mkdtemp(prefix="dcv-", dir=directory)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(state.path)
    sys.path.insert(0, state.path)
    sys.modules.update(state.modules)
    invalidate_caches()


def _release(state: Any) -> None:
    """End one lease. After the last, remove the files and set the modules aside."""
    with state.lock:
        state.n_leases -= 1
        if not state.n_leases:
            names = [name for name in list(sys.modules) if name.partition(".")[0] == "dcv"]
            state.modules = {name: sys.modules.pop(name) for name in names}
            sys.path[:] = [entry for entry in sys.path if entry != state.path]
            shutil.rmtree(state.path, ignore_errors=True)


def _installed_digest() -> str | None:
    spec = find_spec("dcv")
    return _digest(Path(spec.origin).parent) if spec and spec.origin and spec.parent else None


def _digest(package: Path) -> str:
    return hashlib.sha256(repr(_sources(package)).encode()).hexdigest()


def _sources(package: Path) -> dict[str, bytes]:
    files = {file.relative_to(package).as_posix(): file for file in package.rglob("*.py")}
    return {name: files[name].read_bytes() for name in sorted(files)}
