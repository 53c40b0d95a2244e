"""The fused kernels against brute force: on a GPU if there is one, and otherwise in Triton's interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest

import xclust
from tests import reference
from tests.datasets import make
from xclust._backend.nearest import nearest
from xclust._backend.sums import squared_residuals, sum_by_label, sum_moves
from xclust._rows.rows import open_rows
from xclust.indices import _search, silhouette
from xclust.kmeans import _pruning

CASES = [("blobs", 384), ("offset", 100), ("repeated", 40), ("tight and far", 3), ("heavy tails", 600), ("tiny", 17)]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("kind", "d"), CASES)
def test_row_primitives(kernel_backend, kind, d, metric):
    X, labels = make(kind, 333, d, 2)
    rng, array = np.random.default_rng(0), kernel_backend.array
    weights, offsets, exclude = rng.random(333), rng.random(140), rng.integers(140, size=333)
    with open_rows(array(X), metric) as rows:
        [block] = rows.blocks
        assert block.is_fused
        exact = kernel_backend.host(block.read(slice(0, 333), block.xp.float64))
        centers, offsets = exact[:140] + 0.1 * (exact[140:280] - exact[:140]), offsets * exact.var()
        squares = reference.squares_to(exact, centers)

        sums = kernel_backend.host(sum_by_label(block, array(labels), 3, array(weights)))
        expected = (np.eye(3)[labels].T * weights) @ np.c_[exact, np.ones(333)]
        np.testing.assert_allclose(sums, expected, rtol=1e-9, atol=1e-12 * abs(exact).max())
        moves = kernel_backend.host(sum_moves(block, None, array(labels), array(exclude % 3), 3, array(weights)))
        expected = (np.eye(3)[exclude % 3].T * weights) @ np.c_[exact, np.ones(333)]
        np.testing.assert_allclose(sums + moves, expected, rtol=1e-9, atol=1e-12 * abs(exact).max())
        residuals = kernel_backend.host(squared_residuals(block, array(centers), array(exclude)))
        np.testing.assert_allclose(residuals, squares[np.arange(333), exclude], rtol=1e-9, atol=1e-28)

        found, upper = map(kernel_backend.host, nearest(block, array(centers)))
        reference.assert_nearest(found, squares)
        assert (upper >= np.sqrt(squares.min(axis=1))).all()
        squares[np.arange(333), exclude] = np.inf
        found = nearest(block, array(centers), array(offsets), array(exclude)).labels
        reference.assert_nearest(kernel_backend.host(found), squares + offsets)


@pytest.mark.parametrize(("kind", "d", "k"), [("uniform", 2, 40), ("blobs", 70, 9), ("heavy tails", 20, 135)])
def test_pruned_iterations(kernel_backend, monkeypatch, kind, d, k):
    monkeypatch.setattr(_pruning, "candidates_pay", lambda block, k: True)
    X, _ = make(kind, 700, d, 5)
    model = xclust.KMeans(k, init=X[:k], max_iter=6, tol=0)
    expected = model.fit(X.astype(np.float64)).labels_
    np.testing.assert_array_equal(kernel_backend.host(model.fit(kernel_backend.array(X)).labels_), expected)


@pytest.mark.parametrize(
    ("kind", "d", "metric"),
    [
        ("blobs", 24, "euclidean"),
        ("needles", 20, "euclidean"),
        ("nearly repeated", 130, "euclidean"),
        ("huge", 3, "euclidean"),
        ("offset", 5, "manhattan"),
    ],
)
def test_silhouette(kernel_backend, monkeypatch, kind, d, metric):
    monkeypatch.setattr(silhouette, "_LEAST_PAIRS", 0)
    X, labels = make(kind, 400, d, 3)
    values = kernel_backend.host(xclust.silhouette_samples(kernel_backend.array(X), labels, metric=metric))
    expected = reference.silhouettes(X, labels, metric)
    np.testing.assert_allclose(values, expected, atol=1e-4)
    assert values.mean() == pytest.approx(expected.mean(), abs=1e-5)


@pytest.mark.parametrize(("between", "within"), [("single", "diameter"), ("complete", "average")])
@pytest.mark.parametrize(("kind", "d"), [("nearly repeated", 40), ("uniform", 2)])
def test_dunn(kernel_backend, monkeypatch, kind, d, between, within):
    monkeypatch.setattr(_search, "_SMALL", 0)
    X, labels = make(kind, 200, d, 3)
    labels[:3] = (labels[:3] + 1) % 3
    value = xclust.dunn_score(kernel_backend.array(X), labels, between=between, within=within)
    assert value == pytest.approx(reference.dunn(X, labels, between, within), rel=1e-4)


@pytest.mark.parametrize(("capability", "kibibytes"), [(80, 99), (90, 227)])
def test_kernels_compile_and_fit_shared_memory(capability, kibibytes):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.compile_kernels", str(capability), str(kibibytes * 1024)]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_gaps_too_fine_for_half_precision_go_to_the_portable_screen(kernel_backend):
    if not kernel_backend.is_gpu:
        pytest.skip("too many rows for the interpreter")
    X, _ = make("tight and far", 30_000, 24, 6)
    with open_rows(kernel_backend.array(X)) as rows:
        [block] = rows.blocks
        centers = block.read(slice(0, 200), block.xp.float64)
        for _ in range(2):  # while that is being judged, and afterwards
            labels = kernel_backend.host(nearest(block, centers).labels)
            reference.assert_nearest(labels, reference.squares_to(X, X[:200]))
        assert block.cache["resolved", 200] is False
