"""Breathing (Fritzke, arXiv 2006.15666): add centres where they gain most, then drop those missed least.

Lloyd's iterations cannot carry a centre from a crowded region to a starved one. A breath does. The centres that stay
keep their numbers, and each problem of a batch keeps a breath only if its own error fell.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, to_host
from xclust._arrays.ops import put, reduce_by_label, take
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.hartigan import HartiganPartition, carry_lists, list_nearest, second_nearest
from xclust.kmeans._lloyd.loop import NearestPartition, Partition, iterate
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights, measure
from xclust.kmeans._lloyd.problems import by_problem, nearest_other, neighboring_centers, numbered_through
from xclust.kmeans._start.splitting import Splits, are_wide, least_missed, try_splits, ward, while_it_pays

_IN = 2  # iterations after breathing in
_OUT = 5  # and after breathing out
_BRIEF = 2  # those before the first breath, if the budget allows no more than this many breaths
_TOLERANCE = 1e-4  # for all those iterations
_WIDE_LIST_LENGTH = 3  # for wide rows, whose lists are made anew for every few iterations, and so can be short
_SPARSE_CLUSTER = 256  # rows; in a smaller one, a text's rare terms hold it to the centre that it gave them to

_CENTERS_PER_MOVE = 6  # in the first breath
_LEAST_DEPTH = 4  # centres that the first breath moves
_SHRINK = 4  # of the depth, after a failure
_DEAR = 4  # times the loss of the last centre that would go if no neighbour were spared

_BUDGET = 12  # passes over all rows
_BREATH_PASSES = _IN + _OUT + 3  # over the sample, with those that choose the centres
_ROW_OVERHEAD = 32  # what a pass costs beyond its products, in centres
_DISTANCE_OVERHEAD = 16  # and in columns
_DENSE_CENTER = 48  # rows; the centres of sparse rows are dense, and updating them costs as much as so many dense rows
_LEAST_GAIN = 2e-3  # relative: a breath that gains less has failed
_AMPLE_GAIN = 0.02  # one that gains more is not charged to the budget
_HOPELESS = 16  # a merge's loss over a split's gain; it is 8 to 10 between the cells of an even line or plane
_WIDE_BREATHS = 5  # at least, for few clusters of wide rows, beside whose noise no group's gain looks ample


class Settled(NamedTuple):
    """Centres after a few iterations."""

    centers: Array
    residuals: Residuals
    lists: Shards | None = None  # the rows' `Shortlists`, if these are carried along in place of exact passes


def refine(sample: Rows, centers: Array, n_rows: int, least_budget: float, seed: int) -> Array:
    """Better centres for a sample of `n_rows` rows. Even on few rows it may spend `least_budget` multiplications."""
    k = centers.shape[0] // sample.n_problems
    if _first_depth(sample, k) < 1:
        return centers
    rng = np.random.default_rng(seed)
    budget = max(least_budget, _BUDGET * _pass_cost(sample, n_rows, k))
    n_breaths = int(max(budget / (_BREATH_PASSES * _pass_cost(sample, len(sample), k)), 1))
    if are_wide(sample, centers.shape[0]) and k <= _LEAST_DEPTH * _CENTERS_PER_MOVE:
        n_breaths = max(n_breaths, _WIDE_BREATHS)
    start = partial(settle, sample, centers, None, _OUT if n_breaths > _BRIEF else _BRIEF, rng)
    return breathe(sample, k, start, n_breaths, rng).centers


def _pass_cost(rows: Rows, n_rows: int, k: int) -> float:
    """Of an iteration on `n_rows` such rows, in multiplications."""
    unstored = rows.n_features - rows.row_entries
    return (k + _ROW_OVERHEAD) * (n_rows * (rows.row_entries + _DISTANCE_OVERHEAD) + _DENSE_CENTER * unstored)


def breathe(rows: Rows, k: int, start: Callable[[], Settled], n_breaths: int, rng: np.random.Generator) -> Settled:
    """Breathe until `n_breaths` have gained little, and less deeply after each that fails.

    The first state comes from a function, so that nothing holds on to its lists once there is a better one.
    """
    depth = _first_depth(rows, k)

    def breath(best: Settled) -> tuple[Settled, float | None]:
        nonlocal depth
        errors = best.residuals.errors
        if depth < 1 or not errors.any() or (moved := _in_and_out(rows, best, depth, rng)) is None:
            return best, None
        gain = np.max(1 - moved.residuals.errors[errors > 0] / errors[errors > 0])
        if gain < _LEAST_GAIN:
            depth = max(depth // _SHRINK, 1) if depth > 1 else 0
        return _better(rows, best, moved), gain

    return while_it_pays(breath, start(), _AMPLE_GAIN, n_breaths)


def _in_and_out(rows: Rows, state: Settled, depth: int, rng: np.random.Generator) -> Settled | None:
    """None if no breath could pay."""
    splits = try_splits(rows, state.centers, state.residuals, rng)
    if _are_all_needed(rows, state, splits):
        return None
    state = settle(rows, *breathe_in(rows, state, splits, depth), _IN, rng)
    del splits
    while depth:  # several turns, where the useless centres are all neighbours
        centers, lists = _breathe_out(rows, state, depth)
        depth -= (state.centers.shape[0] - centers.shape[0]) // rows.n_problems
        del state  # whose lists would otherwise stay in memory beside the new ones
        state = settle(rows, centers, lists, 1 if depth else _OUT, rng)
    return state


def settle(rows: Rows, centers: Array, lists: Shards | None, max_iter: int, rng: np.random.Generator) -> Settled:
    """By Hartigan's rule on the given lists, or on new ones where Lloyd's would stall; otherwise by Lloyd's."""
    k = centers.shape[0]
    stalls = are_wide(rows, k) or (rows.is_sparse and len(rows) < _SPARSE_CLUSTER * k)
    if lists is None and not stalls:
        return settled(iterate(NearestPartition.of(rows, Centers(centers), _TOLERANCE), max_iter)[0])
    first = list_nearest(rows, Centers(centers), _WIDE_LIST_LENGTH) if lists is None else lists
    partition, _ = iterate(HartiganPartition.of(rows, centers, first, _TOLERANCE, rng), max_iter)
    return settled(partition)._replace(lists=None if lists is None else partition.lists)


