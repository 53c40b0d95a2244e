"""Sizes at which 32-bit counts and offsets fail. The rows repeat a small pattern, so the answers are known."""

import numpy as np
import pytest

import xclust

POINTS, PAIRS = [0.0, 2, 10, 12], [0, 0, 1, 1]


def check(X, labels, n, spread):
    assert xclust.calinski_harabasz_score(X, labels) == pytest.approx(25 * (n - 2), rel=1e-8)
    assert xclust.davies_bouldin_score(X, labels) == pytest.approx(0.2, rel=1e-8)
    model = xclust.KMeans(2, init=X[:2], max_iter=3).fit(X)
    assert model.inertia_ == pytest.approx(n * spread, rel=1e-8)
    assert xclust.adjusted_rand_score(labels, model.labels_) == 1


def test_more_rows_than_float32_can_count():
    repeats = 2**22 + 1
    check(np.tile(np.float32(POINTS), repeats)[:, None], np.tile(np.int8(PAIRS), repeats), 4 * repeats, 1)


def test_more_elements_than_int32_can_count(kernel_backend):
    torch = pytest.importorskip("torch")
    if not kernel_backend.is_gpu or torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB on a GPU")
    n, d = 2**21 + 2**10, 1024
    X = kernel_backend.column(POINTS, "float16").repeat(n // 4, d)
    labels = kernel_backend.array(PAIRS).repeat(n // 4)
    check(X, labels, n, d)
    expected = np.mean([1 - 2 / 122, 1 - 2 / 82])  # a is the mean of 0 and 4; b that of 100 and 144, or of 64 and 100
    assert xclust.silhouette_score(X, labels, metric="sqeuclidean") == pytest.approx(expected, abs=1e-5)
    estimate = xclust.silhouette_score(X, labels, sample_size=200, random_state=0)
    assert 8 / 9 - 1e-5 <= estimate <= 10 / 11 + 1e-5  # the two values that a row can have
