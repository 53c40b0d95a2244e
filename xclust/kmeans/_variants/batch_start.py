"""The centres from which a batch starts. Each step serves all problems at once, so more of them add no steps."""

import math
from itertools import product

import numpy as np

from xclust._arrays.distances import squared_distances
from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import arange, as_float64, cast, flat, full, matmul, put_cells, reduce_by_label, take
from xclust._arrays.tiles import join, map_tiles, row_tiles
from xclust._data.sampling import draw, sample_by, takes_all
from xclust._data.shards import Local
from xclust._data.weights import weigh
from xclust._engines.interface import Centers
from xclust.kmeans._lloyd.loop import iterate
from xclust.kmeans._lloyd.objective import cluster_weights
from xclust.kmeans._start.splitting import least_missed, try_splits
from xclust.kmeans._variants.batch import Batch, merge
from xclust.kmeans._variants.batch_partition import BatchPartition

# In a problem's sample: for each cluster, and at least.
_SEEDING_ROWS = 16
_LEAST_SEEDING_ROWS = 4096
# Where a refinement follows: a sample so many times smaller, and so few candidates.
_QUICK_SHARE = 2
_QUICK_TRIALS = 3
_REFINING_ROWS = 16
_LEAST_REFINING_ROWS = 2048
# A deep breath, and a shallow one for what that left.
_CENTERS_PER_MOVE = (6, 24)
_LEAST_DEPTHS = (4, 1)
_ITERATIONS = 2  # of Lloyd's, before and after each half of a breath


def random_rows(batch: Batch, k: int, rng: np.random.Generator) -> Array:
    """Distinct rows of each problem, drawn in proportion to their weights by a race of exponential clocks."""
    times = rng.standard_exponential((batch.n_problems, batch.n_rows), np.float32)
    if batch.weights is not None:
        times = times / to_host(batch.masses())
    index = np.argpartition(times, k - 1, axis=1)[:, :k] + batch.n_rows * np.arange(batch.n_problems)[:, None]
    return batch.block.read(from_host(index.ravel(), batch.block.data), batch.rows.xp.float64)


