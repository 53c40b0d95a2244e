"""From a start that knows nothing of the limits on sizes to one that suits them."""

from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import from_host, to_host
from xclust._arrays.ops import put, take
from xclust._data.rows import Rows
from xclust._engines.interface import Centers
from xclust.kmeans._lloyd.loop import iterate
from xclust.kmeans._lloyd.objective import cluster_weights, measure
from xclust.kmeans._lloyd.problems import neighboring_centers
from xclust.kmeans._start.refinement import Settled, settled
from xclust.kmeans._start.sampling import SampleSize, sample
from xclust.kmeans._start.splitting import Splits, least_missed, try_splits, ward, while_it_pays
from xclust.kmeans._variants.balanced_partition import BalancedPartition
from xclust.kmeans._variants.transport import Limits

_SHRINK = 4  # rows for each one in the next smaller sample
_SAMPLE = SampleSize(per_cluster=64, least=8192, least_per_cluster=16)  # the largest; none has under 16 a cluster
_FEW_ROWS = 1024  # on fewer, an iteration costs little less
_SAMPLE_STEPS = 3  # iterations on each sample
_STEPS = 8  # and after a move

_PINNED = 1 / 2  # if the least sizes hold this share of the rows, the centres must gather wherever the rows do
_LEAST_GAIN = 2e-3  # of the error: a move that promises or gains less has failed
_MOST_FAILURES = 8
_FAILED_ROWS = 30_000  # summed over the failures: large fits end after fewer
_CENTERS_PER_MOVE = 6  # at least, in one breath
_CLEAR_GAIN = 2  # a split's gain over a merge's loss, from which it shares a breath with others
_PRICE_CHANGE = 2  # roughly the factor by which a centre more lowers the prices around it, and one fewer raises them


def match_limits(rows: Rows, centers: Centers, limits: Limits) -> Centers:
    """The centres in such an order that those with more rows have the higher limits."""
    wanted = limits.least + limits.most
    if not np.ptp(wanted):
        return centers
    sizes = to_host(cluster_weights(rows, measure(rows, centers).labels, len(centers)))
    order = np.empty(len(centers), np.int64)
    order[np.argsort(wanted, kind="stable")] = np.argsort(sizes, kind="stable")
    return Centers(take(centers.values, from_host(order, centers.values)))


def rehearse(rows: Rows, centers: Centers, limits: Limits, *, may_move: bool) -> tuple[Centers, np.ndarray]:
    """Centres and prices from ever larger samples, since the first iterations move most rows and cost most."""
    k = len(centers)
    size = min(len(rows) // _SHRINK, _SAMPLE.of(rows, k))
    if size < max(_SAMPLE.least_per_cluster * k, _FEW_ROWS):
        return centers, np.zeros(k)
    drawn = sample(rows, size, np.random.default_rng(size), favor_far=False)
    [found] = drawn.collect(_rehearse_on, centers, limits.scaled(size, len(rows)), may_move)
    return found


def _rehearse_on(drawn: Rows, centers: Centers, limits: Limits, may_move: bool) -> tuple[Centers, np.ndarray]:
    rows = drawn.weighted(None)  # an even sample's weights are all the same
    centers, prices = rehearse(rows, centers, limits, may_move=may_move)
    partition = BalancedPartition.of(rows, centers, 0.0, limits, prices)
    if not may_move:
        return centers, partition.prices
    partition, _ = iterate(partition, _SAMPLE_STEPS)
    # An even sample misses small groups, so it moves only the centres that a limit binds.
    is_bound = from_host((partition.prices != 0) | are_pinned(limits, len(rows)), centers.values)
    return Centers(rows.xp.where(is_bound[:, None], partition.update().centers, centers.values)), partition.prices


def are_pinned(limits: Limits, n_rows: int) -> bool:
    return bool(limits.least.sum() >= _PINNED * n_rows)


class _Trial(NamedTuple):
    partition: BalancedPartition
    outcome: Settled

    @classmethod
    def of(cls, partition: BalancedPartition) -> "_Trial":
        partition, _ = iterate(partition, _STEPS)
        return cls(partition, settled(partition))


def relocate(partition: BalancedPartition, rng: np.random.Generator) -> BalancedPartition:
    """Breathe under the limits, whose prices add to what a move gains or loses.

    A crowded region draws in whichever centres lie nearest, although others may be missed less.
    """
    rows = partition.rows
    if not partition.prices.any() or are_pinned(partition.limits, len(rows)):
        return partition
    n_splits = np.zeros(len(partition.prices))
    n_drops = np.zeros(len(partition.prices))

    def breath(best: _Trial) -> tuple[_Trial, float | None]:
        means, residuals, _ = best.outcome
        splits = try_splits(rows, means, residuals, rng)
        least_gain = _LEAST_GAIN * residuals.error
        split, dropped = _choose_moves(best.partition, to_host(splits.gains), n_splits, n_drops, least_gain)
        if not len(split) or not residuals.error:
            return best, None
        n_splits[split] += 1
        n_drops[dropped] += 1
        moved = _Trial.of(_move(best.partition, splits, split, dropped))
        gain = 1 - moved.outcome.residuals.error / residuals.error
        return moved if gain > 0 else best, gain

    patience = min(_FAILED_ROWS // len(rows) + 1, _MOST_FAILURES)
    return while_it_pays(breath, _Trial.of(partition), _LEAST_GAIN, patience).partition


def _choose_moves(
    partition: BalancedPartition, split_gains: np.ndarray, n_splits: np.ndarray, n_drops: np.ndarray, least_gain: float
) -> tuple[np.ndarray, np.ndarray]:
    """The clusters to split, and those to drop. Each earlier try halves a cluster's promise, so that others get one."""
    means = partition.update().centers
    weights = partition.sums[:, -1]
    nearest = neighboring_centers(partition.rows, means)
    neighbors = to_host(nearest)
    merge_losses = to_host(ward(means, weights, take(means, nearest), take(weights, nearest)))
    sizes = partition.outcome.allocation.sizes
    prices = partition.prices
    gains = (split_gains + prices * sizes / _PRICE_CHANGE) / 2**n_splits
    losses = (merge_losses + _PRICE_CHANGE * np.maximum(prices[neighbors], 0) * sizes) * 2**n_drops

    split = np.argsort(-gains)[: max(len(gains) // _CENTERS_PER_MOVE, 1)]
    losses[split] = np.inf
    dropped = least_missed(losses, neighbors, len(split))
    dropped = dropped[losses[dropped] < np.inf]
    count = max(np.count_nonzero(gains[split[: len(dropped)]] > _CLEAR_GAIN * losses[dropped]), 1)
    if not len(dropped) or gains[split[:count]].sum() <= least_gain:
        count = 0
    return split[:count], dropped[:count]


def _move(partition: BalancedPartition, splits: Splits, split: np.ndarray, dropped: np.ndarray) -> BalancedPartition:
    """The second half of each split cluster takes the number of a dropped one."""
    rows = partition.rows
    index = from_host(split, partition.centers)
    centers = put(rows.xp.asarray(partition.update().centers, copy=True), index, take(splits.stay, index))
    centers = put(centers, from_host(dropped, centers), take(splits.leave, index))
    prices = partition.prices.copy()
    prices[dropped] = prices[split]
    return BalancedPartition.of(rows, Centers(centers), partition.tol, partition.limits, prices)
