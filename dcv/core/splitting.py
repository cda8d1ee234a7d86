"""Turns a user's ``cv`` argument into checked, fixed splits."""

import copy
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import chain, combinations
from numbers import Integral
from typing import Any, TypeGuard

import numpy as np
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    LeavePOut,
    StratifiedGroupKFold,
    check_cv,
)
from sklearn.utils.multiclass import type_of_target

from dcv.core.arrays import IntArray, Ragged
from dcv.core.dataset import Dataset, Target
from dcv.core.errors import counted, warn
from dcv.core.limits import Limit
from dcv.core.optional_pandas import pd
from dcv.core.pairs import LeavePairOut
from dcv.core.random_splits import RepeatedFolds, Shuffles, parse_random_splits
from dcv.core.remote import RemoteRows
from dcv.core.rows import dense
from dcv.core.sorted_targets import InterleavedFolds, is_sorted_by_target
from dcv.core.splits import Splits
from dcv.core.time_splits import TimeSplitter, forward


class ShuffledFolds(BaseCrossValidator):
    """Makes the folds that scikit-learn would make for a number, but shuffled with a seed."""

    def __init__(self, n_splits: int, stratify: bool, random_state: int) -> None:
        self.n_splits, self.stratify, self.random_state = n_splits, stratify, random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        shuffled = {"shuffle": True, "random_state": self.random_state}
        return check_cv(self.n_splits, y, classifier=self.stratify, **shuffled).split(X, y)


def choose_splitter(cv: Any, data: Dataset, *, is_inner: bool = False) -> Any:
    """Return the splitter, or the iterable of (train, test), that ``cv`` stands for.

    A number, or None, means ``folds_for``. "loo", "lpo" and the forms of ``random_splits`` keep
    groups whole if the data has any. A splitter stands as it is.
    """
    if is_number(cv):
        return folds_for(cv, data, is_inner=is_inner)
    if (form := parse_random_splits(cv)) is not None:
        return _random_splitter(form, data, is_inner)
    if isinstance(cv, str):
        if not is_split_name(cv):
            raise ValueError(
                'Expected `cv` as an integer, "loo", "lpo", a text like "5x10" or "shuffle:20", '
                f"a cross-validation object or an iterable of (train, test); got {cv!r}."
            )
        if is_lpo(cv):
            return LeavePairOut()
        return LeaveOneOut() if data.groups is None else LeaveOneGroupOut()
    if isinstance(cv, type):
        raise TypeError(f"cv is a class; pass an instance, such as {cv.__name__}().")
    # check_cv would hold every training set of an iterable in a list.
    return cv if isinstance(cv, Iterable) else check_cv(cv)


def _random_splitter(form: RepeatedFolds | Shuffles, data: Dataset, is_inner: bool) -> Any:
    if isinstance(form, RepeatedFolds) and data.groups is not None:
        # ``folds_for`` has the rules for too few groups.
        plain = folds_for(form.n_folds, replace(data, time=None), is_inner=is_inner)
        form = replace(form, n_folds=plain.n_splits)
        data = data if needs_groups(plain) else replace(data, groups=None)
    return form.splitter(data)


def folds_for(number: int | None, data: Dataset, *, is_inner: bool = False) -> Any:
    """Return the splitter that a number of folds means for this data, wherever it is given.

    The folds go forward if there are times, or else keep any groups whole. Classes are spread over
    them, and so is a target that the rows are sorted by. None means 5, or one for each group if
    those are fewer.

    ``is_inner`` says that the data is a training set, whose number of groups the user did not
    choose. Any number is then lowered to that, and a lone group is split by row.
    """
    if data.time is not None:
        return forward(number)
    count = 5 if number is None else number
    if data.groups is not None:
        _check_one_label_each(data.groups)
        n_groups = len(set(dense(data.groups).tolist()))
        if n_groups > 1 and (is_inner or number is None):
            count = min(count, n_groups)
        if n_groups >= count:
            return (StratifiedGroupKFold if _can_stratify(data) else GroupKFold)(count)
        if not is_inner:
            raise ValueError(
                f"{count} folds that keep groups whole need {count} groups, and the number of "
                f'groups is {n_groups}. Pass fewer folds or cv="loo", or leave out groups.'
            )
    if 2 <= count <= data.n_samples and is_sorted_by_target(data):
        return InterleavedFolds(count)
    return check_cv(count, data.target.for_splitter, classifier=data.target.has_classes)