def kmeans_plus_plus(batch: Batch, k: int, rng: np.random.Generator, *, quick: bool) -> Array:
    """Greedy k-means++ on a sample of each problem, in rounds that each add several centres."""
    size = max(_SEEDING_ROWS * k, _LEAST_SEEDING_ROWS)
    trials = 2 + int(math.log(k))
    if quick:
        size = size // _QUICK_SHARE
        trials = min(trials, _QUICK_TRIALS)
    sample = _sample(batch, size, rng, batch.block.norms)
    xp = sample.rows.xp
    block = sample.block
    weights = _shares(sample.masses())
    n_problems = sample.n_problems
    problems = arange(sample.n_problems, weights)[:, None]
    # Tables are in units of each problem's longest row, so that a tiny problem does not underflow beside a huge one.
    units = xp.max(sample.split(block.norms), axis=1, keepdims=True)
    units = xp.where(units > 0, units, 1.0)
    points = cast(sample.split(block.read_all()) / xp.sqrt(units)[..., None], block.dtype)

    winners = _draw(weights, 1, rng)
    chosen = xp.concat([winners] * (k + 1), axis=1)  # the last place takes the winners for which a problem has no room
    counts = full((n_problems, 1), 1, winners)
    closest = full(weights.shape, math.inf, weights)
    while (count := int(xp.min(counts))) < k:
        latest = block.read(flat(winners), xp.float64)
        closest = xp.minimum(closest, sample.split(sample.squares(latest, sample.nearest(Centers(latest)))) / units)
        # Small rounds at first, when one centre changes much, and at last, when few groups are left to find.
        size = max(1, min(count // 2, (k - count) // 2))
        candidates = _draw(_shares(weights * closest, weights), size * trials, rng)
        errors = _errors_with(points, candidates, cast(closest, points.dtype), cast(weights, points.dtype))
        best = xp.argmin(xp.reshape(errors, (-1, trials)), axis=1)
        winners = sample.split(take(flat(candidates), best + trials * arange(best.shape[0], best)))

        is_kept = ~_is_covered(take(merge(points), winners), take(flat(closest), winners))
        places = counts + xp.cumulative_sum(cast(is_kept, xp.int64), axis=1)
        has_place = is_kept & (places <= k)
        cells = problems * (k + 1) + xp.where(has_place, places - 1, k)
        winners = xp.where(has_place, winners, winners[:, :1])
        chosen = put_cells(chosen, flat(cells), flat(winners))
        counts = places[:, -1:]
    return block.read(flat(chosen[:, :k]), xp.float64)


def _shares(masses: Array, otherwise: Array | None = None) -> Array:
    """Each problem's masses over their sum. A problem that has none takes `otherwise`."""
    totals = namespace(masses).sum(masses, axis=1, keepdims=True)
    return masses / totals if otherwise is None else namespace(masses).where(totals > 0, masses / totals, otherwise)


def _draw(shares: Array, count: int, rng: np.random.Generator) -> Array:
    """So many rows of each problem, by `_shares`, which give the problems equal stretches of one line."""
    xp = namespace(shares)
    (n_problems, n_rows) = shares.shape
    uniforms = (np.arange(n_problems)[:, None] + rng.random((n_problems, count))) / n_problems
    drawn = xp.reshape(draw(flat(shares), uniforms.ravel()), (-1, count))
    firsts = n_rows * arange(n_problems, shares)
    return xp.minimum(
        xp.maximum(drawn, firsts[:, None]), firsts[:, None] + (n_rows - 1)
    )  # against rounding at the ends


def _sample(batch: Batch, size: int, rng: np.random.Generator, *merits: Array) -> Batch:
    """So many rows of each problem, in equal parts by their weight and by each of their weighted `merits`."""
    if takes_all(batch.rows, size * batch.n_problems):
        return batch
    by_weight = _shares(batch.masses())
    odds = flat(sum((_shares(by_weight * batch.split(merit), by_weight) for merit in merits), by_weight))
    return Batch(sample_by(batch.rows, Local([odds]), size * batch.n_problems, rng).only(), batch.n_problems)


def _errors_with(points: Array, candidates: Array, closest: Array, weights: Array) -> Array:
    """The error that would remain in its problem if each of the points at `candidates` alone became a centre."""
    xp = namespace(points)
    (n_problems, n, width) = points.shape
    others = take(merge(points), candidates)

    def add_up(tile: tuple[slice, slice]) -> Array:
        some, span = tile
        table = xp.minimum(squared_distances(others[some, ...], points[some, span, :]), closest[some, None, span])
        return flat(matmul(table, weights[some, span, None]))

    row_bytes = 8 * candidates.shape[1] + 2 * width
    stretches = row_tiles(n_problems, n * row_bytes, points)
    spans = row_tiles(n, row_bytes, points)
    parts = join(map_tiles(add_up, list(product(stretches, spans)), points))
    return xp.sum(xp.reshape(parts, (n_problems, len(spans), -1)), axis=1)


def _is_covered(winners: Array, closest: Array) -> Array:
    """Whether an earlier winner of the same round has halved each one's squared distance."""
    xp = namespace(winners)
    order = arange(winners.shape[1], winners)
    is_near = as_float64(squared_distances(winners, winners)) <= closest[..., None] / 2
    return xp.any(is_near & (order < order[:, None]), axis=-1)


def refine(batch: Batch, centers: Array, rng: np.random.Generator) -> Array:
    """Two breaths, as in `_refinement`, on a sample that favours small clusters and rows far from their centres."""
    xp = batch.rows.xp
    k = centers.shape[0] // batch.n_problems
    size = max(_REFINING_ROWS * k, _LEAST_REFINING_ROWS)
    labels = flat(batch.nearest(Centers(centers)))
    sizes = take(cluster_weights(batch.rows, Local([labels]), centers.shape[0]), labels)
    sample = _sample(batch, size, rng, batch.squares(centers, labels), xp.where(sizes > 0, 1 / sizes, 0.0))
    centers, squares = _settle(sample, centers)
    for per_move, least in zip(_CENTERS_PER_MOVE, _LEAST_DEPTHS, strict=True):
        if (depth := min(k // 2, max(least, k // per_move), sample.n_rows - k)) < 1:
            break
        more, _ = _settle(sample, _breathe_in(sample, centers, depth, rng))
        moved, after = _settle(sample, _breathe_out(sample, more, depth))
        is_better = (after < squares)[:, None, None]
        centers = merge(xp.where(is_better, sample.split(moved), sample.split(centers)))
        squares = xp.minimum(after, squares)
    return centers


def _settle(sample: Batch, centers: Array) -> tuple[Array, Array]:
    """The centres after a few iterations, and each problem's error."""
    partition, _ = iterate(BatchPartition.of(sample, Centers(centers), 0.0), _ITERATIONS)
    centers = partition.update().centers
    return centers, sample.totals(sample.squares(centers, partition.assigned))


def _breathe_in(sample: Batch, centers: Array, depth: int, rng: np.random.Generator) -> Array:
    xp = sample.rows.xp
    labels = flat(sample.nearest(Centers(centers)))
    stay, leave, gains = try_splits(sample.rows, centers, labels, sample.squares(centers, labels), rng)
    order = xp.argsort(-sample.split(gains), axis=1)
    best = order[:, :depth] + order.shape[1] * arange(sample.n_problems, order)[:, None]
    rest = order[:, depth:] + order.shape[1] * arange(sample.n_problems, order)[:, None]
    return merge(xp.concat([take(centers, rest), take(stay, best), take(leave, best)], axis=1))


def _breathe_out(sample: Batch, centers: Array, depth: int) -> Array:
    engine = sample.rows.engine
    n_centers = centers.shape[0]
    pairs = sample.nearest(Centers(centers), 2)
    losses = weigh(sample.squares(centers, pairs[..., 1]) - sample.squares(centers, pairs[..., 0]), sample.weights)
    worth = sample.split(to_host(reduce_by_label(losses, flat(pairs[..., 0]), n_centers)))
    problems = np.arange(sample.n_problems)
    k = worth.shape[1]
    twins = to_host(engine.nearest_in_batch(engine.as_block(centers), Centers(centers), len(problems), problems, 2)) % k
    neighbors = np.where(twins[..., 0] == np.arange(k), twins[..., 1], twins[..., 0])
    dropped = [problem * k + least_missed(worth[problem], neighbors[problem], depth) for problem in problems]
    return take(centers, from_host(np.delete(np.arange(n_centers), np.concatenate(dropped)), centers))
