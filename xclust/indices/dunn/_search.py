"""Branch and bound for the least of many distances: measure the most promising first, and verify in float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import at_least, nonzero, take
from xclust._data.shards import Shards
from xclust._engines.groups import Pairs
from xclust.indices._shared.members import Batch, Members

_WIDE = 512  # columns, beyond which a row counts as several when a search is weighed against a sweep
_FIRST_PAIRS = 16  # of each block: those with the lowest floor, which give a first value to beat
_BANDS = (1 / 16, 1 / 4, 1)  # shares of the way from the lowest floor to the best value; each band narrows the next
_NEGLIGIBLE_ERROR = 1e-9  # relative: extremes this good need no second measurement
_FLOOR_BYTES = 64  # for a cell of the table of floors, and for the pair that may be listed from it


class Candidates(NamedTuple):
    """Floors on the values of listed pairs, or of all cells of a table over (cluster, row). Infinity leaves one out."""

    floors: Array
    pairs: Pairs | None = None

    def between(self, low: float, high: float, most: int | None) -> tuple[Pairs, int]:
        """The pairs with floors from `low` to `high`, the latter excluded unless they are equal, and their number."""
        index = nonzero(self.floors == low if low == high else (self.floors >= low) & (self.floors < high))
        index = index if most is None else index[: min(most, index.shape[0])]
        return Pairs.of_cells(index, self.floors.shape) if self.pairs is None else self.pairs.at(index), index.shape[0]


def least(
    members: Members,
    candidates: Callable[[Batch], Shards],
    measure: Callable[[Batch, Shards], Shards],
    cell_bytes: int = _FLOOR_BYTES,
) -> float:
    """The least value that `measure` gives for any pair. Values are distances, or all minus distances.

    For the least value, `candidates` must have a pair with a floor no greater than it.
    """
    clustering = members.clustering
    precise = Members(clustering, rows=clustering.rows.in_float64())
    [error] = clustering.rows.blocks.select([0]).collect(clustering.rows.engine.extreme_error)
    is_small = (
        clustering.n * max(1, clustering.rows.n_features / _WIDE) <= clustering.rows.engine.thresholds.search_rows
    )
    best = math.inf

    def descend(listed: Shards, visit: Callable[[Shards], None]) -> None:
        """Visit the pairs whose floors are below the best value so far: a few of the lowest, then widening bands."""
        lowest = done = listed.reduce(lambda part: _smallest(part.floors), merge=min)
        for share in (1,) if is_small else (0, *_BANDS):
            if best == 0 or not lowest < best:
                return
            limit = best if share == 1 else lowest + share * (best - lowest) if share else done
            band = (done, limit, None) if share else (lowest, lowest, _FIRST_PAIRS)
            pairs, count = listed.scan(Candidates.between, *band)
            if count:
                visit(pairs)
            done = max(done, limit)

    def verify(batch: Batch, pairs: Shards) -> None:
        nonlocal best
        best = min(best, measure(batch, pairs).reduce(_smallest, merge=min))

    def screen(batch: Batch, precise_batch: Batch, pairs: Shards) -> None:
        radii = clustering.radii[batch.clusters]
        descend(pairs.map(_less_rounding, measure(batch, pairs), radii, error), partial(verify, precise_batch))

    for batch in members.batches(cell_bytes):
        precise_batch = Batch(precise, batch.clusters)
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


def _less_rounding(pairs: Pairs, values: Array, radii: Array, error: float) -> Candidates:
    """Floors on the true values. A row at distance D from a member has |x - centroid|^2 <= 2 D^2 + 2 radius^2."""
    xp = namespace(values)
    spread = 3 * error * take(radii, pairs.groups) ** 2
    nearer = xp.sqrt(at_least((1 - 2 * error) * values**2 - spread, 0.0))
    return Candidates(xp.where(values < 0, -xp.sqrt((1 + 2 * error) * values**2 + spread), nearer), pairs)
