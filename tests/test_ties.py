"""Rows of counts have cosines that tie exactly, but not once they are scaled to unit length."""

from fractions import Fraction

import numpy as np
import pytest

import xclust


def counts(n, width, most):
    rng = np.random.default_rng(0)
    X = (rng.random((n, width)) < min(5 / width, 0.6)) * rng.integers(1, most + 1, (n, width))
    return X[X.std(axis=1) > 0]


def exact_order(X, points, metric):
    """For each row the points by falling cosine, and by their numbers in a tie."""
    if metric == "correlation":
        X, points = (X.shape[1] * rows - rows.sum(axis=1, keepdims=True) for rows in (X, points))
    products = X @ points.T
    cells = np.stack(np.broadcast_arrays(products * abs(products), np.square(points).sum(axis=1)), axis=-1)
    distinct, inverse = np.unique(cells.reshape(-1, 2), axis=0, return_inverse=True)
    ranks = np.unique([-Fraction(*pair) for pair in distinct.tolist()], return_inverse=True)[1]
    return np.argsort(ranks[inverse].reshape(products.shape), axis=1, kind="stable")


CASES = [(40, 1, "cosine", "float32"), (4, 3, "cosine", "int64"), (24, 2, "correlation", "float64")]


@pytest.mark.parametrize(("width", "most", "metric", "dtype"), CASES)
def test_the_lowest_label_wins(backend, both_routes, width, most, metric, dtype):
    X = counts(400, width, most)
    order = exact_order(X, X[:30], metric)
    rows = backend.array(X.astype(dtype))
    model = xclust.KMeans.from_centers(X[:30], metric=metric)
    np.testing.assert_array_equal(backend.host(model.predict(rows)), order[:, 0])
    np.testing.assert_array_equal(backend.host(model.predict(rows[:9, :])), order[:9, 0])

    distances, labels = map(backend.host, model.nearest(rows, 4))
    np.testing.assert_array_equal(labels, order[:, :4])
    assert (np.diff(distances) >= 0).all()

    model.set_params(max_iter=1, keep_history=True).fit(rows)
    np.testing.assert_array_equal(backend.host(model.history_[0].labels), order[:, 0])

    batched = xclust.BatchedKMeans.from_centers(X[None, :30], metric=metric)
    np.testing.assert_array_equal(backend.host(batched.predict(rows[None, :, :]))[0], order[:, 0])


@pytest.mark.parametrize("k", [5, 30])
def test_the_lowest_label_wins_in_the_kernels(kernel_backend, both_routes, k):
    X = counts(200, 40, 1)
    found = xclust.KMeans.from_centers(X[:k], metric="cosine").predict(kernel_backend.array(X.astype("float32")))
    np.testing.assert_array_equal(kernel_backend.host(found), exact_order(X, X[:k], "cosine")[:, 0])


@pytest.mark.parametrize(("width", "most", "metric", "dtype"), CASES)
def test_the_earlier_row_is_the_nearer_neighbour(backend, both_routes, width, most, metric, dtype):
    X = counts(200, width, most)
    labels = np.random.default_rng(1).integers(3, size=len(X))
    order = exact_order(X, X, metric)
    others = order[order != np.arange(len(X))[:, None]].reshape(len(X), -1)[:, :10]
    expected = ((labels[others] != labels[:, None]) / np.arange(1, 11)).sum()
    assert xclust.connectivity_score(backend.array(X.astype(dtype)), labels, metric=metric) == pytest.approx(expected)