def is_number(cv: Any) -> TypeGuard[int | None]:
    """Tell whether ``cv`` is a number of folds, or None for the usual number."""
    return cv is None or isinstance(cv, Integral)


def follows_groups(cv: Any) -> bool:
    """Tell whether ``cv`` is a number or a name, which keep groups whole if there are any."""
    return is_number(cv) or is_split_name(cv)


def is_unseeded(splitter: Any) -> bool:
    """Tell whether this is a splitter that shuffles differently on every call."""
    return (
        hasattr(splitter, "split")
        and getattr(splitter, "random_state", 0) is None
        and bool(getattr(splitter, "shuffle", True))
    )


def seeded(splitter: Any, seed: int) -> Any:
    """Return a copy of an unseeded splitter with this seed, or any other splitter as it is."""
    if not is_unseeded(splitter):
        return splitter
    splitter = copy.copy(splitter)
    splitter.random_state = seed
    return splitter


def needs_groups(splitter: Any) -> bool:
    """Tell whether a splitter requests groups by metadata routing, as ``GroupKFold`` does."""
    if not hasattr(splitter, "split") or not hasattr(splitter, "get_metadata_routing"):
        return False
    return bool(splitter.get_metadata_routing().consumes("split", ["groups"]))


def takes_groups(splitter: Any) -> bool:
    """Tell whether a splitter needs groups, or is a user's own and has an argument for them."""
    if isinstance(splitter, str) or not hasattr(splitter, "split"):
        return False
    if type(splitter).__module__.startswith(("sklearn.", "dcv.")):
        return needs_groups(splitter)
    return "groups" in inspect.signature(splitter.split).parameters


def is_split_name(cv: Any) -> bool:
    """Tell whether ``cv`` is a text such as "loo" or "5x10". All of them keep groups whole."""
    is_leave_out = isinstance(cv, str) and cv.lower() in ("loo", "lpo")
    return is_leave_out or parse_random_splits(cv) is not None


def is_lpo(cv: Any) -> bool:
    return isinstance(cv, str) and cv.lower() == "lpo"


def split_arguments(
    splitter: Any, data: Dataset, params: Mapping[str, Any] | None
) -> Mapping[str, Any]:
    """Return what the splitter is given beside X and y: the time, ``params``, or the groups."""
    if isinstance(splitter, TimeSplitter):
        return {"time": data.time}
    if params is None:
        return {} if data.groups is None else {"groups": data.groups}
    return params


def make_splits(splitter: Any, data: Dataset, params: Mapping[str, Any] | None = None) -> Splits:
    """Run the splitter once. ``params`` go to its ``split``, in place of the data's groups."""
    splits = _drawn(splitter, data, split_arguments(splitter, data, params))
    return on_labelled(splits, data.target)


def on_labelled(splits: Splits, target: Target) -> Splits:
    """Take unlabelled rows out of the test sets, and leave out splits that test nothing else.

    They do not join the training set, which their group or their time may forbid.
    """
    if not target.is_partly_labelled:
        return splits
    tests = (target.labelled(splits.test(at)) for at in range(len(splits)))
    pairs = ((splits.train(at), test) for at, test in enumerate(tests) if len(test))
    if not len(kept := Splits.of(pairs, splits.n_samples)):
        raise ValueError("cv tests only rows whose y is -1; pass splits that test labelled rows.")
    return kept


def _drawn(splitter: Any, data: Dataset, params: Mapping[str, Any]) -> Splits:
    """Draw the splits. Those that leave out rows, groups or pairs never list a training set."""
    if type(splitter).__module__.startswith("sklearn.") and needs_groups(splitter):
        _check_one_label_each(params.get("groups"))
    if type(splitter) is LeavePairOut:
        return splitter.splits(data.y, params.get("groups"))
    codes = _left_out_codes(splitter, data.n_samples, params.get("groups"))
    if codes is not None:
        limit = Limit.CHUNKED_SPLITS if isinstance(data.X, RemoteRows) else Limit.SPLITS
        limit.check(int(codes.max()) + 1)
        return Splits.leave_one_label_out(codes)
    X, y = data.X_for(splitter), data.target.for_splitter
    count = _number_of_splits(splitter, X, y, params)
    Limit.SPLITS.check(count or 0)
    if type(splitter) is LeavePOut and count and 0 < splitter.p < data.n_samples:
        return _leave_p_out(splitter.p, data.n_samples, count, params)
    pairs = splitter.split(X, y, **params) if hasattr(splitter, "split") else splitter
    splits = Splits.of(_checked(pairs, data.n_samples, count), data.n_samples, count or 0)
    if not len(splits):
        raise ValueError(
            "No fits were performed. Was the CV iterator empty? Were there no candidates? cv gave "
            "no splits. A generator can be used only once; pass the splitter, or a list of splits."
        )
    return splits


