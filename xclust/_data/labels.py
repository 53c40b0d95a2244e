"""Labels of any kind, encoded as 0 to k - 1 in the order of their values."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, is_array, namespace, on_gpu, to_host
from xclust._arrays.ops import as_float64, cast, count_labels, nonzero, take
from xclust._data.labelings import RawLabels, bad_label, is_missing_label, name_labelings, one_hot_error, read_labels
from xclust._data.layout import Layout
from xclust._data.shards import Shards

__all__ = ["Labels", "RawLabels", "count_distinct", "encode_labels", "merge_counts", "name_labelings", "read_labels"]

_FEW_LABELS = 2**14  # which the host counts in less time than a GPU takes for a few launches
_MISSING = 2**63 - 1  # stands for NaN among floats that became int64, none of which is this large


class Labels(NamedTuple):
    codes: Shards  # int64
    values: np.ndarray  # the user's value for each code
    sizes: np.ndarray

    def code_of(self, value: Any, name: str) -> int | None:
        """The code of a label value, or None if no row has it."""
        return position_of(value, self.values, name)

    def only(self, index: Shards) -> "Labels":
        """The labels of the rows at the given positions of each block, without the values that no longer occur."""
        codes = self.codes.map(take, index)
        k = len(self.values)
        sizes = to_host(codes.reduce(count_labels, k))
        renumbered = np.cumsum(sizes > 0) - 1
        codes = codes.map(lambda part: take(from_host(renumbered, part), part))
        return Labels(codes, self.values[sizes > 0], sizes[sizes > 0])


def _spelling(label: Any) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def position_of(value: Any, labels: np.ndarray, name: str) -> int | None:
    """Where a value is among distinct labels, if anywhere. Missing labels come last, and NaN finds them."""
    if value is None:
        return None
    values = labels.tolist()
    if getattr(value, "ndim", 0) or isinstance(value, list | tuple | set):
        raise ValueError(f"{name} must be a single label, got {value!r}. Give all those rows the same label.")
    value = to_host(value).item() if is_array(value) and not np.isscalar(value) else value
    if is_missing_label(value):
        if values and is_missing_label(values[-1]):
            return len(values) - 1
    elif value in values:
        return values.index(value)
    if twins := [known for known in values if _spelling(known) == _spelling(value)]:
        raise ValueError(f"{name} is {value!r} but the labels hold {twins[0]!r}. Give it in the labels' own type.")
    return None


def encode_labels(raw: RawLabels, layout: Layout, name: str = "labels") -> Labels:
    if raw.may_be_one_hot and raw.vector.shape[0] != layout.n_rows:
        raise one_hot_error(name)
    are_few_on_host = isinstance(raw.vector, np.ndarray) and layout.n_rows <= _FEW_LABELS
    if are_few_on_host and type(layout) is Layout and on_gpu(layout.like):  # or they would go there and back
        labels = encode_labels(raw, replace(layout, like=raw.vector), name)
        return labels._replace(codes=labels.codes.map(lambda codes: from_host(codes, layout.like)))
    parts, tallies = layout.split(raw.vector, name).scan(_tally, layout.starts, name, raw.keeps_missing)
    distinct, sizes = merge_counts([tally[:2] for tally in tallies])
    kind = tallies[0][2]
    values = distinct.astype(kind) if raw.names is None else raw.names[distinct]
    if kind is np.float64:
        values[distinct == _MISSING] = math.nan
    codes = parts.map(positions_in, distinct)
    if kind is np.uint64 and (wrapped := int(np.count_nonzero(distinct < 0))):  # as int64, the largest came first
        codes = codes.map(lambda part: (part - wrapped) % len(distinct))
        values = np.roll(values, -wrapped)
        sizes = np.roll(sizes, -wrapped)
    return Labels(codes, values, sizes)


def _is_compact(span: int, n: int) -> bool:
    """Whether a table over the range of the values beats sorting them."""
    return span <= 4 * n + 1024


def count_distinct(values: Array) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of an int64 vector in ascending order, and how often each occurs."""
    if values.shape[0] <= _FEW_LABELS:
        values = to_host(values)  # one wait, where counting on a GPU takes three
    xp = namespace(values)
    n = values.shape[0]
    low, high = to_host(xp.stack([xp.min(values), xp.max(values)])).tolist() if n else (0, 0)
    if _is_compact(high - low, n):
        counts = to_host(count_labels(values - low if low else values, high - low + 1))
        present = np.flatnonzero(counts > 0)
        return present + low, counts[present]
    values = xp.sort(values, stable=False)
    ends = xp.concat([nonzero(values[1:] != values[:-1]), from_host([n - 1], values)])
    return to_host(take(values, ends)), np.diff(to_host(ends), prepend=-1)


def merge_counts(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The results of `count_distinct` for several blocks, as one."""
    if len(parts) == 1:
        return parts[0]
    values, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    distinct, position = np.unique(values, return_inverse=True)
    return distinct, np.bincount(position, counts, len(distinct)).astype(np.int64)


def _tally(
    labels: Array, start: int, name: str, keeps_missing: bool
) -> tuple[Array, list[tuple[np.ndarray, np.ndarray, Any]]]:
    """A block's labels as int64; their distinct values and counts; and the type in which to show them."""
    xp = namespace(labels)
    kind: Any = np.uint64 if labels.dtype == xp.uint64 else np.int64
    if labels.dtype == xp.bool:
        kind = bool
    if xp.isdtype(labels.dtype, "complex floating") and labels.shape[0]:
        raise bad_label(name, complex(labels[0]), start)
    if xp.isdtype(labels.dtype, "real floating"):
        labels = as_float64(labels)
        kind = np.float64
        is_odd = (labels != xp.floor(labels)) | (xp.abs(labels) >= math.ldexp(1, 63))
        odd = nonzero(is_odd & ~xp.isnan(labels) if keeps_missing else is_odd)
        if odd.shape[0]:
            raise bad_label(name, float(labels[int(odd[0])]), start + int(odd[0]))
        labels = xp.where(is_odd, _MISSING, cast(xp.where(is_odd, 0.0, labels), xp.int64))
    labels = cast(labels, xp.int64)
    return labels, [(*count_distinct(labels), kind)]


def positions_in(labels: Array, distinct: np.ndarray) -> Array:
    """The position of each integer among the ascending `distinct` ones."""
    if not len(distinct) or (distinct[0] == 0 and distinct[-1] == len(distinct) - 1):
        return labels
    low = int(distinct[0])
    span = int(distinct[-1]) - int(distinct[0])
    if not _is_compact(span, labels.shape[0]):
        return namespace(labels).searchsorted(from_host(distinct, labels), labels + 0)  # torch wants it contiguous
    table = np.zeros(span + 1, np.int64)
    table[distinct - low] = np.arange(len(distinct))
    return take(from_host(table, labels), labels - low)
