"""Where the centres start."""

import math

import numpy as np

from xclust._arrays.distances import paired_squares
from xclust._arrays.libraries import Array, from_host
from xclust._arrays.ops import arange, as_float64, count_labels, full, nonzero, take
from xclust._arrays.tiles import join, tile_bytes
from xclust._data.rows import Rows
from xclust._data.sampling import draw
from xclust._data.weights import weigh
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.top_rows import top_rows


def random_rows(rows: Rows, k: int, rng: np.random.Generator) -> Array:
    """Distinct rows, drawn in proportion to their weights: the first to arrive in a race of exponential clocks."""
    seed = int(rng.integers(2**63))

    def speeds(norms: Array, weights: Array | None, start: int) -> Array:
        uniforms = np.random.Generator(np.random.PCG64(seed).advance(start)).random(norms.shape[0])
        return weigh(from_host(-1 / np.log1p(-uniforms - 2.0**-54), norms), weights)

    return top_rows(rows, rows.norms.map(speeds, rows.weights.values, rows.layout.starts), k).values


def kmeans_plus_plus(sample: Rows, k: int, trials: int, seed: int) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007) in rounds, each of which adds many centres.

    Every new centre is the best of `trials` rows drawn in proportion to their squared distance from those so far.
    """
    (block, weights) = sample.only()
    xp = sample.xp
    rng = np.random.default_rng(seed)
    weights = full(len(block), 1, block.norms) if weights is None else weights / xp.max(weights)
    closest = full(len(block), math.inf, weights)  # each row's squared distance to the nearest centre so far
    most = max(16, tile_bytes(weights) // (512 * trials))  # more candidates would leave a tile too few rows
    chosen = [draw(weights, rng.random(1))]
    count = 1
    while count < k:
        closest = xp.minimum(closest, _least_squares(block, chosen[-1]))
        masses = weights * closest
        if not float(xp.sum(masses)) > 0:  # every row is a centre already
            chosen.append(draw(weights, rng.random(k - count)))
            break
        # Small rounds at first, when one centre changes much, and at last, when few groups are left to find.
        size = max(1, min(count // 2, (k - count) // 2, most))
        candidates = draw(masses, rng.random(size * trials))
        errors = block.engine.sum_capped_squares(block, block.read(candidates, xp.float64), closest, weights)
        winners = take(
            candidates, xp.argmin(xp.reshape(errors, (size, trials)), axis=1) + trials * arange(size, errors)
        )
        chosen.append(_thinned(block, winners, closest) if size > 1 else winners)
        count += chosen[-1].shape[0]
    return block.read(join(chosen), xp.float64)


def _least_squares(block: Block, index: Array) -> Array:
    """Each row's squared distance to the nearest of the rows at `index`."""
    engine = block.engine
    points = block.read(index, block.xp.float64)
    is_lone = index.shape[0] == 1
    labels = full(len(block), 0, index) if is_lone else engine.nearest(block, Centers(points)).labels
    return engine.squared_residuals(block, points, labels)


def _thinned(block: Block, winners: Array, closest: Array) -> Array:
    """The winners, less those whose squared distance an earlier one of the same round has halved."""
    size = winners.shape[0]
    points = block.read(winners, block.xp.float64)
    bars = take(closest, winners) / 2
    order = arange(size, winners)
    floors = block.engine.square_floors(block.subset(winners), slice(0, size), points)
    cells = nonzero((as_float64(floors) <= bars) & (order[:, None] < order))
    earlier = cells // size
    later = cells % size
    covered = take(later, nonzero(paired_squares(points, earlier, points, later) <= take(bars, later)))
    return take(winners, nonzero(count_labels(covered, size) == 0))
