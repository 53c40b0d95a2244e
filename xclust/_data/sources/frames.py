"""Tables and columns of pandas, polars, Arrow and the other libraries that narwhals knows."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xclust._arrays.libraries import is_array
from xclust._arrays.tiles import slices
from xclust._data.sources.checks import Reading, check_digits, is_missing
from xclust._data.sources.objects import holds_vectors, not_a_number, objects_to_numbers

_ROWS_AT_ONCE = 4096  # columns are laid side by side in pieces, which stay in the cache while they fill


@dataclass(frozen=True, eq=False)
class Frame:
    """A table or a single column in memory, which can be sliced by rows. Made by `as_frame`."""

    native: Any  # in a container that narwhals takes
    names: list[Any] | None  # as the user gave them; None for a Series

    @cached_property
    def data(self) -> Any:
        """The narwhals DataFrame or Series. Making it costs more than a small call, which can often do without."""
        import narwhals as nw

        return nw.from_native(self.native, allow_series=True)

    def __len__(self) -> int:
        return len(self.native)

    def __getitem__(self, rows: slice) -> "Frame":
        return Frame(self.data[rows].to_native(), self.names)

    def columns(self) -> list[Any]:
        return [self.data] if self.names is None else list(self.data.iter_columns())

    def feature_names(self) -> list[Any] | None:
        """None for a Series, and for a lone column that may hold vectors."""
        if self.names is not None and len(self.names) == 1 and not _is_number(self.columns()[0].dtype):
            return None
        return self.names

    def is_series_of_vectors(self) -> bool:
        if self.names is not None or _is_number(self.data.dtype):
            return False
        return bool(self.data.dtype.is_nested()) or holds_vectors(self.data.to_numpy())

    def example_row(self, name: str) -> "Frame":
        """A row that shows how wide the rows are, which a null in place of a vector does not."""
        if self.feature_names() is not None:
            return self[0:1]
        is_null = self.columns()[0].is_null().to_numpy()
        if is_null.all():
            raise ValueError(f"{name} holds only missing values, so the width of its rows is unknown. Drop it.")
        first = int(is_null.argmin())
        return self[first : first + 1]

    def numbers(self, reading: Reading) -> np.ndarray:
        """A matrix in the narrowest type that holds every column, a vector for a Series, or a column's vectors."""
        values = self._of_one_type()
        if values is None:
            columns = [_numbers(column, self._at(position, reading)) for position, column in enumerate(self.columns())]
            values = columns[0] if self.names is None else self._side_by_side(columns, reading)
        if values.dtype.kind == "f" and values.size and np.isnan(values.min()):
            absent = np.isnan(values)
            if self.feature_names() is not None:
                position = int(absent.argmax()) % values.shape[1]
                reading = self._at(position, reading)
                absent = absent[:, position]
            reading.check_present(absent)
        return values

    def labels(self) -> np.ndarray:
        """The values of a single column, as objects if that is the only way to show which are missing."""
        values = self._of_one_type()
        if values is not None:
            return values
        [column] = self.columns()
        if column.dtype.is_float() or not (column.null_count() or _is_long(column.dtype)):
            return column.to_numpy()
        return np.fromiter(column.to_list(), object, len(column))

    def _at(self, position: int, reading: Reading) -> Reading:
        return reading if self.names is None else reading.in_column(position, self.names[position])

    def _of_one_type(self) -> np.ndarray | None:
        """All columns in one call and without a copy where they allow it, since a wide table has thousands."""
        from narwhals.dependencies import is_pandas_dataframe, is_pandas_series, is_polars_dataframe

        native = self.native
        if is_pandas_dataframe(native) or is_pandas_series(native):
            types = {native.dtype} if self.names is None else set(native.dtypes.tolist())
            is_plain = len(types) == 1 and isinstance(dtype := types.pop(), np.dtype) and dtype.kind in "biuf"
            return native.to_numpy() if is_plain else None
        if self.names is None:
            return None
        types = set(native.dtypes if is_polars_dataframe(native) else self.data.schema.dtypes())
        return self.data.to_numpy() if len(types) == 1 and types.pop().is_float() else None

    def _side_by_side(self, columns: list[np.ndarray], reading: Reading) -> np.ndarray:
        for position, column in enumerate(columns):
            if column.dtype == object or column.ndim > 1:
                if len(columns) == 1:
                    return column
                raise not_a_number(column, reading.name, self._at(position, reading).where(0))
        dtype = _common_type(columns)
        for position, column in enumerate(columns):
            if dtype.kind == "f" and column.dtype.kind in "iu":
                check_digits(column, self._at(position, reading))
        matrix = np.empty((len(self), len(columns)), dtype)
        for rows in slices(len(self), _ROWS_AT_ONCE):
            for position, column in enumerate(columns):
                matrix[rows, position] = column[rows]
        return matrix


