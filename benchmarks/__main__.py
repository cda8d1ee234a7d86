"""Runs the benchmarks named, or all of them, and prints a Markdown table for each."""

import pkgutil
import sys
from importlib import import_module

import benchmarks


def main(names: list[str]) -> None:
    modules = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    known = [name for name in modules if name != "harness" and not name.startswith("_")]
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark {', '.join(unknown)}; choose from {', '.join(known)}.")
    for name in names or known:
        print(
            f"\n## {name}\n\n| Work | Measure | Figure | Target | Detail |\n|---|---|--:|---|---|"
        )
        for row in import_module(f"benchmarks.{name}").run():
            target = f"{row.target} **missed**" if row.is_missed else row.target
            figure = f"{row.value:,.0f}" if row.value >= 100 else f"{row.value:.3g}"
            print(
                f"| {row.work} | {row.measure} | {figure} | {target} | {row.detail} |", flush=True
            )


if __name__ == "__main__":
    main(sys.argv[1:])
