"""Where the centres start."""

import math

import numpy as np

from xclust._backend.arrays import Array, from_host, namespace
from xclust._backend.distances import squared_distances
from xclust._backend.ops import arange, cast, full, matmul, nonzero, take, wide
from xclust._backend.tiles import join, map_rows, map_tiles, row_tiles
from xclust.kmeans._problem import Problem, weigh
from xclust.kmeans._sampling import Sample, draw


def random_rows(problem: Problem, k: int, rng: np.random.Generator) -> Array:
    """Distinct rows, drawn in proportion to their weights: the first to arrive in a race of exponential clocks."""
    seed, layout = int(rng.integers(2**63)), problem.rows.layout

    def speeds(anchor: Array, weights: Array | None, start: int) -> Array:
        uniforms = np.random.Generator(np.random.PCG64(seed).advance(start)).random(anchor.shape[0])
        return weigh(from_host(-1 / np.log1p(-uniforms - 2.0**-54), anchor), weights)

    return problem.top_rows(layout.anchors.map(speeds, problem.weights, layout.starts), k).values


def kmeans_plus_plus(sample: Sample, k: int, trials: int, seed: int) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007) in O(log k) rounds, each of which adds several centres.

    Every new centre is the best of `trials` rows drawn in proportion to their squared distance from the centres so far.
    """
    block, xp, rng = sample.block, sample.block.xp, np.random.default_rng(seed)
    weights = full(len(block), 1, block.norms) if sample.weights is None else sample.weights / xp.max(sample.weights)
    rows = map_rows(block.read, len(block), 8 * block.n_features, weights)
    chosen = [draw(weights, rng.random(1))]
    closest, count = _closest(rows, chosen[0], full(len(block), math.inf, rows)), 1
    while count < k:
        masses = weights * wide(closest)
        if not float(xp.sum(masses)) > 0:  # every row is a centre already
            chosen.append(draw(weights, rng.random(k - count)))
            break
        # Small rounds at first, when one centre changes much, and at last, when few groups are left to find.
        size = max(1, min(count // 3, (k - count) // 3))
        candidates = draw(masses, rng.random(size * trials))
        errors = xp.reshape(_errors_with(rows, candidates, closest, weights), (size, trials))
        winners = take(candidates, xp.argmin(errors, axis=1) + trials * arange(size, errors))
        chosen.append(_thinned(rows, winners, closest, rng) if size > 1 else winners)
        closest, count = _closest(rows, chosen[-1], closest), count + chosen[-1].shape[0]
    return block.read(join(chosen), xp.float64)


def _tile_cost(rows: Array, index: Array) -> int:
    return 8 * index.shape[0] + 2 * rows.shape[1]


def _closest(rows: Array, index: Array, closest: Array) -> Array:
    """Each row's squared distance to the nearest centre, once the rows at `index` are centres too."""
    xp, centers = namespace(rows), take(rows, index)

    def update(tile: slice) -> Array:
        return xp.minimum(closest[tile], xp.min(squared_distances(centers, rows[tile, :]), axis=0))

    return map_rows(update, rows.shape[0], _tile_cost(rows, index), rows)


def _errors_with(rows: Array, index: Array, closest: Array, weights: Array) -> Array:
    """The error that would remain if each of the rows at `index` alone became a centre."""
    xp, centers = namespace(rows), take(rows, index)

    def partial_errors(tile: slice) -> Array:
        table = xp.minimum(squared_distances(centers, rows[tile, :]), closest[tile])
        return wide(matmul(table, cast(weights[tile], table.dtype)))

    return sum(map_tiles(partial_errors, row_tiles(rows.shape[0], _tile_cost(rows, index), rows), rows))


def _thinned(rows: Array, winners: Array, closest: Array, rng: np.random.Generator) -> Array:
    """Drop each winner with the probability by which the earlier ones of its round have made it needless."""
    xp, points, order = namespace(rows), take(rows, winners), arange(winners.shape[0], rows)
    bars = take(closest, winners) * cast(from_host(rng.random(winners.shape[0]), rows), rows.dtype)

    def is_needed(tile: slice) -> Array:
        covered = squared_distances(points[tile, :], points) <= bars[tile][:, None]
        return ~xp.any(covered & (order < order[tile][:, None]), axis=1)

    return take(winners, nonzero(map_rows(is_needed, winners.shape[0], 8 * winners.shape[0], rows)))
