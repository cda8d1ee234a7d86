"""Turning users' labels and dcv's numbers into text that is fit to show."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from dcv.core.errors import joined

# XML has no way to write these, and no font draws them.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
MISSING = "–"


def shortened(label: object, width: int) -> str:
    """Cut out the middle of a long label, since the names of a grid differ at the end."""
    text = str(label)
    if len(text) > width:
        head = width // 3
        text = f"{text[:head]}…{text[head + 1 - width :]}"
    return _UNWRITABLE.sub("\ufffd", text)


def abbreviated(label: object, width: int) -> str:
    """Shorten long words first, which keeps the values in the names of a grid."""
    text = shortened(label, 10 * width)
    for kept in range(16, 4, -1):
        if len(text) > width:
            text = re.sub(rf"([A-Za-z_]{{{kept}}})(?:[A-Za-z_]+…|[A-Za-z_]{{2,}})", r"\1…", text)
    return shortened(text, width)


def distinct(labels: Iterable[object], width: int) -> list[str]:
    """Abbreviate each label to one line. Those that are then equal get their position, as "#2"."""
    lines = [re.sub(r"\s", " ", abbreviated(label, width)) for label in labels]
    counts = Counter(lines)
    return [line if counts[line] == 1 else f"{line} #{at}" for at, line in enumerate(lines, 1)]


def listed(labels: Sequence[object], most: int = 5) -> str:
    """Write labels as "a, b and 3 more", each abbreviated."""
    return joined((abbreviated(label, 60) for label in labels), most)


def number_format(size: float, uncertainty: float = math.nan) -> Callable[[float], str]:
    """Return a format that shows three digits of ``size``, or up to six for ``uncertainty``."""
    power = math.floor(math.log10(abs(size))) if 0 < abs(size) < math.inf else -1
    digits = 3
    if 0 < uncertainty < math.inf:
        digits = min(max(digits, power + 2 - math.floor(math.log10(uncertainty))), 6)
    decimals = max(digits - 1 - power, 0)

    def written(value: float) -> str:
        if math.isnan(value):
            return MISSING
        is_plain = -5 < power < 9 and abs(value) < 1e9
        text = f"{value:z,.{decimals}f}" if is_plain else f"{value:z.{digits - 1}e}"
        return text.replace("-", "−")

    return written


def duration(seconds: float) -> str:
    for unit, length in ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= length:
            return f"{seconds / length:,.1f} {unit}"
    return "<1 ms" if 0 < seconds < 0.001 else f"{seconds * 1000:.0f} ms"
