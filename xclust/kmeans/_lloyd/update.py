"""The update step of every K-Means variant: each centre moves to the mean of its rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, Delivery, to_host
from xclust._arrays.ops import flat, full, put, squared_norms
from xclust._data.rows import Rows
from xclust._engines.interface import Block, Moves
from xclust.kmeans._lloyd.problems import by_problem, row_counts, total_squares, total_weights

_SHORTEST_MEAN = 1e-12  # of unit rows; the direction of a shorter one is rounding error

# A sum keeps about 16 digits. Beyond these ratios to a typical row, too few are left once a large row has gone.
_HEAVY = 1e5
_LONG = 1e14
_TYPICAL_ROWS = 1024  # of each block, from which the typical squared length is taken


class Update(NamedTuple):
    centers: Array
    squared_shifts: Array
    report: Delivery  # for the host: each centre's squared shift, and its cluster's weight

    def host_squared_shifts(self) -> np.ndarray:
        """The squared shifts on the host. They are exactly 0 if no row changed its cluster."""
        return np.asarray(self.report.wait()[0])

    def weights(self) -> np.ndarray:
        return np.asarray(self.report.wait()[1])


def update_centers(rows: Rows, sums: Array, centers: Array) -> Update:
    """The means from `sum_by_label`; for unit rows, their directions. A centre that has none stays where it is."""
    if rows.is_unit:
        weights = sums[:, -1:]
        sums = rows.xp.concat([_directions(rows, sums[:, :-1] / weights) * weights, weights], axis=1)
    means, report = rows.engine.divide_sums(sums, centers, empty_weight(rows))
    return Update(means, report[0, :], Delivery(report))


def empty_weight(rows: Rows) -> float:
    """A cluster with less weight is empty: adding and removing its rows may leave a rounding error in place of 0."""
    return rows.weights.least / 2


def _directions(rows: Rows, means: Array) -> Array:
    """The means scaled to unit length, or NaN where the rows cancel."""
    xp = rows.xp
    origin = rows.origin
    means = means if origin is None else means + origin
    lengths = xp.sqrt(squared_norms(means))[:, None]
    directions = means / xp.where(lengths > _SHORTEST_MEAN, lengths, math.nan)
    return directions if origin is None else directions - origin


def mean_variances(rows: Rows, sums: Array) -> np.ndarray:
    """Each problem's weighted variance, averaged over the columns. `sums` are those of clusters that hold all rows."""
    overall = rows.xp.sum(by_problem(sums, rows.n_problems), axis=1)
    offsets = to_host(squared_norms(overall[:, :-1] / overall[:, -1:]))
    return np.asarray(np.maximum(total_squares(rows) / total_weights(rows) - offsets, 0.0) / rows.full_width)


class Summation(NamedTuple):
    """How the clusters' sums follow new labels: by the rows that moved, which is quicker, or afresh from all rows."""

    k: int
    afresh: bool

    @classmethod
    def of(cls, rows: Rows, k: int, *, afresh: bool = False) -> "Summation":
        return cls(k, afresh or is_lopsided(rows))

    def of_block(
        self, block: Block, weights: Array | None, before: Array, after: Array, order: Array | None = None
    ) -> Array:
        """A block's part of what `total` needs. With `order`, the labels are those of the rows in that order."""
        labels = in_row_order(after, order, len(block)) if self.afresh else Moves(before, after, order)
        return block.engine.sum_by_label(block, labels, self.k, weights)

    def total(self, previous: Array, parts: Array) -> Array:
        """The new sums, from the previous ones and the blocks' parts added up, which may be overwritten."""
        if not self.afresh:
            parts += previous
        return parts


def in_row_order(values: Array, order: Array | None, n_rows: int) -> Array:
    """A value for each row, from those of the rows at `order`, which may have any shape and repeat rows."""
    return values if order is None else put(full(n_rows, 0, values), flat(order), flat(values))


@dataclass
class _Balance:
    is_lopsided: bool | None = None


def is_lopsided(rows: Rows) -> bool:
    """Whether some rows of a problem are so heavy or so long that taking one out of a sum could erase the rest."""
    balance = rows.findings[_Balance]
    if balance.is_lopsided is None:
        norms = np.concatenate(rows.norms.collect(_some_norms, rows.n_problems), axis=1)
        is_positive = norms > 0
        mean_logs = np.log(np.where(is_positive, norms, 1)).sum(axis=1) / np.maximum(is_positive.sum(axis=1), 1)
        mean_weights = total_weights(rows) / row_counts(rows)
        is_heavy = mean_weights > _HEAVY * rows.weights.least
        is_long = total_squares(rows) > _LONG * np.exp(mean_logs) * mean_weights
        balance.is_lopsided = bool((is_heavy | is_long).any())
    return balance.is_lopsided


def _some_norms(norms: Array, n_problems: int) -> np.ndarray:
    """Evenly spaced squared lengths of each problem, on the host."""
    table = by_problem(norms, n_problems)
    return to_host(table[:, :: table.shape[1] // _TYPICAL_ROWS + 1])
