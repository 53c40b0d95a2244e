"""Where the centres start. Each step serves all problems of a batch at once, so more of them add no steps."""

import math

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import at_least, cast, flat, full, reduce_by_label, take
from xclust._arrays.tiles import tile_bytes
from xclust._data.rows import Rows
from xclust._data.sampling import draw
from xclust._data.weights import weigh
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.problems import by_problem, nearest_labels
from xclust.kmeans._lloyd.top_rows import top_rows

_PAIR_BYTES = 8  # so that the pairs of one round's centres fill a few tiles at most
_LEAST_ROUND = 16  # centres that a round may add, however little memory there is
_LEAST_SQUARE = 1e-280  # added to all, so that rows are drawn by weight once every one is a centre
_EDGE = 1e-6  # of a problem's stretch of the line, within which rounding could draw a row of the next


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
    n_problems = sample.n_problems
    block, weights = sample.only()
    rng = np.random.default_rng(seed)
    weights = by_problem(full(len(block), 1, block.norms) if weights is None else weights, n_problems)
    weights = weights / xp.max(weights, axis=1, keepdims=True)
    closest = full(len(block), math.inf, weights)  # each row's squared distance to the nearest centre so far
    most = max(_LEAST_ROUND, math.isqrt(tile_bytes(weights) // (_PAIR_BYTES * n_problems)))

    latest = _draw_rows(weights, 1, rng)
    chosen = [[row] for row in to_host(latest).tolist()]
    while (count := min(map(len, chosen))) < k:
        closest = xp.minimum(closest, _nearest_among(block, latest, n_problems)[1])
        odds = weights * by_problem(closest + _LEAST_SQUARE, n_problems)
        # Small rounds at first, when one centre changes much, and at last, when few groups are left to find.
        size = max(1, min(count // 2, (k - count) // 2, most))
        candidates = _draw_rows(odds, size * trials, rng)
        best = xp.argmax(xp.reshape(_gains(sample, candidates, closest), (-1, trials)), axis=1)
        best += from_host(np.arange(0, candidates.shape[0], trials), best)
        winners, is_kept = _thin(block, take(candidates, best), closest, size)
        for rows, new, is_new in zip(chosen, winners, is_kept, strict=True):
            rows.extend(new[is_new].tolist())
        latest = from_host(np.where(is_kept, winners, winners[:, :1])[:, is_kept.any(axis=0)].ravel(), closest)
    return block.read(from_host(np.ravel([rows[:k] for rows in chosen]), closest), xp.float64)


def _draw_rows(odds: Array, count: int, rng: np.random.Generator) -> Array:
    """So many rows of each problem. The problems take equal stretches of one line."""
    n_problems = odds.shape[0]
    if n_problems > 1:
        odds = odds / namespace(odds).sum(odds, axis=1, keepdims=True)
    points = np.clip(rng.random((n_problems, count)), _EDGE, 1 - _EDGE) + np.arange(n_problems)[:, None]
    return draw(flat(odds), points.ravel() / n_problems)


def _nearest_among(block: Block, index: Array, n_problems: int) -> tuple[Array, Array]:
    """For each row the nearest of its problem's rows at `index`, and the squared distance."""
    points = block.read(index, block.xp.float64)
    is_lone = index.shape[0] == 1
    labels = full(len(block), 0, index) if is_lone else nearest_labels(block, Centers(points), n_problems)
    return labels, block.engine.squared_residuals(block, points, labels)


def _gains(sample: Rows, candidates: Array, closest: Array) -> Array:
    """By how much each candidate would lower the error of the rows to which it is the nearest candidate."""
    block, weights = sample.only()
    labels, squares = _nearest_among(block, candidates, sample.n_problems)
    return reduce_by_label(weigh(at_least(closest - squares, 0.0), weights), labels, candidates.shape[0])


def _thin(block: Block, winners: Array, closest: Array, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's winners on the host, and which to keep: not those whose squared distance an earlier one halves."""
    xp = block.xp
    is_kept = np.ones(winners.shape[0], bool)
    if size > 1:
        later, earlier = np.nonzero(np.tile(np.tri(size, k=-1, dtype=bool), (len(is_kept) // size, 1)))
        rows = take(winners, from_host(later, winners))
        labels = from_host(earlier + later // size * size, winners)
        squares = block.engine.squared_residuals(block.subset(rows), block.read(winners, xp.float64), labels)
        winners = to_host(xp.concat([winners, cast(2 * squares < take(closest, rows), xp.int64)]))  # in one wait
        is_kept[later[winners[len(is_kept) :] > 0]] = False
    return to_host(winners)[: len(is_kept)].reshape(-1, size), is_kept.reshape(-1, size)
