"""Where the centres start. Each step serves all problems of a batch at once, so more of them add no steps."""

import math

import numpy as np

from xclust._arrays.libraries import Array, from_host, to_host
from xclust._arrays.ops import at_least, flat, full, reduce_by_label, take
from xclust._arrays.tiles import tile_bytes
from xclust._data.rows import Rows
from xclust._data.sampling import draw
from xclust._data.weights import weigh
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.objective import measure
from xclust.kmeans._lloyd.problems import by_problem, numbered_through
from xclust.kmeans._lloyd.top_rows import top_rows

_PAIR_BYTES = 8  # so that the pairs of one round's centres fill a few tiles at most


def random_rows(rows: Rows, k: int, rng: np.random.Generator) -> Array:
    """Distinct rows, drawn in proportion to their weights: the first to arrive in a race of exponential clocks."""
    return top_rows(rows, rows.norms.map(race_speeds, rows.weights.values, rows.layout.starts, seed_of(rng)), k).values


def seed_of(rng: np.random.Generator) -> int:
    """For a function that is mapped over shards, and so cannot share the generator."""
    return int(rng.integers(2**63))


def race_speeds(like: Array, weights: Array | None, start: int, seed: int) -> Array:
    """Random keys for the rows from `start` on. A row's odds of having the largest follow its weight."""
    uniforms = np.random.Generator(np.random.PCG64(seed).advance(start)).random(like.shape[0])
    return weigh(from_host(-1 / np.log1p(-uniforms - 2.0**-54), like), weights)


def kmeans_plus_plus(sample: Rows, k: int, trials: int, seed: int) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007) in rounds, each of which adds many centres.

    Every new centre is the best of `trials` rows drawn in proportion to their squared distance from those so far.
    """
    xp = sample.xp
    block, weights = sample.only()
    rng = np.random.default_rng(seed)
    weights = by_problem(full(len(block), 1, block.norms) if weights is None else weights, sample.n_problems)
    weights = weights / xp.sum(weights, axis=1, keepdims=True)
    closest = full(len(block), math.inf, weights)  # each row's squared distance to the nearest centre so far
    most = max(16, math.isqrt(tile_bytes(weights) // (_PAIR_BYTES * sample.n_problems)))

    winners = _draw_rows(weights, 1, rng)
    chosen = [[row] for row in winners[:, 0].tolist()]
    while (count := min(map(len, chosen))) < k:
        closest = xp.minimum(closest, measure(sample, _centers_at(block, winners)).squares.only())
        errors = weights * by_problem(closest, sample.n_problems)
        totals = xp.sum(errors, axis=1, keepdims=True)
        odds = xp.where(totals > 0, errors / totals, weights)  # by weight, once every row is a centre
        # Small rounds at first, when one centre changes much, and at last, when few groups are left to find.
        size = max(1, min(count // 2, (k - count) // 2, most))
        candidates = _draw_rows(odds, size * trials, rng)
        best = _gains(sample, candidates, closest).reshape(-1, size, trials).argmax(axis=2, keepdims=True)
        winners = np.take_along_axis(candidates.reshape(-1, size, trials), best, axis=2)[..., 0]
        is_kept = ~_is_covered(block, winners, closest)
        for rows, new, is_new in zip(chosen, winners, is_kept, strict=True):
            rows.extend(new[is_new].tolist())
        winners = np.where(is_kept, winners, winners[:, :1])[:, is_kept.any(axis=0)]
    return _centers_at(block, np.array([rows[:k] for rows in chosen])).values


def _draw_rows(odds: Array, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many rows of each problem. Its odds add up to 1, so the problems take equal stretches of one line."""
    n_problems, n_rows = odds.shape
    problems = np.arange(n_problems)[:, None]
    points = (problems + rng.random((n_problems, count))) / n_problems
    drawn = to_host(draw(flat(odds), points.ravel())).reshape(n_problems, count)
    return np.clip(drawn, n_rows * problems, n_rows * (problems + 1) - 1)  # against rounding at the ends


def _centers_at(block: Block, index: np.ndarray) -> Centers:
    return Centers(block.read(from_host(index.ravel(), block.norms), block.xp.float64))


def _gains(sample: Rows, candidates: np.ndarray, closest: Array) -> np.ndarray:
    """By how much each candidate would lower the error of the rows to which it is the nearest candidate."""
    block, weights = sample.only()
    labels, squares, _ = measure(sample, _centers_at(block, candidates))
    savings = weigh(at_least(closest - squares.only(), 0.0), weights)
    return to_host(reduce_by_label(savings, labels.only(), candidates.size))


def _is_covered(block: Block, winners: np.ndarray, closest: Array) -> np.ndarray:
    """Whether an earlier winner of the same round would halve each one's squared distance."""
    n_problems, size = winners.shape
    is_covered = np.zeros(winners.size, bool)
    if size > 1:
        later, earlier = (numbered_through(np.tile(end, (n_problems, 1)), size) for end in np.tril_indices(size, -1))
        rows = from_host(winners.ravel()[later], closest)
        points = _centers_at(block, winners).values
        squares = block.engine.squared_residuals(block.subset(rows), points, from_host(earlier, closest))
        is_covered[later[to_host(2 * squares < take(closest, rows))]] = True
    return is_covered.reshape(winners.shape)
