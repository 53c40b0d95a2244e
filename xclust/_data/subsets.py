"""The user's own containers, made ready for code that is not ours: an estimator, or the function of an `Index`."""

from typing import Any

import numpy as np

from xclust._arrays.libraries import Place, is_array, is_dask, is_sparse
from xclust._arrays.ops import take
from xclust._data.sources import Stream, open_source
from xclust._data.validation import as_numbers


def rows_at(values: Any, index: np.ndarray, is_distances: bool = False) -> Any:
    """A copy of some rows, in a container of the same kind, or None if it has no way to give them.

    Of distances, it is the square matrix between those rows.
    """
    import narwhals

    if is_distances:
        square = as_square(values)
        if isinstance(square, Stream):
            return None
        return rows_at(rows_at(square if is_sparse(square) else as_numbers(square, "X"), index).T, index).T
    if is_sparse(values):
        return values.tocsr()[index]
    if is_dask(values):
        return values[index]
    if is_array(values):
        return take(values, Place.of(values).adopt(index))
    if isinstance(values, list | tuple):
        return [values[row] for row in index]
    frame = narwhals.from_native(values, pass_through=True, allow_series=True)
    return frame[index].to_native() if isinstance(frame, narwhals.DataFrame | narwhals.Series) else None


def as_square(distances: Any) -> Any:
    """The square matrix for a vector from `pdist`, which other libraries do not take. Anything else stays as it is."""
    is_list = isinstance(distances, list | tuple) and len(distances) > 0
    if not (np.isscalar(distances[0]) if is_list else len(getattr(distances, "shape", ())) == 1):
        return distances
    source = open_source(distances, is_distances=True)
    with source.layout.place.active():
        return source.layout.export(source.arrays)
