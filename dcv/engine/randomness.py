"""The two things that a run leaves to chance, each drawn once: its splits, then its seed."""

from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state

from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.options import RunOptions
from dcv.core.splits import Splits
from dcv.core.splitting import is_unseeded, make_splits, seeded
from dcv.engine.caching import store_of
from dcv.fitting.cloning import SeededCloner
from dcv.store.draws import Draws


class RunRandomness:
    """Without a ``random_state`` it draws from NumPy's global generator, as scikit-learn does.

    A store keeps those draws, and gives later calls on the same target the same.
    """

    def __init__(self, data: Dataset, options: RunOptions, random_state: Any = None) -> None:
        self._data, self._random_state = data, random_state
        self._generator = check_random_state(random_state)
        store = store_of(options) if random_state is None else None
        self._draws = None if store is None else Draws(store, data.y)

    def splits(self, splitter: Any, params: Mapping[str, Any] | None = None) -> Splits:
        """``params`` go to the splitter's ``split``, in place of the data's groups."""
        if self._random_state is not None and is_unseeded(splitter):
            splitter = seeded(splitter, self._draw())
        draw = partial(make_splits, splitter, self._data, params)
        if self._draws is not None and is_unseeded(splitter):
            return self._draws.splits(splitter, self._data, params, draw)
        return draw()

    def seed(self, models: Iterable[Model]) -> int:
        """The seed that unseeded estimators derive theirs from."""
        is_needed = any(SeededCloner(model.estimator).unseeded for model in models)
        if is_needed and self._draws is not None:
            return self._draws.seed(self._draw)
        return self._draw() if is_needed or self._random_state is not None else 0

    def _draw(self) -> int:
        if isinstance(self._random_state, Integral):
            return int(self._random_state)
        return int(self._generator.randint(2**31 - 1))


def resumable(random_state: Any, y: Any, options: RunOptions) -> Any:
    """For a ``random_state`` of None, the seed that the store has for this target, if any."""
    store = store_of(options)
    if random_state is not None or store is None:
        return random_state
    return Draws(store, y).seed(lambda: int(check_random_state(None).randint(2**31 - 1)))
