"""The error that K-Means lowers, the weighted sum of squared distances to the centres."""

from operator import itemgetter
from typing import NamedTuple

from xclust._arrays.libraries import Array
from xclust._arrays.ops import as_float64, count_labels, reduce_by_label
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.weights import weighted_sum
from xclust._engines.interface import Block, Centers


class Residuals(NamedTuple):
    """How far the rows lie from some centres."""

    labels: Shards
    squares: Shards  # of each row's distance to its centre
    error: float  # their weighted sum


def measure(rows: Rows, centers: Centers, labels: Shards | None = None) -> Residuals:
    """The residuals for the given labels, or for the nearest centres, in one pass."""
    found, error = rows.blocks.scan(_measure_block, rows.weights.values, centers, labels)
    return Residuals(found.map(itemgetter(0)), found.map(itemgetter(1)), error)


def _measure_block(
    block: Block, weights: Array | None, centers: Centers, labels: Array | None
) -> tuple[tuple[Array, Array], float]:
    labels = block.engine.nearest(block, centers).labels if labels is None else labels
    squares = block.engine.squared_residuals(block, centers.values, labels)
    return (labels, squares), weighted_sum(squares, weights)


def cluster_weights(rows: Rows, labels: Shards, k: int) -> Array:
    def add_up(labels: Array, weights: Array | None) -> Array:
        return as_float64(count_labels(labels, k)) if weights is None else reduce_by_label(weights, labels, k)

    return labels.reduce(add_up, rows.weights.values)


def squared_error(rows: Rows, centers: Array, labels: Shards) -> float:
    return float(rows.blocks.reduce(_squared_error, rows.weights.values, centers, labels))


def label_rows(rows: Rows, centers: Centers) -> tuple[Shards, float]:
    """The nearest centre of each row, and the error, in one pass."""
    labels, _, error = measure(rows, centers)
    return labels, error


def _squared_error(block: Block, weights: Array | None, centers: Array, labels: Array) -> float:
    return weighted_sum(block.engine.squared_residuals(block, centers, labels), weights)