def _leave_p_out(p: int, n_samples: int, count: int, params: Mapping[str, Any]) -> Splits:
    """List the test sets alone. The splitter would make each training set too."""
    Limit.SPLIT_ROWS.check(count * p)
    if params.get("groups") is not None:
        warn("The groups parameter is ignored by LeavePOut")
    rows = np.fromiter(chain.from_iterable(combinations(range(n_samples), p)), np.int32, count * p)
    return Splits.leaving_out(Ragged(rows, np.arange(count + 1) * p), n_samples)


def _check_one_label_each(groups: Any) -> None:
    if isinstance(groups, pd.MultiIndex) and any(np.any(codes < 0) for codes in groups.codes):
        raise ValueError(
            "A level of groups has missing values; label those rows or leave them out."
        )
    if dense(groups).ndim > 1:
        raise ValueError(
            f"groups must hold one label per row; it has shape {dense(groups).shape}. Pass one "
            "column, or join several with pd.MultiIndex.from_frame."
        )


def _number_of_splits(splitter: Any, X: Any, y: Any, params: Mapping[str, Any]) -> int | None:
    """Return how many splits there will be, or None if only drawing them can tell."""
    if isinstance(splitter, Sized):
        return len(splitter)
    try:
        return int(splitter.get_n_splits(X, y, **params))
    except Exception:  # if anything is wrong, split has the better message
        return None


def _can_stratify(data: Dataset) -> bool:
    target = data.target
    return target.has_classes and type_of_target(target.for_splitter) in ("binary", "multiclass")


def _left_out_codes(splitter: Any, n_samples: int, groups: Any) -> IntArray | None:
    """Return the split that tests each sample under ``LeaveOneOut`` or ``LeaveOneGroupOut``.

    The answer is None for any other splitter, and for bad input, so that the splitter words the
    error.
    """
    if type(splitter) is LeaveOneOut and n_samples > 1:
        if groups is not None:
            warn("The groups parameter is ignored by LeaveOneOut")
        return np.arange(n_samples)
    if type(splitter) is not LeaveOneGroupOut:
        return None
    groups = dense(groups)
    if groups.shape != (n_samples,) or pd.isna(groups).any():
        return None
    labels, codes = np.unique(groups, return_inverse=True)
    return codes if len(labels) > 1 else None


def _checked(
    pairs: Iterable[Any], n_samples: int, count: int | None
) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield each (train, test) as valid row positions, and warn at the end if any overlap."""
    overlapping = []
    for number, pair in enumerate(pairs):
        if number >= (count or 0):
            Limit.UNCOUNTED_SPLITS.check(number + 1, is_exact=False)
        try:
            train, test = pair
        except (TypeError, ValueError):
            raise ValueError(f"Split {number} of cv is not a (train, test) pair.") from None
        train = _row_numbers(train, n_samples, f"The training set of split {number}")
        test = _row_numbers(test, n_samples, f"The test set of split {number}")
        tested = np.zeros(n_samples, dtype=bool)
        tested[test] = True
        if tested[train].any():
            overlapping.append(number)
        yield train, test
    if overlapping:
        warn(
            f"Training and test rows overlap in {counted(len(overlapping), 'split')} (first in "
            f"split {overlapping[0]}), so the scores will be too good."
        )


def _row_numbers(rows: Any, n_samples: int, what: str) -> IntArray:
    """Turn a slice, a mask or positions into non-negative positions. ``what`` is for errors."""
    rows = np.arange(n_samples)[rows] if isinstance(rows, slice) else np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_samples,):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError(f"{what} is empty; every split needs rows on both sides.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError(
            f"{what} must be row positions or a mask of length {n_samples}; "
            f"got {rows.dtype} of shape {rows.shape}."
        )
    lowest, highest = int(rows.min()), int(rows.max())
    if lowest < -n_samples or highest >= n_samples:
        raise ValueError(
            f"{what} refers to row {highest if highest >= n_samples else lowest}, out of range "
            f"for {n_samples} samples. Splits hold positions, not index labels."
        )
    positions: IntArray = rows.astype(np.intp, copy=False)
    return positions % n_samples if lowest < 0 else positions
