"""The commands and their flags. Each imports its work when it runs, so help is instant."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import dcv
from dcv.cli.messages import UsageError, print_message
from dcv.cli.options import (
    ColumnRoles,
    Decision,
    Experiment,
    FileFormat,
    Outputs,
    TaskName,
    Timing,
    entries,
)
from dcv.core.options import RunKeywords, ShortcutLevel

_LARGE_FILE = 1_000_000  # bytes

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _flag(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar, help=help, **settings)


File = Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV, Parquet or xlsx file.")]
Store = Annotated[Path, Argument(metavar="STORE", help="What --store or store= wrote.")]
Encoding = Annotated[str, _flag("NAME", "Of a CSV file, such as cp1252 or utf-16.")]
Decimal = Annotated[str | None, _flag("MARK", "For ambiguous numbers: . or ,")]
Separator = Annotated[str | None, _flag("CHARACTER", "Between fields, or the word whitespace.")]
DateFormat = Annotated[str | None, _flag("FORMAT", "For ambiguous dates, such as %d/%m/%Y.")]
Sheet = Annotated[str | None, _flag("NAME", "Of a workbook; by default the first.")]
NoHeader = Annotated[bool, Option("--no-header", help="Number the columns from 1 instead.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def _announce(file: Path) -> None:
    """Say something before the imports, which take seconds, if a wait is to follow them."""
    if file.is_file() and (size := file.stat().st_size) >= _LARGE_FILE:
        print_message(f"reading {file} ({size / 1e6:,.0f} MB)")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dcv {dcv.__version__}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Cross-validate and stack models on a data file, on every core or on a Dask cluster.

    Start with: dcv run penguins.csv --target species
    """


