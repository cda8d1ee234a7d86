"""``dcv runs`` and ``dcv report``, which read a store."""

from pathlib import Path
from typing import Any

import pandas as pd

import dcv
from dcv.cli.messages import as_usage_errors, listed
from dcv.cli.printing import as_json, as_table, scores_as_text
from dcv.cli.summary import RunSummary
from dcv.cli.tables.table import check_is_file
from dcv.cli.writing import announced, check_outputs
from dcv.core.errors import counted

_PLAIN = ["run", "name", "models", "metric", "samples", "splits", "done", "failed", "has_result"]


def list_runs(store: Path, wants_json: bool) -> None:
    check_is_file(store)
    with as_usage_errors():
        runs = [_plain(run) for run in dcv.runs(store).reset_index().to_dict("records")]
    print(as_json({"runs": runs}) if wants_json else _runs_table(runs))


def report_run(store: Path, run: str | None, output: Path, wants_json: bool) -> None:
    check_is_file(store)
    check_outputs({"--output": output}, [store])
    with as_usage_errors():
        result = dcv.load(store, int(run) if run and run.isdecimal() else run)
        scores = RunSummary(result, None).scores()
        with announced(output):
            dcv.report(result, output)
    print(as_json(scores) if wants_json else scores_as_text(scores))


def _plain(run: dict[str, Any]) -> dict[str, Any]:
    times = {
        key: None if pd.isna(run[key]) else run[key].isoformat(timespec="seconds")
        for key in ("started", "finished")
    }
    return {key: run[key] for key in _PLAIN} | times


def _runs_table(runs: list[dict[str, Any]]) -> str:
    rows = [["run", "started (UTC)", "state", "rows", "splits", "metric", "models", "name"]]
    for run in runs:
        state = "finished" if run["finished"] else f"unfinished, {counted(run['done'], 'fit')} done"
        state += f", {run['failed']:,} failed" if run["failed"] else ""
        state += "" if run["has_result"] else ", fits only"
        started = run["started"][:16].replace("T", " ")
        sizes = [f"{run['samples']:,}", f"{run['splits']:,}"]
        subjects = [run["metric"] or "", listed(run["models"]), run["name"] or ""]
        rows.append([run["run"], started, state, *sizes, *subjects])
    return as_table(rows, left=(1, 2, 5, 6, 7))
