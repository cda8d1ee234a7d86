"""The ``dcv`` command, which reads tables and passes them to the library.

``commands`` declares the flags, and gathers them into the values of ``options``. It imports a
command's module (``run``, ``predict``, ``stores`` or ``check``) only when that command runs, so
that help is instant.

``run`` does the most. ``tables`` reads the file, and ``leaks`` looks for columns that would make
the scores too good. ``models``, ``preprocessing``, ``metrics`` and ``splitters`` turn names into
arguments for ``dcv.evaluate``, and ``costs`` says which models will take long. ``summary`` turns
the result into plain values, which ``printing`` shows and ``writing`` saves. ``saved`` is the file
that carries a model from ``run`` to ``predict``.

Whatever the user can put right is a ``messages.UsageError``, which ends as one line and exit code
2.
"""

import io
import sys
import warnings
from collections.abc import Sequence

import typer

from dcv.cli.commands import app
from dcv.cli.messages import FLAGS, Exit, UsageError, each_warning_once, print_message
from dcv.core.errors import ClusterError, using_terms


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default that of ``sys.argv``, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings(), using_terms(FLAGS):
            warnings.showwarning = each_warning_once()
            return int(app(arguments or ["--help"], prog_name="dcv", standalone_mode=False) or 0)
    except typer.TyperException as error:
        return _fail(error.format_message(), Exit.USAGE)
    except UsageError as error:
        return _fail(error, Exit.USAGE)
    except ClusterError as error:
        return _fail(error, Exit.CLUSTER)
    except OSError as error:
        return _fail(error, Exit.OTHER)


def _fail(cause: object, code: Exit) -> int:
    print_message("error: " + " ".join(line.strip() for line in str(cause).splitlines()))
    return int(code)
