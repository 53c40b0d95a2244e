"""The two moves that carry a centre from a crowded region to a starved one: splitting a cluster, and dropping one.

A breath makes as many of each. There is one loop over breaths, `while_it_pays`. A variant of K-Means brings its own
breath, which says what a move is worth to it.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import (
    arange,
    as_float64,
    at_least,
    cast,
    count_labels,
    full,
    reduce_by_label,
    squared_norms,
    take,
)
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust._engines.interface import Block
from xclust._runtime.progress import steps
from xclust.kmeans._lloyd.objective import Residuals
from xclust.kmeans._lloyd.update import update_centers
from xclust.kmeans._start.seeding import race_speeds, seed_of

State = TypeVar("State")

_MOST_BREATHS = 40  # each splits a cluster only once, and one cluster may hold many groups
_COLUMNS_PER_ROW = 12  # of the mean cluster, from which rows count as wide

# A split puts a rival this share of the way from a centre to one of its rows.
_REACH = 0.4  # which cuts off that row and those near it
_HALVING_REACH = 0.01  # which cuts through the centre; among many columns the other would cut off the one row alone


class Splits(NamedTuple):
    """A way to cut each cluster in two."""

    stay: Array  # the centres of the halves
    leave: Array
    gains: Array


def while_it_pays(
    breath: Callable[[State], tuple[State, float | None]], state: State, ample_gain: float, patience: int
) -> State:
    """Breathe until that has gained less than `ample_gain` of the error `patience` times.

    `breath` returns the state to keep, and the share of the error that it gained: None if no move was worth a try.
    """
    begin = steps(_MOST_BREATHS)
    for number in range(_MOST_BREATHS):
        begin(number)
        state, gain = breath(state)
        if gain is None:
            break
        if gain < ample_gain:
            patience -= 1
        if not patience:
            break
    return state


def are_wide(rows: Rows, k: int) -> bool:
    """Whether the columns so outnumber a cluster's rows that a row's pull on its own centre stalls Lloyd's rule."""
    return bool(rows.row_entries * k >= _COLUMNS_PER_ROW * len(rows))


def try_halving(rows: Rows, centers: Array, residuals: Residuals, rng: np.random.Generator) -> Splits:
    """Cut each cluster through its centre, across the direction of a drawn row."""
    k = centers.shape[0]
    rivals = draw_rivals(rows, centers, residuals, rng, _HALVING_REACH)
    if not are_wide(rows, k):
        return _split(rows, centers, rivals, residuals.labels, residuals.squares)
    # The drawn row has pulled the centre past all the others, so the cut goes through the mean of those.
    sizes = as_float64(residuals.labels.reduce(count_labels, k))
    pulls = (rivals - centers) / (_HALVING_REACH * at_least(sizes, 1.0))[:, None]
    return _split(rows, centers - pulls, rivals - pulls, residuals.labels, None)


def try_splits(rows: Rows, centers: Array, residuals: Residuals, rng: np.random.Generator) -> Splits:
    """For each cluster the better of two splits: a halving with one more step of 2-means, and one at its farthest row.

    The first finds two groups that share a centre. The second finds an outlier, which a draw might miss.
    """
    xp = rows.xp
    labels, squares, _ = residuals
    halves = try_halving(rows, centers, residuals, rng)
    drawn = _split(rows, halves.stay, halves.leave, labels, None)
    keys = squares.map(_where_weighted, rows.weights.values)
    far = _split(rows, centers, _towards_top_rows(rows, centers, labels, keys, _REACH), labels, squares)
    is_better = (far.gains > drawn.gains)[:, None]
    stay = xp.where(is_better, far.stay, drawn.stay)
    leave = xp.where(is_better, far.leave, drawn.leave)
    return Splits(stay, leave, xp.maximum(far.gains, drawn.gains))


def _split(rows: Rows, centers: Array, rivals: Array, labels: Shards, squares: Shards | None) -> Splits:
    """One step of 2-means within each cluster. `squares` are the rows' to the centres, if known."""

    def add_up(block: Block, weights: Array | None, centers: Array, rivals: Array, labels: Array, own: Array) -> Array:
        own = block.engine.squared_residuals(block, centers, labels) if own is None else own
        return sum_halves(block, weights, rivals, labels, own)

    k = centers.shape[0]
    halves = rows.blocks.reduce(add_up, rows.weights.values, centers, rivals, labels, squares)
    means = update_centers(rows, halves, rows.xp.concat([centers, centers])).centers
    return Splits(means[:k, :], means[k:, :], split_gains(means, halves))


def draw_rivals(
    rows: Rows, centers: Array, residuals: Residuals, rng: np.random.Generator, reach: float = _REACH
) -> Array:
    """For each centre a rival: a point towards one of its rows, which is drawn in proportion to its error."""
    errors = residuals.squares.map(weigh, rows.weights.values)
    keys = errors.map(race_speeds, errors, rows.layout.starts, seed_of(rng))
    return _towards_top_rows(rows, centers, residuals.labels, keys, reach)


def _where_weighted(squares: Array, weights: Array | None) -> Array:
    return squares if weights is None else namespace(squares).where(weights > 0, squares, 0.0)


def _towards_top_rows(rows: Rows, centers: Array, labels: Shards, keys: Shards, reach: float) -> Array:
    """For each centre a point towards the row of its cluster with the largest key."""
    _, tops = rows.blocks.reduce(_top_of_each, labels, keys, centers.shape[0], merge=_higher)
    return centers + reach * (tops - centers)


def _top_of_each(block: Block, labels: Array, keys: Array, k: int) -> tuple[Array, Array]:
    xp = block.xp
    top_keys = reduce_by_label(keys, labels, k, "max")
    places = xp.where(keys == take(top_keys, labels), as_float64(arange(len(block), keys)), 0.0)
    tops = cast(at_least(reduce_by_label(places, labels, k, "max"), 0.0), xp.int64)
    return top_keys, block.read(tops, xp.float64) if len(block) else full((k, block.n_features), 0, keys)


def _higher(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    xp = namespace(first[0])
    return xp.maximum(first[0], second[0]), xp.where((first[0] > second[0])[:, None], first[1], second[1])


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
