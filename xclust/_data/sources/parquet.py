"""A column of vectors, or some columns of numbers, in Parquet files. This module imports pyarrow."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xclust._data.sources.checks import Reading
from xclust._data.sources.files import naming
from xclust._data.sources.memory import check_conversion, read_numbers
from xclust._runtime.threads import share_out, thread_team

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise ImportError("Reading Parquet needs pyarrow. Install it with: pip install pyarrow") from error

_BATCH_VALUES = 2**18  # decoded at a time: few enough for the cache, and enough that threads seldom wait for the GIL
_BUFFER_BYTES = 2**20  # read from the file at a time; without a buffer, pyarrow reads a whole row group


class _RowGroup(NamedTuple):
    path: Path
    metadata: Any  # of the file
    number: int
    first_row: int  # in the file
    n_rows: int


class _Bookmark(NamedTuple):
    """A row group that has been decoded up to the end of `batch`, which begins at its row `position`."""

    position: int
    batch: np.ndarray
    batches: Iterator[np.ndarray]


class ParquetRows:
    """The rows of all the files, as one matrix that can be sliced.

    A row group can be decoded only from its start, and may be far larger than the memory budget. So a slice that ends
    within one leaves a bookmark, from which the next goes on.
    """

    def __init__(self, paths: Sequence[Path], column: str | Sequence[str] | None) -> None:
        self.column = column
        self.lengths: dict[Path, int] = {}
        self._groups: list[_RowGroup] = []
        self._bookmarks: dict[int, _Bookmark] = {}
        examples = [example for path in paths if (example := self._add(path)) is not None]
        self._starts = list(accumulate((group.n_rows for group in self._groups), initial=0))
        self.dtype = np.result_type(np.bool_, *{example.dtype for example in examples})
        self.shape = (self._starts[-1], self._width if examples else 0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bookmarks": {}}

    @property
    def names(self) -> list[str]:
        """Those of the features, which a column of vectors lacks."""
        return [] if self.column is None or isinstance(self.column, str) else list(self.column)

    def _add(self, path: Path) -> np.ndarray | None:
        """List the row groups of a file, and check its first row, which is returned."""
        with naming(path):
            metadata = pq.read_metadata(path)
        if not metadata.num_rows:
            return None
        self.column = _checked_column(metadata.schema.to_arrow_schema(), self.column, path)
        sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
        first_rows = list(accumulate(sizes, initial=0))
        groups = [_RowGroup(path, metadata, number, first_rows[number], n) for number, n in enumerate(sizes) if n]
        example = next(self._decode(groups[0], 1, self._width if self._groups else None))
        self._width: int = example.shape[1]
        self._groups += groups
        self.lengths[path] = metadata.num_rows
        return example

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        found = np.empty((stop - start, self.shape[1]), self.dtype)
        bookmarks = self._bookmarks
        self._bookmarks = {}

        def read(index: int) -> None:
            first = max(start, self._starts[index])
            part = found[first - start : self._starts[index + 1] - start]
            self._fill(part, index, first - self._starts[index], bookmarks.pop(index, None))

        with thread_team():
            share_out(read, range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)))
        return found

    def _fill(self, rows: np.ndarray, index: int, start: int, bookmark: _Bookmark | None) -> None:
        """Fill `rows` with those of a row group, from its row `start` on."""
        group = self._groups[index]
        stop = start + len(rows)
        if bookmark is None or bookmark.position > start:
            batches = self._decode(group, max(1, _BATCH_VALUES // self._width), self._width)
            bookmark = _Bookmark(0, next(batches), batches)
        position, batch, batches = bookmark
        while True:
            wanted = batch[max(start - position, 0) : stop - position]
            check_conversion(wanted, self.dtype, Reading(str(group.path)))
            rows[max(position - start, 0) :][: len(wanted)] = wanted
            if position + len(batch) >= stop:
                break
            position += len(batch)
            batch = next(batches)
        if stop < group.n_rows:
            self._bookmarks[index] = _Bookmark(position, batch, batches)

    def _decode(self, group: _RowGroup, batch_rows: int, width: int | None) -> Iterator[np.ndarray]:
        reading = Reading(str(group.path), first_row=group.first_row)
        for batch in _record_batches(group, self.names or [self.column], batch_rows):
            if self.names:
                yield read_numbers(batch.select(self.names), reading)
            else:
                yield _vectors(batch.column(0), width, reading)
            reading = reading.after(len(batch))


def _record_batches(group: _RowGroup, columns: list[Any], batch_rows: int) -> Iterator[Any]:
    options = {"metadata": group.metadata, "buffer_size": _BUFFER_BYTES, "pre_buffer": False}
    n_rows = 0
    with naming(group.path), pq.ParquetFile(group.path, **options) as file:
        for batch in file.iter_batches(batch_rows, [group.number], columns, use_threads=False):
            n_rows += len(batch)
            yield batch
        if n_rows < group.n_rows:
            raise EOFError(f"row group {group.number} has {n_rows} of its {group.n_rows} rows")


def _checked_column(schema: Any, column: str | Sequence[str] | None, path: Path) -> str | list[str]:
    """The name of a column of vectors, or a list of names. A file's only column of vectors need not be named."""
    vectors = [field.name for field in schema if _holds_vectors(field.type)]
    if column is None and len(vectors) == 1:
        return vectors[0]
    names = [column] if isinstance(column, str) else list(() if column is None else column)
    if not names or not set(names) <= set(schema.names):
        asked = f"lacks {[name for name in names if name not in schema.names]}, and " if names else ""
        raise ValueError(
            f"{path} {asked}has the columns {schema.names}. "
            "Pass as column= the name of a column of vectors, or a list of columns of numbers."
        )
    if len(names) == 1 and pa.types.is_struct(schema.field(names[0]).type):
        raise ValueError(
            f"The column {names[0]!r} of {path} holds structs, not vectors. "
            "If Spark ML wrote it, apply vector_to_array before writing."
        )
    return names[0] if len(names) == 1 and names[0] in vectors else names


def _holds_vectors(dtype: Any) -> bool:
    dtype = getattr(dtype, "storage_type", dtype)  # of a tensor type
    if not isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return any(test(dtype.value_type) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean))


def _vectors(column: Any, width: int | None, reading: Reading) -> np.ndarray:
    """A batch of a column of lists as a matrix, without a copy."""
    column = getattr(column, "storage", column)
    if column.null_count:
        reading.check_present(column.is_null().to_numpy(zero_copy_only=False), "a null in place of a vector")
    lengths = column.value_lengths().to_numpy()
    width = int(lengths[0]) if width is None else width
    if (is_odd := lengths != width).any():
        row = int(is_odd.argmax())
        raise ValueError(f"{reading.name} has a vector of {lengths[row]} values in {reading.where(row)}, not {width}.")
    values = column.flatten()
    if values.null_count:
        reading.check_present(values.is_null().to_numpy(zero_copy_only=False).reshape(len(column), width), "a null")
    return values.to_numpy(zero_copy_only=False).reshape(len(column), width)
