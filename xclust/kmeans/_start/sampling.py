"""How large K-Means' samples are, and which rows they favour."""

from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, memory_budget
from xclust._arrays.ops import as_float64, full, take
from xclust._data.rows import Rows
from xclust._data.sampling import sample_by
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights


def affordable(rows: Rows, wanted: int, least: int) -> int:
    """The size of a sample, cut to the memory budget but not below `least`."""
    return min(wanted, max(least, memory_budget(rows.like) // (16 * rows.n_features + 128)))


class SampleSize(NamedTuple):
    per_cluster: int
    least: int
    least_per_cluster: int  # where memory is short

    def of(self, rows: Rows, k: int) -> int:
        return affordable(rows, max(self.per_cluster * k, self.least), self.least_per_cluster * k)


def sample(rows: Rows, size: int, rng: np.random.Generator, *, favor_far: bool = True) -> Shards:
    """`sample_by` the `first_odds`, or without `favor_far` by weight alone."""
    return sample_by(
        rows, first_odds(rows) if favor_far else rows.norms.map(_by_weight, rows.weights.values), size, rng
    )


def first_odds(rows: Rows) -> Shards:
    """Each row's chance of a draw while there are no centres to go by. The chances add up to 1.

    Half follows the weighted squared length, so that remote rows are seen (a lightweight coreset: Bachem, Lucic and
    Krause 2018). The other half is split between weight and count, so that heavy rows cannot crowd out the rest.
    """
    total_square = rows.total_square
    total_weight = rows.weights.total
    n_rows = rows.weights.n_positive

    def odds(norms: Array, weights: Array | None) -> Array:
        by_length = norms / total_square if total_square else norms + 1 / total_weight
        if weights is None:
            return (by_length + 1 / n_rows) / 2
        return weights * (by_length / 2 + 1 / (4 * total_weight)) + as_float64(weights > 0) / (4 * n_rows)

    return rows.norms.map(odds, rows.weights.values)


def sensitivities(rows: Rows, residuals: Residuals, k: int) -> Shards:
    """Each row's chance of a draw once it has one of k centres: a bound on how much it can matter to any others.

    In equal parts, it is the row's share of the error, its share of its cluster's weight over k, and 1 / n.
    """
    weights = rows.weights.values
    error = residuals.error
    n_rows = rows.weights.n_positive
    totals = cluster_weights(rows, residuals.labels, k)
    by_cluster = rows.xp.where(totals > 0, 1 / (totals * int(rows.xp.count_nonzero(totals))), 0.0)

    def odds(squares: Array, labels: Array, weights: Array | None, by_cluster: Array) -> Array:
        by_count = 1 / n_rows if weights is None else as_float64(weights > 0) / n_rows
        return (weigh(squares / error + take(by_cluster, labels), weights) + by_count) / 3

    return residuals.squares.map(odds, residuals.labels, weights, by_cluster)


def _by_weight(norms: Array, weights: Array | None) -> Array:
    return full(norms.shape, 1, norms) if weights is None else weights
