"""Indices that need only centroids and each row's distance to them, and so take linear time."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from xclust._arrays.distances import distances, lengths
from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import arange, at_least, full, squared_norms, take
from xclust._arrays.tiles import join, map_rows, slices, tile_bytes
from xclust._data.arguments import check_number
from xclust._data.metrics import CENTROID_METRICS, check_metric
from xclust._data.ranks.calls import collective
from xclust._engines.interface import Block
from xclust._runtime.errors import UndefinedIndexError
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices.silhouette.formula import contrast


def open_centroids(
    X: Any, labels: Any, metric: str, noise_label: Any, sample_weight: Any
) -> AbstractContextManager[Clustering]:
    """`open_clustering` for the metrics under which a cluster has a centroid."""
    return open_clustering(X, labels, check_metric(metric, CENTROID_METRICS), noise_label, sample_weight=sample_weight)


def ratio(numerator: float, denominator: float, index: str, cause: str) -> float:
    """A quotient that keeps its limit: infinite over 0, and undefined for 0 / 0."""
    if denominator > 0:
        return numerator / denominator
    if numerator > 0:
        return math.inf
    raise UndefinedIndexError(f"{index} is 0 / 0, because {cause}.")


@collective
def wcss_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The sum of squared distances from rows to their centroids. Lower is better, for a fixed number of clusters.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
    metric : {"euclidean", "cosine", "correlation"}
        ``"cosine"`` gives the index of the rows scaled to unit length, and ``"correlation"`` first subtracts from each
        row its own mean.
    noise_label : optional
        Rows with this label are left out.
    sample_weight : array of shape (n_samples,), optional
        A row of weight w counts w times.

    Examples
    --------
    >>> import xclust
    >>> xclust.wcss_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        return wcss(clustering)


def wcss(clustering: Clustering) -> float:
    return clustering.wcss if clustering.n else 0.0


@collective
def calinski_harabasz_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The variance between clusters over that within them (Calinski and Harabasz 1974). Higher is better.

    It is infinite for perfectly tight clusters. The parameters are those of `wcss_score`, with whole weights only.

    Examples
    --------
    >>> import xclust
    >>> xclust.calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        return calinski_harabasz(clustering)


def calinski_harabasz(clustering: Clustering) -> float:
    """(B / (k - 1)) / (WCSS / (n - k)), where B sums each cluster's size times |centroid - overall mean|^2."""
    clustering.check_whole_weights("Calinski-Harabasz")
    clustering.check_defined("Calinski-Harabasz")
    n = clustering.total_weight
    k = clustering.k
    summary = clustering.summary
    between = float(summary.weights @ squared_norms(summary.centroids - summary.mean))
    between = between if between > n * clustering.noise_floor else 0.0
    return ratio(between / (k - 1), clustering.wcss / (n - k), "Calinski-Harabasz", "all rows are equal")


@collective
def davies_bouldin_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    sample_weight: Any = None,
    p: float = 2,
    q: float = 1,
) -> float:
    """The mean over clusters of the worst ratio of scatter to separation (Davies and Bouldin 1979). Lower is better.

    It is infinite if two centroids coincide.

    Parameters
    ----------
    X, labels, metric, noise_label, sample_weight
        As in `wcss_score`.
    p : float, from 1 to inf
        The norm of all distances.
    q : float, from 1 to inf
        A cluster's scatter is (mean of ||x - centroid||_p ** q) ** (1 / q).

    Examples
    --------
    >>> import xclust
    >>> xclust.davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        return davies_bouldin(clustering, p=p, q=q)


def davies_bouldin(clustering: Clustering, *, p: float = 2, q: float = 1) -> float:
    """The mean over clusters i of the largest (scatter i + scatter j) / |centroid i - centroid j|."""
    p = check_number("p", p, 1)
    q = check_number("q", q, 1)
    clustering.check_defined("Davies-Bouldin")
    xp = clustering.summary.xp
    centroids = clustering.summary.centroids
    scatters, variances = clustering.beside_summary(_scatters(clustering, p, q), clustering.variances)
    floor = xp.sqrt(clustering.separation_noise(centroids, variances))
    norms = squared_norms(centroids)

    def ratios(some: slice, others: slice) -> Array:
        separations = distances(centroids[some, :], centroids[others, :], p, norms[others])
        least = floor[some][:, None] if some == others else xp.maximum(floor[some][:, None], floor[others])
        table = (scatters[some][:, None] + scatters[others]) / xp.where(separations > least, separations, 0.0)
        if some != others:
            return table
        numbers = arange(table.shape[0], floor)
        return xp.where(numbers[:, None] == numbers, 0.0, table)

    value = float(xp.mean(_row_maxima(ratios, centroids)))
    if math.isnan(value):
        raise UndefinedIndexError("Davies-Bouldin is 0 / 0, because two clusters consist of the same single point.")
    return value


def _row_maxima(cells: Callable[[slice, slice], Array], centroids: Array) -> Array:
    """Of a symmetric table of centroids by centroids. Tiles are square: thin ones would each read them all."""
    xp = namespace(centroids)
    tiles = slices(centroids.shape[0], math.isqrt(tile_bytes(centroids) // 16))
    maxima: list[Array] = []
    for some in tiles:
        greatest = xp.max(cells(some, some), axis=1)
        for number, others in enumerate(tiles[: len(maxima)]):
            table = cells(some, others)
            greatest = xp.maximum(greatest, xp.max(table, axis=1))
            maxima[number] = xp.maximum(maxima[number], xp.max(table, axis=0))
        maxima.append(greatest)
    return join(maxima)


def _scatters(clustering: Clustering, p: float, q: float) -> Array:
    if (p, q) == (2, 1):
        return clustering.scatters
    xp = clustering.xp
    codes = clustering.labels.codes
    if p == 2:
        offsets = clustering.residuals.map(xp.sqrt)
    else:
        offsets = clustering.rows.blocks.map(_offset_lengths, codes, clustering.centroids, p)
    largest = xp.where(clustering.variances > 0, clustering.by_cluster(offsets, "max"), 0.0)
    if q == math.inf:
        return largest
    unit = xp.where(largest > 0, largest, 1.0)  # keeps high powers in range
    powers = offsets.map(lambda length, code: (length / take(unit, code)) ** q, codes)
    return largest * clustering.cluster_means(powers) ** (1 / q)


def _offset_lengths(block: Block, codes: Array, centroids: Array, p: float) -> Array:
    def measure(tile: slice) -> Array:
        return lengths(block.read(tile, block.xp.float64) - take(centroids, codes[tile]), p)

    return map_rows(measure, len(block), 24 * block.n_features, codes)


@collective
def simplified_silhouette_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The mean silhouette with a and b the distances to the own and the nearest other centroid. Higher is better.

    A row alone in its cluster scores 0. The parameters are those of `wcss_score`.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.simplified_silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 4)
    0.899
    """
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        return simplified_silhouette(clustering)


