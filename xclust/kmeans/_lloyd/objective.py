"""The error that K-Means lowers, the weighted sum of squared distances to the centres."""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array
from xclust._arrays.ops import as_float64, count_labels, reduce_by_label
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.problems import nearest_labels, totals


class Residuals(NamedTuple):
    """How far the rows lie from some centres."""

    labels: Shards
    squares: Shards  # of each row's distance to its centre
    errors: np.ndarray  # their weighted sum in each problem

    @property
    def error(self) -> float:
        return float(self.errors.sum())


def measure(rows: Rows, centers: Centers, labels: Shards | None = None) -> Residuals:
    """The residuals for the given labels, or for the nearest centres, in one pass."""
    found, errors = rows.blocks.scan(_measure_block, rows.weights.values, centers, labels, rows.n_problems)
    return Residuals(found.map(itemgetter(0)), found.map(itemgetter(1)), errors)


def _measure_block(
    block: Block, weights: Array | None, centers: Centers, labels: Array | None, n_problems: int
) -> tuple[tuple[Array, Array], np.ndarray]:
    labels = nearest_labels(block, centers, n_problems) if labels is None else labels
    squares = block.engine.squared_residuals(block, centers.values, labels)
    return (labels, squares), totals(squares, weights, n_problems)


def cluster_weights(rows: Rows, labels: Shards, k: int) -> Array:
    def add_up(labels: Array, weights: Array | None) -> Array:
        return as_float64(count_labels(labels, k)) if weights is None else reduce_by_label(weights, labels, k)

    return labels.reduce(add_up, rows.weights.values)


def label_rows(rows: Rows, centers: Centers) -> tuple[Shards, float]:
    """The nearest centre of each row, and the error, in one pass."""
    residuals = measure(rows, centers)
    return residuals.labels, residuals.error
