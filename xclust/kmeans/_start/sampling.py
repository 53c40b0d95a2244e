"""Weighted samples of the rows. Random numbers come from the host, so a seed means the same on every device."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace
from xclust._arrays.ops import as_float64, cast, full, take
from xclust._arrays.tiles import join
from xclust._data.rows import Rows
from xclust._data.shards import Local, Shards
from xclust._data.weights import weigh, weighted_sum
from xclust._engines.interface import Block
from xclust._engines.memo import Memo
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights

_WORTH_SAMPLING = 1.25  # rows for each draw, up to which a sample's noise would buy too little time


def draw(masses: Array, uniforms: np.ndarray) -> Array:
    """One position for each number in [0, 1), with probabilities in proportion to the masses."""
    xp = namespace(masses)
    # A running sum of floats is not repeatable on a GPU. One of integers is.
    ends = xp.cumulative_sum(cast(masses / xp.sum(masses) * 2.0**52, xp.int64))
    targets = cast(from_host(uniforms, masses) * cast(ends[-1] - 1, xp.float64), xp.int64)
    return xp.searchsorted(ends, targets, side="right")


def affordable(rows: Rows, wanted: int, least: int) -> int:
    """The size of a sample, cut to the memory budget but not below `least`."""
    return min(wanted, max(least, memory_budget(rows.like) // (16 * rows.n_features + 128)))


class SampleSize(NamedTuple):
    per_cluster: int
    least: int
    least_per_cluster: int  # where memory is short

    def of(self, rows: Rows, k: int) -> int:
        return affordable(rows, max(self.per_cluster * k, self.least), self.least_per_cluster * k)


def sample(rows: Rows, size: int, rng: np.random.Generator, *, favor_far: bool = True) -> Shards:
    """`sample_by` the `first_odds`, or without `favor_far` by weight alone."""
    return sample_by(
        rows, first_odds(rows) if favor_far else rows.norms.map(_by_weight, rows.weights.values), size, rng
    )


def first_odds(rows: Rows) -> Shards:
    """Each row's chance of a draw while there are no centres to go by. The chances add up to 1.

    Half follows the weighted squared length, so that remote rows are seen (a lightweight coreset: Bachem, Lucic and
    Krause 2018). The other half is split between weight and count, so that heavy rows cannot crowd out the rest.
    """
    total_square = rows.total_square
    total_weight = rows.weights.total
    n_rows = rows.weights.n_positive

    def odds(norms: Array, weights: Array | None) -> Array:
        by_length = norms / total_square if total_square else norms + 1 / total_weight
        if weights is None:
            return (by_length + 1 / n_rows) / 2
        return weights * (by_length / 2 + 1 / (4 * total_weight)) + as_float64(weights > 0) / (4 * n_rows)

    return rows.norms.map(odds, rows.weights.values)


def sensitivities(rows: Rows, residuals: Residuals, k: int) -> Shards:
    """Each row's chance of a draw once it has one of k centres: a bound on how much it can matter to any others.

    In equal parts, it is the row's share of the error, its share of its cluster's weight over k, and 1 / n.
    """
    weights = rows.weights.values
    error = residuals.error
    n_rows = rows.weights.n_positive
    totals = cluster_weights(rows, residuals.labels, k)
    by_cluster = rows.xp.where(totals > 0, 1 / (totals * int(rows.xp.count_nonzero(totals))), 0.0)

    def odds(squares: Array, labels: Array, weights: Array | None, by_cluster: Array) -> Array:
        by_count = 1 / n_rows if weights is None else as_float64(weights > 0) / n_rows
        return (weigh(squares / error + take(by_cluster, labels), weights) + by_count) / 3

    return residuals.squares.map(odds, residuals.labels, weights, by_cluster)


def takes_all(rows: Rows, size: int) -> bool:
    """Whether there are so few more rows than a sample would have that it takes them all."""
    return len(rows) <= _WORTH_SAMPLING * size


def sample_by(rows: Rows, odds: Shards, size: int, rng: np.random.Generator) -> Shards:
    """A single shard with `Rows` that stand for all: `size` draws in proportion to the odds, weighted to undo them."""
    weights = rows.weights.values
    if takes_all(rows, size):
        pieces = rows.blocks.map(lambda block, part: (block, part), weights)
        return pieces.pool(_combine, rows.metric)
    ends = np.cumsum([0, *odds.collect(weighted_sum, None)])
    targets = (np.arange(size) + rng.random(size)) * (ends[-1] / size)  # one in each equal share of the odds
    parts = np.split(targets, np.searchsorted(targets, ends[1:-1]))
    chosen = [block for block, part in enumerate(parts) if part.size]
    uniforms = Local(np.minimum((parts[b] - ends[b]) / (ends[b + 1] - ends[b]), 1) for b in chosen)
    weights = None if weights is None else weights.select(chosen)
    pieces = rows.blocks.select(chosen).map(_pick, odds.select(chosen), weights, uniforms, float(ends[-1] / size))
    return pieces.pool(_combine, rows.metric)


def _by_weight(norms: Array, weights: Array | None) -> Array:
    return full(norms.shape, 1, norms) if weights is None else weights


def _pick(block: Block, odds: Array, weights: Array | None, uniforms: np.ndarray, share: float) -> tuple[Block, Array]:
    index = draw(odds, uniforms)
    drawn = replace(block.subset(index), data=block.stored(index), picks=None)
    return drawn, weigh(share / take(odds, index), None if weights is None else take(weights, index))


def _combine(pieces: list[tuple[Block, Array | None]], metric: str) -> Rows:
    blocks, weights = zip(*pieces, strict=True)
    block = blocks[0]
    if len(blocks) > 1:
        vectors = {
            name: join([getattr(piece, name) for piece in blocks])
            for name in ("row_means", "scale", "norms")
            if getattr(block, name) is not None
        }
        data = join([piece.stored(slice(0, len(piece))) for piece in blocks])
        block = replace(block, data=data, picks=None, share=1.0, findings=Memo(), **vectors)
    return Rows.of_block(block, metric, None if weights[0] is None else join(weights))
