"""Dask arrays, DataFrames and Series, which are checked and converted on their workers and stay there."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from xclust._arrays.libraries import (
    HOST,
    Array,
    Place,
    in_memory,
    is_dask,
    is_low_precision,
    is_sparse,
    row_major,
    runnable,
)
from xclust._arrays.ops import full
from xclust._data.layout import Layout, filled
from xclust._data.shards import Local, Shards
from xclust._data.sources.checks import Reading, check_matrix_shape, check_promised_shape
from xclust._data.sources.memory import check_conversion, read_numbers, widen_missing
from xclust._data.sources.remote import Remote
from xclust._data.sources.source import Source
from xclust._data.sources.sparse import check_scipy, check_width, read_sparse, stays_sparse
from xclust._engines.choice import for_computing


def is_dask_frame(values: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(values, frames.DataFrame | frames.Series)


def is_chunked(values: Any) -> bool:
    return is_dask(values) or is_dask_frame(values)


def empty_example(values: Any) -> Any:
    """An empty container like a chunk of a Dask collection. Anything else is returned as it is."""
    return values._meta if is_chunked(values) else values


@dataclass(frozen=True)
class ChunkLayout(Layout):
    """Blocks that are computed on Dask workers."""

    chunks: Remote  # a task that names one runs on its worker, and learns its device

    def fill(self, value: float) -> Shards:
        return self.chunks.map(filled, Local(self.lengths), value)

    def export(self, parts: Any) -> Array:
        [meta] = parts.select([0]).collect(_no_rows)
        meta = self.home.adopt(meta)
        return parts.map(_beside, meta).as_dask(self.lengths, meta)

    def _distribute(self, vector: Array) -> Shards:
        if is_dask(vector):
            pieces: Shards = Remote.of(vector.rechunk((self.lengths,)), for_computing)
        else:
            pieces = self._cut(vector)
        return self.chunks.map(lambda chunk, piece: _beside(piece, chunk), pieces)


def _no_rows(part: Array) -> Array:
    return full((0, *part.shape[1:]), 0, part)


def _beside(values: Array, like: Array) -> Array:
    return Place.of(like).adopt(values)


def lay_out_chunks(array: Any, prepare: Callable[[Array], Array] = for_computing) -> ChunkLayout:
    """The layout of a Dask array that is chunked along its first axis alone. Its chunks are persisted."""
    meta = array._meta
    return ChunkLayout(array.chunks[0], for_computing(meta), Place.of(meta), Remote.of(array, prepare))


def open_chunks(X: Any, reading: Reading) -> Source:
    X = read_chunked_numbers(X, reading)
    check_matrix_shape(X.shape)
    X = X.rechunk((tuple(length for length in X.chunks[0] if length), -1))
    layout = lay_out_chunks(X, lambda chunk: row_major(for_computing(chunk)))
    return Source(layout.chunks, layout, X.shape[1], is_low_precision(layout.like))


def open_sparse_chunks(X: Any, reading: Reading) -> Source | None:
    """None if the rows are so few that they had better be dense. Their entries cannot be counted beforehand."""
    check_scipy(X._meta, reading.name)
    check_matrix_shape(X.shape)
    X = _checked(X, lambda chunk, _: chunk.tocsr(), reading, X._meta.tocsr())
    if not stays_sparse(X.shape, 0):
        return None
    X = X.rechunk((tuple(length for length in X.chunks[0] if length), -1))
    chunks = Remote.of(X, lambda chunk: read_sparse([chunk], reading))
    like = np.empty(0, X.dtype)
    layout = ChunkLayout(X.chunks[0], like, HOST, chunks)
    return Source(chunks, layout, X.shape[1], is_low_precision(like), chunks.reduce(lambda chunk: chunk.csr.nnz))


def read_chunked_numbers(values: Any, reading: Reading, ndim: int = 2) -> Any:
    """A Dask array of real numbers, with known chunks that are checked when they are computed."""
    read = partial(read_numbers, ndim=ndim)
    if is_dask_frame(values) or (values.dtype == object and values.ndim == 1):  # cells may hold vectors
        parts = read_partitions(values, read, reading)
        if reading.keeps_missing and (widest := max(parts.collect(lambda part: part.shape[1:]))):
            parts = parts.map(widen_missing, widest[0])
        return join_partitions(parts, reading)
    if is_sparse(values._meta):
        check_width(values.shape, reading.name)
    return _checked(values, read, reading, runnable(read(values._meta, reading)))


def _checked(array: Any, read: Callable[[Any, Reading], Any], reading: Reading, meta: Any) -> Any:
    """The array with `read` applied to each chunk, which must have its declared shape."""

    def read_chunk(chunk: Any, block_info: dict[Any, Any]) -> Any:
        bounds = block_info[0]["array-location"]
        here = reading.after(bounds[0][0] if bounds else 0)
        check_promised_shape(chunk, tuple(stop - start for start, stop in bounds), here)
        return read(chunk, here)

    if any(size != size for size in array.shape):  # unknown after a filter; the user's object is left as it is
        array = array.copy().compute_chunk_sizes()
    return array.map_blocks(read_chunk, meta=meta)


def read_partitions(values: Any, read: Callable[[Any, Reading], Array], reading: Reading) -> Remote:
    """`read` of each partition of a frame, or of each chunk of a vector, for results of a type not known beforehand."""
    if is_dask(values):
        values = _checked(values, lambda chunk, _: chunk, reading, values._meta)
    parts = Remote.of(values, lambda part: part)
    lengths = parts.collect(len)
    starts = list(accumulate(lengths, initial=0))
    filled = [position for position, length in enumerate(lengths) if length] or [0]
    return parts.select(filled).map(read, Local(reading.after(starts[position]) for position in filled))


def join_partitions(parts: Any, reading: Reading) -> Any:
    """Arrays on the workers as one Dask array, of their common type."""
    lengths, metas = zip(*parts.collect(lambda part: (part.shape[0], _no_rows(part))), strict=True)
    for start, meta in zip(accumulate(lengths, initial=0), metas, strict=False):
        if meta.shape != metas[0].shape:
            raise ValueError(
                f"{reading.name} is not a rectangular array of numbers: row {start} has the shape "
                f"{tuple(meta.shape[1:])}, but row 0 has {tuple(metas[0].shape[1:])}."
            )
    if len({meta.dtype for meta in metas}) == 1:
        return parts.as_dask(lengths, metas[0])
    dtype = np.result_type(*metas)

    def convert(part: Array) -> Array:
        if part.ndim == 2:
            check_conversion(part, dtype, reading)
        return part.astype(dtype)

    return parts.map(convert).as_dask(lengths, metas[0].astype(dtype))


def why_unreadable(values: Any) -> str | None:
    """Why a Dask array can no longer be computed, if it cannot. None for anything else."""
    distributed = sys.modules.get("distributed")
    if distributed is None or not is_dask(values):
        return None
    futures = distributed.futures_of(values)
    if any(future.client is None or future.client.status != "running" for future in futures):
        return "it was kept on the workers of a Dask client that has closed"
    if any(future.cancelled() for future in futures):
        return "it was kept on Dask workers that have been restarted"
    return None


def gather(values: Any, name: str) -> Any:
    """A Dask array in this process's memory. Anything else is returned as it is."""
    if reason := why_unreadable(values):
        raise RuntimeError(f"{name} cannot be read: {reason}.")
    return in_memory(values)
