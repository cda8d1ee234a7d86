"""``dcv run``: from a file to a summary, and to the files that were asked for."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import dcv
from dcv.cli import printing
from dcv.cli.costs import warn_of_slow_models
from dcv.cli.leaks import check_subjects, without_leaks
from dcv.cli.messages import Exit, UsageError, as_usage_errors, listed, print_message, print_warning
from dcv.cli.metrics import Scoring, choose_scoring, metric_name, parse_threshold
from dcv.cli.models import build_models, check_model_names, source_files
from dcv.cli.options import ColumnRoles, Decision, Experiment, FileFormat, Outputs
from dcv.cli.saved import SavedModel
from dcv.cli.splitters import SplitSpec, Splitter, choose_splitter, parse_split_spec
from dcv.cli.summary import RunSummary, out_of_fold_names
from dcv.cli.tables.dataset import TabularData, load_dataset
from dcv.cli.tables.table import read_table
from dcv.cli.writing import (
    announced,
    check_column_names,
    check_outputs,
    check_table_name,
    write_table,
)
from dcv.core.errors import ClusterError
from dcv.core.options import RunKeywords, RunOptions
from dcv.final.finalizing import final_model
from dcv.reporting.atomic_write import drafting
from dcv.results.result import contents_of
from dcv.scoring.info import DEFAULT_METRICS


def run(
    file: Path,
    file_format: FileFormat,
    roles: ColumnRoles,
    experiment: Experiment,
    decision: Decision,
    options: RunKeywords,
    to: Outputs,
) -> Exit:
    spec = parse_split_spec(experiment.cv, experiment.timing)
    _check_combination(experiment, decision, to)
    check_model_names(experiment.models)
    experiment = replace(experiment, scoring=list(map(metric_name, experiment.scoring)))
    threshold = parse_threshold(decision.threshold)
    _check_options_and_paths([file, *source_files(experiment.models)], options, to)
    data = _load(file, file_format, roles, spec)
    _check_decision(decision, data, to)
    scoring = _scoring(experiment, threshold, data, is_of_pairs=spec.cv == "lpo")
    with redirect_stdout(sys.stderr), as_usage_errors():  # the user's code may print
        splitter = choose_splitter(spec, data, experiment.seed)
        models = build_models(experiment.models, data, splitter)
    if experiment.stack and len(models) < 2:
        raise UsageError("--stack needs two models or more; name others in --models")
    check_column_names(out_of_fold_names(models, data), to.oof)
    setting = _setting(file, data, splitter, scoring, experiment.seed)
    print(printing.setting_as_text(setting), file=sys.stderr if to.json else None, flush=True)
    if not experiment.models:
        warn_of_slow_models(data, splitter, experiment.pilot, options)
    with redirect_stdout(sys.stderr), as_usage_errors(), _resumable(options.get("store")):
        result = dcv.evaluate(
            models,
            data.X,
            data.y,
            cv=splitter.cv,
            groups=data.groups,
            time=data.times,
            scoring=scoring.scorers,
            race=experiment.race,
            pilot=experiment.pilot,
            random_state=experiment.seed,
            **options,
        )
        summary = RunSummary(result, _assessed(result) if experiment.stack else None)
        if experiment.importance:
            summary = _with_importance(summary)
        if decision.is_wanted:
            summary = _with_final(summary, threshold, decision.calibrate)
    return _conclude(summary, setting, data, to, experiment, decision.is_wanted)


def _conclude(
    summary: RunSummary,
    setting: dict[str, Any],
    data: TabularData,
    to: Outputs,
    experiment: Experiment,
    wants_final: bool,
) -> Exit:
    """Print the scores, write the files, and return the exit code."""
    lacks_stack = experiment.stack and summary.assessed is None
    lacks_importance = experiment.importance and summary.importance is None
    lacks_final = wants_final and summary.final is None
    scores = summary.scores()
    try:
        print(printing.as_json(setting | scores) if to.json else printing.scores_as_text(scores))
        sys.stdout.flush()
    finally:  # a closed pipe must not cost the files
        _write_files(summary, data, replace(to, save=None) if lacks_final else to)
    is_lacking = lacks_stack or lacks_importance or lacks_final
    return Exit.FAILED_FITS if summary.has_failures or is_lacking else Exit.OK


def _load(file: Path, file_format: FileFormat, roles: ColumnRoles, spec: SplitSpec) -> TabularData:
    """Read the file, and check its columns for leaks."""
    table = read_table(file, file_format, [roles.target], roles.trust)
    data = load_dataset(table, roles, spec.timing.column)
    time = [spec.timing.column] if spec.timing.column else []
    trusted = table.names_of([*roles.trust, *time])
    data = without_leaks(data, trusted, is_in_time=spec.is_in_time)
    if not spec.is_in_time:  # a forecast is for subjects that are known
        dropped = [table.cells(name) for name in table.names_of(roles.drop)]
        check_subjects(data, dropped, trusted)
    return data


@contextmanager
def _resumable(store: object) -> Iterator[None]:
    """If the run is interrupted, say that the store lets it go on."""
    try:
        yield
    except (KeyboardInterrupt, ClusterError):
        if store is not None:
            print_message(f"interrupted; the same command goes on from what {store} holds")
        raise


def _check_combination(experiment: Experiment, decision: Decision, to: Outputs) -> None:
    """Refuse flags that exclude each other."""
    if experiment.race and experiment.stack:
        raise UsageError("--race drops models that a stack may need; pass only one of the two")
    wanted = {
        "--stack": experiment.stack,
        "--threshold": decision.threshold,
        "--calibrate": decision.calibrate,
        "--save": to.save,
    }
    if experiment.pilot is not None and (flags := [flag for flag in wanted if wanted[flag]]):
        raise UsageError(
            f"--pilot runs only some splits, and {flags[0]} needs them all; "
            f"leave out {listed(flags)} until the full run"
        )


def _check_options_and_paths(inputs: list[Path], options: RunKeywords, to: Outputs) -> None:
    with as_usage_errors():
        store = RunOptions(**options).store
    check_table_name("--oof", to.oof)
    outputs = {"--oof": to.oof, "--report": to.report, "--save": to.save}
    check_outputs({"--store": None if store is None else Path(store), **outputs}, inputs)


def _check_decision(decision: Decision, data: TabularData, to: Outputs) -> None:
    n_classes = len(data.classes or ())
    if decision.threshold is not None and n_classes != 2:
        raise UsageError(f"--threshold needs a target of two classes, and {data.y.name!r} is none")
    if decision.calibrate is not None and not n_classes:
        raise UsageError("--calibrate is for classes; for regression see dcv predict --interval")
    if decision.calibrate is not None and decision.threshold is None and to.save is None:
        raise UsageError("--calibrate changes only the saved model; add --save PATH")


def _scoring(
    experiment: Experiment, threshold: str | float | None, data: TabularData, *, is_of_pairs: bool
) -> Scoring:
    """Choose the metrics. A threshold learns from one of them which class is the positive one."""
    names = experiment.scoring or ["roc_auc" if is_of_pairs else DEFAULT_METRICS[data.task]]
    if isinstance(threshold, str):
        names = [*names, threshold]
    if threshold is not None and experiment.positive is not None:
        names = [*names, "f1"]
    return choose_scoring(names, experiment.positive, data)


def _setting(
    file: Path, data: TabularData, splitter: Splitter, scoring: Scoring, seed: int
) -> dict[str, Any]:
    """Return what was asked for and what was inferred, under the keys of ``--json``."""
    return {
        "file": str(file),
        "rows": len(data.y),
        "rows_without_target": data.n_file_rows - data.n_totals - len(data.y),
        "target": data.y.name,
        "task": data.task,
        "classes": data.classes,
        "columns": {column.name: column.kind for column in data.columns},
        "cv": splitter.description,
        "seed": seed,
        "metric": next(iter(scoring.scorers)),
        "positive": scoring.positive,
    }


def _assessed(result: dcv.Result) -> dcv.Result | None:
    """Assess the stack. If that fails, warn and go on, so that the run is not lost."""
    try:
        return dcv.assess_stack(result)
    except ValueError as error:
        print_warning(f"there is no stack: {error}")
        return None


def _with_importance(summary: RunSummary) -> RunSummary:
    """Permute the best model's columns. If that fails, warn and go on without."""
    try:
        return replace(summary, importance=dcv.importance(summary.result))
    except ValueError as error:
        print_warning(f"there is no importance: {error}")
        return summary


