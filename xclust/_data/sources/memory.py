"""Any container in this process's memory, as one array of real numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array, in_standard_type, is_array, is_extension_type, is_sparse, namespace
from xclust._data.sources.checks import Reading, check_digits, check_not_nested, check_real, check_unmasked
from xclust._data.sources.frames import as_frame
from xclust._data.sources.objects import combine, holds_vectors, is_sequence, objects_to_numbers, stack_rows
from xclust._data.sources.sparse import to_dense


def read_numbers(values: Any, reading: Reading, ndim: int = 2) -> Array:
    """An array in the library that holds the numbers, or else in NumPy.

    `ndim` is the number of axes that the caller wants. It tells a list of batches from a list of rows.
    """
    check_not_nested(values, reading.name)
    if isinstance(values, list | tuple):
        if are_batches(values, ndim):
            return read_batches(values, reading, ndim)
        values = stack_rows(values, reading)
    elif is_sparse(values):
        values = to_dense(values, reading.name)
    elif (frame := as_frame(values, reading.name)) is not None:
        values = frame.numbers(reading)
    elif not is_array(values):
        values = np.asanyarray(values)
    if isinstance(values, np.ndarray) and holds_vectors(values):
        check_unmasked(values, reading)
        values = stack_rows(values.ravel().tolist(), reading)
        if values.ndim == 3 and values.shape[1] == 1 and ndim == 2:  # as from a model that was given one row at a time
            values = values[:, 0, :]
    if isinstance(values, np.ndarray):
        return _numpy_numbers(values, reading)
    if isinstance(values.dtype, np.dtype):
        if not is_extension_type(values.dtype):
            check_real(values.dtype, reading.name)
    elif namespace(values).isdtype(values.dtype, "complex floating"):
        check_real(np.dtype(complex), reading.name)
    elif "float8" in str(values.dtype):
        raise ValueError(f"{reading.name} has the type {values.dtype}, which has no arithmetic. Convert it to float16.")
    return values


def _numpy_numbers(values: np.ndarray, reading: Reading) -> np.ndarray:
    check_unmasked(values, reading)
    numbers = in_standard_type(np.asarray(values))
    if np.ma.is_masked(values) and numbers.dtype.kind in "biufO":
        exact = numbers if numbers.dtype.kind == "f" else numbers.astype(object)
        numbers = np.where(np.ma.getmaskarray(values), math.nan, exact)
    if numbers.dtype == object:
        return objects_to_numbers(numbers, reading)
    check_real(numbers.dtype, reading.name)
    return numbers


def are_batches(items: Any, ndim: int) -> bool:
    """Whether it is a list whose items have all `ndim` axes already, and so follow one another along the first.

    Plain lists are batches of a vector only if their lengths differ. Otherwise they are the rows of a table.
    """
    if not isinstance(items, list | tuple) or not items:
        return False
    if ndim > 1:
        return len(getattr(items[0], "shape", ())) >= ndim or (ndim == 2 and _is_column_of_vectors(items[0]))
    if not all(is_sequence(item) or as_frame(item) is not None for item in items):
        return False
    return not all(isinstance(item, list | tuple) for item in items) or len(set(map(len, items))) > 1


def _is_column_of_vectors(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return holds_vectors(values)
    frame = as_frame(values)
    return frame is not None and frame.is_series_of_vectors()


def widen_missing(values: Array, width: int) -> Array:
    """Part of a column of vectors that holds only nulls, and so was read as one NaN for each, as rows of NaN."""
    if isinstance(values, np.ndarray) and values.shape[1:] in ((), (1,)) and np.isnan(values).all():
        return np.full((len(values), width), math.nan, np.float32)
    return values


def read_batches(batches: Sequence[Any], reading: Reading, ndim: int) -> Array:
    parts: list[Array] = []
    for batch in batches:
        part = read_numbers(batch, reading, ndim)
        if parts and (part.ndim != parts[0].ndim or part.shape[1:] != parts[0].shape[1:]):
            raise ValueError(
                f"{reading.name} is not a rectangular array of numbers: the batch at {reading.where(0)} has the shape "
                f"{tuple(part.shape)}, but the first has {tuple(parts[0].shape)}."
            )
        parts.append(part)
        reading = reading.after(part.shape[0])
    whole = combine(parts, "concat")
    if isinstance(whole, np.ndarray) and whole.ndim == 2:
        for part in parts:
            check_conversion(part, whole.dtype, reading)
    return whole


def check_conversion(rows: Array, dtype: np.dtype, reading: Reading) -> None:
    """Refuse rows of large integers that would lose digits as part of a matrix of floats."""
    if isinstance(rows, np.ndarray) and dtype.kind == "f" and rows.dtype.kind in "iu" and rows.itemsize == 8:
        for position, column in enumerate(rows.T):
            check_digits(column, reading.in_column(position))
