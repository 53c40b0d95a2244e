"""The one way in which rows are drawn at random.

The rows are laid end to end on a line, where each takes a length in proportion to its odds. The line is cut into equal
slices, and one point is drawn in each, which has less noise than independent draws. With strata, such as clusters,
each has a line of its own.

The points come from the host, so a seed draws the same rows on every device, however they are cut into blocks.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import as_float64, cast, count_labels, reduce_by_label, reduce_runs, take
from xclust._arrays.sparse import Centered, join_rows
from xclust._arrays.tiles import join
from xclust._data.rows import Rows
from xclust._data.shards import Local, Shards
from xclust._data.weights import weigh, weighted_sum
from xclust._engines.interface import Block, Runs
from xclust._engines.memo import Memo

_WORTH_SAMPLING = 1.25  # rows for each draw, up to which a sample's noise would buy too little time


def takes_all(rows: Rows, size: int) -> bool:
    """Whether there are so few more rows than a sample would have that it takes them all."""
    return len(rows) <= _WORTH_SAMPLING * size


def sample_by(rows: Rows, odds: Shards, size: int, rng: np.random.Generator) -> Shards:
    """A single shard with `Rows` that stand for all: `size` draws in proportion to the odds, weighted to undo them."""
    weights = rows.weights.values
    if takes_all(rows, size):
        return rows.blocks.map(lambda block, part: (block, part), weights).pool(_combine, rows.metric)
    held = np.array([odds.collect(weighted_sum, None)])
    blocks, fractions = find_parts(held, np.zeros(size, np.int64), spread_points(size, rng))
    chosen, firsts = np.unique(blocks, return_index=True)  # a stream does not read the others
    its_blocks = rows.blocks.select(chosen.tolist())
    its_odds = odds.select(chosen.tolist())
    its_weights = None if weights is None else weights.select(chosen.tolist())
    points = Local(np.split(fractions, firsts[1:]))
    return its_blocks.map(_pick, its_odds, its_weights, points, float(held.sum() / size)).pool(_combine, rows.metric)


def as_matrix(blocks: list[Block]) -> Array:
    """The rows of small blocks in float64, to be projected. Sparse ones come as `Centered`, and so stay sparse."""
    if not blocks[0].is_sparse:
        return join([block.read_all() for block in blocks])
    csr = join_rows([block.compact().data for block in blocks]).csr
    if blocks[0].scale is not None:
        csr = csr.multiply(join([block.scale for block in blocks])[:, None]).tocsr()
    return Centered.of(csr)


def spread_points(shape: int | tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Along the last axis, a random point in each of so many equal slices of [0, 1)."""
    jitter = rng.random(shape)
    return (np.arange(jitter.shape[-1]) + jitter) / jitter.shape[-1]


def draw(odds: Array, points: np.ndarray) -> Array:
    """For each point in [0, 1), the position of the row that lies there."""
    xp = namespace(odds)
    ends = _ends(odds)
    targets = cast(from_host(points, odds) * cast(ends[-1] - 1, xp.float64), xp.int64)
    return xp.searchsorted(ends, targets, side="right")


class Drawn(NamedTuple):
    positions: Shards  # of the draws in each block
    order: np.ndarray  # the number of each draw, block after block


def draw_in_strata(strata: Shards, n_strata: int, odds: Shards | None, lines: np.ndarray, points: np.ndarray) -> Drawn:
    """For each point in [0, 1), the row that lies there on the line of its stratum. `strata` has each row's."""
    blocks = np.zeros(len(points), np.int64)
    if len(strata) > 1:
        wanted, numbers = np.unique(lines, return_inverse=True)
        held = strata.collect(lambda part, its_odds: stratum_totals(part, its_odds, n_strata)[wanted], odds)
        blocks, points = find_parts(np.stack(held, axis=1), numbers, points)
    order = np.argsort(blocks, kind="stable")
    parts = np.split(order, np.searchsorted(blocks[order], np.arange(1, len(strata))))
    return Drawn(strata.map(_rows_at, n_strata, odds, Local((lines[part], points[part]) for part in parts)), order)


