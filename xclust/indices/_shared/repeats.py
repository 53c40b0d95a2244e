"""Equal rows have equal distances, so on discrete data most pairs need not be measured.

That takes a third off the silhouette of a photograph's pixels, and three quarters off that of eight yes/no columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace
from xclust._arrays.ops import Reduction, arange, cast, full, nonzero, put, take
from xclust._arrays.tiles import map_rows
from xclust._engines.groups import Groups, Pairs
from xclust._engines.interface import Block

_LEAST_SHARE = 1 / 4  # of the rows that must repeat, or sorting every list of pairs would cost more than it saves


@dataclass
class _Repeats:
    is_known: bool = False
    firsts: Array | None = None


def reduce_distances(block: Block, pairs: Pairs | None, groups: Groups, how: Reduction, p: float = 2) -> Array:
    """The engine's `reduce_distances`, once for each distinct row where many repeat."""
    engine = block.engine
    repeats = block.copies[_Repeats]
    n_distances = len(block) * groups.sizes.sum() if pairs is None else pairs.counts @ groups.sizes
    is_quick = p == 1 and engine.thresholds.sorts_columns(len(block), groups.sizes)
    if not repeats.is_known and not is_quick and n_distances > engine.thresholds.repeats_work * len(block):
        repeats.firsts = _first_equal_rows(block)
        repeats.is_known = True
    if repeats.firsts is None or not n_distances:
        return engine.reduce_distances(block, pairs, groups, how, p)
    if pairs is None:
        kept = nonzero(repeats.firsts == arange(len(block), block.norms))
        table = engine.reduce_distances(block.subset(kept), None, replace(groups, rows=None), how, p)
        return block.xp.take(table, block.xp.searchsorted(kept, repeats.firsts), axis=1)
    distinct, position = _without_repeats(pairs, repeats.firsts)
    return take(engine.reduce_distances(block, distinct, groups, how, p), position)


def _first_equal_rows(block: Block) -> Array | None:
    """For each row an equal one, the same for nearly all its equals; None if few rows repeat.

    Sorting by the distance to a point in general position brings equal rows together.
    """
    xp = block.xp
    n = len(block)
    point = from_host(np.random.default_rng(0).normal(size=(1, block.n_features)), block.norms)
    keys = block.engine.squared_residuals(block, point * xp.sqrt(xp.mean(block.norms)), full(n, 0, point, xp.int64))
    order = xp.argsort(keys)
    keys = take(keys, order)
    tied = nonzero(keys[1:] == keys[:-1]) + 1
    if tied.shape[0] < _LEAST_SHARE * n:
        return None

    def equals_previous(tile: slice) -> Array:
        return xp.all(block.stored(take(order, tied[tile])) == block.stored(take(order, tied[tile] - 1)), axis=1)

    is_new = put(
        full(n, True, keys, xp.bool), tied, ~map_rows(equals_previous, tied.shape[0], 16 * block.n_features, keys)
    )
    firsts, position = _runs(is_new, order)
    return take(take(order, firsts), position)


def _without_repeats(pairs: Pairs, firsts: Array) -> tuple[Pairs, Array]:
    """The distinct pairs once every row stands for its first equal, and the position of each pair among those."""
    xp = namespace(firsts)
    n = firsts.shape[0]
    cells = pairs.groups * n + take(firsts, pairs.rows)
    order = xp.argsort(cells, stable=False)
    cells = take(cells, order)
    starts, position = _runs(xp.concat([full(1, True, cells, xp.bool), cells[1:] != cells[:-1]]), order)
    cells = take(cells, starts)
    return Pairs.of(cells % n, cells // n, len(pairs.counts)), position


def _runs(is_new: Array, order: Array) -> tuple[Array, Array]:
    """Where the runs of a sorted sequence start, and the number of the run of each item before sorting."""
    xp = namespace(order)
    return nonzero(is_new), put(xp.empty_like(order), order, xp.cumulative_sum(cast(is_new, xp.int64)) - 1)
