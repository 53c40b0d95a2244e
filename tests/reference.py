"""The formulas by brute force in float64, sharing no code with the library."""

import numpy as np
from scipy.spatial.distance import cdist


def unit_rows(X):
    X = np.asarray(X, np.float64)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def distance_matrix(X, metric="euclidean"):
    if metric == "cosine":
        return cdist(unit_rows(X), unit_rows(X), "sqeuclidean") / 2
    X = np.asarray(X, np.float64)
    return cdist(X, X, "cityblock" if metric == "manhattan" else metric)


def silhouettes(X, labels, metric="euclidean"):
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums, rows = distance_matrix(X, metric) @ np.eye(len(sizes))[codes], np.arange(len(codes))
    a = sums[rows, codes] / np.maximum(sizes[codes] - 1, 1)
    sums[rows, codes] = np.inf
    b = (sums / sizes).min(axis=1)
    defined = (sizes[codes] > 1) & (np.maximum(a, b) > 0)
    return np.divide(b - a, np.maximum(a, b), out=np.zeros(len(a)), where=defined)


def dunn(X, labels, between="single", within="diameter"):
    X = np.asarray(X, np.float64)
    groups = [X[labels == label] - X[0] for label in np.unique(labels)]

    def separation(a, b):
        if between == "centroid":
            return np.linalg.norm(a.mean(axis=0) - b.mean(axis=0))
        return {"single": np.min, "complete": np.max, "average": np.mean}[between](cdist(a, b))

    def spread(a):
        if within == "centroid":
            return 2 * np.linalg.norm(a - a.mean(axis=0), axis=1).mean()
        return cdist(a, a).max() if within == "diameter" else cdist(a, a).sum() / max(len(a) * (len(a) - 1), 1)

    return min(separation(a, b) for i, a in enumerate(groups) for b in groups[:i]) / max(map(spread, groups))


def squares_to(X, centers):
    return cdist(np.asarray(X, np.float64), np.asarray(centers, np.float64), "sqeuclidean")


def assert_nearest(labels, squares):
    """Each label has the least of its row of `squares`, to float64's rounding."""
    np.testing.assert_allclose(squares[np.arange(len(labels)), labels], squares.min(axis=1), rtol=1e-9, atol=0)
