"""Rows that stay on the host or on disk, and how they are cut into blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import (
    HOST,
    Array,
    Place,
    as_numpy,
    is_array,
    is_extension_type,
    is_low_precision,
    is_packed,
    is_sparse,
    on_gpu,
    to_host,
)
from xclust._arrays.tiles import pack, slices
from xclust._arrays.transfer import fetch_ahead, resolve_device
from xclust._data.layout import Layout
from xclust._data.shards import Local
from xclust._data.sources.checks import Reading, check_matrix_shape, check_not_nested, check_promised_shape, check_real
from xclust._data.sources.chunks import is_chunked
from xclust._data.sources.files import NpyRows, find_files, is_npy, is_path
from xclust._data.sources.frames import as_frame
from xclust._data.sources.memory import check_conversion, read_numbers, widen_missing
from xclust._data.sources.source import Source, rows_in_a_block
from xclust._data.sources.sparse import check_scipy
from xclust._engines.choice import for_computing

_VIEW_BYTES = 2**28  # a block that is only a view takes no memory, and need only fit the page cache
_FEWEST_BLOCKS = 32  # shards are joined only while this many blocks remain, since fewer would save no time
_WINDOW_VALUES = 2**18  # read at a time when rows are picked by number, of which few may be wanted


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """Rows that are read block by block. Made by `stream`.

    Indexing it by a row number, a slice, a mask or an array of row numbers reads those rows into a NumPy array.
    """

    shards: tuple[Any, ...]
    lengths: tuple[int, ...]
    shape: tuple[int, int]
    dtype: np.dtype
    device: Any
    columns: tuple[Any, ...]  # the names of the features, if they have any
    files: dict[Path, int]  # the number of rows in each file that has some, in the order of the rows

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Stream(shape={self.shape}, dtype={self.dtype}, shards={len(self.shards)}, device={self.device!r})"

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("A stream is not an array, and may not fit in memory. If it does, X[:] reads all its rows.")

    def __getitem__(self, rows: Any) -> np.ndarray:
        numbers = _row_numbers(rows, len(self))
        order = np.argsort(numbers, axis=None)
        wanted = numbers.ravel()[order]
        found = np.empty((numbers.size, self.shape[1]), self.dtype)
        starts = np.cumsum((0, *self.lengths))
        window = max(1, _WINDOW_VALUES // self.shape[1])
        first = 0
        while first < len(wanted):
            shard = int(np.searchsorted(starts, wanted[first], "right")) - 1
            last = int(np.searchsorted(wanted, min(wanted[first] + window, starts[shard + 1])))
            own = wanted[first:last] - starts[shard]
            reading = Reading("X", keeps_missing=True, first_row=int(wanted[first]))
            values = as_numpy(_ShardSlice(self.shards[shard], slice(int(own[0]), int(own[-1]) + 1), reading).read(self))
            found = found.astype(np.result_type(found, values), copy=False)  # missing integers are NaN
            found[order[first:last]] = values[own - own[0]]
            first = last
        return found.reshape(*numbers.shape, self.shape[1])


def _row_numbers(rows: Any, n_rows: int) -> np.ndarray:
    """An index as NumPy would read it, without an array of all row numbers."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(n_rows))
    numbers = np.asarray(to_host(rows) if is_array(rows) else rows)
    if numbers.dtype == bool and numbers.shape == (n_rows,):
        return np.flatnonzero(numbers)
    if isinstance(rows, tuple) or (numbers.size and numbers.dtype.kind not in "iu"):
        raise IndexError(f"A stream is indexed by rows alone: by numbers, a slice, or a mask of {n_rows} values.")
    if (is_outside := (numbers < -n_rows) | (numbers >= n_rows)).any():
        raise IndexError(f"Row {numbers[is_outside][0]} is out of bounds for a stream of {n_rows} rows.")
    return numbers.astype(np.int64) % n_rows