def settled(partition: Partition) -> Settled:
    """The clusters' means. Their rows keep their labels, since another pass would tell a breath little more."""
    means = partition.update().centers
    return Settled(means, measure(partition.rows, Centers(means), partition.labels()))


def _first_depth(rows: Rows, k: int) -> int:
    return min(k // 2, max(_LEAST_DEPTH, k // _CENTERS_PER_MOVE), rows.weights.n_positive // rows.n_problems - k)


def _are_all_needed(rows: Rows, state: Settled, splits: Splits) -> bool:
    """Whether the clusters stand so far apart that no split could nearly make up for merging two of them."""
    xp = rows.xp
    losses = _merging_losses(rows, state, neighboring_centers(rows, state.centers))
    least_losses = xp.min(by_problem(losses, rows.n_problems), axis=1)
    return bool(xp.all(least_losses > _HOPELESS * xp.max(by_problem(splits.gains, rows.n_problems), axis=1)))


def breathe_in(rows: Rows, state: Settled, splits: Splits, depth: int) -> tuple[Array, Shards | None]:
    """The centres and lists after each problem's `depth` best splits. The new centres follow the old."""
    xp = rows.xp
    gains = to_host(splits.gains).reshape(rows.n_problems, -1)
    k = gains.shape[1]
    chosen = numbered_through(np.argsort(-gains, axis=1, kind="stable")[:, :depth], k)
    index = from_host(chosen, state.centers)
    old = put(xp.asarray(state.centers, copy=True), index, take(splits.stay, index))
    both = xp.concat([by_problem(old, rows.n_problems), by_problem(take(splits.leave, index), rows.n_problems)], axis=1)
    centers = xp.reshape(both, (-1, rows.n_features))
    successors = np.tile(np.arange(gains.size)[:, None], 2)
    successors[chosen, 1] = k + np.arange(len(chosen))
    return centers, _carried(rows, state, centers, successors)


def _breathe_out(rows: Rows, state: Settled, depth: int) -> tuple[Array, Shards | None]:
    """The centres and lists less up to `depth` centres of each problem: those missed least, unless they are dear."""
    neighbors = neighboring_centers(rows, state.centers)
    losses = to_host(_losses(rows, state, neighbors)).reshape(rows.n_problems, -1)
    neighbors = to_host(neighbors)
    own_neighbors = neighbors.reshape(losses.shape) % losses.shape[1]
    dropped = np.array([least_missed(*problem, depth) for problem in zip(losses, own_neighbors, strict=True)])
    bars = _DEAR * np.abs(np.sort(losses, axis=1)[:, depth - 1 : depth])
    n_cheap = (np.take_along_axis(losses, dropped, axis=1) <= bars).sum(axis=1).min()
    return _drop(rows, state, dropped[:, : max(n_cheap, 1)], neighbors)


def _drop(rows: Rows, state: Settled, dropped: np.ndarray, neighbors: np.ndarray) -> tuple[Array, Shards | None]:
    """The centres and lists without those dropped, whose numbers go to the last centres that stay."""
    size = len(neighbors) // rows.n_problems
    k = size - dropped.shape[1]
    kept = np.tile(np.arange(k), (rows.n_problems, 1))
    for its_kept, its_dropped in zip(kept, dropped, strict=True):
        its_kept[its_dropped[its_dropped < k]] = sorted(set(range(k, size)).difference(its_dropped.tolist()))
    index = numbered_through(kept, size)
    centers = take(state.centers, from_host(index, state.centers))
    numbers = np.full(len(neighbors), -1)
    numbers[index] = np.arange(len(index))
    successors = np.where(numbers < 0, np.maximum(numbers[neighbors], 0), numbers)
    return centers, _carried(rows, state, centers, successors[:, None])


def _losses(rows: Rows, state: Settled, neighbors: Array) -> Array:
    """By how much the error would rise without each centre. Among many columns the centre that takes over moves far."""
    if state.lists is None and are_wide(rows, state.centers.shape[0]):
        return _merging_losses(rows, state, neighbors)
    labels, squares, _ = state.residuals
    arguments = rows.weights.values, state.centers, labels, squares, state.lists, rows.n_problems
    return rows.blocks.reduce(_losses_to_seconds, *arguments)


def _merging_losses(rows: Rows, state: Settled, neighbors: Array) -> Array:
    """If each cluster joined its neighbour whole, and their centre followed."""
    weights = cluster_weights(rows, state.residuals.labels, state.centers.shape[0])
    return ward(state.centers, weights, take(state.centers, neighbors), take(weights, neighbors))


def _losses_to_seconds(
    block: Block, weights: Array | None, centers: Array, labels: Array, squares: Array, lists: Array, n_problems: int
) -> Array:
    """If each cluster's rows went to their second nearest centres, and those stayed put."""
    if lists is None:
        seconds = nearest_other(block, Centers(centers), n_problems, labels)
    else:
        seconds = second_nearest(block, lists, centers)
    losses = weigh(block.engine.squared_residuals(block, centers, seconds) - squares, weights)
    return reduce_by_label(losses, labels, centers.shape[0])


def _carried(rows: Rows, state: Settled, centers: Array, successors: np.ndarray) -> Shards | None:
    return None if state.lists is None else carry_lists(rows, state.lists, centers, from_host(successors, centers))


def _better(rows: Rows, old: Settled, new: Settled) -> Settled:
    """For each problem, the centres with the lower error."""
    is_better = new.residuals.errors < old.residuals.errors
    if is_better.all() or not is_better.any():
        return new if is_better.all() else old
    is_new = from_host(np.repeat(is_better, old.centers.shape[0] // rows.n_problems), old.centers)
    centers = rows.xp.where(is_new[:, None], new.centers, old.centers)
    return Settled(centers, measure(rows, Centers(centers)))
