"""The separations and spreads of Dunn's index that need pairs of rows. Each gives `least` bounds that spare most."""

import math
import operator

from xclust._arrays.distances import distances, product_error
from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import (
    COMBINE,
    NEUTRAL,
    Reduction,
    arange,
    at_least,
    cast,
    count_labels,
    full,
    nonzero,
    reduce_by_label,
    squared_norms,
    take,
)
from xclust._arrays.tiles import map_rows
from xclust._data.shards import Local, Shards
from xclust._engines.groups import Pairs
from xclust._engines.interface import Block, Engine
from xclust.indices._shared.clustering import Clustering
from xclust.indices._shared.members import ClusterBatch, Members, Queries
from xclust.indices.dunn._search import BOUND_BYTES, BoundedPairs, least

_FIRST_ROWS = 64  # of each block, with the least leads, which give a first distance to beat


def closest_pair(members: Members) -> float:
    """The least distance between rows of two clusters.

    Two rows are as far apart as their distances to the plane midway between their centroids add up to, or more. So one
    row of the closest pair lies within half that pair's distance of the plane.
    """
    clustering = members.clustering
    if clustering.k <= members.room(BOUND_BYTES):
        return _closest_pair_from(clustering, None, math.inf)

    # Too many clusters for one table. A row's lead over its nearest other centroid bounds its distance to every plane.
    xp = clustering.xp
    leads = clustering.rival_squares.map(lambda rival, own: xp.sqrt(rival) - xp.sqrt(own), clustering.residuals)
    best = _closest_pair_from(
        clustering, leads.map(lambda part: xp.argsort(part)[: min(_FIRST_ROWS, part.shape[0])]), math.inf
    )
    return _closest_pair_from(clustering, leads.map(lambda part: nonzero(part < best)), best)


def _closest_pair_from(clustering: Clustering, positions: Shards | None, best: float) -> float:
    """That search among the pairs of some rows, or of all."""
    rows, codes, _ = Queries.among(clustering, positions)
    if best == 0 or not len(rows):
        return best
    residuals = clustering.residuals if positions is None else clustering.residuals.map(take, positions)
    members = Members(clustering, rows)

    def candidates(batch: ClusterBatch) -> Shards:
        return rows.blocks.map(_near_planes, codes, residuals, batch.own(codes), batch.centroids, clustering.centroids)

    most = members.at_once(BOUND_BYTES)
    return least(members, candidates, lambda batch, pairs: batch.reduce(pairs, "min"), most, best)


def _gap_ceilings(engine: Engine, sources: Array, targets: Array) -> Array:
    """Upper bounds on the distances between centroids, of shape (sources, targets)."""
    xp = namespace(sources)
    block = Block.of_points(engine, targets)
    shortfalls = 2 * product_error(block.n_features, xp.float64, xp) * (squared_norms(sources)[:, None] + block.norms)
    return xp.sqrt(engine.square_lower_bounds(block, slice(0, len(block)), sources) + shortfalls)


def _near_planes(
    block: Block, codes: Array, residuals: Array, is_own: Array, centroids: Array, all_centroids: Array
) -> BoundedPairs:
    """Twice a row's distance to a plane is (|x - other centroid|^2 - |x - own centroid|^2) / the centroids' gap."""
    xp = block.xp
    if len(block) < all_centroids.shape[0]:  # only the rows' own are needed
        all_centroids = take(all_centroids, codes)
        codes = arange(len(block), codes)
    gaps = cast(_gap_ceilings(block.engine, all_centroids, centroids), block.dtype)

    def twice_margins(tile: slice) -> Array:
        lead = block.engine.square_lower_bounds(block, tile, centroids) - cast(residuals[tile], block.dtype)
        margins = xp.where(lead > 0, lead / take(gaps, codes[tile]).mT, 0.0)
        return xp.where(is_own[:, tile], math.inf, margins)

    row_bytes = 16 * centroids.shape[0] + 2 * block.n_features
    return BoundedPairs(map_rows(twice_margins, len(block), row_bytes, gaps, axis=1, threaded=True))


