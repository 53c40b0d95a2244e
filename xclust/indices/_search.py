"""Branch and bound for the least of many distances: measure the most promising first, and verify in float64."""

import math
from collections.abc import Callable

from xclust._backend.arrays import Array, namespace
from xclust._backend.ops import arange, at_least
from xclust._backend.pairs import extreme_error
from xclust._rows.clustering import Clustering
from xclust._rows.members import Batch, Members
from xclust._rows.shards import Shards

_SMALL = 1500  # rows: up to here one float64 sweep beats a search


def least(
    clustering: Clustering, floors: Callable[[Batch], Shards], measure: Callable[[Batch, Shards], Shards]
) -> float:
    """The least value over tables that have one row for each cluster. Values are distances, or all minus distances.

    `floors` gives tables such that the least value lies in a cell whose floor is no greater. `measure` gives the
    values of the cells that its masks select, and infinity in the others.
    """
    members, precise = Members(clustering), Members(clustering, rows=clustering.rows.widened())
    [error] = clustering.rows.blocks.select([0]).collect(extreme_error)
    is_small, best = clustering.n <= _SMALL, math.inf

    def descend(tables: Shards, visit: Callable[[Shards], None]) -> None:
        """Visit the cells whose floors are below the best value so far, in widening bands."""
        lowest, done = tables.reduce(_smallest, merge=min), -math.inf
        for share in (1,) if is_small else (0, 1 / 16, 1 / 4, 1):
            if best == 0 or not lowest < best:
                return
            if share == 0:
                visit(tables.map(_first_choices, best))
            else:
                limit = best if share == 1 else lowest + share * (best - lowest)
                visit(tables.map(_between, done, limit))
                done = max(done, limit)

    for batch in members.batches(cell_bytes=64):
        wide_batch, radii = Batch(precise, batch.clusters), clustering.radii[batch.clusters]

        def verify(masks: Shards, wide_batch: Batch = wide_batch) -> None:
            nonlocal best
            best = min(best, measure(wide_batch, masks).reduce(_smallest, merge=min))

        def screen(masks: Shards, batch: Batch = batch, radii: Array = radii, verify: Callable = verify) -> None:
            descend(measure(batch, masks).map(_less_rounding, radii, error), verify)

        descend(floors(batch), verify if is_small or error < 1e-9 else screen)
    return best


def _smallest(table: Array) -> float:
    return float(namespace(table).min(table)) if table.shape[1] else math.inf


def _between(table: Array, low: float, high: float) -> Array:
    return (table >= low) & (table < high)


def _first_choices(table: Array, best: float) -> Array:
    """Each cluster's most promising cell."""
    if not table.shape[1]:
        return table < best
    return (arange(table.shape[1], table) == namespace(table).argmin(table, axis=1)[:, None]) & (table < best)


def _less_rounding(values: Array, radii: Array, error: float) -> Array:
    """Floors on the true values. A row at distance D from a member has |x - centroid|^2 <= 2 D^2 + 2 radius^2."""
    xp, spread = namespace(values), 3 * error * radii[:, None] ** 2
    nearer = xp.sqrt(at_least((1 - 2 * error) * values**2 - spread, 0.0))
    return xp.where(values < 0, -xp.sqrt((1 + 2 * error) * values**2 + spread), nearer)