def _with_final(
    summary: RunSummary, threshold: str | float | None, calibrate: str | None
) -> RunSummary:
    """Learn the threshold and the calibration. If that fails, warn and go on without."""
    try:
        final = dcv.finalize(*summary.chosen, calibrate=calibrate, threshold=threshold)
    except ValueError as error:
        print_warning(f"there is no final model, and none is saved: {error}")
        return summary
    return replace(summary, final=final)


def _write_files(summary: RunSummary, data: TabularData, to: Outputs) -> None:
    """Write each file that was asked for, also if an earlier one fails."""
    with ExitStack() as pending:
        for path, write in (to.save, _save), (to.report, _report), (to.oof, _out_of_fold):
            if path is not None:
                pending.callback(write, summary, data, path)


def _out_of_fold(summary: RunSummary, data: TabularData, path: Path) -> None:
    write_table(summary.out_of_fold(data), path)


def _report(summary: RunSummary, data: TabularData, path: Path) -> None:
    with announced(path, ", of the stack's folds" if summary.is_stack_apart else ""):
        dcv.report(summary.assessed or summary.result, path, importance=summary.importance)


def _save(summary: RunSummary, data: TabularData, path: Path) -> None:
    result, name = summary.chosen
    with redirect_stdout(sys.stderr), as_usage_errors():
        final = summary.final
        if final is None:
            final = final_model(contents_of(result), name, centred_intervals=True)
    saved = SavedModel(final, data.columns, str(data.y.name), data.classes)
    time = contents_of(result).time
    rows = "the last window" if time and time.window else f"all {len(data.y):,} rows"
    title = name if summary.assessed is None else "the stack"
    with announced(path, f": {title}, fitted on {rows}"), drafting(path) as draft:
        draft.write_bytes(saved.dumps())
