"""The update step of every K-Means variant: each centre moves to the mean of its rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, Delivery, to_host
from xclust._arrays.ops import squared_norms
from xclust._data.rows import Rows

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


def mean_variance(rows: Rows, sums: Array) -> float:
    """The weighted variance, averaged over the columns. `sums` are those of any clusters that hold all rows."""
    mean = rows.xp.sum(sums[:, :-1], axis=0) / rows.weights.total
    return max(rows.total_square / rows.weights.total - float(squared_norms(mean)), 0.0) / rows.n_features


@dataclass
class _Balance:
    is_lopsided: bool | None = None


def is_lopsided(rows: Rows) -> bool:
    """Whether some rows are so heavy or so long that taking one out of a sum could erase the rest.

    Sums are then made afresh at each step, and not from the rows that changed their cluster.
    """
    balance = rows.findings[_Balance]
    weights = rows.weights
    if balance.is_lopsided is None:
        some = np.concatenate(rows.norms.collect(typical_norms))
        balance.is_lopsided = has_giants(some, rows.total_square, weights.total / weights.n_positive, weights.least)
    return balance.is_lopsided


def typical_norms(norms: Array) -> np.ndarray:
    """Evenly spaced squared lengths along the last axis, on the host."""
    return to_host(norms[..., :: norms.shape[-1] // _TYPICAL_ROWS + 1])


def has_giants(some_norms: np.ndarray, total_square: Array, mean_weight: Array, least_weight: float) -> bool:
    """`is_lopsided`, for one problem or for any of several along a first axis."""
    is_positive = some_norms > 0
    mean_log = np.log(np.where(is_positive, some_norms, 1)).sum(axis=-1) / np.maximum(is_positive.sum(axis=-1), 1)
    is_heavy = mean_weight > _HEAVY * least_weight
    is_long = total_square > _LONG * np.exp(mean_log) * mean_weight
    return bool(np.any(is_heavy | is_long))
