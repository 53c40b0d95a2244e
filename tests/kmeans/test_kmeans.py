"""K-Means against a plain float64 Lloyd step and scikit-learn, and the quality of its starts."""

import numpy as np
import pytest
from sklearn import cluster

import xclust
from tests import published, reference
from tests.datasets import KINDS, make
from xclust import KMeans
from xclust._engines.portable import PortableEngine
from xclust._runtime import progress
from xclust.kmeans import estimator


def distinct_rows(X, k):
    return X[np.sort(np.unique(X, axis=0, return_index=True)[1])[:k]]


def assert_nearest(X, centers, labels, slack):
    """No centre is nearer than the label's, once each may be off by `slack`."""
    table = np.sqrt(reference.squares_to(X, centers))
    assert (table[np.arange(len(X)), labels] <= table.min(axis=1) * (1 + 1e-9) + slack).all()


def check_steps(backend, X, init, *, weights=None, metric="euclidean", max_iter=13):
    """Follow the fit's own labels, so that a near-tie cannot set the two runs apart."""
    given, k = backend.array(X), len(init)
    model = KMeans(k, init=init, max_iter=max_iter, tol=0, metric=metric, keep_history=True)
    model.fit(given, sample_weight=weights)
    project, factor = (reference.unit_rows, 0.5) if metric == "cosine" else (np.float64, 1)
    rows, centers, weights = project(X), project(init), np.ones(len(X)) if weights is None else weights
    tolerance, scale = 1e-8 if X.dtype == np.float64 else 1e-5, abs(rows).max()
    assert len(model.history_) == model.n_iter_
    for step in model.history_:
        labels, shown = backend.host(step.labels), backend.host(step.centers)
        assert_nearest(rows, centers, labels, 1e-12 * scale)
        members = np.eye(k)[labels].T * weights
        assert members.any(axis=1).all(), "the case must not need a relocation"
        centers = project(members @ rows / members.sum(axis=1, keepdims=True))
        np.testing.assert_allclose(shown, centers, rtol=tolerance / 50, atol=1e-12 * scale)
        error = factor * weights @ ((rows - centers[labels]) ** 2).sum(axis=1)
        assert step.inertia == pytest.approx(error, rel=tolerance, abs=0)
    labels, centers = backend.host(model.labels_), backend.host(model.cluster_centers_)
    assert (labels.dtype, centers.dtype) == (np.int64, X.dtype)
    np.testing.assert_array_equal(centers, shown)
    np.testing.assert_array_equal(labels, backend.host(model.predict(given)))
    assert_nearest(rows, project(centers), labels, 1e-12 * scale)
    error = factor * weights @ reference.squares_to(rows, project(centers)).min(axis=1)
    assert model.inertia_ == pytest.approx(error, rel=tolerance, abs=0)
    return model


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("d", "dtype"), [(3, "float32"), (24, "float64")])
@pytest.mark.parametrize("kind", KINDS)
def test_pruned_steps(backend, kind, d, dtype):
    X, _ = make(kind, 1100, d, 9, dtype)
    check_steps(backend, X, distinct_rows(X, 9), max_iter=11)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("kind", "decades"), [("blobs", 1), ("offset", 1), ("heavy tails", 20)])
def test_weighted_steps(backend, kind, decades, metric):
    X, _ = make(kind, 700, 3, 6)
    weights = 10 ** (decades * np.random.default_rng(0).random(700))
    weights[10::7] = 0
    check_steps(backend, X, X[:6], weights=weights, metric=metric, max_iter=6)


