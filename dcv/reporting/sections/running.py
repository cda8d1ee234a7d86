"""How the run went: its time and its failures."""

from collections.abc import Sequence

from dcv.core.errors import counted
from dcv.core.outcome import Failure
from dcv.reporting import charts
from dcv.reporting.blocks import Block, Column, Fold, Text, aside, long_table, picture
from dcv.reporting.subject import Subject
from dcv.reporting.wording import duration, listed, shortened
from dcv.results.tables import work_table

_SHOWN, _MOST_MODELS = 10, 500
_MOST_CAUSES = 20
_LONGEST_TRACEBACK = 6000


def time(subject: Subject) -> list[Block]:
    table = work_table(subject.contents).sort_values("seconds", ascending=False, kind="stable")
    columns = [
        Column("Model", list(table.index), is_numeric=False),
        Column("Time", [duration(seconds) for seconds in table["seconds"]]),
        *(
            Column(way.capitalize(), [f"{count:,}" for count in table[way]])
            for way in ("fitted", "shortcut", "restored", "failed")
            if table[way].any()
        ),
        *[Column("Note", list(table["note"]), is_numeric=False)] * any(table["note"]),
    ]
    return [picture(charts.work, subject), *long_table(columns, _SHOWN, _MOST_MODELS, "models")]


def failures(subject: Subject) -> list[Block]:
    by_cause: dict[tuple[str, str], list[tuple[str, Failure]]] = {}
    for name, record in subject.contents.records.items():
        for failure in sorted(record.failures, key=lambda failure: failure.split):
            by_cause.setdefault((failure.kind, failure.message), []).append((name, failure))
    if not by_cause:
        return [aside("Nothing failed.")]
    causes = sorted(by_cause.values(), key=len, reverse=True)
    blocks: list[Block] = [_cause(cases) for cases in causes[:_MOST_CAUSES]]
    if rest := sum(map(len, causes[_MOST_CAUSES:])):
        blocks.append(aside(f"And {counted(rest, 'failure')} more, which result.failures lists."))
    return blocks


def _cause(cases: Sequence[tuple[str, Failure]]) -> Fold:
    names = list(dict.fromkeys(name for name, _ in cases))
    splits, first = sorted({failure.split for _, failure in cases}), cases[0][1]
    where = f"Kind: {first.kind}. Split{'s' * (len(splits) > 1)} {listed(splits, 12)}."
    headline = first.message.strip().partition("\n")[0]
    title = f"{listed(names, 3)} ({len(cases):,}×): {shortened(headline, 200)}"
    trace = shortened(first.traceback or first.message, _LONGEST_TRACEBACK)
    return Fold(title, [Text(where), Text(trace, "code")])
