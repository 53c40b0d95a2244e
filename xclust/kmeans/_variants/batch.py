"""From the user's stack of problems to `Rows` that hold them one after another, and back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xclust._arrays.libraries import (
    Array,
    Place,
    from_host,
    in_memory,
    is_low_precision,
    memory_budget,
    namespace,
    row_major,
    to_host,
)
from xclust._arrays.ops import as_float64, cast, flat, split_integers, squared_norms, take
from xclust._arrays.tiles import join, map_rows, slices
from xclust._data.metrics import UNIT_METRICS, as_read
from xclust._data.origin import choose_origins, offset_moments
from xclust._data.reading import LONGEST, Reader
from xclust._data.rows import Rows
from xclust._data.sources import Source, Stream
from xclust._data.sources.chunks import is_chunked
from xclust._data.validation import as_numbers
from xclust._engines.choice import Job, for_computing
from xclust._engines.interface import TILE_ROWS, Centers
from xclust.kmeans._lloyd.problems import by_problem, merged, numbered_through, row_counts
from xclust.kmeans._lloyd.units import check_centers, import_centers, read_centers, unshifted

Result = TypeVar("Result")

_ORIGIN_ROWS = 32  # of each problem, whose mean may become its origin
_OFFSET_RATIO = 16  # of the mean's squared length to the rows' variance, from which an origin is worth a copy of them
_ROW_BYTES = 100  # of the vectors that a fit keeps for each row
_ROW_COPIES = 4  # at most, at one time
_CENTER_COPIES = 8  # likewise


def read_stack(values: Any, name: str, axes: str) -> Array:
    """An array with three axes in the user's library, from one such array or from a list of matrices."""
    parts = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(part, Stream) or is_chunked(part) for part in parts):
        raise TypeError(
            f"BatchedKMeans takes no stream or Dask array as {name}. Pass an array or a memory map, "
            "or fit a KMeans to each problem."
        )
    if np.ma.is_masked(values) and values.ndim == 3:
        _naming(lambda some: as_numbers(values[some].reshape(-1, values.shape[2]), name), 0, len(values))
    stack = as_numbers(values, name, ndim=3)
    if stack.ndim != 3 or 0 in stack.shape:
        raise ValueError(f"{name} must have the shape ({axes}), with none of them 0, got {tuple(stack.shape)}.")
    return stack


