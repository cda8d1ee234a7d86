"""``dcv run``: from a file to a summary, and to the files that were asked for."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import dcv
from dcv.cli import printing
from dcv.cli.leaks import warn_of_subjects, warn_of_suspects
from dcv.cli.messages import Exit, Mistake, caution, refusals_as_mistakes, say
from dcv.cli.metrics import Scoring, check_metric_names, choose_scoring
from dcv.cli.models import build_models, check_model_names, source_files
from dcv.cli.options import Destinations, Experiment, Roles, Spelling
from dcv.cli.saved import SavedModel
from dcv.cli.splitters import Splitter, choose_splitter, parse_scheme
from dcv.cli.summary import Findings, out_of_fold_names
from dcv.cli.tables.dataset import Problem, pose
from dcv.cli.tables.table import read_table
from dcv.cli.writing import check_column_names, check_outputs, check_table_name, write_table
from dcv.core.errors import ClusterError
from dcv.core.options import RunKeywords, RunOptions
from dcv.reporting.destination import drafting


def run(
    file: Path,
    spelling: Spelling,
    roles: Roles,
    experiment: Experiment,
    options: RunKeywords,
    to: Destinations,
) -> Exit:
    scheme = parse_scheme(experiment.cv)
    check_model_names(experiment.models)
    check_metric_names(experiment.scoring)
    _check_flags([file, *source_files(experiment.models)], options, to)
    problem = pose(read_table(file, spelling, [roles.target]), roles, scheme.time_column)
    warn_of_suspects(problem)
    if scheme.form != "time":  # a forecast is for subjects that are known
        warn_of_subjects(problem)
    scoring = choose_scoring(experiment.scoring, experiment.positive, problem)
    with redirect_stdout(sys.stderr), refusals_as_mistakes():  # the user's code may print
        splitter = choose_splitter(scheme, problem, experiment.seed)
        models = build_models(experiment.models, problem)
    if experiment.stack and len(models) < 2:
        raise Mistake("--stack needs two models or more; name others in --models")
    check_column_names(out_of_fold_names(models, problem), to.oof)
    setting = _setting(file, problem, splitter, scoring, experiment.seed)
    print(printing.setting_as_text(setting), file=sys.stderr if to.json else None, flush=True)
    with redirect_stdout(sys.stderr), refusals_as_mistakes(), _resumable(options.get("store")):
        result = dcv.evaluate(
            models,
            problem.X,
            problem.y,
            cv=splitter.cv,
            groups=problem.groups,
            scoring=scoring.scorers,
            random_state=experiment.seed,
            **options,
        )
        findings = Findings(result, _assessed(result) if experiment.stack else None)
    verdict = findings.verdict()
    try:
        print(printing.as_json(setting | verdict) if to.json else printing.verdict_as_text(verdict))
        sys.stdout.flush()
    finally:  # a closed pipe must not cost the files
        _write_files(findings, problem, to)
    lacks_stack = experiment.stack and findings.assessed is None
    return Exit.FAILED_FITS if findings.has_failures or lacks_stack else Exit.OK


@contextmanager
def _resumable(store: object) -> Iterator[None]:
    """A run that is cut short says what is left of it."""
    try:
        yield
    except (KeyboardInterrupt, ClusterError):
        if store is not None:
            say(f"interrupted; the same command goes on from what {store} holds")
        raise


def _check_flags(inputs: list[Path], options: RunKeywords, to: Destinations) -> None:
    with refusals_as_mistakes():
        store = RunOptions(**options).store
    check_table_name("--oof", to.oof)
    outputs = {"--oof": to.oof, "--report": to.report, "--save": to.save}
    check_outputs({"--store": None if store is None else Path(store), **outputs}, inputs)


def _setting(
    file: Path, problem: Problem, splitter: Splitter, scoring: Scoring, seed: int
) -> dict[str, Any]:
    """What was asked for and what was inferred, under the keys of ``--json``."""
    return {
        "file": str(file),
        "rows": len(problem.y),
        "rows_without_target": problem.n_file_rows - len(problem.y),
        "target": problem.y.name,
        "task": problem.task,
        "classes": problem.classes,
        "columns": {column.name: column.kind for column in problem.columns},
        "cv": splitter.description,
        "seed": seed,
        "metric": next(iter(scoring.scorers)),
        "positive": scoring.positive,
    }


def _assessed(result: dcv.Result) -> dcv.Result | None:
    """A stack that cannot be had is no reason to lose the run."""
    try:
        return dcv.assess_stack(result)
    except ValueError as error:
        caution(f"there is no stack: {error}")
        return None


def _write_files(findings: Findings, problem: Problem, to: Destinations) -> None:
    if to.oof is not None:
        write_table(findings.out_of_fold(problem), to.oof)
    if to.report is not None:
        dcv.report(findings.assessed or findings.result, to.report)
        say(f"wrote {to.report}" + (", of the stack's folds" if findings.is_stack_apart else ""))
    if to.save is not None:
        with redirect_stdout(sys.stderr), refusals_as_mistakes():
            name, fitted = findings.refitted()
        with drafting(to.save) as draft:
            draft.write_bytes(SavedModel.of(fitted, problem, findings.assessed is not None).dumps())
        say(f"wrote {to.save}: {name}, fitted on all {len(problem.y):,} rows")
