"""Draws rebalanced splits, whose training sets all have the same class counts.

Leaving a row out makes its class rarer in training, so predictions that are pooled over such splits
rank the classes the wrong way. Austin, Pe'er and Korem therefore also leave out a random row of
each other class. Here any test set is padded in that way, with rows that are neither trained on nor
tested.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dcv.core.arrays import FloatArray, IntArray, Ragged, offsets_of
from dcv.core.dataset import Target
from dcv.core.limits import Limit
from dcv.core.model import Params
from dcv.core.optional_pandas import pd
from dcv.core.rows import dense
from dcv.core.splits import Splits, TrainForm


def shortfalls(splits: Splits, codes: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
    """For each class that the splits test unequally, yield its rows and each split's count of it.

    ``codes`` has each sample's class. A class that some split tests whole is skipped, or no split
    could train on it.
    """
    tested_codes, starts = codes[splits.tests.values], splits.tests.offsets[:-1]
    for code in pd.unique(codes):  # not sorted, so that the names of the classes do not matter
        rows = np.flatnonzero(codes == code)
        tested = np.add.reduceat(tested_codes == code, starts, dtype=np.intp)
        if tested.min() < tested.max() < len(rows):
            yield rows, tested


def rebalance(splits: Splits, codes: IntArray, units: IntArray) -> Splits:
    """Have each split leave out as many rows of every class as any split tests.

    ``codes`` has each sample's class, and ``units`` its group or else its own number. The further
    rows are taken unit by unit. They are the same on every call, so that runs can be compared.
    """
    owners, rows, size = [np.empty(0, np.intp)], [np.empty(0, np.intp)], 0
    tested_keys = _keys(splits.tests.owners, splits.tests.values)
    for seed, (members, tested) in enumerate(shortfalls(splits, codes)):
        Limit.SPLIT_ROWS.check(size := size + len(splits) * int(tested.max()), is_exact=False)
        drawn = _draw(members, units, splits.numbers, int(tested.max()), seed)
        is_free = ~np.isin(_keys(np.arange(len(splits))[:, None], drawn), tested_keys)
        is_taken = is_free & (is_free.cumsum(axis=1) <= (tested.max() - tested)[:, None])
        owners.append(np.nonzero(is_taken)[0])
        rows.append(drawn[is_taken])
    owner = np.concatenate(owners)
    offsets = offsets_of(np.bincount(owner, minlength=len(splits)))
    unused = Ragged(np.concatenate(rows)[np.argsort(owner, kind="stable")], offsets)
    return replace(splits, trains=unused, forms=np.full(len(splits), TrainForm.ALL_BUT, np.int8))


def uneven_weights(params: Params, target: Target) -> dict[str, FloatArray]:
    """Return those of a fit's sample weights that differ within a class, by name."""
    named = {name: v for name, v in params.per_row.items() if name.endswith("sample_weight")}
    weights = {name: dense(values).astype(np.float64).ravel() for name, values in named.items()}
    return {
        name: values
        for name, values in weights.items()
        if pd.Series(values).groupby(target.codes).nunique().max() > 1
    }


def rescaled(weights: FloatArray, codes: IntArray, train: IntArray) -> FloatArray:
    """Return the training rows' weights, scaled to the mean that each class has in all the data.

    With equal counts, every class then has the same total weight in every training set. The totals
    are equal to the last bit, or a model that predicts the prior would rank rows by rounding error.
    """
    # Multiples of this power of two add up without rounding, in any order.
    step = 2.0 ** (np.frexp(np.abs(weights).sum())[1] - 50)
    scaled = weights[train]
    for code in np.unique(codes[train]):
        rows = np.flatnonzero(codes[train] == code)
        if found := scaled[rows].sum():
            n_steps = np.round(weights[codes == code].mean() * len(rows) / step)
            shares = np.round(scaled[rows] / found * n_steps)
            shares[shares.argmax()] += n_steps - shares.sum()
            scaled[rows] = shares * step
    return scaled


def _draw(rows: IntArray, units: IntArray, numbers: IntArray, count: int, seed: int) -> IntArray:
    """Draw ``count`` of these rows for each split, shape (n_splits, count).

    The units are shuffled into a ring. Each split starts at a random unit, and takes rows from
    there on.
    """
    random, own = np.random.RandomState(seed), pd.factorize(units[rows])[0]
    turns = random.permutation(own.max() + 1)[own]
    in_turn, starts = rows[np.argsort(turns, kind="stable")], offsets_of(np.bincount(turns))[:-1]
    first = starts[random.randint(len(starts), size=numbers.max() + 1)[numbers]]
    return np.asarray(in_turn[(first[:, None] + np.arange(count)) % len(rows)])


def _keys(positions: IntArray, rows: IntArray) -> IntArray:
    """Pack each pair of a split's position and a row into one integer."""
    return np.asarray((positions.astype(np.int64) << 32) + rows)
