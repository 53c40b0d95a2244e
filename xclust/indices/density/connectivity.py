"""Connectivity: how often a row's nearest rows are in other clusters."""

from typing import Any

import numpy as np

from xclust._data.arguments import check_count
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import refuse_sharded
from xclust._engines.choice import Job
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.progress import progress_bar
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices.density._neighbors import Space, host_codes, space_of


def connectivity_score(
    X: Any, labels: Any, *, n_neighbors: int = 10, metric: str = "euclidean", noise_label: Any = None
) -> float:
    """How much the clusters part near neighbours: from 0 up, and lower is better.

    Each row adds 1 / j if its j-th nearest other row is in another cluster, for j up to `n_neighbors` (Handl and
    Knowles 2005). The neighbours are exact, and of rows at the same distance the earlier comes first.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Or the (n_samples, n_samples) distances, with ``metric="precomputed"``. The blocks of a stream or a Dask array
        must fit in half of `working_memory` together.
    labels : array of shape (n_samples,)
    n_neighbors : int
        Fewer than there are rows.
    metric : {"euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "precomputed"}
    noise_label : optional
        Rows with this label are left out, and are nobody's neighbours.

    Examples
    --------
    >>> import xclust
    >>> xclust.connectivity_score([[0], [1], [3], [10], [11]], [0, 0, 0, 1, 1], n_neighbors=2)
    1.0
    """
    refuse_sharded("connectivity_score", X, labels)
    metric = check_metric(metric)
    n_neighbors = check_count("n_neighbors", n_neighbors)
    with open_clustering(X, labels, metric, noise_label, Job(has_pairs=True, needs_dense_rows=True)) as clustering:
        return connectivity(clustering, metric, n_neighbors)


def connectivity(clustering: Clustering, metric: str, n_neighbors: int = 10) -> float:
    clustering.check_defined("Connectivity")
    if n_neighbors >= clustering.n:
        raise UndefinedIndexError(
            f"Connectivity is undefined for {clustering.n} rows, none of which has n_neighbors={n_neighbors} others."
        )
    with progress_bar("connectivity"):
        space = space_of(clustering, metric, "Connectivity")
        parted = space.reduce(_count_parted, host_codes(clustering), n_neighbors)
    return float(np.sum(parted / np.arange(1, n_neighbors + 1)))


def _count_parted(space: Space, codes: np.ndarray, n_neighbors: int) -> Any:
    """For each j, the number of rows whose j-th nearest is in another cluster."""
    return sum((codes[found] != codes[rows, None]).sum(axis=0) for rows, found in space.ranked_rows(n_neighbors))
