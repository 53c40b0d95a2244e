"""Applying fitted centres: labels that depend on their own row alone, the nearest few, and edited centres."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import xclust
from tests.datasets import make
from xclust import KMeans

X, _ = make("blobs", 300, 12, 5, "float64")


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize(("step", "dtype"), [(1, "int64"), (1, "float32"), (0.1, "float64"), (0.1, "float32")])
def test_a_label_depends_on_its_own_row_alone(backend, step, dtype):
    rng = np.random.default_rng(0)
    grid = (step * np.c_[rng.integers(2015, 2025, 600), rng.geometric(0.15, 600), rng.poisson(1, 600)]).astype(dtype)
    centers = rng.permutation(np.unique(grid, axis=0))[:30]
    model, squares = KMeans.from_centers(centers), cdist(grid, centers, "sqeuclidean")
    labels = backend.host(model.predict(backend.array(grid)))
    np.testing.assert_allclose(squares[np.arange(600), labels], squares.min(axis=1), rtol=1e-15)
    if step == 1:
        np.testing.assert_array_equal(labels, squares.argmin(axis=1))
        np.testing.assert_array_equal(labels, backend.host(model.transform(backend.array(grid))).argmin(axis=1))
    np.testing.assert_array_equal(backend.host(model.predict(backend.array(grid[::-1])))[::-1], labels)
    assert [backend.host(model.predict(backend.array(grid[[row]]))).item() for row in range(20)] == list(labels[:20])
    first = KMeans(30, init=centers, max_iter=1, keep_history=True).fit(backend.array(grid))
    np.testing.assert_array_equal(backend.host(first.history_[0].labels), labels)
    np.testing.assert_array_equal(backend.host(first.labels_), backend.host(first.predict(backend.array(grid))))


@pytest.mark.parametrize(
    ("dtype", "start"), [("int64", 1_700_000_000 * 10**9), ("int64", -(2**62)), ("uint64", 2**64 - 2**20)]
)
def test_integers_beyond_2_to_the_53(backend, dtype, start):
    if dtype == "uint64" and backend.module == "torch":
        pytest.skip("PyTorch cannot index unsigned 64-bit integers")
    small, labels = np.random.default_rng(0).integers(0, 30_000, (200, 2)), np.arange(200) % 3
    small += 10_000 * labels[:, None]
    large = backend.array(small.astype(dtype) + np.array(start, dtype))
    for score in (
        xclust.silhouette_score,
        xclust.calinski_harabasz_score,
        xclust.davies_bouldin_score,
        xclust.dunn_score,
    ):
        assert score(large, labels) == pytest.approx(score(small, labels), rel=1e-8)
    model = KMeans(3, random_state=0).fit(large)
    table = cdist(small, backend.host(model.cluster_centers_) - float(start))
    np.testing.assert_array_equal(backend.host(model.labels_), table.argmin(axis=1))
    np.testing.assert_array_equal(backend.host(model.predict(large)), table.argmin(axis=1))
    np.testing.assert_allclose(backend.host(model.transform(large)), table, rtol=1e-8)
    assert model.inertia_ == pytest.approx((table.min(axis=1) ** 2).sum(), rel=1e-8)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("n", [1, 4, 20])
def test_nearest(backend, metric, n):
    centers = X[[*range(19), 3]] + 5  # the last ties with the fourth
    table = cdist(X + 5.5, centers, metric)
    found = KMeans.from_centers(centers, metric=metric).nearest(backend.array(X + 5.5), n)
    np.testing.assert_array_equal(backend.host(found.labels), table.argsort(axis=1, kind="stable")[:, :n])
    np.testing.assert_allclose(backend.host(found.distances), np.sort(table)[:, :n], atol=1e-12)


def test_nearest_of_a_stream_and_of_dask_chunks():
    model = KMeans.from_centers(X[:9])
    for rows in (xclust.stream([X[:100], X[100:]]), pytest.importorskip("dask.array").from_array(X, chunks=(100, -1))):
        np.testing.assert_allclose(model.nearest(rows, 3).distances, np.sort(cdist(X, X[:9]))[:, :3], atol=1e-12)


@pytest.mark.parametrize("n", [0, 10, 1.5])
def test_nearest_refuses_a_bad_count(n):
    with pytest.raises(ValueError, match=r"^n "):
        KMeans.from_centers(X[:9]).nearest(X, n)


def test_a_row_near_zero_is_not_erased_by_remote_centres(backend):
    centers = np.r_[[[0.0], [2e-3]], np.full((98, 1), 1e15) + np.arange(98)[:, None]]
    found = KMeans.from_centers(centers).transform(backend.column([1.5e-3]))
    assert backend.host(found)[0, :2] == pytest.approx([1.5e-3, 0.5e-3])


def test_a_model_follows_its_centres_when_they_are_replaced_or_edited(backend):
    rows = backend.column([0, 2, 10, 12])
    model = KMeans(2, init=[[0], [9]]).fit(rows)
    stored = pickle.dumps(model)
    assert backend.host(model.predict(rows)).tolist() == [0, 0, 1, 1]
    assert pickle.dumps(model) == stored
    model.cluster_centers_[0, 0] = 13.0
    assert backend.host(model.predict(rows)).tolist() == [1, 1, 1, 0]
    model.cluster_centers_ = backend.column([12, 0, 10])
    assert backend.host(model.predict(rows)).tolist() == [1, 1, 2, 0]
    model.cluster_centers_[1, 0] = np.nan
    with pytest.raises(ValueError, match="Row 1 of cluster_centers_ has NaN"):
        model.predict(rows)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_predict_inside_torch_compile():
    torch, model = pytest.importorskip("torch"), KMeans.from_centers(X[:9])
    compiled = torch.compile(lambda rows: model.predict(2 * rows) + 1, backend="eager")
    for rows in (X[:50], X[50:]):
        np.testing.assert_array_equal(compiled(torch.from_numpy(rows)), cdist(2 * rows, X[:9]).argmin(axis=1) + 1)


def test_centres_that_do_not_suit_the_rows_are_named():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.raises(ValueError, match="init has the columns"):
        KMeans(2, init=frame[["b", "a"]]).fit(frame)
    model = KMeans(2, init=frame).fit(frame)
    for model.cluster_centers_ in (frame[["b", "a"]], np.ones(2), np.ones((0, 2))):
        with pytest.raises(ValueError, match=r"^cluster_centers_ "):
            model.predict(frame)
