"""DISCO: the silhouette under a distance that follows the density, with a score for the noise too."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xclust._data.arguments import check_count
from xclust._data.labels import encode_labels, read_labels
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import refuse_sharded
from xclust._data.reading import read_rows
from xclust._data.sources import open_source
from xclust._engines.choice import Job
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.progress import progress_bar, steps
from xclust.indices._shared.clustering import Clustering
from xclust.indices.density._dendrogram import Dendrogram, mean_distances
from xclust.indices.density._neighbors import Space, host_codes, space_of
from xclust.indices.density._spanning_tree import spanning_tree
from xclust.indices.silhouette.formula import contrast


def disco_score(
    X: Any, labels: Any, *, min_points: int = 5, metric: str = "euclidean", noise_label: Any = None
) -> float:
    """The density-based silhouette, for clusters of any shape and for noise: from -1 to 1, and higher is better.

    A row's core distance is that to its `min_points`-th nearest row, itself counted. An edge between two rows weighs
    the greatest of their distance and their core distances, and two rows are as far apart as the heaviest edge on the
    best path between them, through any rows (Beer et al. 2025). The index is the mean of the rows' scores:

    - A row in a cluster scores its silhouette under that distance. If there is one cluster only, each noise row stands
      for another.
    - A noise row with the core distance c scores (c - K) / max(c, K), where K is the greatest core distance in any
      cluster. So it does well if it lies where the rows are sparser than anywhere in a cluster.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Or the (n_samples, n_samples) distances, with ``metric="precomputed"``. The blocks of a stream or a Dask array
        must fit in half of `working_memory` together.
    labels : array of shape (n_samples,)
    min_points : int
        As in DBSCAN and HDBSCAN. More smooth the density, and blur clusters that have fewer rows.
    metric : {"euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "precomputed"}
        Cosine and correlation mean Euclidean distances between the rows at unit length.
    noise_label : optional
        Rows with this label are judged as noise. Unlike in other indices they are read, and so must be valid.

    Examples
    --------
    >>> import xclust
    >>> X = [[0], [1], [2], [10], [11], [12], [32]]
    >>> round(xclust.disco_score(X, [0, 0, 0, 1, 1, 1, -1], min_points=2, noise_label=-1), 3)
    0.886
    """
    refuse_sharded("disco_score", X, labels)
    metric = check_metric(metric)
    min_points = check_count("min_points", min_points)
    source = open_source(X, is_distances=metric == "precomputed")
    with source.layout.place.active():
        encoded = encode_labels(read_labels(labels, "labels", noise_label), source.layout)
        noise = encoded.code_of(noise_label, "noise_label")
        clustering = Clustering(read_rows(source, metric, Job(has_pairs=True)), encoded, source.layout)
        return disco(clustering, metric, noise, min_points)


def disco(clustering: Clustering, metric: str, noise: int | None, min_points: int = 5) -> float:
    """Of a clustering of all rows, in which the label with the code `noise` is no cluster."""
    _check_defined(clustering, noise, min_points)
    codes = host_codes(clustering)
    is_noise = codes == noise
    codes[is_noise] = clustering.k + np.arange(np.count_nonzero(is_noise)) if clustering.k == 2 else -1
    with progress_bar("DISCO"):
        begin = steps(2)
        begin(0)
        cores, tree = _density(clustering, metric, min_points)
        begin(1)
        own, other = (means[~is_noise] for means in mean_distances(tree, codes))
    sizes = clustering.labels.sizes[codes[~is_noise]]
    silhouettes = contrast(own * sizes / (sizes - 1), other, sizes)
    # The paper also holds a noise row's distance to each cluster against K. That is never less than its core distance.
    sparsities = contrast(cores[~is_noise].max(), cores[is_noise], np.inf)
    return float((silhouettes.sum() + sparsities.sum()) / clustering.n)


def _check_defined(clustering: Clustering, noise: int | None, min_points: int) -> None:
    if noise is None:
        clustering.check_defined("DISCO")
    elif clustering.k == 1:
        raise UndefinedIndexError("DISCO is undefined when every row is noise.")
    if min_points > clustering.n:
        raise UndefinedIndexError(f"DISCO is undefined for {clustering.n} rows, fewer than min_points={min_points}.")


@dataclass
class _KnownDensities:
    densities: dict[tuple[str, int], tuple[np.ndarray, Dendrogram]] = field(default_factory=dict)


def _density(clustering: Clustering, metric: str, min_points: int) -> tuple[np.ndarray, Dendrogram]:
    """The core distances and the dendrogram, which all labelings of these rows share."""
    known = clustering.rows.findings[_KnownDensities].densities
    if (metric, min_points) not in known:
        known[metric, min_points] = space_of(clustering, metric, "DISCO").map(_build, metric, min_points).only()
    return known[metric, min_points]


def _build(space: Space, metric: str, min_points: int) -> tuple[np.ndarray, Dendrogram]:
    def in_metric(found: np.ndarray) -> np.ndarray:
        found = np.where(found > space.floor, found, 0.0)
        return found if metric == space.metric else np.sqrt(found)

    cores, edges = spanning_tree(space, min_points)
    return in_metric(cores), Dendrogram.of(edges._replace(weights=in_metric(edges.weights)), space.n)
