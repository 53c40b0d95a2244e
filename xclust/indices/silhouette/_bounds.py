"""Which clusters can be a row's nearest in mean Euclidean distance.

Let D be the distance from a row x to a random member of a cluster with centroid c and variance v. With
m = E[D^2] = |x - c|^2 + v and s^2 = Var[D^2],

    max(|x - c|^2, m / (1 + s^2 / m^2))  <=  E[D]^2  <=  m        (Jensen, Hoelder, Jensen)

The row's least m over the other clusters is its ceiling, and a cluster whose lower bound exceeds that is not its
nearest. `_spread` bounds s^2: cheaply for every pair, by the top eigenvalue of the cluster's covariance, and then for
the pairs that are left by the covariance itself.
"""

from typing import NamedTuple

from xclust._arrays.distances import product_error
from xclust._arrays.libraries import Array, from_host, memory_budget, namespace
from xclust._arrays.ops import as_float64, at_least, cast, flat, nonzero, put_cells, sort_labels, squared_norms, take
from xclust._arrays.rounding import MARGIN
from xclust._arrays.tiles import each_tile, join, row_tiles, slices, tile_bytes
from xclust._engines.groups import Pairs
from xclust._engines.interface import Block
from xclust.indices.silhouette._spread import Spread

_FACTOR_ROUNDING = 2.0**-9  # of s, relative to m + sqrt(E[r^2]), if the Cholesky factor is multiplied in half precision
_TABLE_BYTES = 24  # for a cell of a tile's tables
_PAIR_BYTES = 256  # for a pair that goes on to the second test, so that even all pairs of a chunk fit the budget


def _hoelder(m: Array, s_over_m_squared: Array) -> Array:
    return m / (1 + s_over_m_squared)


class _Undecided(NamedTuple):
    """Pairs of a row and a cluster that the top eigenvalue leaves, and the whole covariance may yet rule out."""

    rows: Array
    clusters: Array
    m: Array  # a lower bound on it


def may_be_nearest(block: Block, ceilings: Array, centroids: Array, variances: Array, spread: Spread) -> Array:
    """A mask over (cluster, row), false where E[D]^2 is sure to exceed the row's ceiling."""
    xp = block.xp
    k = centroids.shape[0]
    unit = spread.unit
    ceilings = ceilings * MARGIN
    shortfall = 2 * product_error(block.n_features, block.dtype, xp)  # of `square_lower_bounds`, relative to the norms

    # With the top eigenvalue for E[e e'], completing the square gives s^2 / unit <= slope * |x - pivot|^2 + rest.
    pivots = spread.factors.centers + spread.mixed * (xp.sqrt(unit) / (2 * spread.top))[:, None]
    slope = 4 * spread.top
    rest = unit * at_least(spread.radial - squared_norms(spread.mixed) / spread.top, 0.0)
    rest = rest + slope * shortfall * squared_norms(pivots)
    points = xp.concat([centroids, pivots])
    v, units, slopes, rests = (cast(vector, block.dtype)[:, None] for vector in (variances, unit, slope, rest))
    has_factor = from_host(spread.factors.sizes > 0, unit)[:, None]

    def by_eigenvalue(tile: slice) -> tuple[Array, _Undecided | None]:
        table = block.engine.square_lower_bounds(block, tile, points)
        ceiling = cast(ceilings[tile], block.dtype)
        to_centroids = table[:k, :]
        to_pivots = table[k:, :] + cast(shortfall * block.norms[tile], block.dtype)
        m = to_centroids + v
        ratios = (slopes * to_pivots + rests) / m * (units / m)
        mask = ~((to_centroids > ceiling) | (_hoelder(m, ratios) > ceiling))
        if not spread.factors.sizes.any():
            return mask, None
        cells = nonzero(mask & has_factor)
        n_rows = tile.stop - tile.start
        return mask, _Undecided(tile.start + cells % n_rows, cells // n_rows, as_float64(take(flat(m), cells)))

    def decide(chunk: slice) -> Array:
        tiles = row_tiles(chunk.stop - chunk.start, _TABLE_BYTES * k + block.n_features, unit)
        tiles = [slice(chunk.start + tile.start, chunk.start + tile.stop) for tile in tiles]
        masks, undecided = zip(*each_tile(by_eigenvalue, tiles, tile_bytes(unit), unit, threaded=True), strict=True)
        mask = xp.concat(masks, axis=1)
        if not spread.factors.sizes.any():
            return mask
        listed = _Undecided(*(join(column) for column in zip(*undecided, strict=True)))
        pairs, is_out = _by_covariance(block, listed, ceilings, shortfall, centroids, spread)
        return put_cells(mask, pairs.groups * mask.shape[1] + pairs.rows - chunk.start, ~is_out)

    n_with_factor = max(int((spread.factors.sizes > 0).sum()), 1)
    chunks = slices(len(block), memory_budget(unit) // (_PAIR_BYTES * n_with_factor))
    return xp.concat([decide(chunk) for chunk in chunks], axis=1)


def _by_covariance(
    block: Block, undecided: _Undecided, ceilings: Array, shortfall: float, centroids: Array, spread: Spread
) -> tuple[Pairs, Array]:
    """The pairs that were tried, and which of them are ruled out."""
    xp = namespace(ceilings)
    k = centroids.shape[0]
    rows, clusters, m = undecided

    # This test costs as much as n_features distances, so skip it where a usual s would not be small enough.
    units = take(spread.unit, clusters) / m
    usual = xp.maximum(4 * take(spread.typical, clusters) * (1 - units), take(spread.radial, clusters) * units) * units
    tried = nonzero(_hoelder(m, usual) > take(ceilings, rows))
    tried = take(tried, sort_labels(take(clusters, tried), k))
    rows, clusters, m = (take(column, tried) for column in undecided)

    pairs = Pairs.of(rows, clusters, k)
    squares = block.engine.reduce_distances(block, pairs, spread.factors, "squared gaps")
    s = xp.sqrt(squares) * take(spread.unit, clusters)
    of_cluster = shortfall * squared_norms(centroids) + spread.unit * (1 + xp.sqrt(spread.radial))
    s += _FACTOR_ROUNDING * (m + shortfall * take(block.norms, rows) + take(of_cluster, clusters))
    return pairs, _hoelder(m, (s / m) ** 2) > take(ceilings, rows)
