"""Where rows come from: an array in memory, a stream from the host or the disk, or a Dask array."""

import mmap
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from xclust._backend.arrays import (
    HOST,
    Array,
    Place,
    for_computing,
    is_array,
    is_dask,
    is_sparse,
    memory_budget,
    on_gpu,
    row_major,
    to_host,
    unpacked,
)
from xclust._backend.tiles import slices
from xclust._backend.transfer import fetch_ahead, resolve_device
from xclust._rows.shards import Local, Shards
from xclust._rows.validation import as_numbers, check_matrix_shape, check_real, check_unmasked

_VIEW_BYTES = 2**28  # a block that is only a view takes no memory, and need only fit the page cache


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """Rows that are read block by block. Made by `stream`."""

    shards: tuple[Any, ...]
    shape: tuple[int, int]
    dtype: np.dtype
    device: Any

    @property
    def columns(self) -> Any:
        """The names of the columns, if the shards have any."""
        return getattr(self.shards[0], "columns", ())

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Stream(shape={self.shape}, dtype={self.dtype}, shards={len(self.shards)}, device={self.device!r})"


def stream(source: Any, *, device: Any = None) -> Stream:
    """Wrap rows that stay on the host or on disk, to pass wherever `X` is accepted.

    Parameters
    ----------
    source : array of shape (n_samples, n_features), or a list of them
        A host array, a memory map, or anything with a `shape` that can be sliced by rows, such as an HDF5 or Zarr
        array. A list is read as the shards of one matrix. Rows are read several times and must not change meanwhile.
    device : str or device, optional
        A CUDA device to compute on, such as ``"cuda"``. Results come back to the host.

    Examples
    --------
    >>> import numpy as np, xclust
    >>> X = xclust.stream([np.array([[0.0], [2.0]]), np.array([[10.0], [12.0]])])
    >>> xclust.calinski_harabasz_score(X, [0, 0, 1, 1])
    50.0
    """
    shards = tuple(source) if isinstance(source, list | tuple) else (source,)
    resolve_device(device)
    for number, shard in enumerate(shards):
        name = f"Shard {number}" if len(shards) > 1 else "The source"
        if not (hasattr(shard, "shape") and hasattr(shard, "__getitem__")) or is_sparse(shard) or is_dask(shard):
            raise TypeError(f"{name} must be a dense array that can be sliced by rows, got {type(shard).__name__}.")
        if on_gpu(shard):
            raise ValueError(f"{name} is on a GPU already. Pass it as X, without stream.")
        if len(shard.shape) != 2:
            check_matrix_shape(shard.shape, name)
        if shard.shape[1] != shards[0].shape[1]:
            raise ValueError(f"{name} has {shard.shape[1]} columns but the first has {shards[0].shape[1]}.")
        if len({tuple(getattr(one, "columns", ())) for one in (shard, shards[0])} - {()}) > 1:
            raise ValueError(f"{name} has the columns {list(shard.columns)}, unlike the first. Put them in one order.")
        check_unmasked(shard, name)
        check_real(_dtype(shard), name)
    shape = (sum(int(shard.shape[0]) for shard in shards), int(shards[0].shape[1]) if shards else 0)
    check_matrix_shape(shape)
    return Stream(shards, shape, np.result_type(*map(_dtype, shards)), device)


def _dtype(shard: Any) -> np.dtype:
    none = shard[0:0]
    return (to_host(none) if is_array(none) else np.asarray(none)).dtype


class Source(NamedTuple):
    """Rows as stored, in blocks."""

    arrays: Shards
    lengths: tuple[int, ...]
    n_features: int
    is_narrow: bool  # float32 or less
    like: Array
    home: Place


def _is_narrow(array: Array) -> bool:
    xp = Place.of(array).xp
    return bool(xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits < 64)


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _prepare(array: Array) -> Array:
    return row_major(for_computing(array))


def open_source(X: Any) -> Source:
    if _is_mapped(X):
        check_matrix_shape(X.shape)
        X = stream(X)
    if isinstance(X, Stream):
        return _open_stream(X)
    X = as_numbers(X, "X")
    if is_dask(X):
        return _open_dask(X)
    check_matrix_shape(X.shape)
    with Place.of(X).active() if on_gpu(X) else nullcontext():
        array = row_major(unpacked(for_computing(X)))
    return Source(Local([array]), (X.shape[0],), X.shape[1], _is_narrow(array), array, Place.of(X))


def _open_stream(X: Stream) -> Source:
    place, first = resolve_device(X.device), X.shards[0]
    with place.active():
        like = place.adopt(np.zeros(1))
    reads, lengths = [], []
    for shard in X.shards:
        is_view = (
            place.xp is np
            and isinstance(shard, np.ndarray)
            and shard.flags.c_contiguous
            and shard.flags.aligned
            and shard.dtype.isnative
        )
        block_bytes = max(memory_budget(like) // 8, _VIEW_BYTES if is_view else 0)
        for part in slices(shard.shape[0], block_bytes // (X.shape[1] * max(X.dtype.itemsize, 4))):
            if part.stop > part.start:
                reads.append(partial(getitem, shard, part))
                lengths.append(part.stop - part.start)
    arrays = Local(reads, partial(fetch_ahead, place=place))
    home = Place.of(first) if is_array(first) else HOST
    return Source(arrays, tuple(lengths), X.shape[1], _is_narrow(np.empty(0, X.dtype)), like, home)


def _open_dask(X: Any) -> Source:
    from xclust._rows.remote import Remote, with_known_chunks

    X = with_known_chunks(X)
    check_matrix_shape(X.shape)
    X = X.rechunk((tuple(length for length in X.chunks[0] if length), -1))
    like = for_computing(X._meta)
    return Source(Remote.of(X, _prepare), X.chunks[0], X.shape[1], _is_narrow(like), like, Place.of(X._meta))
