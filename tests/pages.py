"""Reading the links, headings and outputs of a page of the docs."""

import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

ROOT = Path(__file__).parent.parent


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub and MyST make from the headings, which number any repeats."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{slug}-{i}" if i else slug for slug, n in counts.items() for i in range(n)}


def links(page):
    """The file and the anchor, which may be empty, of each link within the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def broken_links(page):
    return [
        f"{path.name}#{anchor}".rstrip("#")
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def equal_but_for_rounding(shown, printed):
    """Another processor may round a last decimal the other way, and so change a table's padding."""
    old, new = (re.split(r"(-?\d+\.\d*)", text) for text in (shown, printed))
    if [words.split() for words in old[::2]] != [words.split() for words in new[::2]]:
        return False
    pairs = zip(map(Decimal, old[1::2]), map(Decimal, new[1::2]), strict=True)
    return all(abs(a - b) <= min(_last_place(a), _last_place(b)) for a, b in pairs)


def _last_place(number):
    return Decimal(10) ** number.as_tuple().exponent
