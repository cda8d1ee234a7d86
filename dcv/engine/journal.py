"""A run's own outcomes, from which another process can go on with the same run, or rebuild it.

The store serves *other* runs too, so it goes by fingerprints, and keeps no fitted model and reuses
no failure. A journal serves only the same plan. So it keeps every outcome exactly as it arrived,
under a name that is the same in each process that runs the plan.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dcv.core.arrays import BoolArray, IntArray
from dcv.core.notes import Note
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.fitting.job import Job, RoundPart
from dcv.fitting.warning_log import WarningLog, WarningRecord
from dcv.store.documents import SavedOutcome, splits_address

Entry = tuple[Hashable, SavedOutcome]
"""An outcome, with the name of its model and round."""


class Journal:
    """Gives a run the entries of earlier processes, and collects the run's new ones."""

    def __init__(self, entries: Iterable[Entry] = (), notes: dict[int, Note] | None = None) -> None:
        self._known: dict[Hashable, list[SavedOutcome]] = defaultdict(list)
        for name, saved in entries:
            self._known[name].append(saved)
        self.notes = notes or {}
        """What earlier processes noted of each model."""
        self._new: list[Entry] = []
        self._inner_names: dict[int, Hashable] = {}
        self._warnings: dict[int, WarningLog] = defaultdict(WarningLog)

    @property
    def has_new(self) -> bool:
        return bool(self._new)

    def take_new(self) -> list[Entry]:
        """Return the entries that have been added since the last call, and forget them."""
        new, self._new = self._new, []
        return new

    def name_inner(self, outer: Job, splits: Splits, models: Sequence[int]) -> None:
        """Name a nested search's candidates, whose numbers depend on the order of events."""
        search = self._name(outer.strategy.models[0], outer.splits), int(outer.splits.numbers[0])
        address = splits_address(splits)  # a user's splitter may draw others the next time
        self._inner_names |= {model: (search, address, at) for at, model in enumerate(models)}

    def note_warnings(self, model: int, warnings: Iterable[WarningRecord]) -> None:
        """Keep the warnings of a model's fits for its next entry."""
        self._warnings[model].add(warnings)

    def add(self, outcome: Outcome, splits: Splits) -> None:
        """Add an outcome on some of these splits."""
        at, offsets = splits.positions_of(outcome.splits), splits.tests.offsets
        warnings = list(self._warnings.pop(outcome.model, ()))
        saved = SavedOutcome(outcome, offsets[at + 1] - offsets[at], [], warnings)
        self._new.append((self._name(outcome.model, splits), saved))

    def restore(
        self, round: RoundPart, model: int, missing: BoolArray
    ) -> Iterator[tuple[Outcome, list[WarningRecord]]]:
        """Yield a model's outcomes on the splits that ``missing`` marks, and unmark those."""
        splits = round.splits
        # The latest come first. They overlap an older one only if that could not be taken apart.
        for saved in reversed(self._known.get(self._name(model, splits), ())):
            settled = saved.outcome.settled
            at = np.minimum(splits.positions_of(settled), len(splits) - 1)
            wanted = (splits.numbers[at] == settled) & missing[at]
            if wanted.all() or (wanted.any() and not saved.outcome.new):
                missing[at[wanted]] = False
                outcome = saved.outcome if wanted.all() else _part(saved, settled[wanted])
                yield replace(outcome, model=model, round=round.number), saved.warnings

    def _name(self, model: int, splits: Splits) -> Hashable:
        return self._inner_names.get(model, (model, splits.is_rebalanced))


def _part(saved: SavedOutcome, numbers: IntArray) -> Outcome:
    """Return the outcome of some splits, as a race asks for them. The first counts inner fits."""
    whole = saved.outcome
    is_kept = np.isin(whole.splits, numbers)
    return replace(
        saved.part(np.flatnonzero(is_kept)),
        failures=tuple(failure for failure in whole.failures if failure.split in numbers),
        inner_fits=whole.inner_fits if is_kept[:1].any() else 0,
    )
