"""A weighted mean over rows, and its confidence interval, from the values of a few of them.

Rows are sorted into cells of like rows. The cells are laid end to end on a line, and each row takes a length in
proportion to its weight. The line is cut into equal slices, and one point is drawn in each. So every cell gets its
share of the draws however many cells there are, and the differences of neighbouring draws show the sampling error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import as_float64, count_labels, reduce_by_label, take
from xclust._data.shards import Local, Shards
from xclust._engines.interface import Runs

# Of the line, the part that is shared equally among clusters, and again among bins. Rare kinds of rows, whose values
# may be far from the usual ones, are then seen in every sample, and count for less when they are.
_EQUAL_PART = 0.15


class Interval(NamedTuple):
    """For each of several means."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Draws:
    """Points on several lines, one line for each mean. All arrays have the shape (n_means, n_draws)."""

    cells: np.ndarray
    fractions: np.ndarray  # how far along its cell each lies
    factors: np.ndarray  # the cell's share of the mean over its share of the line

    @classmethod
    def plan(cls, shares: np.ndarray, names: np.ndarray, n_draws: int, rng: np.random.Generator) -> "Draws":
        """From each cell's share of its mean and its name, both of the shape (n_means, n_clusters, n_bins)."""
        n_means = len(shares)
        lengths = (1 - 2 * _EQUAL_PART) * shares + _EQUAL_PART * (_equalised(shares, 1) + _equalised(shares, 2))
        ends = np.cumsum(lengths.reshape(n_means, shares.shape[1] * shares.shape[2]), axis=1)
        origins = np.arange(n_means, dtype=np.float64)[:, None]  # line j runs from j to j + 1
        ends = (origins + ends / ends[:, -1:]).ravel()
        points = origins + (np.arange(n_draws) + rng.random((n_means, n_draws))) / n_draws
        hit = np.searchsorted(ends, np.minimum(points, np.nextafter(origins + 1, 0)), "right")
        lengths = lengths.ravel()[hit]
        return cls(names.ravel()[hit], 1 - (ends[hit] - points) / lengths, shares.ravel()[hit] / lengths)

    def locate(self, row_cells: Shards, weights: Shards | None, totals: np.ndarray) -> tuple[np.ndarray, Shards]:
        """Each draw's block, and in each block the positions of its draws. `totals` has each cell's weight.

        The rows that are drawn do not depend on how they are cut into blocks.
        """
        cells = self.cells.ravel()
        fractions = self.fractions.ravel()
        n_cells = len(totals)
        held = np.ones((1, len(cells)))  # each block's share of each draw's cell
        if len(row_cells) > 1:
            held = (
                np.stack(row_cells.collect(lambda part, masses: cell_weights(part, masses, n_cells)[cells], weights))
                / totals[cells]
            )
        before = np.cumsum(held, axis=0) - held
        begun = (held > 0) & (before <= np.maximum(fractions, 0))
        blocks = len(held) - 1 - np.argmax(begun[::-1], axis=0)  # the last one that begins before the point
        fractions = fractions - before[blocks, np.arange(len(cells))]
        points = Local((cells[blocks == block], fractions[blocks == block]) for block in range(len(held)))
        return blocks, row_cells.map(_rows_at, weights, totals, points)

    def estimate(self, values: np.ndarray, risk: float, limits: tuple[float, float] | None = None) -> Interval:
        """Student's interval, with the side towards the longer tail stretched by the Cornish-Fisher term.

        A sample that holds none of a few stray rows looks more certain than it is. So each side also leaves room for
        as many strays as could have gone unseen: at the `limits`, or else as far off as the farthest value seen.
        """
        from scipy.special import stdtrit

        n_draws = values.shape[1]
        factors = self.factors / self.factors.sum(axis=1, keepdims=True)
        mean = np.vecdot(factors, values)
        deviations = values - mean[:, None]
        terms = factors * deviations
        # Differences of neighbours have twice a term's variance, and second differences 6 times its third moment.
        steps = terms - np.roll(terms, 1, axis=1)
        variance = np.sum(steps**2, axis=1) / 2
        third = np.sum((steps - np.roll(steps, -1, axis=1)) ** 3, axis=1) / 6
        freedom = np.where(
            variance > 0, 2 / np.sum((steps**2 / (2 * variance[:, None])) ** 2, axis=1), 1
        )  # Satterthwaite

        t = stdtrit(freedom, 1 - risk / 2)
        margin = t * np.sqrt(variance)
        skew = np.nan_to_num(third / variance) * (2 * t**2 + 1) / 6
        unseen = np.log(2 / risk) / n_draws
        farthest = np.max(np.abs(deviations), axis=1)
        down, up = (farthest, farthest) if limits is None else (mean - limits[0], limits[1] - mean)
        below = np.maximum(margin + np.maximum(-skew, 0), unseen * down)
        above = np.maximum(margin + np.maximum(skew, 0), unseen * up)
        return Interval(mean, mean - below, mean + above)


def _equalised(shares: np.ndarray, axis: int) -> np.ndarray:
    """The shares, rescaled so that for each mean all their sums along `axis` are equal, but for those that are 0."""
    sums = shares.sum(axis=axis, keepdims=True)
    return shares / np.where(sums > 0, sums, 1) / np.count_nonzero(sums, axis=(1, 2), keepdims=True)


def cell_weights(row_cells: Array, weights: Array | None, n_cells: int) -> np.ndarray:
    if weights is None:
        return to_host(as_float64(count_labels(row_cells, n_cells)))
    return to_host(reduce_by_label(weights, row_cells, n_cells))


def _rows_at(row_cells: Array, weights: Array | None, totals: np.ndarray, points: tuple[np.ndarray, ...]) -> Array:
    """The rows of a block that lie at given fractions of their cells' whole weight, counted from the block's first."""
    xp = namespace(row_cells)
    (cells, fractions) = (from_host(column, row_cells) for column in points)
    if not cells.shape[0]:
        return cells
    order, bounds = Runs.of(row_cells, len(totals))
    shares = (1.0 if weights is None else weights) / take(from_host(totals, row_cells), row_cells)
    edges = xp.cumulative_sum(take(shares, order), include_initial=True)
    first = take(bounds, cells)
    last = take(bounds, cells + 1) - 1
    found = xp.searchsorted(edges, take(edges, first) + fractions, side="right") - 1
    return take(order, xp.minimum(xp.maximum(found, first), last))
