"""BatchedKMeans against KMeans on each problem, and against brute force."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from xclust import BatchedKMeans, KMeans


def stack(n_problems=4, n=130, d=3, seed=0):
    return np.random.default_rng(seed).normal(size=(n_problems, n, d))


def assert_as_alone(backend, X, init, weights=None, **options):
    given = None if weights is None else backend.array(weights)
    model = BatchedKMeans(init.shape[1], init=init, **options).fit(backend.array(X), sample_weight=given)
    centers, labels = backend.host(model.cluster_centers_), backend.host(model.labels_)
    for p, rows in enumerate(X):
        alone = KMeans(init.shape[1], init=init[p], **options).fit(rows, None, None if weights is None else weights[p])
        assert np.array_equal(labels[p], alone.labels_)
        assert centers.dtype == alone.cluster_centers_.dtype
        np.testing.assert_allclose(centers[p], alone.cluster_centers_, rtol=2e-7 if centers.itemsize == 4 else 1e-12)
        assert backend.host(model.inertia_)[p] == pytest.approx(alone.inertia_, rel=1e-6, abs=0)
        assert (backend.host(model.n_iter_)[p], backend.host(model.converged_)[p]) == (alone.n_iter_, alone.converged_)
    assert np.array_equal(backend.host(model.predict(backend.array(X))), labels)
    return model


@pytest.mark.parametrize(("dtype", "offset", "tol"), [("float32", 1e4, 1e-2), ("float64", 1e12, 0)])
def test_scales_offsets_and_convergence_are_each_problems_own(backend, dtype, offset, tol):
    scales, offsets = np.array([1e-25, 1, 1, 1e9])[:, None, None], np.array([0, offset, 0, -1e11])[:, None, None]
    X = (stack() * scales + offsets).astype(dtype)
    model = assert_as_alone(backend, X, X[:, :5], tol=tol)
    assert len(set(backend.host(model.n_iter_))) > 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_empty_clusters_and_weights(backend, metric):
    X, weights = stack(d=4), np.random.default_rng(1).integers(4, size=(4, 130)) * [[1], [0.5], [3], [1]]
    init = X[:, :5].copy()
    init[1, 1:4], init[3, 4] = init[1, 0], init[3, 2]
    assert_as_alone(backend, X, init, weights, metric=metric, tol=0, max_iter=7)


def test_a_giant_row_in_a_tiny_problem_and_weights_of_unlike_size(backend):
    X = stack(3) * np.array([1e-12, 1, 1])[:, None, None]
    X[0, 7] = 1e3
    assert_as_alone(backend, X, X[:, :4], tol=0)
    assert_as_alone(backend, X[1:], X[1:, :4], np.full((2, 130), [[1e-20], [1e20]]))


def test_integers_beyond_float64():
    X = (stack(2) * 1000).astype(np.int64) + np.array([2**55, 0])[:, None, None]
    model = BatchedKMeans(3, init=X[:, :3]).fit(X)
    alone = [KMeans(3, init=rows[:3]).fit(rows) for rows in X]
    assert np.array_equal(model.labels_, [one.labels_ for one in alone])
    assert model.inertia_ == pytest.approx([one.inertia_ for one in alone], rel=1e-12)


@pytest.mark.parametrize("working_memory", [0.01, 0.2])
def test_a_small_budget_takes_few_problems_at_a_time(backend, working_memory):
    X = stack(5, 40) + 1e6 * np.arange(5)[:, None, None]
    with xclust.config_context(working_memory=working_memory):
        model = assert_as_alone(backend, X, X[:, :3], max_iter=3)
        table = backend.host(model.transform(backend.array(X)))
    assert table == pytest.approx(np.array(list(map(cdist, X, backend.host(model.cluster_centers_)))), rel=1e-8)


def test_kernels(kernel_backend):
    X = stack(3, 40).astype(np.float32)
    model = BatchedKMeans(3, init=X[:, :3], max_iter=2).fit(kernel_backend.array(X))
    with xclust.config_context(fused_kernels=False):
        alone = [KMeans(3, init=rows[:3], max_iter=2).fit(rows).labels_ for rows in X]
    assert np.array_equal(kernel_backend.host(model.labels_), alone)


def test_strided_views_lists_and_memory_maps(tmp_path):
    whole = stack(1, 100, 12)[0].astype(np.float32)
    view, before = whole.reshape(100, 4, 3).transpose(1, 0, 2), whole.copy()
    np.save(tmp_path / "X.npy", view)
    expected = BatchedKMeans(4, random_state=0).fit_predict(view.copy())
    for X in view, list(view), np.load(tmp_path / "X.npy", mmap_mode="r"):
        assert np.array_equal(BatchedKMeans(4, random_state=0).fit_predict(X), expected)
    listed, stacked = (BatchedKMeans(4, init=init).fit_predict(view) for init in (list(view[:, :4]), view[:, :4]))
    assert np.array_equal(listed, stacked)
    assert np.array_equal(whole, before)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_saved_centres_against_brute_force(backend, metric):
    X, centers = stack(3, 50), stack(3, 6, seed=1)
    centers[1, 4] = centers[1, 2]
    model = pickle.loads(pickle.dumps(BatchedKMeans.from_centers(backend.array(centers), metric=metric)))
    table, rows = np.array([cdist(x, c, metric) for x, c in zip(X, centers, strict=True)]), backend.array(X)
    distances, labels = map(backend.host, model.nearest(rows, 3))
    assert np.array_equal(labels, table.argsort(axis=2, kind="stable")[..., :3])
    assert distances == pytest.approx(np.sort(table)[..., :3], abs=1e-10)
    assert backend.host(model.transform(rows)) == pytest.approx(table, abs=1e-10)
    errors = table.min(axis=2) ** (2 if metric == "euclidean" else 1)
    assert backend.host(model.score(rows, sample_weight=np.arange(50))) == pytest.approx(-errors @ np.arange(50))


@pytest.mark.parametrize(("n", "k", "d"), [(1, 1, 3), (70, 7, 3), (200, 300, 4), (129, 5, 60)])
def test_close_calls_and_ties_are_exact(backend, n, k, d):
    """Rows lie on or within a few roundings of the borders between centres."""
    rng = np.random.default_rng(0)
    centers = rng.integers(-9, 9, (3, k, d)).astype(np.float32)
    pairs = centers[np.arange(3)[:, None, None], rng.integers(k, size=(3, n, 2))]
    X = (pairs.mean(axis=2) + stack(3, n, d) * np.array([0, 1e-6, 1])[:, None, None]).astype(np.float32)
    expected = [cdist(x, c, "sqeuclidean").argmin(axis=1) for x, c in zip(X, centers, strict=True)]
    assert np.array_equal(backend.host(BatchedKMeans.from_centers(centers).predict(backend.array(X))), expected)


def blobs(n_problems, sizes, seed=0):
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return 30 * rng.normal(size=(n_problems, len(sizes), 6))[:, truth] + stack(n_problems, len(truth), 6), truth


def test_the_default_start_finds_every_group_at_any_scale(backend):
    X, truth = blobs(4, [20] * 10)
    X = (X * np.array([1e-25, 1, 1e3, 1e9])[:, None, None]).astype(np.float32)
    labels = backend.host(BatchedKMeans(10, random_state=0).fit_predict(backend.array(X)))
    assert [xclust.rand_score(row, truth) for row in labels] == [1] * 4


def test_small_groups_survive_the_samples():
    X, truth = blobs(6, [3000] * 4 + [3] * 4)
    planted = sum(X[:, truth == j].var(axis=1).sum(axis=1) * (truth == j).sum() for j in range(8))
    assert (BatchedKMeans(8, random_state=0).fit(X).inertia_ < 1.05 * planted).all()  # a missed group costs about 30%


def test_each_problem_keeps_its_best_run():
    X, rng = blobs(6, [20] * 6)[0], np.random.default_rng(0)
    runs = [BatchedKMeans(6, init="random", n_init=1, random_state=rng).fit(X).inertia_ for _ in range(4)]
    model = BatchedKMeans(6, init="random", n_init=4, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(np.min(runs, axis=0))
    assert model.score(X) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_too_few_distinct_rows_and_rows_without_weight(init):
    X, weights = stack(3, 20), np.arange(20) < 6
    X[1, :6] = 7
    with pytest.warns(UserWarning, match="Only 1 of the 6 clusters have rows in problem 1"):
        model = BatchedKMeans(6, init=init, random_state=0).fit(X[:, :6])
    assert model.inertia_ == pytest.approx([0, 0, 0], abs=1e-20)
    assert BatchedKMeans(6, init=init).fit(X[::2], sample_weight=weights).inertia_ == pytest.approx([0, 0], abs=1e-20)


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("X", "options", "weights", "message"),
    [
        (changed(stack(), (2, 5, 1), np.nan), {}, None, "Problem 2: X contains NaN in row 5, column 1"),
        (changed(stack(), (3, 9), 0), {"metric": "cosine"}, None, "Problem 3: Row 9 of X has zero length"),
        (changed(stack(), 1, 1e-200 * stack()[1]), {}, None, "Problem 1: The rows of X differ by less"),
        (stack(), {}, changed(np.ones((4, 130)), (1, 4), -1), "Problem 1: sample_weight is -1.0 in row 4"),
        (stack(), {}, changed(np.ones((4, 130)), (3, slice(2, None)), 0), "Problem 3: n_samples=2 should be"),
        (np.ma.masked_equal(changed(stack(), (1, 5, 2), 9), 9), {}, None, "Problem 1: .* in row 5, column 2"),
        (stack(), {}, np.ones(4), "sample_weight must have the shape"),
        (stack(), {"init": changed(stack(n=8), (2, 1), np.inf)}, None, "Problem 2: Row 1 of init"),
        (stack(), {"init": stack(3, 8)}, None, "init must have the shape"),
        (stack(), {"keep_history": True}, None, "keep_history"),
        (stack()[0], {}, None, r"\(n_problems, n_samples, n_features\)"),
    ],
)
def test_errors_name_the_problem_and_the_cause(X, options, weights, message):
    with pytest.raises(ValueError, match=message):
        BatchedKMeans(**options).fit(X, sample_weight=weights)


def test_other_shapes_and_sources_are_refused():
    model = BatchedKMeans.from_centers(stack(n=3))
    with pytest.raises(ValueError, match="3 problems"):
        model.predict(stack(3))
    with pytest.raises(ValueError, match="2 features"):
        model.predict(stack(d=2))
    with pytest.raises(TypeError, match="stream"):
        model.fit([xclust.stream(rows) for rows in stack()])
    with pytest.raises(TypeError, match="Dask"):
        model.fit(pytest.importorskip("dask.array").from_array(stack()))


@pytest.mark.parametrize(("metric", "padding"), [("euclidean", np.nan), ("euclidean", 1e200), ("cosine", 0)])
def test_padding_without_weight_may_hold_anything(backend, metric, padding):
    X = stack(3, 40) + (1e9 if metric == "euclidean" else 0)
    lengths = [40, 25, 31]
    weights = np.arange(40) < np.c_[lengths]
    X[1, 25:] = padding  # the last problem's padding is ordinary rows
    model = BatchedKMeans(4, init=X[:, :4], metric=metric).fit(backend.array(X), sample_weight=backend.array(weights))
    labels = backend.host(model.labels_)
    alone = [KMeans(4, init=rows[:4], metric=metric).fit(rows[:n]) for rows, n in zip(X, lengths, strict=True)]
    assert labels[1].tolist() == [*alone[1].labels_, *[-1] * 15]
    assert np.array_equal(labels[2], alone[2].predict(X[2]))
    assert backend.host(model.inertia_) == pytest.approx([one.inertia_ for one in alone])
    assert backend.host(model.score(backend.array(X), sample_weight=weights)) == pytest.approx(
        [-one.inertia_ for one in alone]
    )
