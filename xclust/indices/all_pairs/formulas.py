"""The indices that hold the distances within clusters against those between clusters, over all pairs of rows."""

import math
from typing import Any

from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import collective
from xclust._engines.choice import Job
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.progress import progress_bar
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices.all_pairs._passes import AllPairs, all_pairs
from xclust.indices.all_pairs._ranks import count_orders, extreme_gaps

_JOB = Job(has_pairs=True, needs_dense_rows=True)


@collective
def c_index_score(X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None) -> float:
    """How far the pairs within clusters are from being the closest pairs: from 0 to 1, and lower is better.

    It is (S - S_min) / (S_max - S_min). S sums the distances of the W pairs within clusters, and S_min and S_max the W
    least and the W greatest of all distances (Hubert and Levin 1976). The result is good to 1e-5.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Or the (n_samples, n_samples) distances, with ``metric="precomputed"``.
    labels : array of shape (n_samples,)
    metric : {"euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "precomputed"}
        Cosine and correlation mean Euclidean distances between the rows at unit length.
    noise_label : optional
        Rows with this label are left out.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.c_index_score([[0], [1], [4], [6]], [0, 0, 0, 1]), 3)  # (8 - 6) / (15 - 6)
    0.222
    """
    metric = check_metric(metric)
    with open_clustering(X, labels, metric, noise_label, _JOB) as clustering:
        return c_index(clustering, metric)


def c_index(clustering: Clustering, metric: str) -> float:
    with progress_bar("C-index"):
        above_least, below_greatest = extreme_gaps(_unequal_pairs(clustering, metric, "The C-index"))
    return above_least / (above_least + below_greatest)


@collective
def gamma_score(X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None) -> float:
    """How often a distance within a cluster is less than one between clusters: from -1 to 1, and higher is better.

    It is (s+ - s-) / (s+ + s-). Of all combinations of a distance within a cluster and one between clusters, s+ have
    the first smaller and s- larger (Baker and Hubert 1975). Ties count for neither. The result is good to 1e-5, but
    distances that differ only by float64's rounding may tie or compare either way.

    Parameters are as in `c_index_score`. Only the order of the distances matters, so "sqeuclidean" equals "euclidean".

    Examples
    --------
    >>> import xclust
    >>> round(xclust.gamma_score([[0], [1], [4], [6]], [0, 0, 0, 1]), 3)  # (7 - 2) / (7 + 2)
    0.556
    """
    metric = check_metric(metric)
    with open_clustering(X, labels, metric, noise_label, _JOB) as clustering:
        return gamma(clustering, metric)


def gamma(clustering: Clustering, metric: str) -> float:
    with progress_bar("gamma"):
        concordant, discordant, unknown = count_orders(_unequal_pairs(clustering, metric, "Gamma"))
    return (concordant - discordant) / (concordant + discordant + unknown)


@collective
def point_biserial_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The correlation of a pair's distance with its being in different clusters: from -1 to 1, and higher is better.

    With W pairs within clusters and B between them, it is (mean distance between - mean distance within) * sqrt(W B) /
    (W + B), over the standard deviation of all distances. Like the silhouette's, its accuracy is absolute.

    Parameters are as in `c_index_score`, and:

    sample_weight : array of shape (n_samples,), optional
        Whole numbers: how often each row counts.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.point_biserial_score([[0], [1], [4], [6]], [0, 0, 0, 1]), 3)
    0.488
    """
    metric = check_metric(metric)
    with open_clustering(X, labels, metric, noise_label, _JOB, sample_weight=sample_weight) as clustering:
        return point_biserial(clustering, metric)


def point_biserial(clustering: Clustering, metric: str) -> float:
    pairs = _unequal_pairs(clustering, metric, "The point-biserial correlation")
    balance = math.sqrt(pairs.n_within / pairs.n_pairs * pairs.n_between / pairs.n_pairs)
    correlation = (pairs.mean_between - pairs.mean_within) * balance / pairs.deviation
    return max(-1.0, min(correlation, 1.0))


@collective
def mcclain_rao_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The mean distance of the pairs within clusters over that of the pairs between clusters. Lower is better.

    Parameters are as in `point_biserial_score` (McClain and Rao 1975).

    Examples
    --------
    >>> import xclust
    >>> round(xclust.mcclain_rao_score([[0], [1], [4], [6]], [0, 0, 0, 1]), 3)  # (8 / 3) / (13 / 3)
    0.615
    """
    metric = check_metric(metric)
    with open_clustering(X, labels, metric, noise_label, _JOB, sample_weight=sample_weight) as clustering:
        return mcclain_rao(clustering, metric)


def mcclain_rao(clustering: Clustering, metric: str) -> float:
    pairs = _pairs(clustering, metric, "The McClain-Rao index")
    if not pairs.mean_within and not pairs.mean_between:
        raise UndefinedIndexError("The McClain-Rao index is undefined (0 / 0), because all rows are equal.")
    return pairs.mean_within / pairs.mean_between if pairs.mean_between else math.inf


def _pairs(clustering: Clustering, metric: str, index: str) -> AllPairs:
    clustering.check_whole_weights(index)
    clustering.check_defined(index)
    with progress_bar("all pairs"):
        return all_pairs(clustering, metric)


def _unequal_pairs(clustering: Clustering, metric: str, index: str) -> AllPairs:
    pairs = _pairs(clustering, metric, index)
    if pairs.are_all_equal:
        raise UndefinedIndexError(f"{index} is undefined (0 / 0), because all pairs of rows are equally far apart.")
    return pairs
