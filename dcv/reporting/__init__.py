"""Plots of a result, and the HTML report that gathers them.

``view`` wraps a result for display. ``ResultView`` ranks the models once for all the plots, and
``OofView`` sets one model's out-of-fold predictions beside the truth.

Each function in ``charts`` takes a view, works out its numbers, and returns a ``Chart`` that can
draw itself. ``dcv.plot`` draws it on the user's axes, and the report turns it into an image.

``report`` lists the sections of the page. A section is a function from the view to a list of
``blocks``: text, tables and pictures. The sections are in ``leaderboard``, ``run_details`` and
``diagnostics``. The template lays the blocks out and escapes their text. ``wording`` shortens
users' labels and formats numbers, and ``atomic_write`` replaces the file only once the new one is
complete.

A chart or section that does not apply raises ``NothingToShow``. ``dcv.plot`` passes that on as a
``ValueError``, and the report prints its message in place of the section.
"""
