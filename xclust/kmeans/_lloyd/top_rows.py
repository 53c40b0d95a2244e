"""The few rows with the largest keys, gathered from all blocks."""

from functools import partial
from typing import NamedTuple

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import arange, flat, full, kth_smallest, nonzero, take
from xclust._arrays.tiles import join
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block
from xclust.kmeans._lloyd.problems import by_problem


class TopRows(NamedTuple):
    keys: Array
    values: Array  # float64
    weights: Array
    labels: Array

    def at(self, index: Array) -> "TopRows":
        return TopRows(*(take(column, index) for column in self))


def top_rows(rows: Rows, keys: Shards, count: int, labels: Shards | None = None) -> TopRows:
    """The `count` rows of each problem with the largest keys, largest first."""
    arguments = keys, rows.weights.values, labels, count, rows.n_problems
    top: TopRows = rows.blocks.reduce(_of_block, *arguments, merge=partial(_merge, count))
    return top


def _of_block(
    block: Block, keys: Array, weights: Array | None, labels: Array | None, count: int, n_problems: int
) -> TopRows:
    index = _largest(keys, count, n_problems)
    weights = full(index.shape, 1, keys) if weights is None else take(weights, index)
    labels = index if labels is None else take(labels, index)
    return TopRows(take(keys, index), block.read(index, block.xp.float64), weights, labels)


def _merge(count: int, first: TopRows, second: TopRows) -> TopRows:
    both = TopRows(*map(join, zip(first, second, strict=True)))
    return both.at(_largest(both.keys, count, 1))


def _largest(keys: Array, count: int, n_problems: int) -> Array:
    if not keys.shape[0]:
        return nonzero(keys > 0)
    xp = namespace(keys)
    table = by_problem(-keys, n_problems)
    n_rows = table.shape[1]
    count = min(count, n_rows)
    cells = nonzero(table <= kth_smallest(table, count)[:, None])  # more than `count` where keys tie
    ranked = take(cells, xp.argsort(take(flat(table), cells), stable=True))
    if n_problems == 1:
        return ranked[:count]
    ranked = take(ranked, xp.argsort(ranked // n_rows, stable=True))
    firsts = xp.searchsorted(cells, n_rows * arange(n_problems, cells))
    return take(ranked, flat(firsts[:, None] + arange(count, cells)))
