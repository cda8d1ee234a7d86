"""The set-up that every entry point shares. It turns data, models and ``cv`` into a workload."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state

from dcv.boosters.early_stopping import follow_time_order
from dcv.boosters.offsets import check_offsets
from dcv.boosters.rankers import for_rankers, with_queries
from dcv.core.dataset import Dataset, Task
from dcv.core.limits import Limit, check_search
from dcv.core.model import Model, Params, task_of
from dcv.core.options import RunOptions
from dcv.core.parts import walk
from dcv.core.splits import Splits
from dcv.core.splitting import choose_splitter, is_unseeded, make_splits, seeded
from dcv.core.time_splits import forward
from dcv.core.timeline import follows
from dcv.engine.caching import store_of
from dcv.engine.leaks import check_for_leaks
from dcv.execution.dask.dask_rows import resolve_dask_inputs
from dcv.fitting.batch import inside_fit
from dcv.fitting.cloning import SeededCloner
from dcv.fitting.workload import Extract, Workload
from dcv.inner_splits import InnerSplits
from dcv.scoring.metric import Metric
from dcv.store.description import as_text
from dcv.store.randomness import SavedRandomness


@dataclass(frozen=True, eq=False)
class Setup:
    """A workload with its splits: all that is needed to open a run and submit a round."""

    workload: Workload
    splitter: Any
    """The splitter, or the iterable of (train, test), that gave ``splits``."""
    splits: Splits
    splitter_text: str
    """The splitter as text, with the seed that it was given. It is empty for an iterable."""


def make_dataset(
    X: Any, y: Any, task: Task, options: RunOptions, groups: Any = None, X_new: Any = None
) -> Dataset:
    """Check the data. An X that is on a cluster stays there, and the other parts come here."""
    X, (y, groups, X_new) = resolve_dask_inputs(X, [y, groups, X_new], options)
    return Dataset.of(X, y, task, groups, X_new)


def make_model(
    name: str, estimator: Any, params: Mapping[str, Any], methods: Iterable[str], data: Dataset
) -> Model:
    """Return a model whose fits get ``params``, and the groups and time if routing asks."""
    inner = InnerSplits(estimator, data.groups, data.time)
    params = with_queries(estimator, params, data.n_samples)
    fit_params = Params.of({**inner.params(), **params}, data.n_samples)
    data.check_rows(fit_params.per_row)
    return Model(name, estimator, fit_params, tuple(dict.fromkeys(methods)))


def prepare(
    data: Dataset,
    models: Sequence[Model],
    cv: Any,
    options: RunOptions,
    *,
    metrics: tuple[Metric, ...] = (),
    extract: Extract | None = None,
    random_state: Any = None,
    drop_in_for: Any = None,
    split_params: Mapping[str, Any] | None = None,
    also_seeded: Sequence[Any] = (),
) -> Setup:
    """Draw a run's splits and then its seed, and refuse a job that is too large or would leak.

    The models must hold copies, since this changes an ``EarlyStopping`` if the splits go forward.

    ``drop_in_for`` is the estimator that a drop-in was given: as in scikit-learn, that one decides
    whether folds are stratified. ``split_params`` go to the splitter's ``split``, in place of the
    data's groups. ``also_seeded`` are other estimators that will use the seed.
    """
    Limit.CANDIDATES.check(len(models))
    estimators = [model.estimator for model in models]
    for _, part in walk(estimators):
        check_search(part)
    task = data.target.task if drop_in_for is None else task_of(drop_in_for)
    splitter = _splitter_for(cv, data, task)
    randomness = _Randomness(data, options, random_state)
    used = randomness.seeded(splitter)
    splits = randomness.splits(used, split_params)
    Limit.FITS.check(len(models) * len(splits))
    if not inside_fit.get():  # or else the outer call has checked
        check_for_leaks(models, data, splits)
    follow_time_order(estimators, data, splits)
    is_backtest = follows(data.time, splits)
    seed = randomness.seed([*estimators, *also_seeded], is_backtest)
    metrics = for_rankers(metrics, models, data, splits)
    workload = Workload(data, list(models), seed, metrics, extract, is_backtest=is_backtest)
    check_offsets(workload.models, workload.data.X_new, workload.metrics_for)
    return Setup(workload, splitter, splits, as_text(used) if hasattr(used, "split") else "")


def _splitter_for(cv: Any, data: Dataset, task: Task) -> Any:
    """Turn ``cv`` into a splitter, as if the data's task were this one."""
    if inside_fit.get() and data.time is not None:
        cv = forward(cv)  # as for any other TimeSeriesSplit inside a model
    data = replace(data, target=replace(data.target, task=task))
    return choose_splitter(cv, data, is_inner=inside_fit.get())


class _Randomness:
    """Supplies what a run leaves to chance: the splits, and the seed of the estimators.

    Without a ``random_state`` it draws from NumPy's global generator, as scikit-learn does. A store
    keeps those draws, and gives the same to later calls on the same target.
    """

    def __init__(self, data: Dataset, options: RunOptions, random_state: Any) -> None:
        self._data, self._random_state = data, random_state
        self._generator = check_random_state(random_state)
        store = store_of(options) if random_state is None else None
        self._draws = None if store is None else SavedRandomness(store, data.y)

    def seeded(self, splitter: Any) -> Any:
        """Return the splitter, with a seed from ``random_state`` if it needs one."""
        needs_seed = self._random_state is not None and is_unseeded(splitter)
        return seeded(splitter, self._draw()) if needs_seed else splitter

    def splits(self, splitter: Any, params: Mapping[str, Any] | None) -> Splits:
        draw = partial(make_splits, splitter, self._data, params)
        if self._draws is not None and is_unseeded(splitter):
            return self._draws.splits(splitter, self._data, params, draw)
        return draw()

    def seed(self, estimators: Iterable[Any], is_backtest: bool) -> int:
        """Return the seed that unseeded estimators derive theirs from."""
        is_needed = any(SeededCloner(estimator).unseeded for estimator in estimators)
        if is_needed and self._draws is not None:
            # A backtest's target grows, and its old fits are of use only with the old seed.
            return (self._draws.for_any_target() if is_backtest else self._draws).seed(self._draw)
        return self._draw() if is_needed or self._random_state is not None else 0

    def _draw(self) -> int:
        if isinstance(self._random_state, Integral):
            return int(self._random_state)
        return int(self._generator.randint(2**31 - 1))


def stored_seed(random_state: Any, y: Any, options: RunOptions) -> Any:
    """Return ``random_state`` or, in place of None, the seed that a store keeps for this target.

    A repeated call then draws the same candidates or permutations, and finds their fits.
    """
    store = store_of(options)
    if random_state is not None or store is None:
        return random_state
    return SavedRandomness(store, y).seed(lambda: int(check_random_state(None).randint(2**31 - 1)))
