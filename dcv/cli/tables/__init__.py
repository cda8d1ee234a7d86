"""Turns a data file into features, a target and groups.

``delimited`` and ``workbook`` give a file's first rows, in which ``header`` finds the names, and
then its columns; ``parquet`` gives them by name at once. A column is ``raw``: plain numbers, or
each of its different texts once, so that Python never visits every cell. ``table`` holds them.

Types are then decided column by column. ``cells`` reads one as ``numbers``, ``dates`` or labels,
and ``columns`` chooses among those. ``dataset`` gives the columns their roles, in the rows that
are no ``totals``.

Nothing is guessed in silence: what can be read in two ways is refused, with the flag that decides.
"""
