"""Empty clusters take the rows that lie farthest from their centres."""

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import full, put, squared_norms, take
from xclust._arrays.rounding import SQUARED_MEAN_ROUNDING
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block
from xclust.kmeans._lloyd.top_rows import TopRows, top_rows


def refill(rows: Rows, centers: Array, labels: Shards, sums: Array, is_empty: np.ndarray) -> tuple[Array, np.ndarray]:
    """The clusters' sums once far rows have left for the empty ones, and for each problem whether any row did.

    `is_empty` has the shape (n_problems, k). A row that lies on its centre stays.
    """
    n_empty = is_empty.sum(axis=1)
    lengths = full(centers.shape[0], 1, centers) if rows.is_unit else squared_norms(centers)
    squares = rows.blocks.map(_off_center, labels, rows.weights.values, centers, SQUARED_MEAN_ROUNDING * lengths)
    far = top_rows(rows, squares, int(n_empty.max()), labels)
    is_leaving = (to_host(far.keys).reshape(len(n_empty), -1) > 0) & (np.arange(n_empty.max()) < n_empty[:, None])
    is_filled = is_empty & (is_empty.cumsum(axis=1) <= is_leaving.sum(axis=1, keepdims=True))
    if is_filled.any():
        leaving = far.at(from_host(np.flatnonzero(is_leaving), sums))
        sums = _moved(rows, sums, leaving, from_host(np.flatnonzero(is_filled), sums))
    return sums, is_filled.any(axis=1)


def _off_center(block: Block, labels: Array, weights: Array | None, centers: Array, rounding: Array) -> Array:
    """Squared distances to the own centre: 0 for a row without weight, or within the rounding of its centre."""
    squares = block.engine.squared_residuals(block, centers, labels)
    counts = squares > take(rounding, labels)
    return namespace(squares).where(counts if weights is None else counts & (weights > 0), squares, 0.0)


def _moved(rows: Rows, sums: Array, leaving: TopRows, empty: Array) -> Array:
    block = Block(rows.engine, leaving.values, rows.xp.float64)
    sums = sums - rows.engine.sum_by_label(block, leaving.labels, sums.shape[0], leaving.weights)
    weights = leaving.weights[:, None]
    return put(sums, empty, rows.xp.concat([leaving.values * weights, weights], axis=1))
