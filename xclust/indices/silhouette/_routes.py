"""Each row's distances to its own cluster and to the others. This file chooses the route, by the engine's thresholds.

| route          | when                                                         | cost                |
|----------------|--------------------------------------------------------------|---------------------|
| `_from_matrix` | the distances are precomputed                                | n^2                 |
| `_from_squares`| they are squares: "sqeuclidean", "cosine" and "correlation"  | n k d               |
| `_from_table`  | the rows are few                                             | n^2 d, in few calls |
| `_from_bounds` | Euclidean, b is the nearest, and there is enough to skip     | n k d + n^2 d / k   |
| `_from_sums`   | otherwise: every row against every cluster                   | n^2 d, or see below |

The last two take the clusters in batches that fit the memory, and get their sums from the engine's `reduce_distances`.
That sorts the columns for Manhattan sums, in n d (k + log n). The `xclust` logger reports routes at the DEBUG level.
"""

import logging
import operator
from collections.abc import Iterator
from functools import reduce

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import cast, reduce_runs, sort_labels, take
from xclust._arrays.tiles import join, map_tiles, row_tiles
from xclust._data.metrics import UNIT_METRICS
from xclust._data.shards import Shards
from xclust.indices._shared.clustering import Clustering
from xclust.indices._shared.matrix import reduce_matrix
from xclust.indices._shared.members import Members, Queries, all_distances, fits_a_table
from xclust.indices.silhouette._between import Between, Distances
from xclust.indices.silhouette._bounds import may_be_nearest
from xclust.indices.silhouette._spread import measure_spread
from xclust.indices.silhouette._squares import squares_between

_log = logging.getLogger("xclust")

_MASK_BYTES = 8  # of the budget for each (cluster, row) of a batch: a mask and its temporaries take half of that
_SUM_BYTES = 32  # the same for a float64 sum


def mean_distances(clustering: Clustering, metric: str, queries: Queries, between: Between) -> Shards:
    """The `Distances` of each block's queries. With "precomputed", those must be all rows."""
    if metric == "precomputed":
        return _from_matrix(clustering, between)
    if metric in ("sqeuclidean", *UNIT_METRICS):
        return _from_squares(clustering, queries, between)
    p = 1 if metric == "manhattan" or clustering.rows.n_features == 1 else 2
    if fits_a_table(clustering, p):
        return _from_table(clustering, queries, between, p)

    members = Members(clustering, queries.rows)
    thresholds = clustering.rows.engine.thresholds
    if p == 2 and between.how == "min" and thresholds.bounds_silhouette(len(queries.rows), clustering.n, clustering.k):
        parts = _from_bounds(members, queries, between)
    else:
        parts = _from_sums(members, queries, between, p, slice(0, clustering.k))
    return reduce(lambda earlier, later: earlier.map(between.merge, later), parts)


def _from_matrix(clustering: Clustering, between: Between) -> Shards:
    def sum_tile(table: Array, tile: slice, codes: Array, weights: Array | None, sizes: Array) -> Distances:
        return _sum_table(table, codes[tile], weights, sizes, between)

    _log.debug("The silhouette sums the rows of the precomputed matrix.")
    tiles = reduce_matrix(clustering, sum_tile, clustering.labels.codes, _sorted_weights(clustering), clustering.sizes)
    return tiles.map(_join_rows)


def _from_squares(clustering: Clustering, queries: Queries, between: Between) -> Shards:
    def combine(own: Array, codes: Array, found: tuple[Array, Array], variances: Array) -> Distances:
        return Distances((own + take(variances, codes)) * take(between.weights, codes), *found)

    _log.debug("The silhouette comes from centroids and variances, since its distances are squares.")
    variances = clustering.variances
    own = clustering.residuals if queries.positions is None else clustering.residuals.map(take, queries.positions)
    found = squares_between(clustering, queries.rows, queries.codes, between, variances)
    return own.map(combine, queries.codes, found, variances)


def _from_table(clustering: Clustering, queries: Queries, between: Between, p: int) -> Shards:
    _log.debug("The silhouette comes from one table of all distances, since the rows are few.")
    table = all_distances(clustering, queries.rows, p)
    return table.map(_sum_table, queries.codes, _sorted_weights(clustering), clustering.sizes, between)


def _from_bounds(members: Members, queries: Queries, between: Between) -> Iterator[Shards]:
    """Each row is measured against its own cluster, and those that its bounds leave as the nearest."""
    clustering = members.clustering
    engine = clustering.rows.engine
    ceilings = clustering.nearest_other(queries.rows, queries.codes, clustering.variances)
    for batch in members.batches(members.at_once(_MASK_BYTES)):
        span = batch.clusters
        moments = batch.centroids, clustering.variances[span]
        weights = between.weights[span]
        spreads = (part.reduce(measure_spread, engine, *moments, batch.sizes, weights) for part in batch.parts())
        masks = queries.rows.blocks.map(may_be_nearest, ceilings, *moments, reduce(operator.add, spreads))
        masks = masks.map(operator.or_, batch.own(queries.codes))
        counts = batch.count(masks)
        if engine.thresholds.prefers_table(counts, batch.sizes, len(queries.rows)):  # tiny clusters, and most are left
            yield from _from_sums(members, queries, between, 2, span)
            continue
        _log.debug("The silhouette measures clusters %d to %d where they may be nearest.", span.start, span.stop - 1)
        for pairs in batch.portions(masks, counts):
            yield batch.reduce(pairs, "sum").map(between.of_pairs, pairs, queries.codes, span.start)


def _from_sums(members: Members, queries: Queries, between: Between, p: int, clusters: slice) -> Iterator[Shards]:
    def by_tiles(sums: Array, codes: Array, first: int) -> Distances:
        tiles = row_tiles(codes.shape[0], _SUM_BYTES * sums.shape[0], sums)
        parts = map_tiles(lambda tile: between.of_table(sums[:, tile], codes[tile], first), tiles, sums, threaded=True)
        return _join_rows(parts)

    _log.debug("The silhouette measures every row against clusters %d to %d.", clusters.start, clusters.stop - 1)
    for batch in members.batches(members.at_once(_SUM_BYTES), clusters):
        yield batch.reduce(None, "sum", p).map(by_tiles, queries.codes, batch.clusters.start)


def _sorted_weights(clustering: Clustering) -> Shards | None:
    """A single shard with the weights of all rows, in the order of their clusters."""
    if clustering.weights is None:
        return None
    k = clustering.k
    order = clustering.labels.codes.pool(lambda codes: sort_labels(join(codes), k))
    return clustering.weights.pool(join).map(take, order)


def _sum_table(table: Array, codes: Array, weights: Array | None, sizes: Array, between: Between) -> Distances:
    """From distances of shape (all rows in the order of their clusters, queries)."""
    terms = table if weights is None else table * weights[:, None]
    return between.of_table(reduce_runs(terms, cast(sizes, namespace(sizes).int64), "sum"), codes)


def _join_rows(tiles: list[Distances]) -> Distances:
    return Distances(*(None if column[0] is None else join(column) for column in zip(*tiles, strict=True)))
