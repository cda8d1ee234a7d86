"""Turns a data file into features, a target and groups.

``reading`` and ``workbook`` load a file's cells into a ``grid``, whose ``rows`` are found in its
bytes and parsed by pandas. DuckDB tells the separator, and rewrites CSV that is not regular.
``header`` finds the row of names, and ``table`` holds the columns by name. A column is ``raw``:
plain numbers, or each of its different texts once, so that Python never visits every cell.
``cells`` reads one column as numbers, dates or labels, and ``columns`` decides which of those it
is. ``dataset`` gives the columns their roles.

Nothing is guessed in silence: what can be read in two ways is refused, with the flag that decides.
"""
