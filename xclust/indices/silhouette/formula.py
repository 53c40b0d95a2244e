"""The silhouette of every row, exactly: (b - a) / max(a, b).

a is the row's mean distance to the other rows of its cluster, and b its least mean distance to the rows of another
cluster. `_mean_distances` has the ways to find them.
"""

from dataclasses import dataclass, field
from typing import Any

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import cast, take
from xclust._data.metrics import check_metric
from xclust._data.shards import Shards
from xclust._engines.choice import Job
from xclust._runtime.progress import progress_bar
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices.silhouette._mean_distances import Distances, Queries, mean_distances


def contrast(a: Array, b: Array, cluster_size: Array) -> Array:
    """(b - a) / max(a, b), and 0 for a row alone in its cluster or when a = b = 0."""
    xp = namespace(a)
    larger = xp.maximum(a, b)
    return xp.where((cluster_size > 1) & (larger > 0), (b - a) / larger, 0.0)


def _silhouette(
    distances: Distances, codes: Array, weights: Array | None, sizes: Array, cluster_weights: Array
) -> Array:
    """A row's own mean leaves out the row itself: one of its repeats, or all of a weight below 1."""
    xp = namespace(sizes)
    total = take(cluster_weights, codes)
    if weights is None:
        return contrast(distances.own_sum / (total - 1), distances.nearest_mean, total)
    size = take(sizes, codes) + cast(weights > 1, sizes.dtype)  # a lone row of weight above 1 is not alone
    return contrast(distances.own_sum / (total - xp.minimum(weights, 1.0)), distances.nearest_mean, size)


def silhouette_samples(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> Array:
    """The silhouette of each row, from -1 (misplaced) to 1 (well inside its cluster).

    It is (b - a) / max(a, b), where a is the row's mean distance to the other rows of its cluster and b its least
    mean distance to the rows of another cluster (Rousseeuw 1987). It is 0 for a row alone in its cluster.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Or the (n_samples, n_samples) distances, with ``metric="precomputed"``.
    labels : array of shape (n_samples,)
        Integers, booleans, strings or whole-valued floats. Every value is a cluster, -1 included.
    metric : {"euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "precomputed"}
    noise_label : optional
        Rows with this label are left out, and get NaN.
    sample_weight : array of shape (n_samples,), optional
        How many times each row counts. Fractions are allowed: a is then divided by the cluster's weight less
        min(the row's weight, 1). Rows of weight 0 are left out, and get NaN.

    Returns
    -------
    array of shape (n_samples,), in the library and on the device of X.

    Examples
    --------
    >>> import xclust
    >>> xclust.silhouette_samples([[0], [2], [10]], ["a", "a", "b"]).round(2).tolist()
    [0.8, 0.75, 0.0]
    """
    metric = check_metric(metric)
    with open_clustering(
        X, labels, metric, noise_label, silhouette_job(metric), sample_weight=sample_weight
    ) as clustering:
        return clustering.export(silhouettes(clustering, metric).map(cast, clustering.rows.result_dtype))


def silhouette_job(metric: str) -> Job:
    return Job(has_pairs=metric in ("euclidean", "manhattan"))


@dataclass
class _Known:
    silhouettes: dict[str, Shards] = field(default_factory=dict)  # of all rows, by metric


def silhouettes(clustering: Clustering, metric: str, index: Shards | None = None) -> Shards:
    """The silhouettes of all rows, or of those at `index` in each block, each against all rows."""
    clustering.check_defined("The silhouette")
    known = clustering.memo[_Known].silhouettes
    if index is not None and metric not in (*known, "precomputed"):  # a matrix is read whole, to be checked
        return _score(clustering, metric, Queries.among(clustering, index))
    if metric not in known:
        known[metric] = _score(clustering, metric, Queries(clustering.rows, clustering.labels.codes, None))
    return known[metric] if index is None else known[metric].map(take, index)


def _score(clustering: Clustering, metric: str, queries: Queries) -> Shards:
    with progress_bar("silhouette"):
        distances = mean_distances(clustering, metric, queries)
    weights = queries.rows.weights.values
    return distances.map(_silhouette, queries.codes, weights, clustering.sizes, clustering.cluster_weights)
