"""The operands of the search for nearest rows: what is asked, and a k-d tree whose boxes spare it most pairs."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import COMBINE, arange, flat, full, take

_LEAF_ROWS = 32  # at most, and over half as many at least


@dataclass(frozen=True, eq=False)
class Boxes:
    """Rows sorted so that each half, each quarter and so on lies close together.

    Node 1 holds all rows, and node i is cut into the nodes 2i and 2i + 1. The second half of the nodes are the leaves.
    """

    leaves: Array  # (n_leaves, rows in each): row numbers. The last row is repeated to fill the table.
    points: Array  # (n_rows, n_features) float64: the rows in that order
    lows: Array  # (n_nodes, n_features): the corners of the box around each node's rows
    highs: Array

    @classmethod
    def around(cls, points: Array) -> "Boxes":
        """Cut each node at the median of its widest column."""
        xp = namespace(points)
        n = points.shape[0]
        depth = max(0, math.ceil(math.log2(n / _LEAF_ROWS)))
        slots = arange(-(-n >> depth) << depth, points)
        is_filled = slots < n
        slots = xp.where(slots < n, slots, n - 1)
        order = slots
        columns = [points[:, column] for column in range(points.shape[1])]
        for level in range(depth):
            nodes = xp.reshape(order, (2**level, -1))
            keys = 0.0
            widest = full((2**level, 1), -1, points)
            for column in columns:
                values = take(column, nodes)
                width = xp.max(values, axis=1, keepdims=True) - xp.min(values, axis=1, keepdims=True)
                keys = xp.where(width > widest, values, keys)
                widest = xp.maximum(width, widest)
            keys = xp.where(xp.reshape(is_filled, nodes.shape), keys, math.inf)
            moves = xp.argsort(keys, axis=1, stable=False) + nodes.shape[1] * arange(2**level, order)[:, None]
            order = take(order, take(flat(moves), slots))
        leaves = xp.reshape(order, (2**depth, -1))
        lows, highs = (xp.stack([by_node(column, leaves, how) for column in columns], axis=1) for how in ("min", "max"))
        return cls(leaves, take(points, order[:n]), lows, highs)

    @property
    def order(self) -> Array:
        return flat(self.leaves)[: self.points.shape[0]]

    def shared_labels(self, labels: Array) -> Array:
        """For each node the label that all its rows have, or -1."""
        least = by_node(labels, self.leaves, "min")
        greatest = by_node(labels, self.leaves, "max")
        return namespace(labels).where(least == greatest, least, -1)


def by_node(values: Array, leaves: Array, how: Literal["min", "max"]) -> Array:
    """From a value for each row, the least or the greatest in each node."""
    xp = namespace(values)
    levels = [getattr(xp, how)(take(values, leaves), axis=1)]
    while levels[0].shape[0] > 1:
        levels.insert(0, getattr(xp, COMBINE[how])(levels[0][::2], levels[0][1::2]))
    return xp.concat([levels[0], *levels])  # node 0 is not used


class Search(NamedTuple):
    """Two rows are as far apart as the greatest of their distance and their floors."""

    metric: str  # "sqeuclidean", "manhattan", or "precomputed" for a block that was picked from a square matrix
    labels: Array  # (n_rows,) int64, not negative. Rows with the same label are hidden from each other.
    floors: Array  # (n_rows,) float64, not negative
    boxes: Boxes | None  # around the block's `unshifted` rows
    query_floors: Array  # (n_rows,): a row's floor while it is the query


class NearestRows(NamedTuple):
    rows: Array  # (n_queries, count), the nearest first; -1 where there are too few
    distances: Array  # float64; infinite where there are too few
