"""Rows that hold several independent problems in equal runs, as those of a batch do. A plain fit is the case of one.

Centres and labels are numbered through: cluster j of problem p is `p * k + j`. So sums, updates and residuals are those
of a single problem with many clusters, and only the search for nearest centres has to know better. Several problems
always lie in one block.
"""

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import arange, flat
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust._engines.interface import Block, Centers, Subproblems


def by_problem(values: Array, n_problems: int) -> Array:
    """An array by row or by cluster, with a first axis for the problems."""
    return namespace(values).reshape(values, (n_problems, values.shape[0] // n_problems, *values.shape[1:]))


def merged(stack: Array) -> Array:
    """The reverse of `by_problem`."""
    return namespace(stack).reshape(stack, (stack.shape[0] * stack.shape[1], *stack.shape[2:]))


def numbered_through(places: np.ndarray, run: int) -> np.ndarray:
    """From places within each problem's run, of shape (n_problems, any), the places among all."""
    return (places + run * np.arange(len(places))[:, None]).ravel()


def totals(values: Array, weights: Array | None, n_problems: int) -> np.ndarray:
    """Each problem's weighted sum of a value for each row, on the host."""
    return to_host(namespace(values).sum(by_problem(weigh(values, weights), n_problems), axis=1))


def over_totals(values: Array, divisors: np.ndarray) -> Array:
    """A value for each row, over a number for each problem. A divisor of 0 gives 0."""
    divisors = np.where(divisors > 0, divisors, np.inf)
    if len(divisors) == 1:  # spares a GPU the transfer
        return values / float(divisors[0])
    return flat(by_problem(values, len(divisors)) / from_host(divisors, values)[:, None])


def total_squares(rows: Rows) -> np.ndarray:
    """Each problem's weighted sum of squared lengths."""
    return np.array([rows.total_square]) if rows.n_problems == 1 else _totals_of(rows, rows.norms)


def total_weights(rows: Rows) -> np.ndarray:
    if rows.n_problems == 1 or rows.weights.values is None:
        return np.full(rows.n_problems, rows.weights.total / rows.n_problems)
    return totals(rows.weights.values.only(), None, rows.n_problems)


def row_counts(rows: Rows) -> np.ndarray:
    """Each problem's number of rows with a positive weight."""
    if rows.n_problems == 1 or rows.weights.values is None:
        return np.full(rows.n_problems, rows.weights.n_positive // rows.n_problems)
    return to_host(rows.xp.count_nonzero(by_problem(rows.weights.values.only(), rows.n_problems), axis=1))


def _totals_of(rows: Rows, values: Shards) -> np.ndarray:
    return np.asarray(values.reduce(totals, rows.weights.values, rows.n_problems))


def nearest_labels(block: Block, centers: Centers, n_problems: int, wanted: np.ndarray | None = None) -> Array:
    """The nearest centre of each row within its problem, for the rows of all problems or of those `wanted`."""
    if n_problems == 1:
        return block.engine.nearest(block, centers).labels
    return flat(block.engine.nearest_few(block, centers, 1, problems=Subproblems(n_problems, wanted)).labels)


def ranked_labels(block: Block, centers: Centers, n_problems: int, count: int) -> Array:
    """The `count` nearest centres of each row within its problem, the nearest first."""
    return block.engine.nearest_few(block, centers, count, problems=Subproblems(n_problems)).labels


def nearest_other(block: Block, centers: Centers, n_problems: int, labels: Array) -> Array:
    """The nearest centre of each row within its problem, other than that of its label."""
    if n_problems == 1:
        return block.engine.nearest(block, centers, exclude=labels).labels
    pairs = ranked_labels(block, centers, n_problems, 2)
    return block.xp.where(pairs[:, 0] == labels, pairs[:, 1], pairs[:, 0])


def neighboring_centers(rows: Rows, centers: Array) -> Array:
    """For each centre, the nearest other one of its problem."""
    own = arange(centers.shape[0], centers)
    return nearest_other(Block.of_points(rows.engine, centers), Centers(centers), rows.n_problems, own)
