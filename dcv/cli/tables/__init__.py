"""Turns a data file into features, a target and groups, in two steps.

First one reader gives the columns. ``delimited`` and ``workbook`` give a file's first rows, in
which ``header`` finds the names, and then the rest; ``parquet`` has the names already. Each first
asks ``memory`` whether the file fits. A ``table`` holds the columns in their ``raw`` form: plain
numbers, or each distinct text once, so that Python never loops over the cells.

Then types are decided column by column. ``cells`` reads a column as ``numbers``, ``dates`` or
labels, and ``columns`` chooses among those. ``dataset`` gives the columns their roles, and leaves
out the rows that ``totals`` finds.

Nothing is guessed in silence: what can be read in two ways is refused, with the flag that decides.
A gap is a missing value, and a stray is a cell that is no gap and does not fit its column's type.
"""
