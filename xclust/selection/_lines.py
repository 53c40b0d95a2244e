"""Histograms of the points along the lines between centroids, without the valleys that clustering itself makes."""

import numpy as np

from xclust.selection._points import Points

BINS = 32  # from one centroid to the other
MARGIN = 4  # bins beyond each centroid. Further out, the ends of a curved cluster would pile up.
_MOST_COPIES = 100  # of a row that count as one draw. Beyond that, a spike is a group in its own right.
_RIVALS = 8  # other centroids that can narrow the border between two clusters
_FACING_POINTS = 80  # that suffice to show a valley. Two clusters with fewer hardly show a false one.


def squares_to_centroids(points: Points, labels: np.ndarray) -> np.ndarray:
    """The squared distances from each half of the points to the centroids of the other half.

    With many columns, the rows that placed two centroids show a valley between them even within one cloud.
    """
    sizes = np.bincount(labels)
    is_odd = np.empty(len(labels), bool)
    is_odd[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % 2  # this halves every cluster
    members = (labels == np.arange(len(sizes))[:, None]) * points.weights
    squares = np.empty((len(labels), len(sizes)))
    for half in is_odd, ~is_odd:
        shares = members * (~half | (sizes[labels] == 1))
        centroids = shares @ points.X / shares.sum(axis=1, keepdims=True)
        squares[half] = np.vecdot(centroids, centroids) - 2 * points.X[half] @ centroids.T
    return squares + np.vecdot(points.X, points.X)[:, None]


def counts_along_lines(
    points: Points, labels: np.ndarray, squares: np.ndarray, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    """For each pair of clusters a < b, a histogram of their points along the line from one centroid to the other."""
    k = squares.shape[1]
    n_pairs = len(a)
    n_bins = BINS + 2 * MARGIN
    pair_of = np.full((k, k), -1)
    pair_of[a, b] = pair_of[b, a] = np.arange(n_pairs)
    rows, others = np.nonzero((pair_of >= 0)[labels])  # each point, once for each neighbour of its cluster
    pairs = pair_of[labels[rows], others]
    weights = points.weights[rows]

    def mean(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return (np.bincount(pairs, shares * values) / np.bincount(pairs, shares))[pairs]

    along = squares[rows, a[pairs]] - squares[rows, b[pairs]]
    is_first = labels[rows] < others
    start = mean(along, weights * is_first)
    end = mean(along, weights * ~is_first)
    bins = MARGIN + BINS * (along - start) / np.where(end > start, end - start, np.inf)
    is_counted = (bins >= 0) & (bins < n_bins)
    if k > 2 and np.bincount(pairs, minlength=1).max() >= _FACING_POINTS:
        is_facing = _face_the_border(squares, labels, a, b, rows, pairs)
        is_counted &= is_facing | (np.bincount(pairs, is_facing) < _FACING_POINTS)[pairs]

    draws = weights / mean(np.minimum(weights, _MOST_COPIES), weights)  # so that a count's variance is the count
    cells = pairs[is_counted] * n_bins + bins[is_counted].astype(int)
    return np.bincount(cells, draws[is_counted], n_pairs * n_bins).reshape(n_pairs, n_bins)


def _face_the_border(
    squares: np.ndarray, labels: np.ndarray, a: np.ndarray, b: np.ndarray, rows: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Whether each point, slid along its pair's line to the middle, would be nearer to those centroids than to others.

    A cluster narrows towards a border, where third clusters take the rows at its sides. That alone looks like a valley.
    """
    members = labels == np.arange(squares.shape[1])[:, None]
    means = members @ squares / members.sum(axis=1, keepdims=True)
    gaps = means - np.diag(means)[:, None]  # the squared distances between centroids
    to_middle = gaps[a] + gaps[b]
    to_middle[np.arange(len(a)), a] = to_middle[np.arange(len(a)), b] = np.inf
    lengths = np.where(gaps[a, b] > 0, gaps[a, b], np.inf)

    to_a, to_b = squares[rows, a[pairs]], squares[rows, b[pairs]]
    is_facing = np.ones(len(rows), bool)
    for c in np.argsort(to_middle, axis=1)[:, : min(_RIVALS, len(gaps) - 2)].T:
        # Where centroid c projects onto the line, from 0 at a to 1 at b.
        foot = (gaps[a, b] + gaps[a, c] - gaps[b, c]) / (2 * lengths)
        is_facing &= squares[rows, c[pairs]] > to_a + foot[pairs] * (to_b - to_a)
    return is_facing
