"""The two moves that carry a centre from a crowded region to a starved one: splitting a cluster, and dropping one."""

from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host
from xclust._arrays.ops import arange, as_float64, at_least, cast, reduce_by_label, squared_norms, take
from xclust._data.rows import Rows
from xclust._data.weights import weigh
from xclust._engines.interface import Block
from xclust.kmeans._lloyd.update import update_centers

# Of the way from a centre to one of its rows. With many columns the row itself would be nearest to no other row.
_REACH = 0.4
_SPLIT_STEPS = 2  # of 2-means within each cluster


class Splits(NamedTuple):
    """A way to cut each cluster in two."""

    stay: Array  # the centres of the halves
    leave: Array
    gains: Array


def try_splits(rows: Rows, centers: Array, labels: Array, squares: Array, rng: np.random.Generator) -> Splits:
    """For each cluster of one block the better of two splits: towards a drawn row, and towards its farthest.

    The first finds two groups that share a centre. The second finds an outlier, which a draw might miss.
    """
    (block, weights) = rows.only()
    xp = rows.xp
    rivals = draw_rivals(block, weights, centers, labels, squares, rng)
    drawn = _split(rows, centers, rivals, labels, squares)
    for _ in range(_SPLIT_STEPS - 1):
        drawn = _split(rows, drawn.stay, drawn.leave, labels, rows.engine.squared_residuals(block, drawn.stay, labels))
    counted = squares if weights is None else xp.where(weights > 0, squares, 0.0)
    far = _split(rows, centers, _towards_top_rows(block, centers, labels, counted), labels, squares)
    is_better = (far.gains > drawn.gains)[:, None]
    stay = xp.where(is_better, far.stay, drawn.stay)
    leave = xp.where(is_better, far.leave, drawn.leave)
    return Splits(stay, leave, xp.maximum(far.gains, drawn.gains))


def _split(rows: Rows, centers: Array, rivals: Array, labels: Array, squares: Array) -> Splits:
    """One step of 2-means within each cluster."""
    k = centers.shape[0]
    halves = sum_halves(*rows.only(), rivals, labels, squares)
    means = update_centers(rows, halves, rows.xp.concat([centers, centers])).centers
    return Splits(means[:k, :], means[k:, :], split_gains(means, halves))


def draw_rivals(
    block: Block, weights: Array | None, centers: Array, labels: Array, squares: Array, rng: np.random.Generator
) -> Array:
    """For each centre a rival: a point towards one of its rows, which is drawn in proportion to its error."""
    keys = weigh(squares, weights) * from_host(1 / rng.standard_exponential(len(block)), squares)
    return _towards_top_rows(block, centers, labels, keys)


def _towards_top_rows(block: Block, centers: Array, labels: Array, keys: Array) -> Array:
    xp = block.xp
    k = centers.shape[0]
    is_top = keys == take(reduce_by_label(keys, labels, k, "max"), labels)
    top = reduce_by_label(xp.where(is_top, as_float64(arange(len(block), keys)), 0.0), labels, k, "max")
    return centers + _REACH * (block.read(cast(at_least(top, 0.0), xp.int64), xp.float64) - centers)


def sum_halves(block: Block, weights: Array | None, rivals: Array, labels: Array, squares: Array) -> Array:
    """The sums of each cluster's rows that stay, and beneath them of those that are nearer to its rival."""
    k = rivals.shape[0]
    leaves = cast(block.engine.squared_residuals(block, rivals, labels) < squares, block.xp.int64)
    return block.engine.sum_by_label(block, labels + k * leaves, 2 * k, weights)


def ward(means: Array, weights: Array, other_means: Array, other_weights: Array) -> Array:
    """By how much the error is lower if two groups of rows have a centre each than if they share one (Ward 1963)."""
    return squared_norms(means - other_means) / (1 / weights + 1 / other_weights)


def split_gains(means: Array, halves: Array) -> Array:
    """`ward` for the halves of each cluster."""
    k = means.shape[0] // 2
    return ward(means[:k, :], halves[:k, -1], means[k:, :], halves[k:, -1])


def least_missed(losses: np.ndarray, neighbors: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` centres to drop, the least loss first. The neighbour that takes over from one is spared."""
    dropped: list[int] = []
    is_spared = np.zeros(len(losses), bool)
    for center in np.argsort(losses, kind="stable"):
        if len(dropped) == count:
            break
        if not is_spared[center]:
            dropped.append(center)
            is_spared[neighbors[center]] = True
    return np.array(dropped, np.int64)
