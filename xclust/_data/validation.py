"""The array arguments beside X, and the names of X's columns."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array
from xclust._data.ranks.calls import Sharded, check_agreement, group_of
from xclust._data.sources.checks import Reading
from xclust._data.sources.chunks import empty_example, is_chunked, read_chunked_numbers
from xclust._data.sources.frames import as_frame
from xclust._data.sources.memory import are_batches, read_numbers
from xclust._data.sources.streams import Stream, shared_names


def as_numbers(values: Any, name: str, ndim: int = 2) -> Array:
    """Any container as an array of real numbers: in its own library, in Dask if it was there, or else in NumPy.

    `ndim` is the number of axes that the caller wants. A list of arrays with that many is a list of batches.
    """
    return (read_chunked_numbers if is_chunked(values) else read_numbers)(values, Reading(name), ndim)


def as_vector(values: Array, name: str) -> Array:
    """One value for each row; a single column counts."""
    if isinstance(values, np.ndarray):  # a column of np.matrix would stay 2-D, and not every library has float16
        values = np.asarray(values, np.float32 if values.dtype == np.float16 else None)
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must have the shape (n_samples,), got {tuple(values.shape)}.")
    return values


def column_names(X: Any) -> np.ndarray | None:
    """The names of the features, of whatever type and pandas' default numbers included, or None if X has none."""
    if isinstance(X, np.ndarray):
        return None
    if isinstance(X, Sharded):
        return _names_on_ranks(X)
    if isinstance(X, Stream):
        names: Sequence[Any] | None = X.columns
    elif are_batches(X, 2):
        names = shared_names(X)
    else:
        frame = as_frame(empty_example(X))
        names = None if frame is None else frame.feature_names()
    return np.fromiter(names, object, len(names)) if names else None


def _names_on_ranks(X: Sharded) -> np.ndarray | None:
    """Those of the ranks that have rows, which must agree."""
    shared = group_of(X).share("the names of the columns", lambda: () if X.is_empty else (column_names(X.part),))
    names = {rank: found[0] for rank, found in enumerate(shared) if found}
    check_agreement(
        {rank: {"the columns of X": found if found is None else list(found)} for rank, found in names.items()}
    )
    return next(iter(names.values()), None)


def check_column_names(X: Any, fitted_names: Sequence[Any] | np.ndarray | None) -> None:
    """Refuse columns other than those of the fit, or in another order. Names may have become text in a file."""
    names = None if fitted_names is None else column_names(X)
    if names is None or fitted_names is None:
        return
    given = list(map(str, names.tolist()))
    fitted = list(map(str, fitted_names))
    if given == fitted:
        return
    # The numbers that pandas gives by default are no names. They can disagree only with other numbers.
    is_reordered = sorted(given) == sorted(fitted)
    if not is_reordered and _are_default(given):
        return
    if not is_reordered and _are_default(fitted) and not all(isinstance(name, Integral) for name in names):
        return
    raise ValueError(
        f"The feature names should match those that were passed during fit, in order: X has {names.tolist()}, "
        f"the model {np.asarray(fitted_names, object).tolist()}. Select the model's columns of X, in that order."
    )


def check_column_order(X: Any, points: Any, name: str) -> None:
    """Refuse a table of points, such as given centres, that has the columns of X in another order."""
    theirs = column_names(points)
    ours = None if theirs is None else column_names(X)
    if ours is None or theirs is None:
        return
    given = list(map(str, theirs))
    wanted = list(map(str, ours))
    if given != wanted and sorted(given) == sorted(wanted):
        raise ValueError(f"{name} has the columns {theirs.tolist()}, but X has {ours.tolist()}. Put them in one order.")


def _are_default(names: list[str]) -> bool:
    return names == list(map(str, range(len(names))))
