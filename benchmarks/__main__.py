"""Runs the benchmarks named, or all of them, and prints a Markdown table for each."""

import pkgutil
import sys
from importlib import import_module

import benchmarks
from benchmarks.harness import print_table


def main(names: list[str]) -> None:
    modules = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    known = [name for name in modules if name != "harness" and not name.startswith("_")]
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark {', '.join(unknown)}; choose from {', '.join(known)}.")
    for name in names or known:
        print_table(name, import_module(f"benchmarks.{name}").run())


if __name__ == "__main__":
    main(sys.argv[1:])
