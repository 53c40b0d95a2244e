"""Each primitive against plain NumPy. array-api-strict runs the standard bodies, the other backends the native ones."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from tests import reference
from tests.datasets import make
from xclust._arrays import ops
from xclust._arrays.axes import principal_axes
from xclust._arrays.distances import distances, product_error
from xclust._engines.choice import HOST
from xclust._engines.groups import Groups, Pairs
from xclust._engines.interface import Block, Centers, Moves
from xclust._engines.portable import PortableEngine

PLAIN = {"sum": np.sum, "min": np.min, "max": np.max}


def reduced(values, how, axis=0):
    return PLAIN[how](values, axis=axis, initial=ops.NEUTRAL[how])


def block_of(backend, X, **thresholds):
    data = backend.array(X)
    engine = PortableEngine(replace(HOST, **thresholds))
    return Block(engine, data, data.dtype, norms=backend.array(np.square(X, dtype=float).sum(axis=1)))


@pytest.mark.parametrize("index", [[], [3], [4, 0, 4, 2]])
@pytest.mark.parametrize("shape", [(5,), (5, 2)])
def test_take_and_put(backend, index, shape):
    values, positions = np.arange(1.0, 1 + math.prod(shape)).reshape(shape), backend.array(index, "int64")
    taken = ops.take(backend.array(values), positions)
    np.testing.assert_array_equal(backend.host(taken), values[index])
    result = backend.host(ops.put(backend.array(values), positions, -taken))
    values[index] *= -1
    np.testing.assert_array_equal(result, values)


@pytest.mark.parametrize(("n", "k"), [(0, 3), (1, 1), (500, 7), (500, 2**15 - 1), (500, 2**15 + 9)])
def test_sort_and_count_labels(backend, n, k):
    labels = k - 1 - np.random.default_rng(0).integers(min(k, 40), size=n)
    order = backend.host(ops.sort_labels(backend.array(labels), k))
    np.testing.assert_array_equal(order, np.argsort(labels, kind="stable"))
    np.testing.assert_array_equal(
        backend.host(ops.count_labels(backend.array(labels), k)), np.bincount(labels, minlength=k)
    )


@pytest.mark.parametrize("how", PLAIN)
@pytest.mark.parametrize("lengths", [[0, 0], [1], [0, 3, 1, 0, 0, 8, 0], [301, 0, 2]])
def test_reductions(backend, how, lengths):
    rng, k = np.random.default_rng(0), len(lengths)
    values, labels = rng.normal(size=(sum(lengths), 2)), np.repeat(np.arange(k), lengths)
    expected = np.array([reduced(values[labels == label], how) for label in range(k)])
    np.testing.assert_allclose(
        backend.host(ops.reduce_runs(backend.array(values), backend.array(lengths), how)), expected
    )
    order = rng.permutation(len(labels))
    found = ops.reduce_by_label(backend.array(values[order, 0]), backend.array(labels[order]), k, how)
    np.testing.assert_allclose(backend.host(found), expected[:, 0])


@pytest.mark.parametrize("n", [5, 20], ids=["by differences", "by products"])
@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
@pytest.mark.parametrize("kind", ["blobs", "repeated", "nearly repeated", "tight and far"])
def test_distances(backend, kind, p, n):
    X = make(kind, 120, 24, 5)[0].reshape(2, 60, 24)
    expected = np.stack([cdist(rows[:n], rows, "minkowski", p=p) for rows in X])
    found = backend.host(distances(backend.array(X[:, :n]), backend.array(X), p))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-7 * abs(X).max())


@pytest.mark.parametrize("direct", [0, 2**20], ids=["general", "direct"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["offset", "repeated", "tiny"])
def test_row_primitives(backend, kind, dtype, direct):
    X, _ = make(kind, 300, 24, 4, dtype)
    rng, block, array = np.random.default_rng(0), block_of(backend, X, direct_values=direct), backend.array
    centers, labels, offsets = X[:70].astype(float), rng.integers(70, size=300), rng.random(70) * X.var(dtype=float)
    squares, index, weights = reference.squares_to(X, centers), rng.permutation(300), rng.random(300)
    with xclust.config_context(working_memory=None if direct else 0.5):
        lower = backend.host(block.engine.square_lower_bounds(block, slice(0, 300), array(centers))).T
        norms = backend.host(block.norms)[:, None] + (centers**2).sum(axis=1)
        upper = lower + 2 * product_error(24, block.dtype, block.xp) * norms
        assert ((lower <= squares) & (squares <= upper)).all()
        residuals = backend.host(block.engine.squared_residuals(block, array(centers), array(labels)))
        np.testing.assert_allclose(residuals, squares[np.arange(300), labels], rtol=1e-12)
        sums = backend.host(block.engine.sum_by_label(block, array(labels), 72, array(weights)))
        np.testing.assert_allclose(sums, (np.eye(72)[labels].T * weights) @ np.c_[X, np.ones(300)], rtol=1e-9)
        moves = block.engine.sum_by_label(
            block, Moves(array(labels[index]), array(labels[index] // 2), array(index)), 72, array(weights)
        )
        expected = (np.eye(72)[labels // 2].T * weights) @ np.c_[X, np.ones(300)]
        assert (abs(sums + backend.host(moves) - expected) <= 1e-9 * abs(expected).max(axis=0)).all()
        found, upper = map(backend.host, block.engine.nearest(block, Centers(array(centers))))
        np.testing.assert_array_equal(found, squares.argmin(axis=1))
        assert (upper >= np.sqrt(squares.min(axis=1))).all()
        squares[np.arange(300), labels] = np.inf
        found = block.engine.nearest(block, Centers(array(centers)), array(offsets), array(labels)).labels
        reference.assert_nearest(backend.host(found), squares + offsets)


@pytest.mark.parametrize(("how", "p"), [("sum", 2), ("sum", 1), ("min", 2), ("max", 2)])
@pytest.mark.parametrize("sizes", [[150, 0, 1, 70, 65], [2, 0, 1, 3]], ids=["within groups", "across groups"])
def test_reduce_distances(backend, how, p, sizes):
    X, _ = make("blobs", 300, 3, 4, "float64")
    rng, owner = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    centers, mask = rng.normal(size=(len(sizes), 3)), rng.random((len(sizes), 300)) < 0.4
    offsets = X[: len(owner)] - centers[owner]
    groups = Groups(*map(backend.array, (offsets, (offsets**2).sum(axis=1), centers)), np.array(sizes))
    with xclust.config_context(working_memory=1):
        block = block_of(backend, X)
        found = block.engine.reduce_distances(block, Pairs.where(backend.array(mask)), groups, how, p)
    table = cdist(X[: len(owner)], X, "minkowski", p=p)
    expected = np.stack([reduced(table[owner == group], how) for group in range(len(sizes))])
    np.testing.assert_allclose(backend.host(found), expected[mask], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("count", [1, 5, 40])
@pytest.mark.parametrize("kind", ["offset", "repeated", "tiny", "heavy tails"])
def test_nearest_few(backend, kind, count):
    X, _ = make(kind, 200, 6, 4)
    block, offsets = block_of(backend, X), np.random.default_rng(0).integers(2, size=40) * X.var(dtype=float)
    squares = reference.squares_to(X, X[:40]) + offsets
    with xclust.config_context(working_memory=0.5):
        found = block.engine.nearest_few(block, Centers(backend.array(X[:40], float)), count, backend.array(offsets))
    np.testing.assert_array_equal(backend.host(found.labels), squares.argsort(axis=1, kind="stable")[:, :count])
    np.testing.assert_allclose(backend.host(found.squares), np.sort(squares)[:, :count], rtol=1e-12)


@pytest.mark.parametrize("d", [1, 3, 60])
def test_principal_axes(backend, d):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, d)) * 0.7 ** np.arange(d) @ np.linalg.qr(rng.normal(size=(d, d))).Q
    _, values, expected = np.linalg.svd(rows, full_matrices=False)
    axes, squares = principal_axes(backend.array(rows), 4, 5, rng)
    np.testing.assert_allclose(abs(expected[:4] @ backend.host(axes)), np.eye(min(d, 4)), atol=1e-9)
    np.testing.assert_allclose(squares, values[:4] ** 2)
