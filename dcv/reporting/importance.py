"""The report's section on which columns matter."""

import pandas as pd

from dcv.reporting import charts
from dcv.reporting.blocks import PageBlock, TableColumn, Text, caution, long_table, picture
from dcv.reporting.charts.columns import DONE_TO_A_COLUMN, FIGURES
from dcv.reporting.wording import number_format, shortened

_SHOWN, _MOST_LISTED = 20, 1000
_LIMITS = {
    "permute": "This shows what the model relies on. Correlated columns can share the credit.",
    "drop": "This shows what no other column can replace. Two copies of a signal both score zero.",
}


def importance(table: pd.DataFrame) -> list[PageBlock]:
    written = number_format(table["importance"].abs().max())
    columns = [TableColumn("Column", list(table.index), False)]
    columns += [TableColumn(name.title(), list(map(written, table[name]))) for name in FIGURES]
    notes = list(dict.fromkeys(table.get("note", ())))
    if len(notes) > 1:
        columns.append(TableColumn("Note", list(table["note"]), False))
    return [
        *_introduction(table),
        picture(charts.importance, table),
        *long_table(columns, _SHOWN, _MOST_LISTED, "columns"),
        *(caution(note) for note in notes if note and len(notes) == 1),
    ]


def _introduction(table: pd.DataFrame) -> list[PageBlock]:
    about = table.attrs
    if not {"model", "metric", "method", "level"} <= about.keys():
        return []
    text = (
        f"How far the {shortened(about['metric'], 60)} of {shortened(about['model'], 120)} falls "
        f"when a column is {DONE_TO_A_COLUMN[about['method']]}, with a {about['level'] * 100:g}% "
        f"interval. {_LIMITS[about['method']]}"
    )
    return [Text(text)]
