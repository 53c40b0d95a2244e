"""The few rows with the largest keys, gathered from all blocks."""

from functools import partial
from typing import NamedTuple

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import full, nonzero, take
from xclust._arrays.tiles import join
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block

_SPARSE = 64  # keys for each one wanted, beyond which it pays not to sort them all


class TopRows(NamedTuple):
    keys: Array
    values: Array  # float64
    weights: Array
    labels: Array

    @classmethod
    def at(cls, index: Array, block: Block, keys: Array, weights: Array | None, labels: Array | None) -> "TopRows":
        weights = full(index.shape, 1, keys) if weights is None else take(weights, index)
        labels = index if labels is None else take(labels, index)
        return cls(take(keys, index), block.read(index, block.xp.float64), weights, labels)

    def first(self, count: int) -> "TopRows":
        return TopRows(*(take(column, slice(0, count)) for column in self))


def top_rows(rows: Rows, keys: Shards, count: int, labels: Shards | None = None) -> TopRows:
    """The `count` rows with the largest keys, largest first."""
    top: TopRows = rows.blocks.reduce(_of_block, keys, rows.weights.values, labels, count, merge=partial(_merge, count))
    return top


def _of_block(block: Block, keys: Array, weights: Array | None, labels: Array | None, count: int) -> TopRows:
    return TopRows.at(_largest(keys, count), block, keys, weights, labels)


def _merge(count: int, first: TopRows, second: TopRows) -> TopRows:
    both = TopRows(*map(join, zip(first, second, strict=True)))
    index = _largest(both.keys, count)
    return TopRows(*(take(column, index) for column in both))


def _largest(keys: Array, count: int) -> Array:
    xp = namespace(keys)
    n = keys.shape[0]
    if n <= _SPARSE * count:
        return xp.argsort(-keys)[: min(count, n)]
    step = n // count
    maxima = xp.max(xp.reshape(keys[: step * count], (count, step)), axis=1)
    index = nonzero(keys >= xp.min(maxima))  # at least `count` keys
    return take(index, xp.argsort(-take(keys, index))[:count])
