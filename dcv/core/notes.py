"""The notes on how a model was run, such as why it had no shortcut.

Each reason has a ``Code``. Programs branch on that and never on the words, which can then change.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Self


class Code(Enum):
    """The kinds of reason. Each value is its wording, with ``{}`` for the reason's detail."""

    METHOD = "{}"
    SHARED_STEPS = "shared pipeline steps"
    SHARED_FIT = "shared fit across {}"
    NO_SHARED_FIT = "no shared fit across {}"
    NO_FAMILY = "no shortcut: none is known for {}"
    NOT_COVERED = "no shortcut: {}"
    TOO_FEW_SPLITS = "no shortcut: too few splits to gain from one"
    NO_QUICKER = "no shortcut: refitting is about as quick"
    NEEDS_LEVEL = 'no shortcut: shortcuts="{}" has one'
    NO_GAIN_AT_LEVEL = 'no shortcut: this run is too small to gain from shortcuts="{}"'
    UNSURE = "no shortcut: unsure of every split"
    FAILED_AUDIT = "no shortcut: it failed its audit ({})"
    RAISED = "no shortcut: it raised {}"
    NOT_REUSABLE = "not reusable from the store: {}"
    STALE = "not restored: a fresh fit differed from the saved one"
    MERGED_SPLITS = "on {} splits have too many pairs"


@dataclass(frozen=True)
class Reason:
    """One statement of a note."""

    code: Code
    detail: str = ""

    def __str__(self) -> str:
        return self.code.value.format(self.detail)


# Store format 1 and the pickles of 0.1.0 hold a note's words alone. These endings are part of
# those formats: they stand for the codes that a loaded result still goes by.
_STORED_ENDINGS = {
    "too few splits to gain from one": Code.TOO_FEW_SPLITS,
    "refitting is about as quick": Code.NO_QUICKER,
    "splits have too many pairs": Code.MERGED_SPLITS,
}


@dataclass(frozen=True)
class Note:
    """The words of ``result.work["note"]``, and the codes of the reasons that they give."""

    text: str = ""
    codes: frozenset[Code] = frozenset()

    @classmethod
    def of(cls, reasons: Iterable[Reason]) -> Self:
        """Word these reasons, each once."""
        unique = dict.fromkeys(reasons)
        return cls("; ".join(map(str, unique)), frozenset(reason.code for reason in unique))

    @classmethod
    def stored(cls, text: str) -> Self:
        """Read a note that was saved as its ``text``."""
        parts = text.split("; ")
        found = (code for end, code in _STORED_ENDINGS.items() for p in parts if p.endswith(end))
        return cls(text, frozenset(found))

    def __add__(self, other: "Note") -> "Note":
        return Note("; ".join(filter(None, (self.text, other.text))), self.codes | other.codes)

    def has(self, *codes: Code) -> bool:
        """Tell whether any of these codes is among the note's."""
        return not self.codes.isdisjoint(codes)
