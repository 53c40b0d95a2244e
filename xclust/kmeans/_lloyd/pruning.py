"""Reassigning rows after the centres moved, without looking at centres that cannot win.

Rows are sorted by label and cut into tiles. Each row has an upper bound on the distance to its own centre, and
`slack[tile, j]` is a lower bound, over the tile's rows, on the distance to centre j less that upper bound. By the
triangle inequality, j cannot win a row of the tile while

    slack[tile, j] - (shift of j) > (largest shift among the tile's own centres)

The slack of a centre that the tile uses is never positive, so those are always candidates.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget
from xclust._arrays.ops import as_float64, at_least, cast, flat, put, squared_norms, take
from xclust._arrays.rounding import MARGIN
from xclust._arrays.tiles import map_rows
from xclust._engines.interface import TILE_ROWS, Block, Centers, Nearest
from xclust.kmeans._lloyd.problems import by_problem, nearest_labels
from xclust.kmeans._lloyd.update import in_row_order

_SORT_EVERY = 256  # beyond this many updates, the rounding of the bounds could outgrow their MARGIN


class Assignment(NamedTuple):
    found: Nearest  # in the order of the rows, or of `tiles` once there are any
    n_rows: int
    age: int = 0
    tiles: Array | None = None  # (n_tiles, TILE_ROWS) row numbers; the last is repeated to fill the last tile
    slack: Array | None = None  # (n_tiles, k)

    def labels(self) -> Array:
        return in_row_order(self.found.labels, self.tiles, self.n_rows)


class Move(NamedTuple):
    """Where the centres have gone."""

    centers: Centers
    squared_shifts: Array
    is_active: np.ndarray  # for each problem, whether its rows are to follow


def assign(block: Block, centers: Centers, n_problems: int) -> Assignment:
    if n_problems > 1:  # whose search gives no bounds
        return Assignment(Nearest(nearest_labels(block, centers, n_problems), None), len(block))
    return Assignment(block.engine.nearest(block, centers), len(block))


def reassign(block: Block, previous: Assignment, move: Move) -> Assignment:
    """The nearest centres after they moved, in the same order of rows."""
    if previous.tiles is not None:
        return _reassign_tiles(block, previous, move.centers, move.squared_shifts)
    n_problems = len(move.is_active)
    if np.count_nonzero(move.is_active) == n_problems:
        return assign(block, move.centers, n_problems)._replace(age=previous.age + 1)
    active = np.flatnonzero(move.is_active)
    found = by_problem(nearest_labels(block, move.centers, n_problems, active), len(active))
    labels = by_problem(block.xp.asarray(previous.labels(), copy=True), n_problems)
    return Assignment(Nearest(flat(put(labels, from_host(active, labels), found)), None), len(block))


def relabel(block: Block, previous: Assignment, before: Array, centers: Centers, n_problems: int) -> Array:
    """The labels alone, once the centres have moved from `before`."""
    if previous.tiles is None:  # and so no bounds, for which the shifts would be needed
        return nearest_labels(block, centers, n_problems)
    return _reassign_tiles(block, previous, centers, squared_norms(centers.values - before)).labels()


def _reassign_tiles(block: Block, previous: Assignment, centers: Centers, squared_shifts: Array) -> Assignment:
    xp = block.xp
    labels, upper = previous.found
    shifts = cast(MARGIN * xp.sqrt(squared_shifts), upper.dtype)
    slack = previous.slack - shifts
    own_shifts = take(shifts, labels)
    candidates = slack <= xp.max(own_shifts, axis=1)[:, None]
    known = Nearest(xp.asarray(labels, copy=True), upper + own_shifts)
    found, slack = block.engine.nearest_among(block, centers, previous.tiles, candidates, known, upper, slack)
    # Charge only what the own distances really grew by: with many columns, far less than their centres' shifts.
    slack -= xp.max(found.upper - (1 - 2.0**-22) * upper, axis=1)[:, None]
    return previous._replace(found=found, slack=slack, age=previous.age + 1)


def sort_if_due(block: Block, assignment: Assignment, centers: Array) -> Assignment:
    """Tile the rows anew: by label and then by distance, which gathers those that lie deep inside a cluster."""
    xp = block.xp
    n = len(block)
    k = centers.shape[0]
    age = assignment.age
    thresholds = block.engine.thresholds
    is_due = age in thresholds.sorting_ages or (age + 1) % _SORT_EVERY == 0
    if not (is_due and assignment.found.upper is not None and thresholds.prunes(n, k, block.n_features)):
        return assignment
    n_tiles = -(-n // TILE_ROWS)
    if 5 * block.itemsize * n_tiles * k > max(64 * n, memory_budget(block.data) * block.share):  # five such tables
        return assignment
    labels, upper = map(flat, assignment.found)
    order = xp.argsort(as_float64(labels[:n]) + as_float64(upper[:n]) / (2 * as_float64(xp.max(upper))), stable=False)
    order = xp.concat([order, xp.broadcast_to(order[-1], (n_tiles * TILE_ROWS - n,))])
    order = xp.reshape(order, (n_tiles, TILE_ROWS))
    tiles = order if assignment.tiles is None else take(flat(assignment.tiles), order)
    found = Nearest(take(labels, order), take(upper, order))
    return assignment._replace(found=found, tiles=tiles, slack=_first_slack(block, found, centers))


def _first_slack(block: Block, found: Nearest, centers: Array) -> Array:
    """For a tile whose rows share a centre c and lie within r of it, |x - c_j| - r >= |c - c_j| - 2 r."""
    xp = block.xp
    first = found.labels[:, 0]
    points = Block.of_points(block.engine, centers, block.dtype).subset(first)
    reach = xp.where(first == found.labels[:, -1], 2 * xp.max(found.upper, axis=1), math.inf)

    def measure(tile: slice) -> Array:
        return (
            xp.sqrt(at_least(block.engine.square_lower_bounds(points, tile, centers).mT, 0.0)) / MARGIN
            - reach[tile][:, None]
        )

    slack = map_rows(measure, len(points), 8 * (centers.shape[0] + block.n_features), centers)
    return xp.reshape(flat(cast(slack, found.upper.dtype)), slack.shape)  # in row-major order, which the kernel expects
