"""Where rows come from: this process's memory, a stream from the host or the disk, or Dask workers."""

import math
import mmap
from typing import Any

import numpy as np

from xclust._arrays.libraries import (
    HOST,
    Array,
    Place,
    is_array,
    is_dask,
    is_extension_type,
    is_float_tensor_on_host,
    is_low_precision,
    is_sparse,
    on_gpu,
    on_its_device,
    row_major,
    stays_on_gpu,
    unpacked,
)
from xclust._arrays.transfer import resolve_device
from xclust._data.layout import Layout
from xclust._data.ranks.calls import Sharded, is_sharded, refusal
from xclust._data.sources.checks import Reading, check_matrix_shape, check_not_nested
from xclust._data.sources.chunks import empty_example, is_chunked, lay_out_chunks, open_chunks, open_sparse_chunks
from xclust._data.sources.condensed import open_condensed
from xclust._data.sources.files import is_path
from xclust._data.sources.memory import are_batches, read_numbers
from xclust._data.sources.sharded import lay_out_sharded, open_sharded
from xclust._data.sources.source import Source, fits_whole
from xclust._data.sources.sparse import (
    MOST_DENSE_COLUMNS,
    check_scipy,
    check_width,
    not_distances,
    read_sparse,
    stays_sparse,
)
from xclust._data.sources.streams import Stream, open_stream, stream
from xclust._engines.choice import for_computing

__all__ = ["Source", "Stream", "layout_of", "open_source", "stream"]

_HOST_ARRAY = np.empty(0)


def open_source(X: Any, is_distances: bool = False, keeps_missing: bool = False, keeps_sparse: bool = False) -> Source:
    """Any kind of X as blocks of real numbers, which may still be NaN or infinite.

    With `is_distances`, X is a precomputed matrix, or a vector from `pdist`. With `keeps_missing`, nulls and masked
    values arrive as NaN, for a caller who will refuse them outside the rows that are noise. Without `keeps_sparse`,
    sparse rows arrive as dense blocks.
    """
    if is_sharded(X):
        if is_distances:
            raise refusal("metric='precomputed'")
        return open_sharded(X, lambda part: _open_part(part, keeps_missing, keeps_sparse))
    check_not_nested(X, "X")
    view = for_computing(X) if is_float_tensor_on_host(X) else X
    if _is_ready(view):
        return Source.of_array(view, view.itemsize == 4, Place.of(X))
    if is_path(X):
        raise TypeError(f"X must hold numbers, got {str(X)[:80]!r}. To read files, pass xclust.stream(path).")
    reading = Reading("X", keeps_missing)
    if is_distances:
        _check_distances(X)
    elif keeps_sparse and (source := _open_sparse(X, reading)) is not None:
        return source
    if not (is_distances and is_array(X) and X.ndim == 1) and _needs_streaming(X):
        X = stream(X)
    if isinstance(X, Stream):
        return open_stream(X, reading)
    if is_chunked(X):
        return open_chunks(X, reading)
    X = read_numbers(X, reading)
    with on_its_device(X):
        if is_distances and X.ndim == 1:
            return open_condensed(for_computing(X), Place.of(X))
        check_matrix_shape(X.shape)
        array = row_major(unpacked(for_computing(X)))
    return Source.of_array(array, is_low_precision(array), Place.of(X))


def _open_part(X: Any, keeps_missing: bool, keeps_sparse: bool) -> Source:
    """One rank's rows. They stay sparse only if they must, which unlike their density is the same on all ranks."""
    source = open_source(X, keeps_missing=keeps_missing, keeps_sparse=keeps_sparse)
    if source.is_sparse and source.n_features <= MOST_DENSE_COLUMNS:
        return open_source(X, keeps_missing=keeps_missing)
    return source


def _open_sparse(X: Any, reading: Reading) -> Source | None:
    """None unless X holds sparse rows that are better left so."""
    if is_dask(X) and is_sparse(empty_example(X)):
        return open_sparse_chunks(X, reading)
    if isinstance(X, list | tuple) and X and is_sparse(X[0]) and X[0].ndim == 1:  # as from iterating over a matrix
        X = [row.reshape(1, -1) for row in X]
    if is_sparse(X):
        check_scipy(X, "X")
        check_matrix_shape(X.shape)
    if is_sparse(X) or (are_batches(X, 2) and any(map(is_sparse, X))):
        X = stream(X)
    if not isinstance(X, Stream) or not any(map(is_sparse, X.shards)) or resolve_device(X.device) != HOST:
        return None
    n_entries = sum(shard.nnz if is_sparse(shard) else math.prod(shard.shape) for shard in X.shards)
    if not stays_sparse(X.shape, n_entries):
        return None
    return Source.of_array(read_sparse(X.shards, reading), is_low_precision(np.empty(0, X.dtype)))


def _is_ready(X: Any) -> bool:
    """Whether X is a NumPy matrix of floats that can be used as it lies, as in most small calls."""
    is_floats = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in (np.float32, np.float64)
    return is_floats and X.flags.c_contiguous and X.flags.aligned and not _is_mapped(X)


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _needs_streaming(X: Any) -> bool:
    """Whether X lies in files, or would outgrow the memory budget once converted."""
    if are_batches(X, 2):
        return any(_is_mapped(batch) or is_sparse(batch) or not is_array(batch) for batch in X)
    if is_sparse(X):
        check_scipy(X, "X")
        check_width(X.shape, "X")
    elif not is_array(X) or not (_is_mapped(X) or is_extension_type(X.dtype)) or stays_on_gpu(X):
        return False
    check_matrix_shape(X.shape)
    return _is_mapped(X) or not fits_whole(math.prod(X.shape) * max(X.dtype.itemsize, 4), _HOST_ARRAY)


def _check_distances(X: Any) -> None:
    shards = X.shards if isinstance(X, Stream) else X
    if any(map(is_sparse, shards if are_batches(shards, 2) else [empty_example(X)])):
        raise not_distances()
    if is_dask(X) and X.ndim == 1:
        raise ValueError("X is a Dask vector of distances, whose rows lie across all its chunks. Pass X.compute().")


def layout_of(*vectors: Array) -> Layout:
    """The layout in which to bring vectors of one length together: that of the one which would cost most to move."""
    if isinstance(vectors[0], Sharded):
        return lay_out_sharded(vectors[0], layout_of(*(vector.part for vector in vectors)))
    vector = max(vectors, key=lambda v: (is_dask(v), on_gpu(v), not isinstance(v, np.ndarray)))
    if is_dask(vector):
        return lay_out_chunks(vector)
    return Layout((int(vector.shape[0]),), for_computing(vector), Place.of(vector))
