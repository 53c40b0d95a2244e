"""Labels as users hold them, read into a numeric vector."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, as_numpy, in_standard_type, is_array, is_sparse, to_host
from xclust._data.ranks.calls import group_of, is_sharded
from xclust._data.sources.checks import Reading, check_not_nested, check_unmasked, is_missing
from xclust._data.sources.chunks import (
    empty_example,
    is_chunked,
    join_partitions,
    read_chunked_numbers,
    read_partitions,
)
from xclust._data.sources.frames import as_frame
from xclust._data.sources.memory import are_batches
from xclust._data.sources.objects import combine
from xclust._data.validation import as_vector


class RawLabels(NamedTuple):
    """A numeric vector in the user's library; with `names`, its numbers are positions in them."""

    vector: Array
    names: np.ndarray | None = None
    keeps_missing: bool = False  # NaN, in the vector or as the last name, is a label
    may_be_one_hot: bool = False  # it was joined from batches of one length, each with a single 1


def read_labels(labels: Any, name: str = "labels", noise_label: Any = None) -> RawLabels:
    """Missing labels are an error, unless `noise_label` is NaN."""
    if isinstance(labels, RawLabels):
        return labels
    reading = Reading(name, keeps_missing=is_missing_label(noise_label))
    if is_sharded(labels):
        return _read_parts(labels, reading)
    if is_chunked(labels):
        return _read_chunks(labels, reading)
    vector = _read_vector(labels, reading)
    may_be_one_hot = _may_be_one_hot(labels, vector)
    if not _holds_objects(vector):
        return RawLabels(vector, None, reading.keeps_missing, may_be_one_hot)
    names = _in_order(_distinct(vector, reading))
    return RawLabels(_positions(vector, names), names, reading.keeps_missing, may_be_one_hot)


def read_labelings(labels_true: Any, labels_pred: Any, noise_label: Any = None) -> tuple[RawLabels, RawLabels]:
    """Two labelings of the same rows."""
    true = read_labels(labels_true, "labels_true", noise_label)
    pred = read_labels(labels_pred, "labels_pred", noise_label)
    n_true, n_pred = true.vector.shape[0], pred.vector.shape[0]
    # Only the length of something else can tell such batches from one-hot rows.
    if true.may_be_one_hot and (pred.may_be_one_hot or n_true != n_pred):
        raise one_hot_error("labels_true")
    if pred.may_be_one_hot and n_true != n_pred:
        raise one_hot_error("labels_pred")
    if n_true != n_pred:
        raise ValueError(f"labels_true has {n_true} values but labels_pred has {n_pred}; they must match.")
    return true, pred


def one_hot_error(name: str) -> ValueError:
    return ValueError(
        f"{name} is a list of one-hot rows. Pass one label for each row, such as numpy.argmax({name}, axis=1). "
        "If they are batches of labels, join them into one vector."
    )


def is_missing_label(label: Any) -> bool:
    """Whether a single label is NaN or the like. None says that there is no such label."""
    if is_array(label) and not np.isscalar(label) and label.ndim == 0:
        label = to_host(label).item()
    return label is not None and is_missing(label)


def bad_label(name: str, value: Any, row: int) -> ValueError:
    if is_missing(value):
        return ValueError(
            f"{name} has a missing value (NaN) in row {row}. Give it a label, or pass noise_label=np.nan where a "
            "function has that option."
        )
    return ValueError(f"{name} has the value {value!r} in row {row}. Labels are whole numbers, booleans or strings.")


def _holds_objects(vector: Array) -> bool:
    return isinstance(vector, np.ndarray) and vector.dtype.kind not in "biuf"


def _read_vector(labels: Any, reading: Reading) -> Array:
    """Labels in memory as a vector of numbers, text or objects."""
    name = reading.name
    check_not_nested(labels, name)
    if isinstance(labels, list | tuple):
        if are_batches(labels, 1):
            return _read_batches(labels, reading)
        labels = _read_list(labels, name)
    elif is_sparse(labels):
        raise TypeError(f"{name} is sparse. Pass one label for each row.")
    elif (frame := as_frame(labels, name)) is not None:
        if frame.names is not None and len(frame.names) != 1:
            raise ValueError(f"{name} must have the shape (n_samples,), got {(len(frame), len(frame.names))}.")
        labels = frame.labels()
    elif not is_array(labels):
        labels = np.asanyarray(labels)
    if isinstance(labels, np.ndarray):
        check_unmasked(labels, reading)
        labels = np.array(labels.tolist(), object) if np.ma.is_masked(labels) else in_standard_type(labels)
    return as_vector(labels, name)


def _read_list(labels: Sequence[Any], name: str) -> Array:
    if labels and is_array(labels[0]) and not np.isscalar(labels[0]) and all(map(is_array, labels)):
        return combine(labels, "stack")
    try:
        found = np.asarray(labels)
    except ValueError as error:
        raise ValueError(f"{name} must hold one label for each row: {error}") from error
    if found.ndim == 2 and found.shape[1] > 1:
        raise ValueError(
            f"{name} must have the shape (n_samples,), got {found.shape}. If these are one-hot rows, pass their "
            "argmax. If they are batches, make each an array."
        )
    # NumPy would turn a mixed list into text, and merge 1 with "1".
    return found if found.dtype.kind in "biu" else np.array(labels, object)


