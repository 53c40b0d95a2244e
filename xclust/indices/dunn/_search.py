"""Branch and bound for the least of many distances: measure the most promising first, and verify in float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import at_least, nonzero, take
from xclust._data.shards import Shards
from xclust._engines.groups import Pairs
from xclust._engines.interface import extreme_error
from xclust.indices._shared.members import ClusterBatch, Members

_WIDE = 512  # columns, beyond which a row counts as several when a search is weighed against a sweep
_FIRST_PAIRS = 16  # of each block: those with the lowest bound, which give a first value to beat
_BANDS = (1 / 16, 1 / 4, 1)  # shares of the way from the lowest bound to the best value; each band narrows the next
_NEGLIGIBLE_ERROR = 1e-9  # relative: extremes this good need no second measurement
BOUND_BYTES = 64  # for a cell of the table of bounds, and for the pair that may be listed from it


class BoundedPairs(NamedTuple):
    """Lower bounds for listed pairs, or for all cells of a table over (cluster, row). Infinity leaves one out."""

    bounds: Array
    pairs: Pairs | None = None

    def between(self, low: float, high: float, most: int | None) -> tuple[Pairs, int]:
        """The pairs with bounds from `low` to `high`, the latter excluded unless they are equal, and their number."""
        index = nonzero(self.bounds == low if low == high else (self.bounds >= low) & (self.bounds < high))
        index = index if most is None else index[: min(most, index.shape[0])]
        return Pairs.of_cells(index, self.bounds.shape) if self.pairs is None else self.pairs.at(index), index.shape[0]


def least(
    members: Members,
    candidates: Callable[[ClusterBatch], Shards],
    measure: Callable[[ClusterBatch, Shards], Shards],
    most: int | None,
    best: float = math.inf,
) -> float:
    """The least value that `measure` gives for any pair, or `best`. Values are distances, or all minus distances.

    For the least value, `candidates` must have a pair with a bound no greater than it. A batch has `most` clusters.
    """
    clustering = members.clustering
    precise = Members(clustering, members.queries.in_float64(), clustering.rows.in_float64())
    [error] = clustering.rows.blocks.select([0]).collect(extreme_error)
    is_small = (
        clustering.n * max(1, clustering.rows.n_features / _WIDE) <= clustering.rows.engine.thresholds.search_rows
    )

    def descend(listed: Shards, visit: Callable[[Shards], None]) -> None:
        """Visit the pairs whose bounds are below the best value so far: a few of the lowest, then widening bands."""
        lowest = done = listed.reduce(lambda part: _smallest(part.bounds), merge=min)
        for share in (1,) if is_small else (0, *_BANDS):
            if best == 0 or not lowest < best:
                return
            if share == 0:
                pairs, count = listed.scan(BoundedPairs.between, lowest, lowest, _FIRST_PAIRS)
            else:
                limit = best if share == 1 else lowest + share * (best - lowest)
                pairs, count = listed.scan(BoundedPairs.between, done, limit, None)
                done = max(done, limit)
            if count:
                visit(pairs)

    def verify(batch: ClusterBatch, pairs: Shards) -> None:
        nonlocal best
        best = min(best, measure(batch, pairs).reduce(_smallest, merge=min))

    def screen(batch: ClusterBatch, precise_batch: ClusterBatch, pairs: Shards) -> None:
        radii = clustering.radii[batch.clusters]
        descend(pairs.map(_less_rounding, measure(batch, pairs), radii, error), partial(verify, precise_batch))

    for batch in members.batches(most):
        precise_batch = ClusterBatch(precise, batch.clusters)
        visit = (
            partial(verify, precise_batch)
            if is_small or error < _NEGLIGIBLE_ERROR
            else partial(screen, batch, precise_batch)
        )
        descend(candidates(batch), visit)
        if best == 0:
            break
    return best


def _smallest(values: Array) -> float:
    return float(namespace(values).min(values)) if math.prod(values.shape) else math.inf


def _less_rounding(pairs: Pairs, values: Array, radii: Array, error: float) -> BoundedPairs:
    """Lower bounds on the true values. A row at distance D from a member has |x - centroid|^2 <= 2 D^2 + 2 radius^2."""
    xp = namespace(values)
    spread = 3 * error * take(radii, pairs.groups) ** 2
    nearer = xp.sqrt(at_least((1 - 2 * error) * values**2 - spread, 0.0))
    return BoundedPairs(xp.where(values < 0, -xp.sqrt((1 + 2 * error) * values**2 + spread), nearer), pairs)
