"""Mean squared distances, which need no pairs of rows: that from x to a cluster is |x - centroid|^2 + variance."""

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import at_least, squared_norms, take
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Centers
from xclust.indices._shared.clustering import Clustering, squares_to
from xclust.indices.silhouette._between import Between, others


def squares_between(clustering: Clustering, rows: Rows, codes: Shards, between: Between, variances: Array) -> Shards:
    """For each block, its rows' b under squared distances, and the clusters that gave it."""
    centroids = clustering.centroids
    if between.how == "sum":
        centroids, variances = _merge_others(clustering, variances)
    return rows.blocks.map(_measure, codes, centroids, variances, between.how, clustering.noise_floor)


def _measure(
    block: Block, codes: Array, centroids: Array, variances: Array, how: str, floor: float
) -> tuple[Array, Array]:
    if how == "sum":
        clusters = codes
    elif how == "min":
        clusters = block.engine.nearest(block, Centers(centroids), variances, codes).labels
    else:  # |x - c|^2 + v is greatest where |x + c|^2 - 2 |c|^2 - v is least
        terms = 2 * squared_norms(centroids) + variances
        clusters = block.engine.nearest(block, Centers(-centroids), block.xp.max(terms) - terms, codes).labels
    return squares_to(block, clusters, centroids, floor) + take(variances, clusters), clusters


def _merge_others(clustering: Clustering, variances: Array) -> tuple[Array, Array]:
    """For each cluster, the centroid and the variance of all the others together."""
    weights = clustering.cluster_weights
    offsets = clustering.centroids - clustering.mean
    rest = others(weights)
    shifts = others(weights[:, None] * offsets) / rest[:, None]
    mean_squares = others(weights * (variances + squared_norms(offsets))) / rest
    merged = at_least(mean_squares - squared_norms(shifts), 0.0)
    return clustering.mean + shifts, namespace(merged).where(merged > clustering.noise_floor, merged, 0.0)
