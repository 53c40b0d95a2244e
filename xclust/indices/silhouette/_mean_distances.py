"""Each row's distances to its own cluster and to the nearest other one, by one of four routes.

They come from a precomputed matrix, from centroids and variances, from one table, or by batches of clusters.
The `xclust` logger reports the route at the DEBUG level.
"""

import logging
import math
import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, namespace, to_host
from xclust._arrays.ops import arange, cast, reduce_by_label, reduce_runs, sort_labels, take
from xclust._arrays.tiles import each_tile, join, slices, tile_bytes
from xclust._data.metrics import UNIT_METRICS
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.groups import Groups, Pairs
from xclust._engines.interface import Block
from xclust.indices._shared.clustering import Clustering
from xclust.indices._shared.matrix import reduce_matrix
from xclust.indices._shared.members import Batch, Members
from xclust.indices._shared.table import distance_table, fits_a_table
from xclust.indices.silhouette._bounds import may_be_nearest
from xclust.indices.silhouette._spread import Spread, measure_spread

_log = logging.getLogger("xclust")

_TRIAL_ROWS = 64  # of each block, on which the bounds are tried where they might not pay
_VECTOR_ROWS = 64  # tiles of a multiple of this leave no part of a kernel's vectors idle
_TABLE_COST = 2  # of a distance in a table that spans clusters, which is in float64
_MIRRORED_COST = 0.7  # of all pairs, where an engine computes each distance once for both of its rows


class Queries(NamedTuple):
    """The rows to score: all those of the clustering, or those at some positions of each block."""

    rows: Rows
    codes: Shards
    positions: Shards | None

    @classmethod
    def among(cls, clustering: Clustering, positions: Shards) -> "Queries":
        return cls(clustering.rows.subset(positions), clustering.labels.codes.map(take, positions), positions)


class Distances(NamedTuple):
    """For each row, weighted, and over some clusters or all."""

    own_sum: Array  # of its distances to the rows of its cluster; 0 if that is not among them
    nearest_mean: Array  # the least mean distance to the rows of another cluster

    @classmethod
    def of_table(cls, sums: Array, codes: Array, weights: Array, first: int = 0) -> "Distances":
        """From sums of shape (clusters, rows), for the clusters from `first` on, which have these weights."""
        xp = namespace(sums)
        is_own = arange(weights.shape[0], sums)[:, None] == (codes - first if first else codes)
        means = xp.where(is_own, math.inf, sums / weights[:, None])
        return cls(xp.sum(xp.where(is_own, sums, 0.0), axis=0), xp.min(means, axis=0))

    @classmethod
    def of_pairs(cls, sums: Array, pairs: Pairs, codes: Array, weights: Array, first: int) -> "Distances":
        """The same from the sums for some cells of that table."""
        xp = namespace(sums)
        n = codes.shape[0]
        is_own = take(codes, pairs.rows) == first + pairs.groups
        means = xp.where(is_own, math.inf, sums / take(weights, pairs.groups))
        own_sum = reduce_by_label(xp.where(is_own, sums, 0.0), pairs.rows, n, "max")
        return cls(xp.maximum(own_sum, 0.0), reduce_by_label(means, pairs.rows, n, "min"))

    def merge(self, other: "Distances") -> "Distances":
        return Distances(
            self.own_sum + other.own_sum, namespace(self[0]).minimum(self.nearest_mean, other.nearest_mean)
        )


def mean_distances(clustering: Clustering, metric: str, queries: Queries) -> Shards:
    """The `Distances` of each block's queries. With "precomputed", those must be all rows."""
    if metric == "precomputed":
        _log.debug("The silhouette sums the rows of the precomputed matrix.")
        return _from_matrix(clustering)
    if metric in ("sqeuclidean", *UNIT_METRICS):
        _log.debug("The silhouette comes from centroids and variances, since its distances are squares.")
        return _from_moments(clustering, queries)
    p = 2 if metric == "euclidean" else 1
    if fits_a_table(clustering, p):
        _log.debug("The silhouette comes from one table of all distances, since the rows are few.")
        table = distance_table(clustering, queries.rows, p)
        return table.map(
            _sum_table, queries.codes, _sorted_weights(clustering), clustering.sizes, clustering.cluster_weights
        )
    return _from_batches(clustering, queries, p)


def _from_moments(clustering: Clustering, queries: Queries) -> Shards:
    """The mean squared distance to a cluster is |x - centroid|^2 + variance, so no pairs are needed."""
    variances = clustering.variances
    weights = clustering.cluster_weights

    def combine(squares: Array, codes: Array, nearest_mean: Array) -> Distances:
        return Distances((squares + take(variances, codes)) * take(weights, codes), nearest_mean)

    squares = clustering.residuals if queries.positions is None else clustering.residuals.map(take, queries.positions)
    return squares.map(combine, queries.codes, clustering.nearest_other(queries.rows, queries.codes, variances))


def _from_matrix(clustering: Clustering) -> Shards:
    def sum_tile(table: Array, tile: slice, codes: Array, *weights: Array) -> Array:
        return namespace(table).stack(_sum_table(table, codes[tile], *weights), axis=1)

    weights = _sorted_weights(clustering), clustering.sizes, clustering.cluster_weights
    columns = reduce_matrix(clustering, sum_tile, clustering.labels.codes, *weights)
    return columns.map(lambda both: Distances(both[:, 0], both[:, 1]))