def stream(source: Any, *, column: str | Sequence[str] | None = None, device: Any = None) -> Stream:
    """Wrap rows that stay on the host or on disk, to pass wherever `X` is accepted.

    Parameters
    ----------
    source : path, array of shape (n_samples, n_features), or a list of either
        A .npy or Parquet file, or a folder or glob of them, which are read in natural order (part-2 before part-10).
        Or a host array, a memory map, or anything with a `shape` that can be sliced by rows, such as an HDF5 or
        Zarr array; also a DataFrame or a SciPy sparse matrix. A list is read as the shards of one matrix. Rows are
        read several times and must not change meanwhile.
    column : str or list of str, optional
        For Parquet, the name of a column of vectors, or a list of numeric columns. By default, the only column of
        vectors.
    device : str or device, optional
        A CUDA device to compute on, such as ``"cuda"``. Results come back to the host.

    Examples
    --------
    >>> import numpy as np, xclust
    >>> X = xclust.stream([np.array([[0.0], [2.0]]), np.array([[10.0], [12.0]])])
    >>> xclust.calinski_harabasz_score(X, [0, 0, 1, 1])
    50.0
    >>> X[[3, 0]].tolist()
    [[12.0], [0.0]]
    """
    resolve_device(device)
    given = list(source) if isinstance(source, list | tuple) else [source]
    if given and all(map(is_path, given)):
        given, files, columns = _open_files(given, column)
    elif column is None:
        files = {}
        columns = shared_names(given)
    else:
        raise ValueError("column= is for Parquet files. Select the columns of an array or a frame yourself.")
    shards: list[_Shard] = []
    for number, rows in enumerate(given):
        name = f"Shard {number}" if len(given) > 1 else "The source"
        name = str(rows.path) if isinstance(rows, NpyRows) else name
        if (shard := _inspect(rows, name)) is None:
            continue
        if shards and shard.shape[1] != shards[0].shape[1]:
            raise ValueError(f"{name} has {shard.shape[1]} columns but the first has {shards[0].shape[1]}.")
        shards.append(shard)
    lengths = tuple(int(shard.shape[0]) for shard in shards)
    shape = (sum(lengths), int(shards[0].shape[1]) if shards else 0)
    check_matrix_shape(shape)
    dtype = np.result_type(*{shard.dtype for shard in shards})
    return Stream(tuple(shard.rows for shard in shards), lengths, shape, dtype, device, columns, files)


def _open_files(given: list[Any], column: Any) -> tuple[list[Any], dict[Path, int], tuple[str, ...]]:
    """The shards that the paths stand for, the rows of each file, and the names of the features."""
    paths = [path for source in given for path in find_files(source, wants_parquet=column is not None)]
    if not any(map(is_npy, paths)):
        from xclust._data.sources.parquet import ParquetRows

        table = ParquetRows(paths, column)
        return [table], table.lengths, tuple(table.names)
    if column is not None:
        raise ValueError("column= is for Parquet files. A .npy file is read whole.")
    if not all(map(is_npy, paths)):
        raise ValueError(
            f"There are both .npy and Parquet files at {', '.join(map(str, given))}. "
            "Choose the first by a glob that ends in *.npy, or the second by column=."
        )
    arrays = [array for array in map(NpyRows, paths) if array.shape[0]]
    return arrays, {array.path: array.shape[0] for array in arrays}, ()


class _Shard(NamedTuple):
    rows: Any  # can be sliced
    shape: tuple[int, ...]
    dtype: np.dtype


def _inspect(rows: Any, name: str) -> _Shard | None:
    """None for an empty frame, which cannot tell how wide its rows are."""
    if is_chunked(rows):
        raise TypeError(
            f"{name} is a Dask collection, which cannot be sliced by rows here. Pass one as X, without stream; "
            "dask.array.concatenate joins several."
        )
    check_not_nested(rows, name)
    if (frame := as_frame(rows, name)) is not None:
        if not len(frame):
            return None
        first_row = as_numpy(read_numbers(frame.example_row(name), Reading(name, keeps_missing=True)))
        shard = _Shard(rows, (len(frame), *first_row.shape[1:]), first_row.dtype)
    elif is_sparse(rows):
        check_scipy(rows, name)
        check_real(rows.dtype, name)
        shard = _Shard(rows.tocsr() if rows.ndim == 2 else rows, rows.shape, rows.dtype)
    elif not (hasattr(rows, "shape") and hasattr(rows, "__getitem__") and len(rows.shape)):
        raise TypeError(
            f"{name} must be an array that can be sliced by rows, got {type(rows).__name__}. "
            "Give several arrays or several paths as a list, or a glob as a string."
        )
    elif on_gpu(rows):
        raise ValueError(f"{name} is on a GPU already. Pass it as X, without stream.")
    else:
        shard = _Shard(rows, rows.shape, as_numpy(read_numbers(_slice(rows, slice(0, 0)), Reading(name))).dtype)
    if len(shard.shape) != 2:
        check_matrix_shape(shard.shape, name)
    return shard


