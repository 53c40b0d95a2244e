"""Dunn's index and its generalisations: the least separation of two clusters over the greatest spread of one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from xclust._backend.arrays import Array, namespace
from xclust._backend.block import Block
from xclust._backend.distances import distances, square_floors
from xclust._backend.groups import Pairs
from xclust._backend.ops import COMBINE, NEUTRAL, Reduction, arange, at_least, cast, full, put, reduce_by_label, take
from xclust._backend.tiles import map_rows
from xclust._progress import progress_bar
from xclust._rows.clustering import Clustering, open_clustering
from xclust._rows.members import Batch, Members
from xclust._rows.shards import Local, Shards
from xclust._rows.validation import check_choice, check_metric
from xclust.indices._search import least
from xclust.indices.centroid import METRICS, ratio


def dunn_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    between: str = "single",
    within: str = "diameter",
) -> float:
    """The least separation of two clusters over the greatest spread of one. Higher is better.

    The defaults give Dunn's own index (1974), the other options those of Bezdek and Pal (1998). It is infinite for
    perfectly tight clusters.

    Parameters
    ----------
    X, labels, metric, noise_label
        As in `wcss_score`.
    between : {"single", "complete", "average", "centroid"}
        The least, greatest or mean distance between a row of each cluster, or the distance between the centroids.
    within : {"diameter", "average", "centroid"}
        The greatest or mean distance between two rows of a cluster, or twice the mean distance to its centroid.

    Examples
    --------
    >>> import xclust
    >>> xclust.dunn_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    with open_clustering(X, labels, check_metric(metric, METRICS), noise_label) as clustering:
        return dunn(clustering, between=between, within=within)


def dunn(clustering: Clustering, *, between: str = "single", within: str = "diameter") -> float:
    separation = _SEPARATIONS[check_choice("between", between, _SEPARATIONS)]
    spread = _SPREADS[check_choice("within", within, _SPREADS)]
    clustering.check_defined("Dunn's index")
    with progress_bar("Dunn"):
        closest, widest = separation(clustering), spread(clustering) if clustering.wcss else 0.0
    resolved = closest**2 > float(clustering.xp.min(clustering.noise_floor))
    return ratio(closest if resolved else 0.0, widest, "Dunn's index", "two perfectly tight clusters coincide")


def _row_extremes(batch: Batch, masks: Shards, how: Reduction) -> Shards:
    """Tables over (cluster, row) of the least distance, or minus the greatest, where the masks ask for it."""
    sign = 1 if how == "min" else -1

    def fill(table: Array, pairs: Pairs, values: Array) -> Array:
        xp = namespace(table)
        cells = xp.asarray(xp.reshape(table, (-1,)), copy=True)
        return xp.reshape(put(cells, pairs.groups * table.shape[1] + pairs.rows, sign * values), table.shape)

    tables = masks.map(lambda mask: full(mask.shape, math.inf, mask, namespace(mask).float64))
    for pairs, values in batch.reduce(masks, how):
        tables = tables.map(fill, pairs, values)
    return tables


def _cluster_table(batch: Batch, masks: Shards, how: Reduction) -> Array:
    """A table over (cluster of the batch, cluster) of distances reduced over the rows that the masks hold."""
    clustering, shape = batch.members.clustering, (len(batch.sizes), batch.members.clustering.k)
    combine = getattr(clustering.xp, COMBINE[how])

    def by_cell(values: Array, pairs: Pairs, codes: Array) -> Array:
        return reduce_by_label(values, pairs.groups * shape[1] + take(codes, pairs.rows), math.prod(shape), how)

    table = full(math.prod(shape), NEUTRAL[how], batch.centroids)
    for pairs, values in batch.reduce(masks, how):
        table = combine(table, values.reduce(by_cell, pairs, clustering.labels.codes, merge=combine))
    return clustering.xp.reshape(table, shape)


def _single(clustering: Clustering) -> float:
    """Two rows are as far apart as their distances to the plane midway between their centroids add up to, or more.

    So one row of the closest pair lies within half that pair's distance of the plane.
    """

    def twice_margins(block: Block, codes: Array, squares: Array, own: Array, centroids: Array, gaps: Array) -> Array:
        def measure(tile: slice) -> Array:
            lead = square_floors(block, tile, centroids) - cast(squares[tile], block.dtype)
            return block.xp.where(lead > 0, lead / take(narrow_gaps, codes[tile]).mT, 0.0)

        narrow_gaps, row_bytes = cast(gaps, block.dtype), 16 * centroids.shape[0] + 2 * block.n_features
        return block.xp.where(own, math.inf, map_rows(measure, len(block), row_bytes, gaps, axis=1))

    def floors(batch: Batch) -> Shards:
        codes, gaps = clustering.labels.codes, distances(clustering.centroids, batch.centroids)
        own = batch.own(codes)
        return clustering.rows.blocks.map(twice_margins, codes, clustering.residuals, own, batch.centroids, gaps)

    return least(clustering, floors, partial(_row_extremes, how="min"))


def _linkage(clustering: Clustering, how: Reduction) -> float:
    """The mean distance of two clusters is at least that of their centroids, the greatest at least the RMS one."""
    xp, variances, numbers = clustering.xp, clustering.variances, arange(clustering.k, clustering.sizes)

    def floors(batch: Batch) -> Shards:
        squares = distances(batch.centroids, clustering.centroids) ** 2
        if how == "max":
            squares += variances[batch.clusters][:, None] + variances
        return Local([xp.where(numbers[batch.clusters][:, None] < numbers, xp.sqrt(squares), math.inf)])

    def measure(batch: Batch, masks: Any) -> Shards:
        [wanted] = masks
        table = _cluster_table(batch, clustering.labels.codes.map(lambda codes: take(wanted.mT, codes).mT), how)
        if how == "sum":
            table = table / (clustering.sizes[batch.clusters][:, None] * clustering.sizes)
        return Local([xp.where(wanted, table, math.inf)])

    return least(clustering, floors, measure)


def _diameter(clustering: Clustering) -> float:
    """Two rows are no farther apart than their distances to the centroid add up to."""

    def minus_reach(squares: Array, codes: Array, own: Array, radii: Array) -> Array:
        xp = namespace(squares)
        return xp.where(own, -(xp.sqrt(squares) + take(radii, codes)), math.inf)

    def floors(batch: Batch) -> Shards:
        codes = clustering.labels.codes
        return clustering.residuals.map(minus_reach, codes, batch.own(codes), clustering.radii)

    return -least(clustering, floors, partial(_row_extremes, how="max"))


def _mean_within(clustering: Clustering) -> float:
    xp, greatest = clustering.xp, 0.0
    for batch in Members(clustering).batches():
        sums, sizes = _cluster_table(batch, batch.own(clustering.labels.codes), "sum"), clustering.sizes[batch.clusters]
        greatest = max(greatest, float(xp.max(xp.sum(sums, axis=1) / at_least(sizes * (sizes - 1), 1.0))))
    return greatest


_SEPARATIONS: dict[str, Callable[[Clustering], float]] = {
    "single": _single,
    "complete": partial(_linkage, how="max"),
    "average": partial(_linkage, how="sum"),
    "centroid": lambda clustering: math.sqrt(float(clustering.xp.min(clustering.neighbors[1]))),
}
_SPREADS: dict[str, Callable[[Clustering], float]] = {
    "diameter": _diameter,
    "average": _mean_within,
    "centroid": lambda clustering: 2 * float(clustering.xp.max(clustering.scatters)),
}
