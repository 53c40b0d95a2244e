"""BalancedKMeans against exact solutions of the assignment problem, and its limits on awkward data."""

import pickle

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import xclust
from xclust import BalancedKMeans, KMeans
from xclust.kmeans._variants import allocation
from xclust.kmeans._variants.transport import Choices, Limits, transport


def least_cost(table, least, most):
    """Each cluster has `most` seats. Dummy rows take the spare ones, but none of any cluster's first `least`."""
    n, k = table.shape
    least, most = np.broadcast_to(least, k), np.broadcast_to(most, k)
    is_needed = np.concatenate([np.arange(high) < low for low, high in zip(least, most, strict=True)])
    dummies = np.tile(np.where(is_needed, np.inf, 0), (most.sum() - n, 1))
    seats = np.vstack([np.repeat(table, most, axis=1), dummies])
    return seats[linear_sum_assignment(seats)].sum()


def rows(kind, n=150):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return {
        "normal": X,
        "skewed": np.exp(1.5 * X[:, :2]),
        "towns": X + 40 * rng.normal(size=(4, 3))[rng.choice(4, n, p=[0.7, 0.2, 0.07, 0.03])],
        "repeated": np.sign(X[:, :2]),
        "equal": np.full((n, 2), 0.1),
        "outliers": X * np.where(np.arange(n) < 2, 1e9, 1)[:, None],
    }[kind]


def check(model, X, least, most, host=np.asarray):
    """The limits hold, and the inertia is that of the labels, which are within 0.2% of the best for these centres."""
    labels, table = host(model.labels_), cdist(X, host(model.cluster_centers_), "sqeuclidean")
    sizes = np.bincount(labels, minlength=model.n_clusters)
    assert ((least <= sizes) & (sizes <= most)).all()
    assert model.inertia_ == pytest.approx(table[np.arange(len(X)), labels].sum(), rel=1e-6, abs=1e-20)
    assert model.inertia_ <= 1.002 * least_cost(table, least, most) + 1e-20


@pytest.mark.parametrize("seed", range(8))
def test_transport_without_slack_is_exact_from_any_prices(seed):
    rng, least, most = np.random.default_rng(seed), [1, 4, 6][seed % 3], [6, 8][seed % 2]
    table, present = rng.integers(20, size=(30, 5)).astype(float), np.arange(30) % 5
    clusters = (present[:, None] + np.arange(5)) % 5
    choices = Choices(clusters, np.take_along_axis(table, clusters, 1))
    picks, _ = transport(
        choices, np.full(5, 6), Limits(np.full(5, least), np.full(5, most)), rng.integers(-9, 9, 5).astype(float), 0.0
    )
    labels = clusters[np.arange(30), picks]
    assert least <= np.bincount(labels).min() <= np.bincount(labels).max() <= most
    assert table[np.arange(30), labels].sum() == least_cost(table, least, most)


@pytest.mark.parametrize("kind", ["normal", "skewed", "towns", "repeated", "equal", "outliers"])
@pytest.mark.parametrize(
    ("limits", "least", "most"), [({}, 12, 13), ({"size_max": 20}, 1, 20), ({"size_min": 8}, 8, 62)]
)
def test_limits_hold_at_nearly_the_least_error(kind, limits, least, most):
    check(BalancedKMeans(12, random_state=0, **limits).fit(rows(kind)), rows(kind), least, most)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_backend(backend, dtype):
    X = (rows("skewed") + 100).astype(dtype)
    model = BalancedKMeans(6, init=X[:6], max_iter=3).fit(backend.array(X))
    check(model, X, 25, 25, backend.host)


