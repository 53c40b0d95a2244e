"""A stack of problems as one set of rows, problem after problem.

Centres and labels are numbered through: cluster j of problem p is `p * k + j`. So sums, updates and residuals are those
of a single problem with many clusters, and only the search for nearest centres has to know better.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
from xclust._arrays.ops import as_float64, cast, flat, full, split_integers, squared_norms
from xclust._arrays.tiles import slices
from xclust._data.metrics import UNIT_METRICS
from xclust._data.reading import LONGEST, Reader
from xclust._data.rows import Rows
from xclust._data.sources import Source, Stream
from xclust._data.sources.chunks import is_chunked
from xclust._data.validation import as_numbers
from xclust._data.weights import weigh
from xclust._engines.choice import Job, for_computing
from xclust._engines.interface import TILE_ROWS, Block, Centers
from xclust.kmeans._lloyd.units import check_centers, import_centers, read_centers, unshifted

Result = TypeVar("Result")

_ORIGIN_ROWS = 32  # of each problem, whose median may become its origin
_OFFSET_RATIO = 16  # of the median's squared length to the rows' variance, from which products lose too many digits
_ROW_BYTES = 100  # of the vectors that a fit keeps for each row
# At most, at one time.
_ROW_COPIES = 4
_CENTER_COPIES = 8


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


@dataclass(frozen=True, eq=False)
class Batch:
    rows: Rows
    n_problems: int
    origins: Array | None = None  # (n_problems, 1, n_features) float64, subtracted from the stored rows
    first: int = 0  # the user's number for the first of these problems

    @property
    def block(self) -> Block:
        return self.rows.only()[0]

    @property
    def weights(self) -> Array | None:
        return self.rows.only()[1]

    @property
    def n_rows(self) -> int:
        """Of each problem."""
        return len(self.rows) // self.n_problems

    def split(self, values: Array) -> Array:
        """An array by row or by cluster, with a first axis for the problems."""
        return namespace(values).reshape(values, (self.n_problems, -1, *values.shape[1:]))

    def masses(self) -> Array:
        """The weight of each row, by problem."""
        return self.split(full(len(self.rows), 1, self.block.norms) if self.weights is None else self.weights)

    def totals(self, values: Array) -> Array:
        """Each problem's weighted sum of a value for each row."""
        return self.rows.xp.sum(self.split(weigh(values, self.weights)), axis=1)

    def nearest(self, centers: Centers, count: int = 1, problems: np.ndarray | None = None) -> Array:
        """The labels of each row's nearest centres, of shape (problems, n_rows, count)."""
        problems = np.arange(self.n_problems) if problems is None else problems
        return self.rows.engine.nearest_in_batch(self.block, centers, self.n_problems, problems, count)

    def squares(self, centers: Array, labels: Array) -> Array:
        return self.rows.engine.squared_residuals(self.block, centers, flat(labels))

    def import_centers(self, centers: Array, name: str) -> Centers:
        """The user's centres for these problems, checked, beside the rows."""
        values = self.rows.layout.place.adopt(centers, self.rows.xp.float64)
        values = values if self.origins is None else values - self.origins
        return _naming(
            lambda some: import_centers(self.rows, merge(values[some, ...]), name), self.first, self.n_problems
        )

    def round_centers(self, centers: Array) -> Array:
        """Centres in the coordinates of the rows, as the user will see them."""
        values = self.split(unshifted(self.rows, centers))
        return cast(values if self.origins is None else values + self.origins, self.rows.result_dtype)

    def check(self, is_bad: np.ndarray, message: str) -> None:
        if is_bad.any():
            raise ValueError(f"Problem {self.first + int(is_bad.argmax())}: {message}")


def merge(stack: Array) -> Array:
    """The reverse of `Batch.split`."""
    return namespace(stack).reshape(stack, (-1, *stack.shape[2:]))


class Problems(NamedTuple):
    """The user's X and `sample_weight`, which are opened as many problems at a time as the memory budget holds."""

    stack: Array
    weights: Array | None  # (n_problems, n_samples), (n_samples,) or ()
    home: Place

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
        origins = None
        place = Place.of(stack)
        (n_problems, n, _) = stack.shape
        with place.active():
            if n_problems > 1 and metric not in UNIT_METRICS:
                stack, origins = _subtract_origins(stack)
            weights = self.weights
            if weights is not None:
                weights = place.adopt(weights[part, :] if weights.ndim == 2 else weights, place.xp.float64)
                weights = place.xp.broadcast_to(weights, (n_problems, n))

            def read(some: slice) -> Rows:
                data = row_major(merge(stack[some, ...]))
                source = Source.of_array(data, is_low_precision(data))
                reader = Reader.of(source, metric, job, for_nearest=False)
                # A lone problem may be too large to copy, so it has its origin subtracted as it is read.
                rows = reader.read(source, None) if n_problems == 1 else reader.read_block(data, 0, None)
                return rows.weighted(None if weights is None else flat(weights[some, :]))

            yield Batch(_naming(read, part.start, n_problems), n_problems, origins, part.start)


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

    A column's origin is one of its own values, if subtracting that loses no digit of any row, and otherwise 0.
    """
    xp = namespace(stack)
    dtype = xp.float32 if is_low_precision(stack) else xp.float64
    sample = cast(stack[:, :: stack.shape[1] // _ORIGIN_ROWS + 1, :], dtype)
    medians = xp.sort(sample, axis=1)[:, sample.shape[1] // 2, :][:, None, :]
    spreads = xp.mean(squared_norms(as_float64(sample - medians)), axis=1, keepdims=True)
    if not xp.any(squared_norms(as_float64(medians)) > _OFFSET_RATIO * spreads):
        return stack, None
    origins = xp.where(_is_offset(cast(stack, dtype), medians), medians, 0.0)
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
    xp = batch.rows.xp
    block = batch.block
    counts = to_host(xp.count_nonzero(batch.masses(), axis=1))
    note = "" if batch.weights is None else ", counting only rows with a positive weight"
    batch.check(counts < k, f"n_samples={counts[np.argmax(counts < k)]} should be >= n_clusters={k}{note}.")
    suspects = np.flatnonzero(to_host(xp.max(batch.split(block.norms), axis=1)) < LONGEST**-2)
    if len(suspects) and block.data.dtype == xp.float64 and not batch.rows.is_unit:
        is_tiny = np.zeros(batch.n_problems, bool)
        values = xp.take(batch.split(block.read_all()), from_host(suspects, block.data), axis=0)
        is_tiny[suspects] = to_host(xp.any(values != 0, axis=(1, 2)))
        batch.check(is_tiny, f"The rows of X differ by less than {1 / LONGEST:g}, too little to square. Rescale X.")


def check_centers_by_problem(centers: Array, metric: str, name: str) -> None:
    place = Place.of(centers)

    def check(some: slice) -> None:
        check_centers(read_centers(merge(centers[some, ...]), metric, place), metric, name)

    with place.active():
        _naming(check, 0, centers.shape[0])
