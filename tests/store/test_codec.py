"""Values come back from their documents as they went in."""

import datetime
import enum
import pickle
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from dcv.store.codec import Packed, pack, unpack
from tests.store.checks import assert_same

DAYS = pd.date_range("2020-10-24", periods=3, unit="us")
SCALARS = [
    *(None, True, 2**80, 0.1, -np.inf, "\ud800\0", b"\xff", 1 + 2j, Decimal("1.10"), UUID(int=5)),
    *((1, ("a",)), {"$": "array"}, {1: 2}, [{"a": []}], np.float32(0.1), np.str_(""), np.True_),
    *(datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), datetime.time(1, 2)),
    *(datetime.timedelta(-1, 2, 3), DAYS[0], DAYS.tz_localize("CET")[0], pd.Timedelta(1)),
    *(pd.Period("2020Q1"), pd.Interval(0, 1, "left"), pd.NA, pd.NaT, np.datetime64("2020")),
]
COLUMNS = [
    *(DAYS, DAYS.tz_localize("Europe/Oslo"), DAYS.tz_localize("-03:30"), DAYS.to_period("M")),
    *(DAYS - DAYS[0], pd.interval_range(0, 3), pd.cut([1, 2, 9], 2), pd.RangeIndex(9, 0, -3)),
    *(pd.array([2**62 + 1, None, 0]), pd.array([True, None, False]), pd.array([None] * 3, "Int8")),
    pd.Index(["a", np.nan, ""]),  # of dtype str from pandas 3 on
    *(pd.array(["a", None, ""], dtype) for dtype in ("string", pd.ArrowDtype(pa.string()))),
    *(pd.array([0.5, None, 1], "float[pyarrow]"), pd.Index(["a", "b", "c"], object)),
    pd.Index([1, "1", (1, True)], tupleize_cols=False),
]


def returned(value):
    packed = pack(value)
    assert packed.lost == ()
    return unpack(packed)


@pytest.mark.parametrize("value", SCALARS, ids=ascii)
def test_scalars(value):
    assert (type(returned(value)), repr(returned(value))) == (type(value), repr(value))


@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
@pytest.mark.slow
def test_arrays(array):
    back = returned(array)
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize(
    "array",
    [
        np.array([-128, 127], np.int8),
        np.array([0, 1, 3, 3]),
        np.array([-(2**63), 0]),
        np.array([2**61, 0, -(2**61)]),
        np.array([2**60 + 1, 2**60 + 4, 2**60 + 7]),
        np.array([0, 2**60, 2**61]),
        np.array([(1, [2.0, 3.0])], [("a", "i1"), ("b", "f4", 2)]),
        np.array([["a", None], ["a", "b"]]),
    ],
)
def test_arrays_with_forms_of_their_own(array):
    assert_same(returned(array), array)


@pytest.mark.parametrize("values", COLUMNS, ids=lambda values: str(values.dtype))
def test_pandas(values):
    series = pd.Series(values, pd.Index(values, name="at"), values.dtype, name=0)
    frame = pd.concat([series.reset_index(drop=True)] * 2, axis=1).set_axis(series.index)
    assert_same(returned(series), series)
    assert_same(returned(frame), frame)


def test_other_objects_become_text_or_numbers_and_are_named():
    packed = pack([enum.IntEnum("Size", "S").S, np.mean, slice(1)])
    assert unpack(packed) == [1, "mean", "slice(None, 1, None)"]
    assert len(packed.lost) == 3


def test_bytes_are_never_read_as_objects():
    node = '{"$":"array","dtype":"|O","shape":[1],"offset":0}'
    with pytest.raises(ValueError, match="OBJECT"):
        unpack(Packed(node, bytearray(pickle.dumps("anything"))))