def draw_distinct(strata: Shards, sizes: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> Shards:
    """The positions in each block of `counts[s]` different rows of every stratum s, which has `sizes[s]` rows."""
    lines, slots = _slices(counts)
    first, stop = ((slots + end) * sizes[lines] // counts[lines] for end in (0, 1))  # slices of whole rows
    return draw_in_strata(strata, len(sizes), None, lines, (rng.integers(first, stop) + 0.5) / sizes[lines]).positions


def draw_by_odds(strata: Shards, odds: Shards, counts: np.ndarray, rng: np.random.Generator) -> Shards:
    """The positions in each block of `counts[s]` draws from every stratum s. A row may be drawn several times."""
    lines, slots = _slices(counts)
    return draw_in_strata(strata, len(counts), odds, lines, (slots + rng.random(len(slots))) / counts[lines]).positions


def stratum_totals(strata: Array, values: Array | None, n_strata: int) -> np.ndarray:
    """On the host, each stratum's sum of the values, or its number of rows."""
    if values is None:
        return to_host(as_float64(count_labels(strata, n_strata)))
    return to_host(reduce_by_label(values, strata, n_strata))


def find_parts(lengths: np.ndarray, lines: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For lines in parts of these lengths, (n_lines, n_parts): each point's part, and how far along that it lies."""
    totals = np.cumsum(lengths, axis=1)
    ends = (np.arange(len(lengths))[:, None] + totals / totals[:, -1:]).ravel()  # line j runs from j to j + 1
    places = np.minimum(lines + points, np.nextafter(lines + 1.0, 0))
    parts = np.searchsorted(ends, places, "right")
    starts = np.append(0, ends)[parts]
    return parts % lengths.shape[1], (places - starts) / (ends[parts] - starts)


def _slices(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For lines that are cut into so many slices each: every slice's line, and its number on that line."""
    lines = np.repeat(np.arange(len(counts)), counts)
    return lines, np.arange(len(lines)) - (np.cumsum(counts) - counts)[lines]


def _ends(odds: Array) -> Array:
    """Where each row ends on the line. A running sum of floats is not repeatable on a GPU; one of integers is."""
    xp = namespace(odds)
    return xp.cumulative_sum(cast(odds / xp.sum(odds) * 2.0**52, xp.int64))


def _rows_at(strata: Array, n_strata: int, odds: Array | None, draws: tuple[np.ndarray, np.ndarray]) -> Array:
    xp = namespace(strata)
    lines, points = (from_host(column, strata) for column in draws)
    if not lines.shape[0]:
        return lines
    order, bounds = Runs.of(strata, n_strata)
    first, stop = take(bounds, lines), take(bounds, lines + 1)
    if odds is None:
        found = first + cast(points * as_float64(stop - first), xp.int64)
    else:
        odds = take(odds, order)
        totals = reduce_runs(odds, bounds[1:] - bounds[:-1], "sum")
        ends = _ends(odds / take(totals, take(strata, order)))  # a light stratum gets as many digits as a heavy one
        edges = xp.concat([xp.zeros_like(ends[:1]), ends])
        start, end = take(edges, first), take(edges, stop)
        found = xp.searchsorted(ends, start + cast(points * as_float64(end - start), xp.int64), side="right")
    return take(order, xp.minimum(found, stop - 1))


def _pick(block: Block, odds: Array, weights: Array | None, points: np.ndarray, share: float) -> tuple[Block, Array]:
    index = draw(odds, points)
    drawn = block.subset(index).compact()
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
        data = join_rows([piece.compact().data for piece in blocks])
        block = replace(block, data=data, picks=None, share=1.0, findings=Memo(), **vectors)
    return Rows.of_block(block, metric, None if weights[0] is None else join(weights))