def simplified_silhouette(clustering: Clustering) -> float:
    """The mean of (b - a) / max(a, b), with a the distance to the own centroid and b to the nearest other."""
    clustering.check_defined("The simplified silhouette")
    sizes = clustering.occupancies

    def score(own: Array, other: Array, codes: Array) -> Array:
        xp = namespace(own)
        return contrast(xp.sqrt(own), xp.sqrt(other), take(sizes, codes))

    scores = clustering.residuals.map(score, clustering.rival_squares, clustering.labels.codes)
    return clustering.total(scores) / clustering.total_weight


@collective
def wemmert_gancarski_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """How much nearer rows are to their own centroid than to the next, from 0 to 1. Higher is better.

    With R a row's distance to its own centroid over that to the nearest other, a cluster scores max(0, 1 - mean R).
    The index is the mean of those scores, weighted by size. The parameters are those of `wcss_score`.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.wemmert_gancarski_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 4)
    0.899
    """
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        return wemmert_gancarski(clustering)


def wemmert_gancarski(clustering: Clustering) -> float:
    """The sum over clusters of max(0, size - sum of R), over n. R is 1 for a row that lies on both centroids."""
    clustering.check_defined("Wemmert-Gancarski")

    def quotient(own: Array, other: Array) -> Array:
        xp = namespace(own)
        return xp.where(own == other, 1.0, xp.sqrt(own / other))

    sums = clustering.cluster_totals(clustering.residuals.map(quotient, clustering.rival_squares))
    return float(clustering.xp.sum(at_least(clustering.cluster_weights - sums, 0.0))) / clustering.total_weight


@collective
def xie_beni_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The mean squared distance to the own centroid over the least between two (Xie and Beni 1991). Lower is better.

    It is infinite if two centroids coincide. The parameters are those of `wcss_score`.

    Examples
    --------
    >>> import xclust
    >>> xclust.xie_beni_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.01
    """
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        return xie_beni(clustering)


def xie_beni(clustering: Clustering) -> float:
    """(WCSS / n) / the least squared distance between two centroids."""
    clustering.check_defined("Xie-Beni")
    closest = float(clustering.xp.min(clustering.neighbors[1]))
    return ratio(
        clustering.wcss / clustering.total_weight, closest, "Xie-Beni", "two perfectly tight clusters coincide"
    )


@collective
def pbm_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The index of Pakhira, Bandyopadhyay and Maulik (2004), (E1 / Ek * D / k) ** 2. Higher is better.

    E1 and Ek are the sums of distances to the overall mean and to the own centroid, and D is the largest distance
    between centroids. The parameters are those of `wcss_score`.

    Examples
    --------
    >>> import xclust
    >>> xclust.pbm_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    625.0
    """
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        return pbm(clustering)


def pbm(clustering: Clustering) -> float:
    """(e_1 / e_k * span / k)^2: sums of distances to the mean and to the own centroid, and the centroids' diameter."""
    clustering.check_defined("PBM")
    xp = clustering.xp
    k = clustering.k
    centroids = clustering.centroids
    e_1 = clustering.total(clustering.rows.blocks.map(_distances_to, clustering.mean))
    e_k = float(xp.sum(clustering.scatters * clustering.cluster_weights))
    farthest = _row_maxima(lambda some, others: distances(centroids[some, :], centroids[others, :]), centroids)
    noise = clustering.separation_noise(centroids, clustering.variances)
    span = float(xp.max(xp.where(farthest**2 > noise, farthest, 0.0)))
    root = ratio(e_1 * span / k, e_k, "PBM", "all rows are equal")
    return root * root


def _distances_to(block: Block, point: Array) -> Array:
    squares = block.engine.squared_residuals(block, point[None, :], full(len(block), 0, point, block.xp.int64))
    return block.xp.sqrt(squares)