def _read_batches(batches: Sequence[Any], reading: Reading) -> Array:
    parts = []
    for batch in batches:
        parts.append(_read_vector(batch, reading))
        reading = reading.after(parts[-1].shape[0])
    parts = [part for part in parts if part.shape[0]] or parts
    if len({str(part.dtype) for part in parts}) > 1:  # promotion could merge 1 with "1", or two large integers
        return np.concatenate([as_numpy(part).astype(object) for part in parts])
    return combine(parts, "concat")


def _may_be_one_hot(labels: Any, joined: Array) -> bool:
    if not are_batches(labels, 1) or len(labels) < 2:
        return False
    lengths = {batch.shape[0] if is_array(batch) else len(batch) for batch in labels}
    if len(lengths) > 1 or min(lengths) < 2:
        return False
    rows = to_host(joined).reshape(len(labels), -1)
    return bool(np.all(np.sum(rows == 1, axis=1) == 1) and np.all((rows == 0) | (rows == 1)))


def _read_chunks(labels: Any, reading: Reading) -> RawLabels:
    """Only the distinct names leave the workers."""
    if as_frame(empty_example(labels)) is None:
        labels = as_vector(labels, reading.name)
        if labels.dtype.kind in "biuf" and not reading.keeps_missing:  # so no chunk can turn out to need names
            return RawLabels(read_chunked_numbers(labels, reading, ndim=1))
    parts = read_partitions(labels, lambda part, here: (_read_vector(part, here), here), reading)
    vectors = parts.map(lambda part: part[0])
    types, has_objects = zip(*vectors.collect(lambda vector: (vector.dtype, _holds_objects(vector))), strict=True)
    if len(set(types)) == 1 and not any(has_objects):
        return RawLabels(join_partitions(vectors, reading), None, reading.keeps_missing)
    names = _in_order(name for found in parts.collect(lambda part: _distinct(*part)) for name in found)
    return RawLabels(join_partitions(vectors.map(_positions, names), reading), names, reading.keeps_missing)


def _read_parts(labels: Any, reading: Reading) -> RawLabels:
    """Of sharded labels, only the distinct names leave their rank."""
    group = group_of(labels)
    vector = np.empty(0, np.int64) if labels.is_empty else _read_vector(labels.part, reading)
    shared = group.share("the labels", lambda: (vector.shape[0], str(vector.dtype), _holds_objects(vector)))
    kinds = {(dtype.rpartition(".")[2], has_objects) for length, dtype, has_objects in shared if length}
    names = None
    if len(kinds) > 1 or any(has_objects for _, has_objects in kinds):
        found = group.share("the labels' names", lambda: _distinct(to_host(vector), reading))
        names = _in_order(name for some in found for name in some)
        vector = _positions(to_host(vector), names)
    whole = replace(labels, part=vector, shape=(sum(length for length, _, _ in shared),))
    return RawLabels(whole, names, reading.keeps_missing)


def _distinct(vector: np.ndarray, reading: Reading) -> list[Any]:
    """The different labels, checked, with one NaN for all that are missing."""
    values = vector.tolist()
    try:
        found = list(dict.fromkeys(values))
    except TypeError:  # an unhashable value, which the loop will name
        found = values
    for value in found:
        is_label = isinstance(value, str | bytes | np.bool_) or (isinstance(value, Real) and value % 1 == 0)
        if not (is_label or (reading.keeps_missing and is_missing(value))):
            row = next(row for row, other in enumerate(values) if other is value)
            raise bad_label(reading.name, value, reading.first_row + row)
    present = [value for value in found if not is_missing(value)]
    return present if len(present) == len(found) else [*present, math.nan]


def _in_order(labels: Iterable[Any]) -> np.ndarray:
    """Numbers, then bytes, then strings, then NaN, each once."""
    distinct = dict.fromkeys(math.nan if is_missing(label) else label for label in labels)
    ordered = sorted(distinct, key=lambda x: (x is math.nan, isinstance(x, str), isinstance(x, bytes), x))
    return np.array(ordered, object)


def _positions(vector: np.ndarray, names: np.ndarray) -> np.ndarray:
    positions = {name: position for position, name in enumerate(names)}
    last = len(names) - 1
    return np.fromiter(map(positions.get, vector.tolist(), repeat(last)), np.int64, len(vector))  # missing ones last


def name_labelings(labelings: Any) -> dict[Any, Any]:
    """Several labelings by name: a mapping's keys, a table's column names, or else their positions."""
    frame = None if isinstance(labelings, Mapping) else as_frame(empty_example(labelings), "labelings")
    if isinstance(labelings, Mapping):
        named = dict(labelings)
    elif frame is not None and frame.names is not None:
        if len(set(frame.names)) < len(frame.names):
            raise ValueError(f"labelings has the columns {frame.names}. Give each a name of its own.")
        if is_chunked(labelings):
            named = {name: labelings[name] for name in frame.names}
        else:
            named = {name: column.to_native() for name, column in zip(frame.names, frame.columns(), strict=True)}
    elif is_array(empty_example(labelings)):
        if labelings.ndim != 2:
            shape = tuple(labelings.shape)
            raise ValueError(
                f"labelings must have the shape (n_labelings, n_samples), got {shape}. For one, use evaluate."
            )
        named = {number: labelings[number, :] for number in range(labelings.shape[0])}
    else:
        named = dict(enumerate(labelings))
    if not named:
        raise ValueError("labelings is empty. Pass at least one.")
    return named
