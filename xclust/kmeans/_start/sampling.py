"""How large K-Means' samples are, and which rows they favour."""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, memory_budget, to_host
from xclust._arrays.ops import as_float64, full, take
from xclust._data.rows import Rows
from xclust._data.sampling import sample_by, takes_all
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights
from xclust.kmeans._lloyd.problems import by_problem, over_totals, row_counts, total_squares, total_weights


def affordable(rows: Rows, wanted: int, least: int) -> int:
    """The size of a sample, cut to the memory budget but not below `least`."""
    return min(wanted, max(least, memory_budget(rows.like) // int(16 * rows.row_entries + 128)))


class SampleSize(NamedTuple):
    per_cluster: int
    least: int
    least_per_cluster: int  # where memory is short

    def of(self, rows: Rows, k: int) -> int:
        return affordable(rows, max(self.per_cluster * k, self.least), self.least_per_cluster * k)


def sample(rows: Rows, size: int, rng: np.random.Generator, *, favor_far: bool = True) -> Shards:
    """`sample_each` by the `first_odds`, or without `favor_far` by weight alone."""
    needs_odds = favor_far and not takes_all(rows, size * rows.n_problems)
    odds = first_odds(rows) if needs_odds else rows.norms.map(_by_weight, rows.weights.values)
    return sample_each(rows, odds, size, rng)


def sample_each(rows: Rows, odds: Shards, size: int, rng: np.random.Generator) -> Shards:
    """`size` rows of each problem. The problems' odds have equal sums, so one line of even draws gives each as many."""
    drawn = sample_by(rows, odds, size * rows.n_problems, rng)
    return drawn if rows.n_problems == 1 else drawn.map(partial(replace, n_problems=rows.n_problems))


@dataclass
class _FirstOdds:
    odds: Shards | None = None


def first_odds(rows: Rows) -> Shards:
    """Each row's chance of a draw while there are no centres to go by. A problem's chances add up to 1.

    Half follows the weighted squared length, so that remote rows are seen (a lightweight coreset: Bachem, Lucic and
    Krause 2018). The other half is split between weight and count, so that heavy rows cannot crowd out the rest.
    """
    found = rows.findings[_FirstOdds]
    if found.odds is not None:
        return found.odds
    squares = total_squares(rows)
    n_parts = np.where(squares > 0, 4, 2)
    divisors = 2 * squares, n_parts * total_weights(rows), n_parts * row_counts(rows)

    def odds(norms: Array, weights: Array | None) -> Array:
        return _add_shares((weigh(norms, weights), _by_weight(norms, weights), _by_count(norms, weights)), divisors)

    found.odds = rows.norms.map(odds, rows.weights.values)
    return found.odds


def sensitivities(rows: Rows, residuals: Residuals, k: int) -> Shards:
    """Each row's chance of a draw once it has one of k centres: a bound on how much it can matter to any others.

    In equal parts, it is the row's share of the error, its share of its cluster's weight over k, and 1 / n.
    """
    xp = rows.xp
    totals = cluster_weights(rows, residuals.labels, k * rows.n_problems)
    n_used = to_host(xp.count_nonzero(by_problem(totals, rows.n_problems), axis=1))
    n_parts = np.where(residuals.errors > 0, 3, 2)
    divisors = n_parts * residuals.errors, n_parts * n_used, n_parts * row_counts(rows)

    def odds(squares: Array, labels: Array, weights: Array | None, inverse_totals: Array) -> Array:
        by_cluster = weigh(take(inverse_totals, labels), weights)
        return _add_shares((weigh(squares, weights), by_cluster, _by_count(squares, weights)), divisors)

    return residuals.squares.map(odds, residuals.labels, rows.weights.values, xp.where(totals > 0, 1 / totals, 0.0))


def _add_shares(values: tuple[Array, ...], divisors: tuple[np.ndarray, ...]) -> Array:
    return reduce(operator.iadd, map(over_totals, values, divisors))


def _by_weight(like: Array, weights: Array | None) -> Array:
    return full(like.shape, 1, like) if weights is None else weights


def _by_count(like: Array, weights: Array | None) -> Array:
    return _by_weight(like, None if weights is None else as_float64(weights > 0))
