"""MiniBatchKMeans against running means by hand, and against full K-Means."""

import pickle

import numpy as np
import pandas as pd
import pytest

import xclust
from tests import reference
from tests.datasets import make


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["blobs", "offset"])
def test_partial_fit_keeps_weighted_running_means(backend, kind, metric):
    X, _ = make(kind, 300, 3, 4, "float64")
    weights = np.random.default_rng(0).random(300)
    rows = reference.unit_rows(X) if metric == "cosine" else X
    centers, sums = rows[:4].copy(), np.zeros((4, 4))
    model = xclust.MiniBatchKMeans(4, init=X[:4], metric=metric)
    for batch in np.split(np.arange(300), [2, 90, 91, 200]):
        labels = reference.squares_to(rows[batch], centers).argmin(axis=1)
        np.add.at(sums, labels, np.c_[rows[batch], np.ones(len(batch))] * weights[batch, None])
        seen = sums[:, -1] > 0
        centers[seen] = sums[seen, :-1] / sums[seen, -1:]
        centers = reference.unit_rows(centers) if metric == "cosine" else centers
        model.partial_fit(backend.array(X[batch]), sample_weight=weights[batch])
        np.testing.assert_allclose(backend.host(model.cluster_centers_), centers, rtol=1e-12)
        reference.assert_nearest(backend.host(model.labels_), reference.squares_to(rows[batch], centers))
        model = pickle.loads(pickle.dumps(model))
    assert model.n_iter_ == 5


@pytest.mark.parametrize(("n", "options"), [(6000, {}), (6000, {"batch_size": 64}), (400, {"n_init": 2})])
def test_fit_comes_close_to_full_kmeans(backend, n, options):
    X, _ = make("unequal", n, 40, 5)
    model = xclust.MiniBatchKMeans(5, random_state=0, keep_history=True, **options).fit(backend.array(X))
    squares = reference.squares_to(X, backend.host(model.cluster_centers_))
    reference.assert_nearest(backend.host(model.labels_), squares)
    assert model.inertia_ == pytest.approx(squares.min(axis=1).sum(), rel=1e-9)
    assert model.inertia_ <= 1.02 * xclust.KMeans(5, random_state=0).fit(X).inertia_
    assert model.converged_
    assert len(model.history_) == model.n_iter_


def test_same_seed_same_bits_and_a_refit_forgets(backend):
    X = backend.array(make("uniform", 3000, 3, 4)[0])
    model = xclust.MiniBatchKMeans(6, random_state=1, refine=False)
    first = backend.host(model.fit(X).cluster_centers_)
    np.testing.assert_array_equal(backend.host(model.partial_fit(X).fit(X).cluster_centers_), first)


@pytest.mark.parametrize("weights", [[1, 1, 0], [0, 1, 0]])
def test_rows_without_weight_do_not_count(backend, weights):
    model = xclust.MiniBatchKMeans(1, random_state=0).fit(backend.column([3, 3, 500]), sample_weight=weights)
    assert backend.host(model.cluster_centers_)[0, 0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("options", "cause"), [({"n_clusters": 5}, "n_samples=3"), ({"n_clusters": 2, "batch_size": 0}, "batch_size")]
)
def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        xclust.MiniBatchKMeans(**options).fit([[0], [1], [2]])


def test_given_centres_without_rows_are_put_to_use(backend):
    X, _ = make("uniform", 2000, 3, 4)
    model = xclust.MiniBatchKMeans(20, init=X[:20] + 100, random_state=0).fit(backend.array(X))
    assert len(set(backend.host(model.labels_))) == 20


def fed(model, X, size, convert=np.asarray):
    for start in range(0, len(X), size):
        model.partial_fit(convert(X[start : start + size]))
    return model


def sorted_groups(k=6, size=200):
    """Unit Gaussians far apart, one after the other, and the error of the true partition."""
    X = np.repeat(30 * np.eye(k), size, axis=0) + np.random.default_rng(0).normal(size=(k * size, k))
    return X, size * X.reshape(k, size, k).var(axis=1).sum()


