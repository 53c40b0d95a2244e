"""Empty clusters take the rows that lie farthest from their centres."""

from operator import itemgetter

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import full, nonzero, put, squared_norms, take
from xclust._arrays.rounding import MARGIN, SQUARED_MEAN_ROUNDING
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.weights import weighted_sum
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights
from xclust.kmeans._lloyd.top_rows import TopRows, top_rows
from xclust.kmeans._lloyd.units import as_stored


def refill(rows: Rows, centers: Array, labels: Shards, sums: Array, is_empty: np.ndarray) -> tuple[Array, np.ndarray]:
    """The clusters' sums once far rows have left for the empty ones, and for each problem whether any row did.

    `is_empty` has the shape (n_problems, k). A row that lies on its centre stays.
    """
    n_empty = is_empty.sum(axis=1)
    far = _farthest_rows(rows, centers, labels, rows.blocks.map(_squares, centers, labels), int(n_empty.max()))
    is_leaving = (to_host(far.keys).reshape(len(n_empty), -1) > 0) & (np.arange(n_empty.max()) < n_empty[:, None])
    is_filled = is_empty & (is_empty.cumsum(axis=1) <= is_leaving.sum(axis=1, keepdims=True))
    if is_filled.any():
        leaving = far.at(from_host(np.flatnonzero(is_leaving), sums))
        sums = _moved(rows, sums, leaving, from_host(np.flatnonzero(is_filled), sums))
    return sums, is_filled.any(axis=1)


def refill_last(rows: Rows, means: Array, residuals: Residuals, max_rounds: int) -> tuple[Array, Shards, float]:
    """A finished run's means, exact labels and error, once the centres of any empty clusters have moved onto far rows.

    Only the rows that a moved centre might win are measured against all centres.
    """
    labels, squares, _ = residuals
    error = residuals.error
    for _ in range(max_rounds):
        empty = np.flatnonzero(to_host(cluster_weights(rows, labels, means.shape[0])) == 0)
        if not len(empty):
            break
        far = _farthest_rows(rows, means, labels, squares, len(empty))
        if not (count := int(rows.xp.count_nonzero(far.keys))):
            break
        moved = from_host(empty[:count], means)
        means = put(rows.xp.asarray(means, copy=True), moved, far.values[:count, :])
        arguments = rows.weights.values, labels, squares, as_stored(rows, means), moved
        found, new_error = rows.blocks.scan(_relabel_near, *arguments)
        labels, squares = (found.map(itemgetter(item)) for item in (0, 1))
        is_stuck = new_error >= error  # the rows differ from their centres by the rounding of those alone
        error = new_error
        if is_stuck:
            break
    return means, labels, error


def _relabel_near(
    block: Block, weights: Array | None, labels: Array, squares: Array, centers: Centers, moved: Array
) -> tuple[tuple[Array, Array], float]:
    xp = block.xp
    engine = block.engine
    points = take(centers.values, moved)
    to_moved = engine.squared_residuals(block, points, engine.nearest(block, Centers(points)).labels)
    near = nonzero(to_moved <= MARGIN * squares + block.tie_gap)
    if near.shape[0]:
        found = engine.nearest(block.subset(near), centers).labels
        labels = put(xp.asarray(labels, copy=True), near, found)
        squares = put(xp.asarray(squares, copy=True), near, _squares(block.subset(near), centers.values, found))
    return (labels, squares), weighted_sum(squares, weights)


def _squares(block: Block, centers: Array, labels: Array) -> Array:
    return block.engine.squared_residuals(block, centers, labels)


def _farthest_rows(rows: Rows, centers: Array, labels: Shards, squares: Shards, count: int) -> TopRows:
    """Their keys are their squares: 0 for a row without weight, or within the rounding of its centre."""

    def keys(squares: Array, labels: Array, weights: Array | None, rounding: Array) -> Array:
        counts = squares > take(rounding, labels)
        return namespace(squares).where(counts if weights is None else counts & (weights > 0), squares, 0.0)

    lengths = full(centers.shape[0], 1, centers) if rows.is_unit else squared_norms(centers)
    return top_rows(
        rows, squares.map(keys, labels, rows.weights.values, SQUARED_MEAN_ROUNDING * lengths), count, labels
    )


def _moved(rows: Rows, sums: Array, leaving: TopRows, empty: Array) -> Array:
    block = Block(rows.engine, leaving.values, rows.xp.float64)
    sums = sums - rows.engine.sum_by_label(block, leaving.labels, sums.shape[0], leaving.weights)
    weights = leaving.weights[:, None]
    return put(sums, empty, rows.xp.concat([leaving.values * weights, weights], axis=1))