def least_linkage(members: Members, how: Reduction) -> float:
    """The least, over two clusters, of the mean ("sum") or the greatest ("max") distance between a row of each.

    The mean is at least the distance of their centroids, and the greatest at least the root of the mean square.
    """
    clustering = members.clustering
    xp = clustering.xp
    k = clustering.k
    codes = clustering.labels.codes
    weights = clustering.cluster_weights
    combine = getattr(xp, COMBINE[how])
    numbers = arange(k, weights)
    row_weights = clustering.weights if how == "sum" else None

    def candidates(batch: ClusterBatch) -> Shards:
        """Here a pair is a link: a cluster of the batch and a later one."""
        squares = distances(batch.centroids, clustering.centroids) ** 2
        if how == "max":
            squares += clustering.variances[batch.clusters][:, None] + clustering.variances
        return Local([BoundedPairs(xp.where(numbers[batch.clusters][:, None] < numbers, xp.sqrt(squares), math.inf))])

    def by_link(values: Array, pairs: Pairs, its_codes: Array, its_weights: Array | None, n_links: int) -> Array:
        links = pairs.groups * k + take(its_codes, pairs.rows)
        return reduce_by_label(_weigh_rows(values, pairs, its_weights), links, n_links, how)

    def measure(batch: ClusterBatch, chosen: Shards) -> Shards:
        others, clusters, _ = chosen.only()
        n_links = len(batch.sizes) * k
        links = clusters * k + others
        table = full(n_links, NEUTRAL[how], batch.centroids)
        wanted = xp.reshape(count_labels(links, n_links) > 0, (-1, k))
        masks = codes.map(lambda part: take(wanted.mT, part).mT)
        for pairs in batch.portions(masks, batch.count(masks)):
            more = batch.reduce(pairs, how).reduce(by_link, pairs, codes, row_weights, n_links, merge=combine)
            table = combine(table, more)
        n_pairs = take(weights[batch.clusters], clusters) * take(weights, others)
        return Local([take(table, links) / (n_pairs if how == "sum" else 1.0)])

    return least(members, candidates, measure, members.room(BOUND_BYTES))


def greatest_diameter(members: Members) -> float:
    """Two rows are no farther apart than their distances to the centroid add up to. `least` gets them negated."""
    clustering = members.clustering

    def minus_reach(pairs: Pairs, residuals: Array, radii: Array) -> BoundedPairs:
        return BoundedPairs(-(namespace(radii).sqrt(take(residuals, pairs.rows)) + take(radii, pairs.groups)), pairs)

    def candidates(batch: ClusterBatch) -> Shards:
        return batch.own_pairs().map(minus_reach, clustering.residuals, clustering.radii[batch.clusters])

    return -least(members, candidates, lambda batch, pairs: batch.reduce(pairs, "max").map(operator.neg), None)


def greatest_mean_distance(members: Members) -> float:
    """Over the pairs of a cluster's rows, among them those of a row's repeats, which are 0 apart."""
    clustering = members.clustering
    greatest = 0.0

    def by_cluster(sums: Array, pairs: Pairs, weights: Array | None) -> Array:
        return reduce_by_label(_weigh_rows(sums, pairs, weights), pairs.groups, len(pairs.counts))

    for batch in members.batches():
        pairs = batch.own_pairs()
        counts = clustering.cluster_weights[batch.clusters]
        sums = batch.reduce(pairs, "sum").reduce(by_cluster, pairs, clustering.weights)
        greatest = max(greatest, float(clustering.xp.max(sums / at_least(counts * (counts - 1), 1.0))))
    return greatest


def _weigh_rows(values: Array, pairs: Pairs, weights: Array | None) -> Array:
    return values if weights is None else values * take(weights, pairs.rows)