class Batch(NamedTuple):
    """Some of the user's problems, open for computing."""

    rows: Rows
    origins: Array | None  # (n_problems, 1, n_features) float64, subtracted from the stored rows
    first: int  # the user's number for the first of these problems
    is_replaced: Array | None  # (n_problems, n_samples): the rows for which another of their problem stands in

    def import_centers(self, centers: Array, name: str) -> Centers:
        """The user's centres for these problems, checked, beside the rows."""
        values = self.rows.layout.place.adopt(centers, self.rows.xp.float64)
        values = values if self.origins is None else values - self.origins
        return _naming(
            lambda some: import_centers(self.rows, merged(values[some, ...]), name), self.first, self.rows.n_problems
        )

    def round_centers(self, centers: Array) -> Array:
        """Centres in the coordinates of the rows, as the user will see them."""
        values = by_problem(unshifted(self.rows, centers), self.rows.n_problems)
        return cast(values if self.origins is None else values + self.origins, self.rows.result_dtype)

    def export_labels(self, labels: Array, centers: Centers) -> Array:
        """Labels by row as each problem numbers them, with a first axis for the problems."""
        return by_problem(labels % (len(centers) // self.rows.n_problems), self.rows.n_problems)

    def check(self, is_bad: np.ndarray, message: str) -> None:
        if is_bad.any():
            raise ValueError(f"Problem {self.first + int(is_bad.argmax())}: {message}")


class Problems(NamedTuple):
    """The user's X and `sample_weight`, which are opened as many problems at a time as the memory budget holds."""

    stack: Array
    weights: Array | None  # (n_problems, n_samples), (n_samples,) or ()
    home: Place
    places_absent: bool = False  # whether rows of weight 0 are read as they are, where they can be

    @classmethod
    def of(cls, X: Any, sample_weight: Any = None) -> "Problems":
        stack = read_stack(X, "X", "n_problems, n_samples, n_features")
        weights = None if sample_weight is None else in_memory(as_numbers(sample_weight, "sample_weight"))
        shape = tuple(stack.shape[:2])
        if weights is not None and tuple(weights.shape) not in (shape, shape[1:], ()):
            raise ValueError(
                f"sample_weight must have the shape (n_problems, n_samples) = {shape} or (n_samples,), "
                f"got {tuple(weights.shape)}."
            )
        return cls(for_computing(stack), weights, Place.of(stack))

    def parts(self, k: int, result_bytes: int = 0) -> list[slice]:
        """Stretches of problems that fit half the budget, with `result_bytes` for each row."""
        n_problems, n, width = self.stack.shape
        row_bytes = _ROW_COPIES * (4 if is_low_precision(self.stack) else 8) * width + _ROW_BYTES + result_bytes
        problem_bytes = max(n, TILE_ROWS) * row_bytes + _CENTER_COPIES * 8 * k * (width + 16)
        return slices(n_problems, memory_budget(self.stack) // 2 // problem_bytes)

    @contextmanager
    def open(self, part: slice, metric: str, job: Job) -> Iterator[Batch]:
        """Validate some problems, and compute on their device within the `with` block."""
        stack = self.stack[part, ...]
        place = Place.of(stack)
        n_problems, n, _ = stack.shape
        weights = origins = is_replaced = None
        with place.active():
            if self.weights is not None:
                weights = self.weights[part, :] if self.weights.ndim == 2 else self.weights
                weights = place.xp.broadcast_to(place.adopt(weights, place.xp.float64), (n_problems, n))
                if place.xp.any(weights == 0):
                    is_replaced = weights == 0
                    if self.places_absent:
                        is_replaced = is_replaced & ~_can_be_placed(stack, metric)
                    stack = _with_stand_ins(stack, is_replaced)
            if n_problems > 1 and metric not in UNIT_METRICS:
                stack, origins = _subtract_origins(stack)

            def read(some: slice) -> Rows:
                data = row_major(merged(stack[some, ...]))
                source = Source.of_array(data, is_low_precision(data))
                reader = Reader.of(source, metric, job, for_nearest=False)
                # A lone problem may be too large to copy, so it has its origin subtracted as it is read.
                rows = reader.read(source, None) if n_problems == 1 else reader.read_block(data, 0, None)
                return rows.weighted(None if weights is None else flat(weights[some, :]))

            rows = replace(_naming(read, part.start, n_problems), n_problems=n_problems)
            yield Batch(rows, origins, part.start, is_replaced)


def _with_stand_ins(stack: Array, is_replaced: Array) -> Array:
    """The stack with each problem's first other row in the place of those replaced, which may hold anything."""
    xp = namespace(stack)
    firsts = to_host(is_replaced).argmin(axis=1, keepdims=True)
    index = np.where(to_host(is_replaced), firsts, np.arange(stack.shape[1]))
    return xp.reshape(take(merged(stack), from_host(numbered_through(index, stack.shape[1]), stack)), stack.shape)


def _can_be_placed(stack: Array, metric: str) -> Array:
    """Which rows have a nearest centre: not those with NaN, nor those without a direction under cosine."""
    rows = merged(stack)

    def check(tile: slice) -> Array:
        squares = squared_norms(as_float64(rows[tile, :]))
        return (squares < LONGEST**2) & (squared_norms(as_read(as_float64(rows[tile, :]), metric)) < LONGEST**2)

    return by_problem(map_rows(check, rows.shape[0], 24 * rows.shape[1], rows), stack.shape[0])


def _naming(function: Callable[[slice], Result], first: int, count: int) -> Result:
    """The function of all problems at once. If that refuses them, the error is that of the first one on its own."""
    try:
        return function(slice(0, count))
    except ValueError:
        for problem in range(count):
            try:
                function(slice(problem, problem + 1))
            except ValueError as error:
                raise ValueError(f"Problem {first + problem}: {error}") from None
        raise


def _subtract_origins(stack: Array) -> tuple[Array, Array | None]:
    """The problems less their origins, and those, or None if none has an offset.

    The copy takes the place of the rows, so a column keeps its offset if subtracting that would lose a digit.
    """
    xp = namespace(stack)
    dtype = xp.float32 if is_low_precision(stack) else xp.float64
    points = as_float64(stack[:, :: stack.shape[1] // _ORIGIN_ROWS + 1, :])
    means = choose_origins(points, to_host(join(offset_moments(points))), _OFFSET_RATIO, is_low_precision(stack))
    if means is None:
        return stack, None
    origins = cast(from_host(means[:, None, :], stack), dtype)
    origins = xp.where(_is_offset(cast(stack, dtype), origins), origins, 0.0)
    if stack.dtype in (xp.int64, xp.uint64):
        high, low = split_integers(stack)
        return (high - origins) + low, origins
    return cast(stack, dtype) - origins, as_float64(origins)


def _is_offset(stack: Array, origins: Array) -> Array:
    """For each column of each problem, whether every value is nearer to the origin than to 0, and survives it."""
    xp = namespace(stack)
    shifted = stack - origins
    is_safe = (xp.abs(shifted) < xp.abs(stack)) & (xp.abs(stack) < min(LONGEST, float(xp.finfo(stack.dtype).max)))
    if stack.dtype == xp.float32:  # in float64 a rounding is no more than any other route's
        is_safe &= stack - shifted == origins
    return xp.all(is_safe, axis=1, keepdims=True)


def check_solvable(batch: Batch, k: int) -> None:
    """Refuse what a fit to all rows together would not notice about one problem."""
    rows = batch.rows
    xp = rows.xp
    block, weights = rows.only()
    counts = row_counts(rows)
    note = "" if weights is None else ", counting only rows with a positive weight"
    batch.check(counts < k, f"n_samples={counts[np.argmax(counts < k)]} should be >= n_clusters={k}{note}.")
    suspects = np.flatnonzero(to_host(xp.max(by_problem(block.norms, rows.n_problems), axis=1)) < LONGEST**-2)
    if len(suspects) and block.data.dtype == xp.float64 and not rows.is_unit:
        is_tiny = np.zeros(rows.n_problems, bool)
        values = take(by_problem(block.read_all(), rows.n_problems), from_host(suspects, block.data))
        is_tiny[suspects] = to_host(xp.any(values != 0, axis=(1, 2)))
        batch.check(is_tiny, f"The rows of X differ by less than {1 / LONGEST:g}, too little to square. Rescale X.")


def check_centers_by_problem(centers: Array, metric: str, name: str) -> None:
    place = Place.of(centers)

    def check(some: slice) -> None:
        check_centers(read_centers(merged(centers[some, ...]), metric, place), metric, name)

    with place.active():
        _naming(check, 0, centers.shape[0])
