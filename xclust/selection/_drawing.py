"""Bringing a bounded sample of the rows, and their labels at each k, to the host."""

from dataclasses import dataclass, replace

import numpy as np

from xclust._arrays.axes import principal_axes
from xclust._arrays.libraries import Array, from_host, to_host
from xclust._arrays.ops import as_float64, take
from xclust._arrays.sparse import Centered
from xclust._data.sampling import as_matrix, draw_by_odds, draw_distinct, takes_all
from xclust._data.sources.sparse import MOST_DENSE_COLUMNS
from xclust._engines.interface import Block
from xclust.indices._shared.clustering import Clustering
from xclust.selection._points import CLUSTER_POINTS, Points, sample_size

# From precomputed distances, which takes time cubic in the points.
_EMBEDDED_POINTS = 1024
_EMBEDDED_AXES = 32
_SPARSE_AXES = 64  # on which wide sparse rows are judged, or two for each cluster if that is more
_AXIS_STEPS = 3  # towards those


@dataclass(frozen=True, eq=False)
class Sample:
    points: Points
    numbers: np.ndarray  # of the rows that were drawn, ascending
    rows: np.ndarray  # their values before any scaling, or coordinates if they have no dense columns
    weights: np.ndarray
    metric: str  # which reads those values

    @classmethod
    def of(cls, clustering: Clustering, rng: np.random.Generator) -> "Sample":
        """Rows drawn by weight, and more from small clusters so that none is missed. Their weights undo the bias."""
        rows = clustering.rows
        is_wide = rows.is_sparse and rows.full_width > MOST_DENSE_COLUMNS
        width = max(_SPARSE_AXES, 2 * clustering.k) if is_wide else rows.n_features
        size = _EMBEDDED_POINTS if rows.metric == "precomputed" else sample_size(width, clustering.k)
        numbers, weights = _draw(clustering, size, rng)
        if rows.metric == "precomputed":
            values = _embed(_distances(clustering, numbers))
        elif is_wide:
            values = _on_leading_axes(as_matrix(rows.blocks.collect(_pick, rows.layout.starts, numbers)), width, rng)
        else:
            values = np.vstack(rows.blocks.collect(_read, rows.layout.starts, numbers))
        if is_wide or not rows.is_unit:
            return cls(Points.of(values, weights, None, clustering.k, rng), numbers, values, weights, "euclidean")
        center = np.zeros(rows.n_features) if rows.origin is None else -to_host(rows.origin)
        unscaled = np.vstack(rows.blocks.collect(_read_unscaled, rows.layout.starts, numbers))
        return cls(Points.of(values, weights, center, clustering.k, rng), numbers, unscaled, weights, rows.metric)

    def labels(self, clustering: Clustering) -> np.ndarray:
        """The cluster of each point."""
        parts = clustering.labels.codes.collect(_values_at, clustering.rows.layout.starts, self.numbers)
        return np.concatenate(parts)[self.points.positions]


def _draw(clustering: Clustering, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that are drawn, and the weight that each stands for."""
    codes = clustering.labels.codes
    sizes = clustering.labels.sizes
    weights = clustering.weights
    totals = clustering.host_cluster_weights
    if takes_all(clustering.rows, size):
        own = np.ones(clustering.n) if weights is None else np.concatenate(weights.collect(to_host))
        return np.arange(clustering.n), own
    least = min(CLUSTER_POINTS, size / clustering.k)
    counts = np.ceil(np.maximum(size * totals / clustering.total_weight, least)).astype(np.int64)
    if weights is None:
        counts = np.minimum(counts, sizes)
        index = draw_distinct(codes, sizes, counts, rng)
    else:
        index = draw_by_odds(codes, weights, counts, rng)
    drawn = index.collect(lambda part, start: start + to_host(part), clustering.rows.layout.starts)
    numbers, repeats = np.unique(np.concatenate(drawn), return_counts=True)
    clusters = np.concatenate(codes.collect(_values_at, clustering.rows.layout.starts, numbers))
    return numbers, repeats * (totals / counts)[clusters]


def _within(numbers: np.ndarray, start: int, like: Array) -> Array:
    """The positions in a block of those row numbers that fall in it. `like` has a value for each of its rows."""
    return from_host(numbers[(numbers >= start) & (numbers < start + like.shape[0])] - start, like)


def _values_at(values: Array, start: int, numbers: np.ndarray) -> np.ndarray:
    return to_host(take(values, _within(numbers, start, values)))


def _pick(block: Block, start: int, numbers: np.ndarray) -> Block:
    return block.subset(_within(numbers, start, block.norms)).compact()


def _on_leading_axes(rows: Centered, count: int, rng: np.random.Generator) -> np.ndarray:
    """Coordinates for sparse rows that are too wide to be made dense."""
    centered = rows - rows.csr.mean(axis=0)
    return np.asarray(centered @ principal_axes(centered, count, _AXIS_STEPS, rng)[0])


def _read(block: Block, start: int, numbers: np.ndarray) -> np.ndarray:
    return to_host(block.read(_within(numbers, start, block.norms), block.xp.float64))


def _read_unscaled(block: Block, start: int, numbers: np.ndarray) -> np.ndarray:
    return _read(replace(block, row_means=None, scale=None, origin=None), start, numbers)


def _distances(clustering: Clustering, numbers: np.ndarray) -> np.ndarray:
    """The part of a precomputed matrix between the rows with these numbers."""
    starts = clustering.rows.layout.starts
    columns = numbers
    if clustering.kept is not None:
        in_whole = clustering.kept.map(lambda index, start: index + start, clustering.whole.starts)
        columns = np.concatenate(in_whole.collect(_values_at, starts, numbers))

    def read(block: Block, start: int) -> np.ndarray:
        index = _within(numbers, start, block.norms)
        index = index if block.picks is None else take(block.picks, index)
        return to_host(as_float64(block.data[index[:, None], from_host(columns, index)[None, :]]))

    return np.vstack(clustering.rows.blocks.collect(read, starts))


def _embed(distances: np.ndarray) -> np.ndarray:
    """Points that are about these distances apart, by classical multidimensional scaling."""
    squares = (distances / (distances.max() or 1)) ** 2
    products = (squares.mean(axis=0) + squares.mean(axis=1)[:, None] - squares.mean() - squares) / 2
    variances, axes = np.linalg.eigh(products)
    n_axes = np.clip(np.count_nonzero(variances > 1e-6 * variances[-1]), 1, _EMBEDDED_AXES)  # the rest is rounding
    points = axes[:, -n_axes:] * np.sqrt(np.abs(variances[-n_axes:]))
    return points[distances.argmin(axis=1)]  # equal rows get the very same point
