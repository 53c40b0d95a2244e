"""Breathing (Fritzke, arXiv 2006.15666): add centres where they gain most, then drop those missed least.

Lloyd's iterations cannot carry a centre from a crowded region to a starved one. A breath does.
"""

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import put, reduce_by_label, take
from xclust._data.rows import Rows
from xclust._data.weights import weigh
from xclust._engines.interface import Centers
from xclust._runtime.progress import steps
from xclust.kmeans._lloyd.loop import lloyd
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights, measure
from xclust.kmeans._start.splitting import Splits, least_missed, try_splits, ward

# Lloyd's iterations after each half of a breath.
_IN = 2
_OUT = 5
_BRIEF = 2  # those before the first breath, if the budget allows no more than this many breaths
_TOLERANCE = 1e-4  # for all those iterations
# The first breath moves one centre in six, or four; a failure quarters that.
_CENTERS_PER_MOVE = 6
_LEAST_DEPTH = 4
_SHRINK = 4

_BUDGET = 12  # passes over all rows
_BREATH_PASSES = _IN + _OUT + 3  # over the sample, with those that choose the centres
# What a pass costs beyond its products, in centres and in columns.
_ROW_OVERHEAD = 32
_DISTANCE_OVERHEAD = 16
_LEAST_GAIN = 2e-3  # relative: a breath that gains less has failed
_AMPLE_GAIN = 0.02  # one that gains more is not charged to the budget
_HOPELESS = 16  # a merge's loss over a split's gain; it is 8 to 10 between the cells of an even line or plane
_MOST_BREATHS = 40


def refine(sample: Rows, centers: Array, n_rows: int, least_budget: float, seed: int) -> Array:
    """Better centres for a sample of `n_rows` rows. Even on few rows it may spend `least_budget` multiplications."""
    k = centers.shape[0]
    rng = np.random.default_rng(seed)
    row_cost = (k + _ROW_OVERHEAD) * (sample.n_features + _DISTANCE_OVERHEAD)
    budget = max(least_budget, _BUDGET * n_rows * row_cost)
    n_breaths = int(max(budget / (len(sample) * row_cost * _BREATH_PASSES), 1))
    depth = min(k // 2, max(_LEAST_DEPTH, k // _CENTERS_PER_MOVE), sample.weights.n_positive - k)
    if depth < 1:
        return centers

    begin = steps(1 + _MOST_BREATHS)
    begin(0)
    centers, residuals = _settle(sample, centers, _OUT if n_breaths > _BRIEF else _BRIEF)
    for breath in range(1, 1 + _MOST_BREATHS):
        error = residuals.error
        if not (n_breaths and depth and error):
            break
        begin(breath)
        splits = try_splits(sample, centers, residuals.labels.only(), residuals.squares.only(), rng)
        if _are_all_needed(sample, centers, residuals, splits):
            break
        more = _settle(sample, _breathe_in(centers, splits, depth), _IN)
        moved, after = _settle(sample, _breathe_out(sample, *more, depth), _OUT)
        if after.error > error * (1 - _AMPLE_GAIN):
            n_breaths -= 1
        if after.error > error * (1 - _LEAST_GAIN):
            depth = max(depth // _SHRINK, 1) if depth > 1 else 0
        if after.error < error:
            centers = moved
            residuals = after
    return centers


def _settle(sample: Rows, centers: Array, max_iter: int) -> tuple[Array, Residuals]:
    run = lloyd(sample, Centers(centers), max_iter, _TOLERANCE)
    return run.centers, measure(sample, Centers(run.centers), run.labels)


def _are_all_needed(sample: Rows, centers: Array, residuals: Residuals, splits: Splits) -> bool:
    """Whether the clusters stand so far apart that no split could nearly make up for merging two of them."""
    neighbors = sample.engine.nearest_neighbors(centers)
    weights = cluster_weights(sample, residuals.labels, centers.shape[0])
    losses = ward(centers, weights, take(centers, neighbors), take(weights, neighbors))
    return bool(sample.xp.min(losses) > _HOPELESS * sample.xp.max(splits.gains))


def _breathe_in(centers: Array, splits: Splits, depth: int) -> Array:
    """Make the `depth` splits that gain most."""
    xp = namespace(centers)
    best = xp.argsort(-splits.gains)[:depth]
    return xp.concat([put(xp.asarray(centers, copy=True), best, take(splits.stay, best)), take(splits.leave, best)])


def _breathe_out(sample: Rows, centers: Array, residuals: Residuals, depth: int) -> Array:
    """Drop the `depth` centres whose rows would lose least by going to their second nearest."""
    (block, weights) = sample.only()
    engine = sample.engine
    k = centers.shape[0]
    labels = residuals.labels.only()
    seconds = engine.nearest(block, Centers(centers), exclude=labels).labels
    losses = weigh(engine.squared_residuals(block, centers, seconds) - residuals.squares.only(), weights)
    dropped = least_missed(
        to_host(reduce_by_label(losses, labels, k)), to_host(engine.nearest_neighbors(centers)), depth
    )
    return take(centers, from_host(np.delete(np.arange(k), dropped), centers))