@app.command()
def run(
    file: File,
    target: Annotated[str, _flag("COLUMN", "What to predict.")],
    models: Annotated[
        list[str] | None,
        _flag(
            "NAMES",
            "Of baseline, linear, ridge, knn, tree, forest, boosting and FILE.py:NAME, between "
            "commas. By default baseline,linear,knn,forest,boosting.",
        ),
    ] = None,
    cv: Annotated[
        str | None,
        _flag(
            "FORM",
            "10 (shuffled folds), 5x3 (repeated), loo, lpo, shuffle:20[:0.2], or time:5[:COLUMN]. "
            "By default 5.",
            "--cv",
        ),
    ] = None,
    group: Annotated[str | None, _flag("COLUMN", "Keep each of its values in one fold.")] = None,
    time: Annotated[str | None, _flag("COLUMN", "Each row's time; folds then go forward.")] = None,
    start: Annotated[str | None, _flag("TIME", "Test period after period from here.")] = None,
    horizon: Annotated[str | None, _flag("LENGTH", "Of each period, such as 30D or 1M.")] = None,
    gap: Annotated[str | None, _flag("LENGTH", "Between training and each period.")] = None,
    window: Annotated[str | None, _flag("LENGTH", "How far back to train.")] = None,
    drop: Annotated[list[str] | None, _flag("COLUMNS", "Not to predict from.")] = None,
    categorical: Annotated[list[str] | None, _flag("COLUMNS", "To take as categories.")] = None,
    trust: Annotated[
        list[str] | None, _flag("COLUMNS", "To accept though they look like a leak or an id.")
    ] = None,
    target_na: Annotated[
        Literal["class", "gap"] | None,
        Option(help="What NA and the like are among classes, if ambiguous."),
    ] = None,
    scoring: Annotated[
        list[str] | None,
        _flag("METRICS", "scikit-learn's names; the first ranks. By default accuracy or r2."),
    ] = None,
    positive: Annotated[
        str | None, _flag("CLASS", "For f1, recall and the like; by default the last in order.")
    ] = None,
    task: Annotated[TaskName | None, Option(help="By default inferred from the target.")] = None,
    seed: Annotated[int, _flag("N", "Of the splits and the models.", min=0, max=2**32 - 1)] = 0,
    stack: Annotated[bool, Option("--stack", help="Also assess a stack of the models.")] = False,
    race: Annotated[bool, Option("--race", help="Stop fitting models that cannot win.")] = False,
    importance: Annotated[
        bool, Option("--importance", help="Show which columns the best model relies on.")
    ] = False,
    pilot: Annotated[
        int | None, _flag("N", "Run only N splits, and project the time of them all.", min=1)
    ] = None,
    threshold: Annotated[
        str | None,
        _flag("METRIC", "Choose the cut between two classes that maximises it; or give a number."),
    ] = None,
    calibrate: Annotated[
        Literal["sigmoid", "isotonic"] | None,
        Option(help="Calibrate the saved model's probabilities."),
    ] = None,
    jobs: Annotated[int, _flag("N", "Local workers: -1 is one per core, 1 this process.")] = -1,
    scheduler: Annotated[
        str | None, _flag("ADDRESS", "Of a Dask cluster to run on, or its scheduler file.")
    ] = None,
    store: Annotated[Path | None, _flag("PATH", "Keep outcomes here, and resume from it.")] = None,
    timeout: Annotated[float | None, _flag("SECONDS", "End a fit that takes longer.")] = None,
    shortcuts: Annotated[ShortcutLevel, Option(help="Which refits to skip.")] = "exact",
    oof: Annotated[Path | None, _flag("PATH", "Write the out-of-fold predictions.")] = None,
    report: Annotated[Path | None, _flag("PATH", "Write an HTML report.")] = None,
    save: Annotated[
        Path | None, _flag("PATH", "Write the stack, or else the best model, as a pickle.")
    ] = None,
    json: Json = False,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    separator: Separator = None,
    date_format: DateFormat = None,
    sheet: Sheet = None,
    no_header: NoHeader = False,
) -> int:
    """Compare models on a data file."""
    if scheduler is not None and jobs != -1:
        raise UsageError(
            "--jobs sizes the local cluster, which --scheduler replaces; pass only one"
        )
    _announce(file)
    from dcv.cli.run import run

    store_name = None if store is None else str(store)  # a saved stack's Path would not be portable
    timing = Timing(time, start, horizon, gap, window)
    return run(
        file,
        FileFormat(encoding, decimal, separator, date_format, sheet, not no_header),
        ColumnRoles(target, task, group, drop or [], categorical or [], trust or [], target_na),
        Experiment(
            entries(models),
            cv,
            entries(scoring),
            positive,
            seed,
            stack,
            race,
            timing,
            pilot,
            importance,
        ),
        Decision(threshold, calibrate),
        RunKeywords(
            client=scheduler,
            n_jobs=jobs,
            store=store_name,
            timeout=timeout,
            shortcuts=shortcuts,
        ),
        Outputs(oof, report, save, json),
    )


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="What 'dcv run --save' wrote.")],
    file: File,
    output: Annotated[Path | None, _flag("PATH", "Write here instead of to stdout.")] = None,
    keep: Annotated[
        list[str] | None, _flag("COLUMNS", "To copy to the output, such as an id.")
    ] = None,
    interval: Annotated[
        float | None, _flag("LEVEL", "Add bounds that hold this share of true values, such as 0.9.")
    ] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    separator: Separator = None,
    date_format: DateFormat = None,
    sheet: Sheet = None,
    no_header: NoHeader = False,
) -> None:
    """Predict the rows of a file with a saved model.

    MODEL is a pickle, and opening one runs code: use only files that you trust.
    """
    _announce(file)
    from dcv.cli.predict import predict

    file_format = FileFormat(encoding, decimal, separator, date_format, sheet, not no_header)
    predict(model, file, file_format, keep or [], output, interval)


@app.command()
def runs(store: Store, json: Json = False) -> None:
    """List the runs in a store."""
    from dcv.cli.stores import list_runs

    list_runs(store, json)


@app.command()
def report(
    store: Store,
    run: Annotated[
        str | None, _flag("RUN", "Its number or name; by default the latest.", "--run")
    ] = None,
    output: Annotated[Path | None, _flag("PATH", "By default the store's, with .html.")] = None,
    json: Json = False,
) -> None:
    """Summarise a run in a store, and write its HTML report."""
    from dcv.cli.stores import report_run

    report_run(store, run, output or Path(store.parent, f"{store.stem}.html"), json)


@app.command()
def check(
    address: Annotated[str, Argument(metavar="ADDRESS", help="Or the path of a scheduler file.")],
    timeout: Annotated[float, _flag("SECONDS", "How long to wait for each answer.", min=1)] = 30,
    json: Json = False,
) -> int:
    """Say whether a Dask cluster is fit for a run."""
    from dcv.cli.check import check

    return check(address, timeout, json)
