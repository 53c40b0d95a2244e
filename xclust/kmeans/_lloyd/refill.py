"""Empty clusters take the rows that lie farthest from their centres."""

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import full, put, squared_norms, take
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block
from xclust.kmeans._lloyd.top_rows import TopRows

_ON_CENTER = 2.0**-80  # a squared distance under this share of the centre's squared length is its rounding


def off_center_squares(rows: Rows, centers: Array, labels: Shards) -> Shards:
    """Squared distances to the own centre: 0 for a row without weight, or within the rounding of its centre."""
    floors = _ON_CENTER * (full(centers.shape[0], 1, centers) if rows.is_unit else squared_norms(centers))
    return rows.blocks.map(_off_center, labels, rows.weights.values, centers, floors)


def _off_center(block: Block, labels: Array, weights: Array | None, centers: Array, floors: Array) -> Array:
    squares = block.engine.squared_residuals(block, centers, labels)
    counts = squares > take(floors, labels)
    return namespace(squares).where(counts if weights is None else counts & (weights > 0), squares, 0.0)


def move_to_empty(rows: Rows, sums: Array, far: TopRows, empty: Array) -> Array:
    """The clusters' sums once each of the far rows has left for one of the empty clusters."""
    xp = rows.xp
    engine = rows.engine
    weights = far.weights[:, None]
    sums = sums - engine.sum_by_label(Block(engine, far.values, xp.float64), far.labels, sums.shape[0], far.weights)
    return put(sums, empty, xp.concat([far.values * weights, weights], axis=1))
