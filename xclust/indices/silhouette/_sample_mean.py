"""A weighted mean over rows, and its confidence interval, from the values of a few of them.

Rows are sorted into cells of like rows. The cells are laid end to end on a line, and each row takes a length in
proportion to its weight. The line is cut into equal slices, and one point is drawn in each. So every cell gets its
share of the draws however many cells there are, and the differences of neighbouring draws show the sampling error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xclust._data.sampling import find_parts, spread_points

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
        n_means, n_clusters, n_bins = shares.shape
        lengths = (1 - 2 * _EQUAL_PART) * shares + _EQUAL_PART * (_equalised(shares, 1) + _equalised(shares, 2))
        lines = np.arange(n_means)[:, None]
        points = spread_points((n_means, n_draws), rng)
        cells, fractions = find_parts(lengths.reshape(n_means, n_clusters * n_bins), lines, points)
        hit = lines, *np.divmod(cells, n_bins)
        return cls(names[hit], fractions, shares[hit] / lengths[hit])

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
