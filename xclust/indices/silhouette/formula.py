"""The silhouette of every row, exactly: (b - a) / max(a, b).

a is the row's mean distance to the other rows of its cluster, and b its least mean distance to the rows of another
cluster. `_routes` has the ways to find them, and `summary` their mean.
"""

from dataclasses import dataclass, field
from typing import Any

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import cast, take
from xclust._data.arguments import check_choice, check_flag
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import collective
from xclust._data.shards import Shards
from xclust._engines.choice import Job
from xclust._runtime.progress import progress_bar
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices._shared.members import Queries
from xclust.indices.silhouette._between import BETWEEN, Between, Distances
from xclust.indices.silhouette._routes import mean_distances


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
        return contrast(distances.own_sum / (total - 1), distances.b, total)
    size = take(sizes, codes) + cast(weights > 1, sizes.dtype)  # a lone row of weight above 1 is not alone
    return contrast(distances.own_sum / (total - xp.minimum(weights, 1.0)), distances.b, size)


@collective
def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    sample_weight: Any = None,
    between: str = "nearest",
    return_neighbors: bool = False,
) -> Any:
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
    between : {"nearest", "mean_other", "furthest"}
        What b is: the least mean distance to another cluster, the mean distance to all rows of other clusters, or the
        greatest mean distance to another cluster.
    return_neighbors : bool
        Also return the label of the cluster that gave each row its b. A row that is left out gets its own label.

    Returns
    -------
    array of shape (n_samples,), in the library and on the device of X. With `return_neighbors`, a pair of such arrays;
    labels that are not numbers come as a NumPy array.

    Examples
    --------
    >>> import xclust
    >>> xclust.silhouette_samples([[0], [2], [10]], ["a", "a", "b"]).round(2).tolist()
    [0.8, 0.75, 0.0]
    >>> _, neighbors = xclust.silhouette_samples([[0], [4], [6], [9]], ["a", "b", "b", "c"], return_neighbors=True)
    >>> neighbors.tolist()
    ['b', 'a', 'c', 'b']
    """
    metric = check_metric(metric)
    check_choice("between", between, BETWEEN)
    if check_flag("return_neighbors", return_neighbors) and between == "mean_other":
        raise ValueError(
            "With between='mean_other', b comes from all other clusters, so a row has no neighbour. "
            "Use between='nearest' or 'furthest' with return_neighbors."
        )
    with open_clustering(
        X, labels, metric, noise_label, silhouette_job(metric), sample_weight=sample_weight
    ) as clustering:
        scores, neighbors = _score(clustering, metric, between, None, return_neighbors)
        values = clustering.export(scores.map(cast, clustering.rows.result_dtype))
        return (values, clustering.export_labels(neighbors)) if return_neighbors else values


def silhouette_job(metric: str) -> Job:
    return Job(has_pairs=metric in ("euclidean", "manhattan"))


@dataclass
class _KnownSilhouettes:
    of_all_rows: dict[tuple[str, str], Shards] = field(default_factory=dict)  # by metric and `between`


def silhouettes(clustering: Clustering, metric: str, index: Shards | None = None, between: str = "nearest") -> Shards:
    """The silhouettes of all rows, or of those at `index` in each block, each against all rows."""
    known = clustering.memo[_KnownSilhouettes].of_all_rows
    if (metric, between) not in known:
        if index is not None and metric != "precomputed":  # a matrix is read whole, to be checked
            return _score(clustering, metric, between, index)[0]
        known[metric, between] = _score(clustering, metric, between, None)[0]
    return known[metric, between] if index is None else known[metric, between].map(take, index)


def _score(
    clustering: Clustering, metric: str, between: str, index: Shards | None, names_neighbors: bool = False
) -> tuple[Shards, Shards]:
    clustering.check_defined("The silhouette")
    queries = Queries.among(clustering, index)
    weights = clustering.cluster_weights
    with progress_bar("silhouette"):
        distances = mean_distances(clustering, metric, queries, Between(BETWEEN[between], weights, names_neighbors))
    scores = distances.map(_silhouette, queries.codes, queries.rows.weights.values, clustering.sizes, weights)
    return scores, distances.view(lambda found: found.neighbors)
