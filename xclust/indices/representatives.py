"""The rows that stand for each cluster: those nearest its centroid."""

from typing import Any

import numpy as np

from xclust._arrays.libraries import Array, namespace, to_host
from xclust._arrays.ops import at_least, nonzero, sort_labels, squared_norms, take
from xclust._data.arguments import check_count
from xclust._data.ranks.calls import collective
from xclust._engines.interface import Runs
from xclust.indices._shared.clustering import Clustering
from xclust.indices.centroid import open_centroids

# Of a row's length: how far the rounding of the centroid can part equal distances, such as a cluster of two rows has.
_ROUNDING = 2.0**-48


@collective
def representatives(
    X: Any, labels: Any, n: int = 5, *, metric: str = "euclidean", noise_label: Any = None, sample_weight: Any = None
) -> dict[Any, Array]:
    """The numbers of each cluster's `n` rows nearest its centroid: the nearest first, and the earlier row in a tie.

    Parameters
    ----------
    X, labels, metric, noise_label
        As in `wcss_score`.
    n : int
        A cluster with fewer rows gives all that it has.
    sample_weight : array of shape (n_samples,), optional
        Moves the centroids. No row is listed twice, and none of weight 0.

    Returns
    -------
    dict from each label to an array of positions in X, in the library and on the device of X.

    Examples
    --------
    >>> import xclust
    >>> found = xclust.representatives([[0], [5], [4], [20], [30], [21]], list("aaabbb"), 2)
    >>> found["a"].tolist(), found["b"].tolist()
    ([2, 1], [5, 3])
    """
    n = check_count("n", n)
    with open_centroids(X, labels, metric, noise_label, sample_weight) as clustering:
        if not clustering.k:
            return {}
        n = min(n, clustering.n)
        numbers = clustering.whole.home.adopt(_nearest_rows(clustering, n))
        ends = np.cumsum(np.minimum(clustering.labels.sizes, n)).tolist()
        spans = zip(clustering.labels.values.tolist(), [0, *ends], ends, strict=False)
        return {label: numbers[start:stop] for label, start, stop in spans}


def _nearest_rows(clustering: Clustering, n: int) -> np.ndarray:
    """The first n row numbers of every cluster, one cluster after the other."""
    xp = clustering.xp
    lengths = 1.0 if clustering.rows.is_unit else xp.sqrt(squared_norms(clustering.centroids) + clustering.variances)
    slack = _ROUNDING * lengths * xp.ones_like(clustering.sizes)
    parts = clustering.residuals.collect(
        _candidates, clustering.labels.codes, clustering.runs, clustering.row_numbers, slack, n
    )
    distances, codes, numbers = (np.concatenate(column) for column in zip(*parts, strict=True))

    order = np.lexsort((distances, codes))
    distances = distances[order]
    codes = codes[order]
    numbers = numbers[order]
    is_new = (np.diff(codes, prepend=-1) != 0) | (np.diff(distances, prepend=0) > to_host(slack)[codes])
    numbers = numbers[np.lexsort((numbers, np.cumsum(is_new)))]  # each run of ties in the order of the rows
    ranks = np.arange(len(codes)) - np.searchsorted(codes, codes)
    return numbers[ranks < n]


def _candidates(
    squares: Array, codes: Array, runs: Runs, numbers: Array, slack: Array, n: int
) -> tuple[np.ndarray, ...]:
    """The distance, code and number of a block's n nearest rows in each cluster, and of those that tie with them."""
    xp = namespace(squares)
    distances = xp.sqrt(squares)
    if codes.shape[0]:
        order = xp.argsort(distances, stable=False)
        order = take(order, sort_labels(take(codes, order), slack.shape[0]))
        last = at_least(xp.minimum(runs.bounds[:-1] + n, runs.bounds[1:]) - 1, 0)
        limits = take(distances, take(order, last)) + slack
        chosen = nonzero(distances <= take(limits, codes))
        distances, codes, numbers = (take(vector, chosen) for vector in (distances, codes, numbers))
    return to_host(distances), to_host(codes), to_host(numbers)
