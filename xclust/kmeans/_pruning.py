"""Reassigning rows after the centres moved, without looking at centres that cannot win.

Rows are sorted by label and cut into tiles. `slack[tile, j]` is a lower bound, over the tile's rows, on the distance
to centre j less the distance to the row's own centre. By the triangle inequality, an update lowers it by no more than
the shift of centre j plus the largest shift among the tile's own centres. While it stays positive, j cannot win. It is
never positive for a centre that the tile uses, so those are always candidates.
"""

import math
from typing import NamedTuple

from xclust._backend.arrays import Array, memory_budget, namespace
from xclust._backend.block import Block
from xclust._backend.nearest import TILE_ROWS, Nearest, nearest, nearest_among
from xclust._backend.ops import at_least, cast, full, nonzero, put, take, wide

_SORT_AT = (2, 10, 30, 80)  # iterations; sorting forgets the slack, and costs one unpruned pass
_SORT_EVERY = 256  # more subtractions could outgrow the margin that a fresh slack has for their rounding
_LEAST_WORK = 2**24  # multiplications in a pass: below this, keeping bounds costs more than it saves


class Moves(NamedTuple):
    rows: Array
    sources: Array
    targets: Array


class Assignment(NamedTuple):
    found: Nearest  # in the order of the rows, or of `tiles` once there are any
    n_rows: int
    age: int = 0
    tiles: Array | None = None  # (n_tiles, TILE_ROWS) row numbers; the last is repeated to fill the last tile
    slack: Array | None = None  # (n_tiles, k)

    def labels(self) -> Array:
        if self.tiles is None:
            return self.found.labels
        return put(full(self.n_rows, 0, self.tiles), _flat(self.tiles), _flat(self.found.labels))


def _flat(array: Array) -> Array:
    return array if array.ndim == 1 else namespace(array).reshape(array, (-1,))


def assign(block: Block, centers: Array) -> Assignment:
    return Assignment(nearest(block, centers), len(block))


def reassign(block: Block, previous: Assignment, centers: Array, shifts: Array) -> tuple[Assignment, Moves]:
    """The nearest centres after they moved by `shifts`, and the rows that changed label."""
    xp, n, age = block.xp, len(block), previous.age + 1
    if (age in _SORT_AT or age % _SORT_EVERY == 0) and _is_worth_pruning(block, centers.shape[0]):
        previous = _sorted(previous, centers.shape[0])
    if previous.tiles is None:
        current = Assignment(nearest(block, centers), n, age)
    else:
        shifts = cast(shifts * (1 + 2.0**-20), block.dtype)
        slack = previous.slack - shifts
        slack -= xp.max(take(shifts, previous.found.labels), axis=1, keepdims=True)
        found, minima = nearest_among(block, centers, previous.tiles, slack <= 0, previous.found)
        slack = xp.maximum(slack, _fresh_slack(minima, found.upper, previous.found.upper))
        current = Assignment(found, n, age, previous.tiles, slack)
    sources, targets = _flat(previous.found.labels), _flat(current.found.labels)
    moved = nonzero(sources[:n] != targets[:n])
    rows = moved if current.tiles is None else take(_flat(current.tiles), moved)
    return current, Moves(rows, take(sources, moved), take(targets, moved))


def _fresh_slack(minima: Array, upper: Array, reference: Array) -> Array:
    """If d_j^2 - d_own^2 >= g >= 0 and d_own <= r on a tile, then d_j - d_own >= sqrt(r^2 + g) - r."""
    xp = namespace(minima)
    r_squared = xp.max(upper, axis=1, keepdims=True)
    minima += r_squared - xp.max(upper - reference * (1 - 2.0**-20), axis=1, keepdims=True)  # now r^2 + g
    slack = xp.sqrt(at_least(minima, 0.0))
    slack *= 1 - 2.0**-14
    slack -= xp.sqrt(r_squared)
    return slack


def _is_worth_pruning(block: Block, k: int) -> bool:
    n, table_bytes = len(block), 8 * block.itemsize * k * len(block) // TILE_ROWS  # with the tables derived from it
    fits = table_bytes <= max(64 * n, memory_budget(block.data) * block.share)
    return fits and k > 1 and n * k * (block.n_features + 16) >= _LEAST_WORK


def _sorted(assignment: Assignment, k: int) -> Assignment:
    """By label, and then by distance, which gathers the rows that are deep inside a cluster."""
    n, (labels, upper) = assignment.n_rows, map(_flat, assignment.found)
    xp = namespace(labels)
    order = xp.argsort(wide(labels[:n]) + wide(upper[:n]) / (2 * wide(xp.max(upper))), stable=False)
    n_tiles = -(-n // TILE_ROWS)
    order = xp.concat([order, xp.broadcast_to(order[-1], (n_tiles * TILE_ROWS - n,))])
    order = xp.reshape(order, (n_tiles, TILE_ROWS))
    tiles = order if assignment.tiles is None else take(_flat(assignment.tiles), order)
    found = Nearest(take(labels, order), take(upper, order))
    return Assignment(found, n, assignment.age, tiles, full((n_tiles, k), -math.inf, upper))