def _slice(shard: Any, rows: slice) -> Any:
    if (frame := as_frame(shard)) is not None:
        return frame[rows]
    return shard[rows, ...] if is_array(shard) and not is_sparse(shard) else shard[rows]


def shared_names(shards: Sequence[Any]) -> tuple[Any, ...]:
    """The names of the columns, on which all shards that have names must agree."""
    shared: list[Any] = []
    for number, frame in enumerate(map(as_frame, shards)):
        if frame is not None and (names := frame.feature_names()):
            if shared and list(map(str, names)) != list(map(str, shared)):
                raise ValueError(f"Shard {number} has the columns {names}, not {shared}. Make them agree.")
            shared = shared or names
    return tuple(shared)


class _ShardSlice(NamedTuple):
    """Some rows of one shard."""

    shard: Any
    rows: slice
    reading: Reading

    @property
    def n_rows(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def read(self, X: Stream) -> Array:
        values = widen_missing(read_numbers(_slice(self.shard, self.rows), self.reading), X.shape[1])
        check_promised_shape(values, (self.n_rows, X.shape[1]), self.reading)
        check_conversion(values, X.dtype, self.reading)
        return values


def open_stream(X: Stream, reading: Reading) -> Source:
    place = resolve_device(X.device)
    with place.active():
        like = for_computing(place.adopt(np.zeros(1)))
    blocks = _plan_blocks(X, reading, like)
    reads = [partial(_read_block, X, pieces) for pieces in blocks]
    lengths = tuple(sum(piece.n_rows for piece in pieces) for pieces in blocks)
    layout = Layout(lengths, like, Place.of(X.shards[0]) if is_array(X.shards[0]) else HOST)
    arrays = Local(reads, partial(fetch_ahead, place=layout.place))
    return Source(arrays, layout, X.shape[1], is_low_precision(np.empty(0, X.dtype)))


def _plan_blocks(X: Stream, reading: Reading, like: Array) -> list[list[_ShardSlice]]:
    row_bytes = X.shape[1] * max(X.dtype.itemsize, 4)
    most = rows_in_a_block(row_bytes, like)
    pieces = []
    for shard, length in zip(X.shards, X.lengths, strict=True):
        step = max(most, _VIEW_BYTES // row_bytes) if _is_read_in_place(shard) and not on_gpu(like) else most
        pieces += [_ShardSlice(shard, rows, reading.after(rows.start)) for rows in slices(length, step) if length]
        reading = reading.after(length)
    # Every block costs time and memory in proportion to k, so small shards are read together. Joining copies them.
    lengths = np.array([piece.n_rows for piece in pieces])
    return [pieces[block] for block in pack(lengths, min(most // 2, len(X) // _FEWEST_BLOCKS))]


def _is_read_in_place(shard: Any) -> bool:
    shard = shard.mapped() if isinstance(shard, NpyRows) else shard
    if not isinstance(shard, np.ndarray) or isinstance(shard, np.ma.MaskedArray):
        return False
    return is_packed(shard) and shard.dtype != object and not is_extension_type(shard.dtype)


def _read_block(X: Stream, pieces: list[_ShardSlice]) -> Array:
    parts = [piece.read(X) for piece in pieces]
    return parts[0] if len(parts) == 1 else np.concatenate([as_numpy(part) for part in parts])
