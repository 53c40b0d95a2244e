"""One number for the silhouettes of a clustering: exact, or estimated from some of the rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xclust._arrays.libraries import to_host
from xclust._data.arguments import check_choice, check_count, check_number
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import collective
from xclust._runtime.progress import progress_bar
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices.silhouette._between import BETWEEN
from xclust.indices.silhouette._estimate import cluster_shares, estimate
from xclust.indices.silhouette.formula import silhouette_job, silhouettes
from xclust.indices.silhouette_summary import Estimate

AVERAGES = ("samples", "clusters", "best_cluster")


@collective
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    sample_weight: Any = None,
    between: str = "nearest",
    average: str = "samples",
    sample_size: int | None = None,
    random_state: Any = None,
) -> float:
    """The mean silhouette, from -1 to 1. Higher is better.

    Parameters
    ----------
    X, labels, metric, noise_label, sample_weight, between
        As in `silhouette_samples`.
    average : {"samples", "clusters", "best_cluster"}
        The mean over rows, the mean of the clusters' means, or the largest of the clusters' means.
    sample_size : int, optional
        Return the value of `estimate_silhouette` instead of the exact one.
    random_state : None, int or NumPy generator
        For `sample_size`.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 4)
    0.798
    """
    metric = check_metric(metric)
    with open_clustering(
        X, labels, metric, noise_label, silhouette_job(metric), sample_weight=sample_weight
    ) as clustering:
        return silhouette(
            clustering,
            metric=metric,
            between=between,
            average=average,
            sample_size=sample_size,
            random_state=random_state,
        )


def silhouette(
    clustering: Clustering,
    *,
    metric: str,
    between: str = "nearest",
    average: str = "samples",
    sample_size: int | None = None,
    random_state: Any = None,
) -> float:
    check_choice("between", between, BETWEEN)
    check_choice("average", average, AVERAGES)
    if sample_size is not None:
        return _estimate(clustering, metric, between, average, sample_size, 0.95, random_state).value
    means = cluster_silhouettes(clustering, metric, between)
    return float(means.max() if average == "best_cluster" else means @ cluster_shares(clustering, average))


@dataclass
class _KnownMeans:
    means: dict[str, np.ndarray] = field(default_factory=dict)


def known_cluster_silhouettes(clustering: Clustering) -> dict[str, np.ndarray]:
    """By metric, the results of `cluster_silhouettes` so far, where b was the nearest cluster."""
    return clustering.memo[_KnownMeans].means


def cluster_silhouettes(clustering: Clustering, metric: str, between: str = "nearest") -> np.ndarray:
    """Each cluster's exact mean silhouette."""
    known = known_cluster_silhouettes(clustering) if between == "nearest" else {}
    if metric not in known:
        totals = clustering.cluster_totals(silhouettes(clustering, metric, between=between))
        known[metric] = to_host(totals) / clustering.host_cluster_weights
    return known[metric]


@collective
def estimate_silhouette(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    sample_weight: Any = None,
    between: str = "nearest",
    average: str = "samples",
    sample_size: int = 10_000,
    confidence: float = 0.95,
    random_state: Any = None,
) -> Estimate:
    """Estimate `silhouette_score` in linear time, with a confidence interval.

    Every row gets a guess from the centroids. A sample of the rows is scored exactly, against all rows, and corrects
    the mean guess. Under every metric but "euclidean" and "manhattan" the exact score takes one pass over X, and so
    that is returned, with an interval of no width.

    Parameters
    ----------
    X, labels, metric, noise_label, sample_weight, between, average, random_state
        As in `silhouette_score`.
    sample_size : int
        About how many rows to score, and at least 32. ``"best_cluster"`` takes at least 32 from each cluster. If
        that would be most rows, it takes an eighth of them, from the most promising clusters.
    confidence : float
        The share of samples whose interval is to hold the exact score.

    Returns
    -------
    Estimate, with `value`, `low` and `high`.

    Examples
    --------
    >>> import numpy as np, xclust
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> estimate = xclust.estimate_silhouette(X, X[:, 0] > 0, sample_size=500, random_state=0)
    >>> estimate.low < xclust.silhouette_score(X, X[:, 0] > 0) < estimate.high
    True
    """
    metric = check_metric(metric)
    confidence = check_number("confidence", confidence, 0, 1)
    if confidence in (0, 1):
        raise ValueError(f"confidence must lie strictly between 0 and 1, got {confidence}.")
    check_choice("between", between, BETWEEN)
    check_choice("average", average, AVERAGES)
    with open_clustering(
        X, labels, metric, noise_label, silhouette_job(metric), sample_weight=sample_weight
    ) as clustering:
        return _estimate(clustering, metric, between, average, sample_size, confidence, random_state)


def _estimate(
    clustering: Clustering,
    metric: str,
    between: str,
    average: str,
    sample_size: int,
    confidence: float,
    random_state: Any,
) -> Estimate:
    sample_size = check_count("sample_size", sample_size)
    rng = clustering.whole.generator(random_state)
    clustering.check_defined("The silhouette")
    if sample_size >= clustering.n or not silhouette_job(metric).has_pairs:
        exact = silhouette(clustering, metric=metric, between=between, average=average)
        return Estimate(exact, exact, exact)
    with progress_bar("silhouette"):
        return Estimate(*estimate(clustering, metric, between, average, sample_size, 1 - confidence, rng))
