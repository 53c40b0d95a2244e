"""Numbers that are held as Python objects: nested lists, lists of arrays, and arrays of objects."""

import math
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from xclust._arrays.libraries import (
    HOST,
    Array,
    Place,
    as_numpy,
    is_array,
    is_sparse,
    namespace,
    runnable,
    stays_on_gpu,
)
from xclust._arrays.rounding import EXACT_INTEGERS
from xclust._data.sources.checks import Reading, check_digits, is_missing
from xclust._data.sources.sparse import to_dense


def is_sequence(value: Any) -> bool:
    """Whether it is a list or an array of values, and not a single value."""
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def holds_vectors(values: np.ndarray) -> bool:
    """Whether this is a column of objects with a vector in each."""
    if values.dtype != object or values.ndim == 0 or values.size != len(values):
        return False
    return is_sequence(next((cell for cell in values.flat if not is_missing(cell)), None))


def combine(parts: Sequence[Array], how: str) -> Array:
    """`stack` or `concat` arrays on the first GPU among them, or else in their own library if they share one."""
    if any(isinstance(part, np.ma.MaskedArray) for part in parts):
        return getattr(np.ma, "concatenate" if how == "concat" else how)([as_numpy(part) for part in parts])
    if (first := next(filter(stays_on_gpu, parts), None)) is not None:
        return _combine_on_gpu(parts, how, Place.of(first))
    home = Place.of(parts[0])
    if any(Place.of(part) != home for part in parts):
        home = HOST
    if home == HOST or any(part.dtype != parts[0].dtype for part in parts):
        return home.adopt(getattr(np, how)([as_numpy(part) for part in parts]))
    parts = [runnable(part) for part in parts]
    return home.adopt(getattr(namespace(parts[0]), how)(parts))


def _combine_on_gpu(parts: Sequence[Array], how: str, place: Place) -> Array:
    """Different types are promoted as NumPy does it, which keeps more digits than PyTorch."""
    examples = {str(part.dtype): part for part in parts}.values()
    with place.active():
        dtype = None
        if len(examples) > 1:
            common = np.result_type(*(as_numpy(part[None, ...][:0, ...]).dtype for part in examples))
            dtype = place.adopt(np.empty(0, common)).dtype
        return getattr(place.xp, how)([place.adopt(part, dtype) for part in parts])


def stack_rows(rows: Sequence[Any], reading: Reading) -> Array:
    """Numbers, lists or arrays of one shape as a single array, whose values are yet to be checked."""
    one_of_each_type = dict(zip(map(type, rows), rows, strict=True))
    if not any(map(_needs_its_library, one_of_each_type.values())):
        # A ragged or missing row raises ValueError, and a tensor that needs its library one of the others.
        with suppress(ValueError, TypeError, RuntimeError):
            matrix = np.asarray(rows)
            return np.array(rows, object) if _may_be_rounded(matrix) else matrix
    absent = np.array([is_missing(row) for row in rows])
    reading.check_present(absent)
    arrays = {number: _as_array(rows[number], reading.after(number)) for number in np.flatnonzero(~absent).tolist()}
    first, model = next(iter(arrays.items()))
    for number, row in arrays.items():
        if row.shape != model.shape:
            raise ValueError(
                f"{reading.name} is not a rectangular array of numbers: {reading.where(number)} has the shape "
                f"{tuple(row.shape)}, but {reading.where(first)} has {tuple(model.shape)}."
            )
    blank = Place.of(model).adopt(np.full(model.shape, math.nan, np.float32)) if absent.any() else None
    filled: list[Array] = [arrays.get(number, blank) for number in range(len(rows))]
    matrix = combine(filled, "stack")
    return np.array([as_numpy(row) for row in filled], object) if _may_be_rounded(matrix) else matrix


def _may_be_rounded(matrix: Array) -> bool:
    """Whether integers that were stacked with floats may have lost digits, which they would keep as objects."""
    if type(matrix) is not np.ndarray or matrix.dtype != np.float64:
        return False
    largest = max(np.fmax.reduce(matrix, None, initial=0), -np.fmin.reduce(matrix, None, initial=0))
    return bool(largest >= EXACT_INTEGERS)


def _needs_its_library(row: Any) -> bool:
    """Whether NumPy would lose something in reading it: its device, its mask, or the values of a sparse row."""
    return is_sparse(row) or (is_array(row) and type(row) is not np.ndarray and is_sequence(row))


def _as_array(row: Any, reading: Reading) -> Array:
    if is_sparse(row):
        return to_dense(row, reading.name)
    if is_array(row):
        return row
    if isinstance(row, list | tuple) and row and is_array(row[0]) and not np.isscalar(row[0]):
        return combine(row, "stack")
    try:
        return np.asanyarray(row)
    except ValueError as error:
        raise ValueError(f"{reading.name} is not a rectangular array of numbers, in {reading.where(0)}.") from error


def objects_to_numbers(values: np.ndarray, reading: Reading) -> np.ndarray:
    """An array of objects as float64, or as 64-bit integers if all are. Text is refused even if it spells a number."""
    kinds = set(map(type, values.flat))
    refused = str | bytes | np.complexfloating | np.ndarray | np.datetime64 | np.timedelta64  # though they convert
    if odd := {kind for kind in kinds if issubclass(kind, refused) or not hasattr(kind, "__float__")}:
        values = _fill_missing(values, odd, reading)
    elif all(issubclass(kind, Integral) for kind in kinds) and values.size:
        low = values.min()
        high = values.max()
        if low >= -(2**63) and high < (2**63 if low < 0 else 2**64):
            return values.astype(np.int64 if high < 2**63 else np.uint64)
    numbers = values.astype(np.float64)
    if any(issubclass(kind, Integral) for kind in kinds) and values.ndim in (1, 2):
        columns = values.reshape(len(values), -1)
        is_large = np.abs(numbers) >= EXACT_INTEGERS
        for position in np.flatnonzero(is_large.reshape(columns.shape).any(axis=0)).tolist():
            integers = np.array([int(value) for value in columns[:, position] if isinstance(value, Integral)], object)
            check_digits(integers, reading if reading.column else reading.in_column(position))
    return numbers


def _fill_missing(values: np.ndarray, odd: set[type], reading: Reading) -> np.ndarray:
    """The objects with NaN for those of the `odd` types, which must be missing values that may be kept."""
    if values.ndim == 0:
        raise TypeError(f"{reading.name} must be an array, a DataFrame or nested lists, got {odd.pop().__name__}.")
    is_odd = np.reshape([type(value) in odd for value in values.flat], values.shape)
    for cell in zip(*np.nonzero(is_odd), strict=True):
        if not is_missing(value := values[cell]):
            raise not_a_number(value, reading.name, reading.where(*cell))
    reading.check_present(is_odd)
    return np.where(is_odd, math.nan, values)


def not_a_number(value: Any, name: str, where: str) -> Exception:
    if isinstance(value, str | bytes):
        remedy = "Convert that column to numbers, or drop it."
        if isinstance(value, str) and value.startswith("["):
            remedy = "Parse it into vectors. Dask turns them into text unless dataframe.convert-string is False."
        return ValueError(f"{name} has the text {value[:40]!r} in {where}. {remedy}")
    if is_sequence(value):
        return ValueError(f"{name} has a vector in {where}, beside other values. Pass a column of vectors alone.")
    return TypeError(  # in words that scikit-learn's checks look for
        f"{name} has {value!r} in {where}. This argument must be free of any string or other value that is not "
        "a real number."
    )
