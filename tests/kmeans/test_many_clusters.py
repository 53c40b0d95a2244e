"""Hartigan's rule against brute force, and the route for thousands of clusters against exact iterations."""

import tracemalloc

import numpy as np
import pytest

import xclust
from tests import reference
from xclust import BatchedKMeans, KMeans
from xclust._data.reading import open_rows
from xclust._engines.interface import Centers
from xclust.kmeans import estimator
from xclust.kmeans._lloyd.hartigan import HartiganPartition, list_nearest
from xclust.kmeans._lloyd.loop import iterate


@pytest.fixture
def few_are_many(monkeypatch):
    monkeypatch.setattr(estimator, "_MANY_CLUSTERS", 30)


def wide_groups(sizes, n_features, gap):
    """Unit Gaussians whose centres are `gap` apart."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(1).normal(size=(len(labels), n_features))
    return (gap / 2**0.5 * np.eye(len(sizes), n_features)[labels] + noise).astype(np.float32), labels


@pytest.mark.parametrize(
    ("sizes", "n_features", "gap"),
    [([40] * 4, 3000, 30), ([300, 20, 10, 5], 3000, 30), ([50, 50, 4, 4, 4, 4], 4000, 40), ([6] * 20, 1000, 30)],
)
def test_clean_groups_among_thousands_of_columns(sizes, n_features, gap):
    X, labels = wide_groups(sizes, n_features, gap)
    scores = [xclust.rand_score(labels, KMeans(len(sizes), random_state=seed).fit_predict(X)) for seed in range(6)]
    assert scores == [1] * 6


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_groups_alone_and_in_a_batch(backend, metric):
    X, labels = wide_groups([10] * 6, 500, 22)
    alone = KMeans(6, metric=metric, random_state=0).fit_predict(backend.array(X))
    batch = BatchedKMeans(6, metric=metric, random_state=0).fit_predict(backend.array(np.stack([X, 1e3 * X])))
    assert [xclust.rand_score(labels, found) for found in (backend.host(alone), *backend.host(batch))] == [1] * 3


def error_of(X, weights, labels, metric):
    sums = (np.eye(labels.max() + 1)[labels].T * weights) @ X
    means = reference.unit_rows(sums) if metric == "cosine" else sums / np.bincount(labels, weights)[:, None]
    return weights @ ((X - means[labels]) ** 2).sum(axis=1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_where_hartigans_rule_stops_no_single_move_lowers_the_error(backend, metric):
    rng = np.random.default_rng(0)
    X = reference.unit_rows(rng.normal(size=(40, 12)) + 0.7)
    weights = rng.uniform(0.2, 3, 40)
    with open_rows(backend.array(X), metric, sample_weight=weights) as rows:
        centers = rows.layout.place.adopt(X[:5]) - (0 if rows.origin is None else rows.origin)
        partition, _ = iterate(HartiganPartition.of(rows, centers, list_nearest(rows, Centers(centers), 5), 0, rng), 99)
        labels = backend.host(rows.layout.export(partition.labels()))
    assert partition.has_converged()
    moves = [np.where(np.arange(40) == row, label, labels) for row in range(40) for label in range(5)]
    errors = [error_of(X, weights, moved, metric) for moved in moves if len(set(moved)) == 5]
    assert min(errors) == pytest.approx(error_of(X, weights, labels, metric), rel=1e-12)


def clouds(n_rows=1500, n_features=8):
    rng = np.random.default_rng(0)
    return (
        2 * rng.normal(size=(12, n_features))[rng.integers(12, size=n_rows)] + rng.normal(size=(n_rows, n_features))
    ).astype(np.float32)


@pytest.mark.parametrize(("metric", "weighted"), [("euclidean", False), ("cosine", True)])
def test_lists_end_as_low_as_exact_iterations(backend, monkeypatch, metric, weighted):
    X = clouds()
    weights = np.random.default_rng(1).integers(4, size=len(X)) if weighted else None
    exact = KMeans(60, metric=metric, random_state=0).fit(X, sample_weight=weights)
    monkeypatch.setattr(estimator, "_MANY_CLUSTERS", 60)
    model = KMeans(60, metric=metric, keep_history=True, random_state=0).fit(backend.array(X), sample_weight=weights)
    labels = backend.host(model.labels_)
    assert model.inertia_ < 1.02 * exact.inertia_
    assert model.inertia_ == pytest.approx(-model.score(X, sample_weight=weights))
    assert np.array_equal(labels, model.predict(X))
    assert (len(set(labels)), len(model.history_)) == (60, model.n_iter_)
    assert model.converged_ is True


@pytest.mark.usefixtures("few_are_many")
@pytest.mark.parametrize("source", ["stream", "dask"])
def test_blocks_give_what_one_array_gives(source):
    X = clouds().astype(np.float64)
    X = X[np.argsort(X[:, 0])]  # so that each block lacks most clusters
    given = (
        xclust.stream(np.split(X, 3)) if source == "stream" else pytest.importorskip("dask.array").from_array(X, 750)
    )
    model, expected = (KMeans(60, random_state=0).fit(rows) for rows in (given, X))
    assert np.array_equal(np.asarray(model.labels_), expected.labels_)
    assert model.inertia_ == pytest.approx(expected.inertia_)


def long_tail(n_groups, n_rows):
    """Tight groups, most of them of a row or two."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(1, n_groups + 1)
    labels = np.r_[:n_groups, rng.choice(n_groups, n_rows - n_groups, p=odds / odds.sum())]
    return rng.normal(size=(n_groups, 16))[labels] + 0.02 * rng.normal(size=(n_rows, 16)), labels