def test_pruning_starts_by_itself_and_spares_centres(backend, monkeypatch):
    nearest_among, shares = PortableEngine.nearest_among, []

    def counting(block, centers, tiles, candidates, *rest):
        shares.append(int(block.xp.count_nonzero(candidates)) / (tiles.shape[0] * len(centers)))
        return nearest_among(block, centers, tiles, candidates, *rest)

    monkeypatch.setattr(PortableEngine, "nearest_among", staticmethod(counting))
    if backend.is_gpu or backend.fused_kernels == "always":
        pytest.skip("on a GPU or with kernels it pays only on far more rows")
    X, _ = make("uniform", 27_000, 3, 2)
    check_steps(backend, X, X[:100], max_iter=8)
    assert min(shares) < 0.5


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(
    ("n", "d", "k", "memory", "max_iter"), [(1500, 1, 12, None, 90), (140, 2100, 3, None, 5), (700, 3, 20, 0.1, 5)]
)
def test_long_wide_and_tiled_runs(backend, n, d, k, memory, max_iter):
    X, _ = make("uniform", n, d, 2)
    with xclust.config_context(working_memory=memory):
        check_steps(backend, X, X[np.argsort(X[:, 0])[:k]], max_iter=max_iter)


@pytest.mark.parametrize(("tol", "max_iter"), [(0, 300), (1e-4, 300), (1e-2, 300), (10, 300), (0, 1), (0, 4)])
@pytest.mark.parametrize("weighted", [False, True])
def test_scikit_learn(backend, tol, max_iter, weighted):
    X, _ = make("blobs", 400, 3, 5, "float64")
    weights = np.random.default_rng(0).integers(1, 4, 400) if weighted else None
    options = {"init": X[:5], "tol": tol, "max_iter": max_iter}
    model = KMeans(5, **options).fit(backend.array(X), sample_weight=weights)
    peer = cluster.KMeans(5, **options).fit(X, sample_weight=weights)
    assert (model.n_iter_, model.converged_, model.history_) == (peer.n_iter_, max_iter == 300, None)
    np.testing.assert_array_equal(backend.host(model.labels_), peer.labels_)
    np.testing.assert_allclose(backend.host(model.cluster_centers_), peer.cluster_centers_, atol=1e-10)
    np.testing.assert_allclose(backend.host(model.transform(backend.array(X))), peer.transform(X), rtol=1e-8)
    assert model.inertia_ == pytest.approx(peer.inertia_, rel=1e-9)
    assert model.score(backend.array(X), sample_weight=weights) == pytest.approx(-peer.inertia_, rel=1e-9)


@pytest.mark.parametrize("n_empty", [1, 3])
def test_relocation_as_in_scikit_learn(backend, n_empty):
    X, _ = make("blobs", 300, 3, 4, "float64")
    init = np.r_[X[:3], 1000 + X[:n_empty]]
    model, peer = KMeans(len(init), init=init).fit(backend.array(X)), cluster.KMeans(len(init), init=init).fit(X)
    assert (model.inertia_, model.n_iter_) == (pytest.approx(peer.inertia_), peer.n_iter_)


@pytest.mark.usefixtures("no_shortcuts")
def test_equal_starts_are_pulled_apart(backend):
    X, _ = make("repeated", 600, 3, 4)
    model = KMeans(10, init=np.tile(X[0], (10, 1))).fit(backend.array(X))
    assert len(set(backend.host(model.labels_))) == 10
    reference.assert_nearest(backend.host(model.labels_), reference.squares_to(X, backend.host(model.cluster_centers_)))


@pytest.mark.parametrize("init", ["k-means++", "random", [[0], [900]]])
def test_rows_without_weight_never_hold_a_centre(backend, init):
    for seed in range(3):
        model = KMeans(2, init=init, n_init=1, random_state=seed)
        model.fit(backend.column([0, 3, 500, -70]), sample_weight=backend.array([1, 2, 0, 0]))
        assert sorted(backend.host(model.cluster_centers_)[:, 0]) == pytest.approx([0, 3], abs=1e-9)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_cosine_ignores_lengths(backend, init):
    X, _ = make("blobs", 300, 3, 4, "float64")
    stretched = backend.array(X * 2.0 ** np.random.default_rng(0).integers(-20, 20, (300, 1)))
    model = KMeans(4, init=init, n_init=1, metric="cosine", random_state=0)
    expected, centers = model.fit(backend.array(X)).cluster_centers_, model.fit(stretched).cluster_centers_
    np.testing.assert_allclose(backend.host(centers), backend.host(expected))
    np.testing.assert_allclose(np.linalg.norm(backend.host(centers), axis=1), 1)
    table = 1 - reference.unit_rows(X) @ backend.host(centers).T
    np.testing.assert_allclose(backend.host(model.transform(stretched)), table, atol=1e-12)
    assert model.inertia_ == pytest.approx(table.min(axis=1).sum()) == -model.score(stretched)


