"""Which clusters can be a row's nearest in mean Euclidean distance.

Let D be the distance from a row x to a random member of a cluster with centroid c and variance v. With
m = E[D^2] = |x - c|^2 + v and s^2 = Var[D^2],

    max(|x - c|^2, m / (1 + s^2 / m^2))  <=  E[D]^2  <=  m        (Jensen, Hoelder, Jensen)

The row's least m over the other clusters is its ceiling, and a cluster whose lower bound exceeds that is not its
nearest. `_spread` bounds s^2: cheaply for every pair by the top eigenvalue, and then sharply for those that are left.
"""

from typing import NamedTuple

from xclust._arrays.distances import product_error
from xclust._arrays.libraries import Array, from_host, memory_budget, namespace
from xclust._arrays.ops import as_float64, at_least, cast, flat, nonzero, put_cells, sort_labels, squared_norms, take
from xclust._arrays.tiles import each_tile, join, row_tiles, slices, tile_bytes
from xclust._engines.groups import Pairs
from xclust._engines.interface import Block
from xclust.indices.silhouette._spread import Spread

_CEILING_ROUNDING = 1 + 1e-5  # room for the few float32 roundings of a lower bound
_FORM_ROUNDING = 2.0**-9  # of s, relative to m + sqrt(E[r^2]), if the forms' operands are in half precision
_TABLE_BYTES = 24  # for a cell of a tile's tables
_DOUBT_BYTES = 256  # for a pair that goes on to the forms, so that even all pairs of a chunk take part of the budget


def _hoelder(m: Array, s_over_m_squared: Array) -> Array:
    return m / (1 + s_over_m_squared)


class _Doubts(NamedTuple):
    """Pairs that the forms might rule out."""

    rows: Array
    clusters: Array
    m: Array  # a lower bound on it


def may_be_nearest(block: Block, ceilings: Array, centroids: Array, variances: Array, spread: Spread) -> Array:
    """A mask over (cluster, row), false where E[D]^2 is sure to exceed the row's ceiling."""
    xp = block.xp
    k = centroids.shape[0]
    unit = spread.unit
    ceilings = ceilings * _CEILING_ROUNDING
    shortfall = 2 * product_error(block.n_features, block.dtype, xp)  # of `square_floors`, relative to the norms

    # With the top eigenvalue for E[e e'], completing the square gives s^2 / unit <= slope * |x - pivot|^2 + rest.
    pivots = spread.forms.centers + spread.mixed * (xp.sqrt(unit) / (2 * spread.top))[:, None]
    slope = 4 * spread.top
    rest = unit * at_least(spread.radial - squared_norms(spread.mixed) / spread.top, 0.0)
    rest = rest + slope * shortfall * squared_norms(pivots)
    points = xp.concat([centroids, pivots])
    v, units, slopes, rests = (cast(vector, block.dtype)[:, None] for vector in (variances, unit, slope, rest))
    has_forms = from_host(spread.forms.sizes > 0, unit)[:, None]

    def by_eigenvalue(tile: slice) -> tuple[Array, _Doubts | None]:
        table = block.engine.square_floors(block, tile, points)
        ceiling = cast(ceilings[tile], block.dtype)
        to_centroids = table[:k, :]
        to_pivots = table[k:, :] + cast(shortfall * block.norms[tile], block.dtype)
        m = to_centroids + v
        ratios = (slopes * to_pivots + rests) / m * (units / m)
        mask = ~((to_centroids > ceiling) | (_hoelder(m, ratios) > ceiling))
        if not spread.forms.sizes.any():
            return mask, None
        cells = nonzero(mask & has_forms)
        n_rows = tile.stop - tile.start
        return mask, _Doubts(tile.start + cells % n_rows, cells // n_rows, as_float64(take(flat(m), cells)))

    def decide(chunk: slice) -> Array:
        tiles = row_tiles(chunk.stop - chunk.start, _TABLE_BYTES * k + block.n_features, unit)
        tiles = [slice(chunk.start + tile.start, chunk.start + tile.stop) for tile in tiles]
        masks, doubts = zip(*each_tile(by_eigenvalue, tiles, tile_bytes(unit), unit, threaded=True), strict=True)
        mask = xp.concat(masks, axis=1)
        if not spread.forms.sizes.any():
            return mask
        listed = _Doubts(*(join(column) for column in zip(*doubts, strict=True)))
        pairs, is_out = _by_forms(block, listed, ceilings, shortfall, centroids, spread)
        return put_cells(mask, pairs.groups * mask.shape[1] + pairs.rows - chunk.start, ~is_out)

    n_with_forms = max(int((spread.forms.sizes > 0).sum()), 1)
    chunks = slices(len(block), memory_budget(unit) // (_DOUBT_BYTES * n_with_forms))
    return xp.concat([decide(chunk) for chunk in chunks], axis=1)


def _by_forms(
    block: Block, doubts: _Doubts, ceilings: Array, shortfall: float, centroids: Array, spread: Spread
) -> tuple[Pairs, Array]:
    """The pairs that were tried, and which of them are ruled out."""
    xp = namespace(ceilings)
    k = centroids.shape[0]
    (rows, clusters, m) = doubts

    # The forms cost as much as n_features distances, so skip them where a usual s would not be small enough.
    units = take(spread.unit, clusters) / m
    usual = xp.maximum(4 * take(spread.typical, clusters) * (1 - units), take(spread.radial, clusters) * units) * units
    tried = nonzero(_hoelder(m, usual) > take(ceilings, rows))
    tried = take(tried, sort_labels(take(clusters, tried), k))
    rows, clusters, m = (take(column, tried) for column in doubts)

    pairs = Pairs.of(rows, clusters, k)
    s = xp.sqrt(block.engine.sum_squared_forms(block, pairs, spread.forms)) * take(spread.unit, clusters)
    of_cluster = shortfall * squared_norms(centroids) + spread.unit * (1 + xp.sqrt(spread.radial))
    s += _FORM_ROUNDING * (m + shortfall * take(block.norms, rows) + take(of_cluster, clusters))
    return pairs, _hoelder(m, (s / m) ** 2) > take(ceilings, rows)
