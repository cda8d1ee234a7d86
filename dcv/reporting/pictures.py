"""A chart as an image inside the page."""

import base64
import io
import threading
import warnings
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from dcv.reporting.charts import Chart

_INK, _RULE = "#1f2933", "#b8c0c9"
_STYLE: dict[str, Any] = {
    "font.size": 9.5,
    # Laid out in the first, which comes with Matplotlib, and shown in the reader's own fonts.
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "dcv",
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _RULE,
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": _RULE,
    "ytick.color": _RULE,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
    "legend.edgecolor": "none",
}
_FONTS = (
    b"<style>text{font-family:system-ui,'Segoe UI',Helvetica,Arial,sans-serif!important}</style>"
)
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# Matplotlib reads its settings from one global table, which two threads would leave changed.
_SETTINGS = threading.Lock()


def as_data_uri(chart: Chart) -> str:
    """An SVG in an ``img`` element can run no script and load nothing."""
    svg = _as_svg(chart).replace(b"</defs>", _FONTS + b"</defs>", 1)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _as_svg(chart: Chart) -> bytes:
    with _SETTINGS, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = Figure(chart.inches, layout="constrained"), io.BytesIO()
        chart.on(figure.add_subplot())
        figure.savefig(file, format="svg", dpi=160, metadata=_NO_METADATA)
        return file.getvalue()