@pytest.mark.parametrize(("size", "offset"), [(150, 0), (700, 1e6)])
def test_sorted_rows_get_their_centres(backend, size, offset):
    X, best = sorted_groups()
    model = fed(xclust.MiniBatchKMeans(6, random_state=0), X + offset, size, backend.array)
    assert -model.score(X + offset) < 1.05 * best


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sorted_rows_in_batches_smaller_than_k(metric):
    X, _ = sorted_groups()
    model = fed(xclust.MiniBatchKMeans(6, metric=metric, random_state=0), X, 4)
    assert xclust.adjusted_rand_score(np.arange(1200) // 200, model.predict(X)) == 1


@pytest.mark.parametrize("first", [np.zeros((32, 6)), 1000 + np.eye(6)[np.arange(32) % 6]], ids=["equal", "remote"])
def test_a_poor_first_batch_strands_no_centre(first):
    X, best = sorted_groups(size=800)
    model = fed(
        xclust.MiniBatchKMeans(6, random_state=0).partial_fit(first), np.random.default_rng(0).permutation(X), 64
    )
    assert -model.score(X) < 1.1 * best


def test_given_centres_that_get_no_rows_are_moved():
    X, best = sorted_groups()
    model = fed(xclust.MiniBatchKMeans(6, init=500 + np.eye(6)), np.random.default_rng(0).permutation(X), 100)
    assert -model.score(X) < 1.05 * best


@pytest.mark.parametrize("kind", ["uniform", "blobs"])
def test_good_centres_stay_running_means_through_reviews(kind):
    X, _ = make(kind, 6000, 3, 5, "float64")
    centers, sums = xclust.KMeans(5, random_state=0).fit(X[:500]).cluster_centers_, np.zeros((5, 4))
    model = fed(xclust.MiniBatchKMeans.from_centers(centers), X, 200)
    for batch in np.split(X, 30):
        np.add.at(sums, reference.squares_to(batch, centers).argmin(axis=1), np.c_[batch, np.ones(200)])
        centers = sums[:, :-1] / sums[:, -1:]
    np.testing.assert_allclose(model.cluster_centers_, centers, rtol=1e-12)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_each_of_the_first_distinct_rows_gets_a_centre(backend, init):
    model, values = xclust.MiniBatchKMeans(4, init=init, random_state=0), [5, 5, 7, 5, -3, 7, 40]
    for count, value in enumerate(values, 1):
        centers = backend.host(model.partial_fit(backend.column([value])).cluster_centers_)
        assert (centers.shape, set(centers[:, 0])) == ((4, 1), set(values[:count]))
        assert model.inertia_ == 0


@pytest.mark.parametrize(
    ("centers", "expected"),
    [([11, 1], [12, 1.5]), ([1, 20], [1.5, 16.5]), ([11, -1], [12, 0]), ([11], [9]), ([11, 50, 1], [12, 50, 1.5])],
    ids=["reordered", "edited", "both", "fewer", "more"],
)
def test_partial_fit_goes_on_from_the_users_centres(backend, centers, expected):
    model = xclust.MiniBatchKMeans(2, init=[[0], [9]]).partial_fit(backend.column([0, 1, 2, 11]))
    model.cluster_centers_ = backend.column(centers)
    assert backend.host(model.partial_fit(backend.column([3, 13])).cluster_centers_)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_edit_in_place_is_seen(method):
    model = getattr(xclust.MiniBatchKMeans(2, init=[[0], [9]], random_state=0), method)([[1.0], [1], [1], [11]])
    model.cluster_centers_[0] = -1
    earlier = model.cluster_centers_
    assert model.partial_fit([[3.0]]).cluster_centers_[:, 0] == pytest.approx([0, 11])
    assert earlier[0, 0] == -1


def test_small_updates_outlast_float32_rounding():
    model = xclust.MiniBatchKMeans(1).partial_fit(np.float32([[1]]), sample_weight=1e8)
    fed(model, np.full((100, 1), 2, np.float32), 1)  # each moves the centre by a twelfth of its last digit
    assert model.cluster_centers_[0, 0] == np.float32((1e8 + 200) / (1e8 + 100))


def test_a_pickle_changes_nothing_in_mid_stream():
    X, _ = sorted_groups()
    model = fed(xclust.MiniBatchKMeans(6, random_state=0), X[:500], 50)
    twin = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(fed(twin, X[500:], 50).cluster_centers_, fed(model, X[500:], 50).cluster_centers_)


@pytest.mark.parametrize("names", [["a", "b"], [2020, 2021]])
def test_names_outlast_bare_arrays(names):
    frame = pd.DataFrame(np.eye(2), columns=names)
    model = xclust.MiniBatchKMeans(2).partial_fit(frame).partial_fit(np.eye(2))
    assert hasattr(model, "feature_names_in_") == (names[0] == "a")
    with pytest.raises(ValueError, match="feature names"):
        pickle.loads(pickle.dumps(model)).partial_fit(frame[names[::-1]])


@pytest.mark.parametrize("size", [100, 1000])
def test_early_outliers_keep_their_centres(size):
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    X[[5, 50, 500]] += np.diag([1e3, 1e4, 1e5])
    model = fed(xclust.MiniBatchKMeans(10, random_state=0), X, size)
    assert model.nearest(X[[5, 50, 500]]).distances.max() < 1e-6


def test_a_start_with_swapped_columns_is_refused():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.raises(ValueError, match="init has the columns"):
        xclust.MiniBatchKMeans(2, init=frame[["b", "a"]]).partial_fit(frame)


def test_batches_do_not_spoil_a_good_start_on_a_few_heavy_rows():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(5000, 4)), rng.pareto(0.4, 5000)
    best = xclust.KMeans(15, random_state=0).fit(X, sample_weight=weights).inertia_
    for seed in range(3):
        model = xclust.MiniBatchKMeans(15, keep_history=True, random_state=seed).fit(X, sample_weight=weights)
        assert model.inertia_ < 1.05 * best
        np.testing.assert_array_equal(model.history_[-1].centers, model.cluster_centers_)


def test_a_scattered_first_batch_leaves_every_group_a_centre():
    rng, (X, _) = np.random.default_rng(0), sorted_groups(size=4000)
    model = xclust.MiniBatchKMeans(6, random_state=0).partial_fit(rng.uniform(-1e3, 1e3, (32, 6)))
    assert np.bincount(fed(model, rng.permutation(X), 256).predict(X)).tolist() == [4000] * 6