def _sorted_weights(clustering: Clustering) -> Shards | None:
    """A single shard with the weights of all rows, in the order of their clusters."""
    if clustering.weights is None:
        return None
    k = clustering.k
    return clustering.weights.pool(join).map(
        take, clustering.labels.codes.pool(lambda codes: sort_labels(join(codes), k))
    )


def _sum_table(table: Array, codes: Array, weights: Array | None, sizes: Array, cluster_weights: Array) -> Distances:
    """From distances of shape (all rows in the order of their clusters, queries)."""
    terms = table if weights is None else table * weights[:, None]
    return Distances.of_table(reduce_runs(terms, cast(sizes, namespace(sizes).int64), "sum"), codes, cluster_weights)


def _from_batches(clustering: Clustering, queries: Queries, p: int) -> Shards:
    """Sum distances to a batch of clusters at a time: to all of them, or to the own and those that may be nearest."""
    thresholds = clustering.rows.engine.thresholds
    work = (clustering.n + thresholds.pair_overhead * clustering.k) * len(queries.rows)
    prunes = p == 2 and clustering.k > 2 and work > thresholds.silhouette_pruning_work
    ceilings = clustering.nearest_other(queries.rows, queries.codes, clustering.variances) if prunes else None
    distances = None
    for batch in Members(clustering, queries.rows).batches():
        for more in _choose_sums(batch, queries, ceilings, p):
            distances = more if distances is None else distances.map(Distances.merge, more)
    assert distances is not None
    return distances


def _choose_sums(batch: Batch, queries: Queries, ceilings: Shards | None, p: int) -> Iterator[Shards]:
    clustering = batch.members.clustering
    span = batch.clusters
    engine = clustering.rows.engine
    weights = clustering.cluster_weights[span]
    costs = batch.sizes + engine.thresholds.pair_overhead  # of a listed pair, in distances
    are_tiny = batch.n_parts == 1 and costs.sum() > _TABLE_COST * batch.sizes.sum()
    if ceilings is not None:
        moments = batch.centroids, clustering.variances[span]
        spreads = (part.reduce(measure_spread, engine, *moments, batch.sizes, weights) for part in batch.parts())
        bounds = ceilings, *moments, reduce(operator.add, spreads)
        # All pairs can cost less than a long list of them: as a table for tiny clusters, or by their symmetry.
        is_symmetric = batch.is_mirrored
        for_all = (
            _TABLE_COST * batch.sizes.sum() if are_tiny else _MIRRORED_COST * costs.sum() if is_symmetric else None
        )
        if for_all is None or _share_left(queries.rows, *bounds) @ costs < for_all:
            _log.debug(
                "The silhouette measures clusters %d to %d where they may be nearest.", span.start, span.stop - 1
            )
            masks = queries.rows.blocks.map(may_be_nearest, *bounds).map(operator.or_, batch.own(queries.codes))
            return _listed_sums(batch, queries, masks)
    _log.debug("The silhouette measures every row against clusters %d to %d.", span.start, span.stop - 1)
    return _tiny_sums(batch, queries, p) if are_tiny else _all_sums(batch, queries, p)


def _share_left(rows: Rows, ceilings: Shards, centroids: Array, variances: Array, spread: Spread) -> np.ndarray:
    """For each cluster, the share of some evenly spaced rows for which it may be the nearest."""

    def try_block(block: Block, its_ceilings: Array) -> np.ndarray:
        count = min(_TRIAL_ROWS, len(block))
        index = arange(count, its_ceilings) * len(block) // max(count, 1)
        mask = may_be_nearest(block.subset(index), take(its_ceilings, index), centroids, variances, spread)
        return to_host(block.xp.count_nonzero(mask, axis=1)) * len(block) / max(count, 1)

    return np.asarray(rows.blocks.reduce(try_block, ceilings)) / len(rows)


def _listed_sums(batch: Batch, queries: Queries, masks: Shards) -> Iterator[Shards]:
    weights = batch.members.clustering.cluster_weights[batch.clusters]
    for pairs in batch.portions(masks):
        yield batch.reduce(pairs, "sum").map(Distances.of_pairs, pairs, queries.codes, weights, batch.clusters.start)


def _all_sums(batch: Batch, queries: Queries, p: int) -> Iterator[Shards]:
    def from_list(sums: Array, codes: Array, weights: Array, first: int) -> Distances:
        return Distances.of_table(
            namespace(sums).reshape(sums, (weights.shape[0], codes.shape[0])), codes, weights, first
        )

    weights = batch.members.clustering.cluster_weights[batch.clusters]
    for span, pairs in batch.all_pairs():
        yield batch.reduce(pairs, "sum", p).map(
            from_list, queries.codes, weights[span], batch.clusters.start + span.start
        )


def _tiny_sums(batch: Batch, queries: Queries, p: int) -> Iterator[Shards]:
    weights = batch.members.clustering.cluster_weights[batch.clusters]
    first = batch.clusters.start

    def by_tiles(block: Block, codes: Array, groups: Groups) -> Distances:
        def sum_tile(tile: slice) -> Distances:
            return Distances.of_table(block.engine.tabulate_sums(block, tile, groups, p), codes[tile], weights, first)

        most = tile_bytes(codes) // (4 * (int(groups.sizes.sum()) + block.n_features))
        tiles = slices(len(block), most // _VECTOR_ROWS * _VECTOR_ROWS or most)
        parts = each_tile(sum_tile, tiles, tile_bytes(codes), codes, tracked=True, threaded=True)
        return Distances(*map(join, zip(*parts, strict=True)))

    for part in batch.parts():
        yield queries.rows.blocks.map(by_tiles, queries.codes, part)