def test_cosine_of_opposite_rows(backend):
    model = KMeans(1, metric="cosine", random_state=0).fit(backend.column([2, -3]))
    assert (abs(backend.host(model.cluster_centers_)[0, 0]), model.inertia_) == (1, 2)


def groups(sizes, dtype="float32"):
    """Unit Gaussians on a grid with a step of 30, and the error of the true partition."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    X = (30 * np.transpose(np.unravel_index(labels, (4, 4, 4))) + rng.normal(size=(len(labels), 3))).astype(dtype)
    return rng.permutation(X), sum(size * X[labels == j].var(axis=0, dtype=float).sum() for j, size in enumerate(sizes))


@pytest.mark.parametrize("sizes", [[20] * 30, [600] * 2 + [15] * 8, [4000] * 3 + [60] * 4], ids=len)
def test_default_fit_finds_clear_groups(backend, sizes):
    X, best = groups(sizes)
    assert KMeans(len(sizes), random_state=0).fit(backend.array(X)).inertia_ <= 1.001 * best


@pytest.mark.parametrize("seed", range(8))
def test_default_fit_is_reliable(seed):
    X, best = groups([1000] * 4 + [25] * 36)
    assert KMeans(40, random_state=seed).fit(X).inertia_ <= 1.01 * best


def test_refinement_rescues_a_bad_start(backend):
    X, best = groups([30] * 8)
    options = {"init": X[np.argsort(X.sum(axis=1))[:8]], "random_state": 0}
    assert KMeans(8, **options).fit(backend.array(X)).inertia_ > 2 * best
    assert KMeans(8, refine=True, **options).fit(backend.array(X)).inertia_ <= 1.001 * best


@pytest.mark.parametrize("name", published.NAMES)
def test_best_known_error(backend, name):
    X, _, values = published.load(name)
    assert KMeans(3, random_state=0).fit(backend.array(X)).inertia_ == pytest.approx(values["best_sse"], rel=1e-3)


def test_seeding_is_as_good_as_scikit_learns():
    X, _ = make("blobs", 6000, 24, 60)
    mine = [KMeans(60, refine=False, max_iter=1, random_state=seed).fit(X).inertia_ for seed in range(4)]
    theirs = [cluster.KMeans(60, max_iter=1, random_state=seed).fit(X).inertia_ for seed in range(4)]
    assert np.mean(mine) < 1.03 * np.mean(theirs)


def test_more_starts_keep_the_best(backend):
    X = backend.array(groups([15] * 8)[0])
    errors = [KMeans(8, init="random", n_init=n, random_state=0).fit(X).inertia_ for n in (1, 3, "auto")]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0]


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("seed", [int, np.random.default_rng, np.random.RandomState])
def test_same_seed_same_bits(backend, seed):
    X = backend.array(make("uniform", 600, 3, 2)[0])
    options = {"refine": seed is int, "max_iter": 4}
    first, again, other = (KMeans(4, random_state=seed(value), **options).fit(X) for value in (1, 1, 2))
    np.testing.assert_array_equal(backend.host(first.cluster_centers_), backend.host(again.cluster_centers_))
    assert first.inertia_ == again.inertia_ != other.inertia_


def test_threads_do_not_change_the_bits():
    X, _ = make("blobs", 6000, 24, 8)
    found = []
    for n_threads in (1, 3):
        with xclust.config_context(n_threads=n_threads, working_memory=4):
            found.append(KMeans(8, random_state=0).fit(X).cluster_centers_)
    np.testing.assert_array_equal(*found)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("offset", "dtype"), [(0, "float32"), (0, "float64"), (1000, "float32")])
@pytest.mark.parametrize("max_iter", [1, 3, 20])
def test_labels_equal_predict_on_ties(backend, offset, dtype, max_iter):
    grid = (offset + 0.1 * np.indices((7, 7, 7)).reshape(3, -1).T).astype(dtype)
    model = KMeans(8, init=grid[np.arange(8) * 48], max_iter=max_iter).fit(backend.array(grid))
    np.testing.assert_array_equal(backend.host(model.labels_), backend.host(model.predict(backend.array(grid))))


def test_a_tie_goes_to_the_first_centre(backend):
    model = KMeans(3, init=[[4], [0], [2]]).fit(backend.column([0, 2, 4], "float32"))
    assert backend.host(model.predict(backend.column([1, 3], "float32"))).tolist() == [1, 0]


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("kind", ["offset", "tiny", "nearly repeated", "tight and far"])
def test_one_cluster_and_one_for_each_row(backend, init, kind):
    X, _ = make(kind, 20, 3, 2)
    one, each = (KMeans(k, init=init, n_init=1, random_state=0).fit(backend.array(X)) for k in (1, 20))
    np.testing.assert_allclose(backend.host(one.cluster_centers_)[0], X.mean(axis=0, dtype=float), rtol=1e-6)
    np.testing.assert_array_equal(backend.host(each.cluster_centers_)[backend.host(each.labels_)], X)
    assert each.inertia_ == 0


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize(("distinct", "metric", "dtype"), [(1, "euclidean", "float64"), (3, "cosine", "float32")])
def test_fewer_distinct_rows_than_clusters(backend, init, distinct, metric, dtype):
    X = np.tile(make("blobs", distinct, 3, 1, dtype)[0], (30, 1))
    with pytest.warns(UserWarning, match=f"Only {distinct} of the 5 clusters"):
        model = KMeans(5, init=init, n_init=1, metric=metric, random_state=0).fit(backend.array(X))
    assert model.n_iter_ < 10
    assert model.inertia_ == pytest.approx(0, abs=1e-12)
    assert np.isfinite(backend.host(model.cluster_centers_)).all()


@pytest.mark.parametrize(
    ("options", "weights", "cause"),
    [
        ({"n_clusters": 4}, None, "n_samples=3 should be >= n_clusters=4"),
        ({"n_clusters": 2.0}, None, "n_clusters"),
        ({"init": "kmeans"}, None, "init"),
        ({"init": [[0, 1], [1, 2]]}, None, "init must have the shape"),
        ({"init": [[0], [np.nan]]}, None, "Row 1 of init"),
        ({"init": [[0], [1]], "metric": "cosine"}, None, "Row 0 of init has zero length"),
        ({"n_init": 0}, None, "n_init"),
        ({"max_iter": 0}, None, "max_iter"),
        ({"tol": -1}, None, "tol"),
        ({"metric": "manhattan"}, None, "metric"),
        ({"refine": "yes"}, None, "refine"),
        ({"random_state": -1}, None, "random_state"),
        ({}, [1, 1], "2 values but X has 3 rows"),
        ({}, [1, -1, 1], "-1.0 in row 1"),
        ({}, [1, 1, np.nan], "NaN in row 2"),
        ({}, [0, 0, 0], "non-zero"),
        ({}, [0, 0, 1], "positive weight"),
    ],
)
def test_bad_arguments(backend, options, weights, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans(**{"n_clusters": 2} | options).fit(backend.column([1, 2, 3]), sample_weight=weights)


def test_rows_that_stay_survive_a_huge_one_leaving(backend):
    model = xclust.KMeans(2, init=[[0.0], [2.5e20]]).fit(backend.column([0.1, 0.2, 0.3, 0.4, 1e20, 1.5e20]))
    assert backend.host(model.cluster_centers_)[:, 0] == pytest.approx([0.25, 1.25e20])


def uneven(kind):
    """Rows of which a first sample misses some that matter, their weights, and their true labels."""
    rng, n, weights = np.random.default_rng(0), 30_000, None
    if kind == "outliers":
        labels, places = (
            np.maximum(np.arange(n) - (n - 12), 0),
            np.r_[0, np.geomspace(1e2, 1e7, 11)][:, None] * np.ones(5),
        )
    else:
        labels, places = np.sort(np.r_[:12, rng.integers(4, size=n - 12)]), 1e3 * rng.normal(size=(12, 5))
    if kind == "heavy weights":
        weights = np.where(labels < 4, 1.0, 1e9)
    X = places[labels] + rng.normal(size=(n, 5))
    return X, weights, labels


@pytest.mark.parametrize("model", [KMeans, xclust.MiniBatchKMeans])
@pytest.mark.parametrize("kind", ["outliers", "lone rows", "heavy weights"])
@pytest.mark.parametrize("options", [{}, {"refine": False}, {"n_init": 2}], ids=str)
def test_no_small_group_is_missed(model, kind, options):
    X, weights, labels = uneven(kind)
    best = xclust.wcss_score(X, labels, sample_weight=weights)
    assert (
        max(model(12, random_state=s, **options).fit(X, sample_weight=weights).inertia_ for s in (0, 1)) < 1.02 * best
    )


def test_small_groups_are_found_by_direction_on_every_backend(backend):
    X, _, labels = uneven("lone rows")
    model = KMeans(12, metric="cosine", keep_history=True, random_state=0).fit(backend.array(X))
    assert xclust.adjusted_rand_score(labels, model.labels_) == 1
    assert len(model.history_) == model.n_iter_


@pytest.mark.parametrize("source", ["stream", "dask"])
def test_small_groups_are_found_in_blocks_with_little_memory(source):
    X, _, labels = uneven("lone rows")
    given = (
        xclust.stream(np.split(X, 3)) if source == "stream" else pytest.importorskip("dask.array").from_array(X, 15_000)
    )
    with xclust.config_context(working_memory=0.5):
        assert KMeans(12, random_state=0).fit(given).inertia_ < 1.02 * xclust.wcss_score(X, labels)


def test_the_bar_leaves_room_for_the_iterations(monkeypatch):
    moves, positions = [], []
    monkeypatch.setattr(progress._Bar, "move", recording(progress._Bar.move, lambda _, start, __: moves.append(start)))
    monkeypatch.setattr(estimator, "lloyd", recording(estimator.lloyd, lambda *_: positions.append(max(moves))))
    with xclust.config_context(progress=True):
        KMeans(6, random_state=0).fit(make("uniform", 500, 3, 2)[0])
    assert 0 < positions[0] < 0.5
    assert max(moves) < 1


def test_a_prediction_moves_the_bar(monkeypatch):
    moves = []
    monkeypatch.setattr(progress._Bar, "move", recording(progress._Bar.move, lambda _, start, __: moves.append(start)))
    with xclust.config_context(progress=True):
        KMeans.from_centers(np.eye(2)).predict(xclust.stream([np.eye(2)] * 4))
    assert 0.75 <= max(moves) < 1


def recording(function, record):
    def call(*args, **kwargs):
        record(*args)
        return function(*args, **kwargs)

    return call


def test_seeding_alone_loses_no_outlier_among_few_float32_rows():
    X, _, labels = uneven("outliers")
    X, labels = X[-2000:].astype("float32"), labels[-2000:]
    errors = [KMeans(12, refine=False, random_state=seed).fit(X).inertia_ for seed in range(4)]
    assert max(errors) < 1.02 * xclust.wcss_score(X, labels)