def as_frame(values: Any, name: str = "X") -> Frame | None:
    """None for anything but a table or a column. Dask's are not in memory: see `partitions`."""
    if isinstance(values, list | tuple | range | int | float | str) or is_array(values):
        return None
    if isinstance(values, Frame):
        return values
    for convert in (_from_pandas, _from_arrow):
        if (frame := convert(values)) is not None:
            return frame
    import narwhals as nw

    data = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(data, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame ({type(values).__name__}). Collect it first, as in {name}.collect().")
    if isinstance(data, nw.DataFrame):
        return Frame(data.to_native(), data.columns)
    return Frame(data.to_native(), None) if isinstance(data, nw.Series) else None


def _from_pandas(values: Any) -> Frame | None:
    """Narwhals takes neither an index, nor a bare extension array, nor columns of the same name."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.DataFrame):
        native = values if values.columns.is_unique else values.set_axis(range(values.shape[1]), axis=1)
        return Frame(native, values.columns.tolist())
    if pandas and isinstance(values, pandas.Index | pandas.api.extensions.ExtensionArray):
        return Frame(pandas.Series(values, copy=False), None)
    return None


def _from_arrow(values: Any) -> Frame | None:
    """Narwhals takes only chunked data, and no columns of the same name."""
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(values, arrow.Table | arrow.RecordBatch):
        table = values if isinstance(values, arrow.Table) else arrow.Table.from_batches([values])
        names = table.column_names
        is_unique = len(set(names)) == len(names)
        return Frame(table if is_unique else table.rename_columns(list(map(str, range(len(names))))), names)
    if arrow and isinstance(values, arrow.Array):
        return Frame(arrow.chunked_array([values]), None)
    return None


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype.is_boolean())


def _is_long(dtype: Any) -> bool:
    """Whether it is a type of integers with more digits than NumPy's have."""
    return str(dtype) in ("Int128", "UInt128") or (dtype.is_decimal() and dtype.scale == 0)


def _numbers(column: Any, reading: Reading) -> np.ndarray:
    """One column as numbers with NaN for nulls, or else as the vectors that it holds."""
    import narwhals as nw

    dtype = column.dtype
    if dtype.is_temporal() or dtype == nw.Struct:
        raise _wrong_type(dtype, reading)
    if dtype.is_decimal() and dtype.scale:
        return column.cast(nw.Float64).to_numpy()
    # Nulls would turn integers into floats unchecked, and Arrow would give those of a dictionary some other value.
    if _is_long(dtype) or (not dtype.is_float() and not dtype.is_nested() and column.null_count()):
        values = np.fromiter(column.to_list(), object, len(column))
        if _is_long(dtype):
            values = np.array([None if is_missing(value) else int(value) for value in values], object)
    else:
        values = column.to_numpy()
    if values.dtype == object and not holds_vectors(values):
        return objects_to_numbers(values, reading)
    if values.dtype.kind not in "biufO":
        raise _wrong_type(values.dtype, reading)
    return values


def _wrong_type(dtype: Any, reading: Reading) -> ValueError:
    where = f" in {reading.column}" if reading.column else ""
    return ValueError(
        f"{reading.name} holds values of type {dtype}{where}, not numbers. "
        "Convert that column to numbers in a unit that suits the others, or drop it."
    )


def _common_type(columns: list[np.ndarray]) -> np.dtype:
    """As NumPy promotes, except that signed and unsigned 64-bit integers stay integers if their values allow."""
    dtype = np.result_type(np.bool_, *{column.dtype for column in columns})
    if dtype.kind == "f" and all(column.dtype.kind in "biu" for column in columns):
        if all(int(column.max(initial=0)) < 2**63 for column in columns):
            return np.dtype(np.int64)
        if all(column.min(initial=0) >= 0 for column in columns):
            return np.dtype(np.uint64)
    return dtype