@pytest.mark.parametrize(("k", "refine"), [(400, True), (2000, True), (2000, False)])
def test_every_group_of_a_long_tail_gets_a_centre(k, refine):
    X, labels = long_tail(k, 12_000)
    model = KMeans(k, refine=refine, random_state=0).fit(X)
    assert model.inertia_ < 1.01 * xclust.wcss_score(X, labels)


@pytest.mark.usefixtures("few_are_many")
def test_outliers_and_heavy_rows_get_centres():
    X = clouds(3000).astype(np.float64)
    X[:20] *= np.geomspace(30, 1e12, 20)[:, None]
    weights = np.where(np.arange(3000) >= 2990, 1e12, 1.0)
    for seed in range(3):
        model = KMeans(60, random_state=seed).fit(X, sample_weight=weights)
        assert np.bincount(model.labels_)[model.labels_[:20]].tolist() == [1] * 20
        np.testing.assert_allclose(model.cluster_centers_[model.labels_[2990:]], X[2990:], atol=1e-6)


@pytest.mark.usefixtures("few_are_many")
@pytest.mark.parametrize("refine", [True, False])
def test_few_distinct_rows_and_one_cluster_for_each_row(backend, refine):
    X = clouds(40)
    assert KMeans(40, refine=refine, random_state=0).fit(backend.array(X)).inertia_ == 0
    with pytest.warns(UserWarning, match="Only 25 of the 40 clusters"):
        model = KMeans(40, refine=refine, random_state=0).fit(backend.array(np.tile(X[:25], (8, 1))))
    assert model.inertia_ == 0


@pytest.mark.usefixtures("few_are_many")
def test_without_tolerance_the_centres_are_the_means_of_the_labels():
    X = clouds().astype(np.float64)
    model = KMeans(60, tol=0, refine=False, random_state=0).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, [X[model.labels_ == j].mean(axis=0) for j in range(60)])


def test_memory_stays_within_the_budget():
    X = clouds(40_000)
    with xclust.config_context(working_memory=2):
        KMeans(2000, random_state=0).fit(X[:5000])  # loads the kernels
        tracemalloc.start()
        KMeans(2000, random_state=0).fit(X)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 2 * 2**20 + 200 * len(X)  # a table of rows by clusters would take 8,000 bytes a row


@pytest.mark.usefixtures("few_are_many")
def test_launches_hardly_grow_with_the_clusters(portable_gpu, ledger):
    X = portable_gpu.array(clouds(3000))
    few, many = (ledger.cost(KMeans(k, max_iter=5, random_state=0).fit, X)["launches"] for k in (100, 800))
    assert many < 1.5 * few