@pytest.mark.parametrize(("k", "limits"), [(1, {}), (30, {}), (5, {"size_min": 6}), (5, {"size_max": 6})])
@pytest.mark.parametrize("kind", ["normal", "repeated"])
def test_limits_that_leave_no_choice_of_sizes(kind, k, limits):
    X = rows(kind, 30)
    check(BalancedKMeans(k, random_state=0, **limits).fit(X), X, 30 // k, 30 // k)


@pytest.mark.parametrize("kind", ["skewed", "towns", "repeated"])
@pytest.mark.parametrize(
    ("least", "most"), [([10, 70, 30, 40], [10, 70, 30, 40]), (None, [100, 5, 30, 30]), ([0, 90, 1, 20], 100)]
)
def test_a_limit_for_each_cluster(backend, kind, least, most):
    given = None if least is None else backend.array(least)
    model = BalancedKMeans(4, size_min=given, size_max=most, random_state=0).fit(backend.array(rows(kind)))
    check(model, rows(kind), np.maximum(least or 0, 1), most, backend.host)


@pytest.mark.parametrize("seed", range(4))
def test_each_group_gets_the_limit_that_fits_it(seed):
    sizes = [50, 10, 90, 30, 70]
    groups = np.repeat(np.arange(5), sizes)
    X = np.random.default_rng(0).normal(size=(250, 5)) + 20 * np.eye(5)[groups]
    assert np.array_equal(BalancedKMeans(5, size_max=sizes, random_state=seed).fit_predict(X), groups)


@pytest.mark.parametrize("seed", range(4))
def test_a_crowd_of_zeros_takes_the_centres_that_are_missed_least(seed):
    """Four of the ten centres must serve the zeros. The best choice leaves two for each axis."""
    spokes = np.kron(np.eye(3), np.linspace(4, 10, 40)[:, None]) * [1, 1.1, 1.2]
    X = np.r_[np.zeros((200, 3)), spokes]
    best = 20 * spokes.reshape(6, 20, 3).var(axis=1).sum()
    assert BalancedKMeans(10, size_max=50, random_state=seed).fit(X).inertia_ < 1.02 * best


@pytest.mark.parametrize(("kind", "k", "cells_each"), [("skewed", 30, 120), ("repeated", 30, 120), ("normal", 2, 4)])
def test_the_flow_has_little_to_do(kind, k, cells_each, monkeypatch):
    cells = []

    def counting(choices, *arguments):
        cells.append(choices.costs.size)
        return transport(choices, *arguments)

    monkeypatch.setattr(allocation, "transport", counting)
    BalancedKMeans(k, random_state=0).fit(rows(kind, 8000))
    assert sum(cells) < cells_each * 8000


def test_limits_that_never_bind_give_kmeans():
    X = rows("normal", 600)
    model, plain = BalancedKMeans(7, size_max=600, init=X[:7]).fit(X), KMeans(7, init=X[:7]).fit(X)
    assert np.array_equal(model.labels_, plain.labels_)
    assert (model.inertia_, model.n_iter_) == (pytest.approx(plain.inertia_), plain.n_iter_)


def test_every_step_is_within_the_limits_and_lowers_the_error():
    X = rows("towns")
    model = BalancedKMeans(10, init=X[:10], tol=0, keep_history=True).fit(X)
    assert all((np.bincount(step.labels) == 15).all() for step in model.history_)
    assert (np.diff([step.inertia for step in model.history_]) <= 1e-9).all()
    assert model.converged_
    assert model.cluster_centers_ == pytest.approx(np.array([X[model.labels_ == j].mean(axis=0) for j in range(10)]))


def test_cosine_and_pickling():
    X = rows("normal") + 1
    model = pickle.loads(pickle.dumps(BalancedKMeans(5, size_max=32, metric="cosine", random_state=0).fit(X)))
    table = cdist(X, model.cluster_centers_, "cosine")
    assert np.bincount(model.labels_).max() <= model.size_max == 32
    assert model.inertia_ == pytest.approx(table[np.arange(150), model.labels_].sum())
    assert np.array_equal(model.predict(X), table.argmin(axis=1))


def test_streams_and_dask():
    X = np.sort(rows("skewed"), axis=0)
    check(BalancedKMeans(6, random_state=0).fit(xclust.stream(np.split(X, [1, 60]))), X, 25, 25)
    chunks = pytest.importorskip("dask.array").from_array(X, chunks=(80, 2))
    check(BalancedKMeans(6, init=X[::25], max_iter=1).fit(chunks), X, 25, 25)


def test_a_small_budget_costs_little_error():
    X = rows("normal", 12_000)
    ample = BalancedKMeans(6, init=X[:6], max_iter=5).fit(X)
    with xclust.config_context(working_memory=1):
        model = BalancedKMeans(6, init=X[:6], max_iter=5).fit(X)
    assert (np.bincount(model.labels_) == 2000).all()
    assert model.inertia_ < 1.02 * ample.inertia_


def test_many_rows_on_a_line_are_cut_at_the_quantiles():
    """So many rows are rehearsed on a sample, and most of them sit out the later rounds."""
    X = np.random.default_rng(0).exponential(size=(25_000, 1))
    model = BalancedKMeans(5, random_state=0).fit(xclust.stream(np.split(X, [9000])))
    assert (np.bincount(model.labels_) == 5000).all()
    assert model.inertia_ == pytest.approx(5000 * np.sort(X[:, 0]).reshape(5, -1).var(axis=1).sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_max": 21}, "size_max=21 is too small.* at least 22"),
        ({"size_min": 22}, "size_min=22 is too large.* at most 21"),
        ({"size_min": 20, "size_max": 10}, "size_max"),
        ({"size_max": [30] * 6}, "size_max must be one number or n_clusters=7"),
        ({"size_max": [20] * 6 + [29]}, "would hold 149 rows"),
        ({"size_min": [1] * 6 + [31], "size_max": 30}, "Cluster 6 has a size_min of 31"),
        ({"size_min": [1] * 6 + [1.5]}, "size_min must be an integer"),
        ({"size_min": 0.1}, "size_min must be an integer"),
    ],
)
def test_impossible_limits_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(7, **options).fit(rows("normal"))


@pytest.mark.parametrize(("padding", "metric"), [(np.nan, "euclidean"), (0, "cosine")])
def test_rows_without_weight_do_not_count(backend, padding, metric):
    X = rows("skewed")
    X[120:] = padding
    model = BalancedKMeans(4, metric=metric, random_state=0)
    labels = backend.host(model.fit_predict(backend.array(X), sample_weight=np.arange(150) < 120))
    assert np.bincount(labels + 1).tolist() == [30] * 5
    assert model.inertia_ == pytest.approx(model.fit(X[:120]).inertia_)


def test_other_weights_are_refused():
    with pytest.raises(ValueError, match="sample_weight"):
        BalancedKMeans(3).fit(rows("normal"), sample_weight=np.arange(150))
