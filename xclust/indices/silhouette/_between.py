"""From a row's distances to every cluster to its b: the mean distance to the nearest, the furthest or all the others.

Clusters come a few at a time, so each step gives `Distances` over some of them, and those are merged.
"""

import math
from typing import NamedTuple

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import NEUTRAL, Reduction, arange, at_least, cast, reduce_by_label, take
from xclust._engines.groups import Pairs

BETWEEN: dict[str, Reduction] = {"nearest": "min", "furthest": "max", "mean_other": "sum"}


class Distances(NamedTuple):
    """For each row, weighted, and over some clusters or all."""

    own_sum: Array  # of its distances to the rows of its cluster; 0 if that is not among them
    b: Array
    neighbors: Array | None = None  # the cluster that gave b, the first in a tie


class Between(NamedTuple):
    """How to reduce a row's distances to the other clusters."""

    how: Reduction
    weights: Array  # of every cluster
    names_neighbors: bool = False

    def of_table(self, sums: Array, codes: Array, first: int = 0) -> Distances:
        """From sums of shape (clusters, rows), for the clusters from `first` on."""
        xp = namespace(sums)
        k = sums.shape[0]
        is_own = arange(k, sums)[:, None] == (codes - first if first else codes)
        own_sum = xp.sum(xp.where(is_own, sums, 0.0), axis=0)
        if self.how == "sum":
            return Distances(own_sum, xp.sum(xp.where(is_own, 0.0, sums), axis=0) / take(others(self.weights), codes))
        means = xp.where(is_own, NEUTRAL[self.how], sums / self.weights[first : first + k][:, None])
        neighbors = first + getattr(xp, f"arg{self.how}")(means, axis=0) if self.names_neighbors else None
        return Distances(own_sum, getattr(xp, self.how)(means, axis=0), neighbors)

    def of_pairs(self, sums: Array, pairs: Pairs, codes: Array, first: int) -> Distances:
        """From some cells of that table, which hold each row's own cluster and its nearest."""
        xp = namespace(sums)
        n = codes.shape[0]
        clusters = first + pairs.groups
        is_own = take(codes, pairs.rows) == clusters
        own_sum = at_least(reduce_by_label(xp.where(is_own, sums, 0.0), pairs.rows, n, "max"), 0.0)
        means = xp.where(is_own, math.inf, sums / take(self.weights, clusters))
        b = reduce_by_label(means, pairs.rows, n, "min")
        if not self.names_neighbors:
            return Distances(own_sum, b)
        nearest = xp.where(means == take(b, pairs.rows), cast(clusters, b.dtype), math.inf)
        neighbors = xp.where(b < math.inf, reduce_by_label(nearest, pairs.rows, n, "min"), 0.0)
        return Distances(own_sum, b, cast(neighbors, codes.dtype))

    def merge(self, earlier: Distances, later: Distances) -> Distances:
        xp = namespace(earlier.b)
        own_sum = earlier.own_sum + later.own_sum
        if self.how == "sum":
            return Distances(own_sum, earlier.b + later.b)
        b = xp.minimum(earlier.b, later.b) if self.how == "min" else xp.maximum(earlier.b, later.b)
        neighbors = xp.where(b == earlier.b, earlier.neighbors, later.neighbors) if self.names_neighbors else None
        return Distances(own_sum, b, neighbors)


def others(values: Array) -> Array:
    """For each cluster the sum of all the others' values. Taking its own from the total could cancel."""
    xp = namespace(values)
    largest = xp.max(xp.abs(values), axis=0, keepdims=True)
    is_largest = xp.abs(values) == largest
    rest = xp.sum(xp.where(is_largest, 0.0, values), axis=0)
    top = xp.sum(xp.where(is_largest, values, 0.0), axis=0)
    return xp.where(is_largest, (top - values) + rest, top + (rest - values))
