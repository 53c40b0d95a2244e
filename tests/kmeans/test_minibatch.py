"""MiniBatchKMeans against running means by hand, and against full K-Means."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster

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


@pytest.mark.parametrize(("n", "options"), [(6000, {}), (11_000, {"batch_size": 64}), (400, {"n_init": 2})])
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


def test_a_first_batch_of_equal_rows_strands_no_centre():
    X, best = sorted_groups(size=800)
    model = xclust.MiniBatchKMeans(6, random_state=0).partial_fit(np.zeros((32, 6)))
    assert -fed(model, np.random.default_rng(0).permutation(X), 64).score(X) < 1.1 * best


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_early", "spread", "size"), [(300, 1, 300), (30, 1, 30), (30, 1, 500), (40, 5, 200)])
def test_rows_that_come_only_at_the_start_count_like_any_others(n_early, spread, size, seed):
    rng = np.random.default_rng(seed)
    X = np.r_[100 + spread * rng.normal(size=(n_early, 6)), rng.permutation(sorted_groups(size=2000)[0])]
    model = xclust.MiniBatchKMeans(7, random_state=seed).partial_fit(X[:size])
    assert -fed(model, X[size:], 500).score(X) < 1.1 * xclust.KMeans(7, random_state=0).fit(X).inertia_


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


def one_hot_rows(rng, n):
    odds = np.arange(1, 101) ** -1.5
    return np.hstack(list(np.eye(100, dtype="float32")[rng.choice(100, (2, n), p=odds / odds.sum())])), 40


def wide_rows(rng, n):
    return 0.4 * rng.normal(size=(20, 384))[np.arange(n) % 20] + rng.normal(size=(n, 384)), 20


@pytest.mark.parametrize(("data", "n"), [(one_hot_rows, 3000), (one_hot_rows, 12_000), (wide_rows, 1200)])
def test_no_worse_than_scikit_learn(data, n):
    X, k = data(np.random.default_rng(0), n)
    ours, theirs = (
        np.median([kind(k, batch_size=256, random_state=seed).fit(X).inertia_ for seed in range(3)])
        for kind in (xclust.MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    assert ours <= theirs


def test_a_batch_makes_few_waits(ledger, backend):
    batches = backend.array(np.random.default_rng(0).normal(size=(21, 1024, 32)).astype("float32"))
    model = xclust.MiniBatchKMeans(64, random_state=0).partial_fit(batches[0])
    cost = ledger.cost(lambda: [model.partial_fit(batches[number]) for number in range(1, 21)])
    assert cost["waits"] <= 20 * 10, ledger.worst("waits")


MANY = make("uniform", 12_000, 3, 4)[0]


def in_batches(X=MANY, **options):
    return xclust.MiniBatchKMeans(4, batch_size=100, random_state=0, **options).fit(X)


def test_more_patience_takes_more_steps():
    steps = [in_batches(max_no_improvement=patience).n_steps_ for patience in (1, 40)]
    assert steps[0] < 40 < steps[1]
    model = in_batches(max_no_improvement=10**6, max_iter=3)
    assert (model.n_steps_, model.n_iter_, model.converged_) == (96, 3, False)
    assert model.partial_fit(MANY[:9]).n_steps_ == 97


def test_labels_can_be_left_out(backend):
    X = backend.array(MANY)
    labelled, model = in_batches(X), in_batches(X, compute_labels=False)
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(labelled.inertia_, rel=0.2)
    np.testing.assert_array_equal(backend.host(model.fit_predict(X)), backend.host(labelled.labels_))
    assert not hasattr(labelled.set_params(compute_labels=False).partial_fit(X), "labels_")


def test_a_sweep_labels_the_rows_by_itself():
    estimator = xclust.MiniBatchKMeans(compute_labels=False, random_state=0)
    assert xclust.select_k(sorted_groups(3)[0], range(2, 6), estimator=estimator).best_k == 3


@pytest.mark.parametrize(("init_size", "n_rows"), [(None, 12_000), (500, 500), (2, 12)])
def test_a_callable_start_sees_init_size_rows(init_size, n_rows):
    shapes = []

    def init(X, k, random_state):
        shapes.append(X.shape)
        return X[random_state.choice(len(X), k, replace=False)]

    in_batches(init=init, n_init=2, init_size=init_size)
    assert shapes == [(n_rows, 3)] * 2


def test_without_reassignment_every_label_keeps_its_group():
    X, _ = sorted_groups(size=3000)
    model = fed(xclust.MiniBatchKMeans(6, init=30 * np.eye(6), reassignment_ratio=0), X, 500)
    np.testing.assert_array_equal(model.predict(X), np.arange(18_000) // 3000)
    for n_rows in 100, 15_000:
        assert model.fit(X[:n_rows]).cluster_centers_[5].tolist() == [0, 0, 0, 0, 0, 30]

    model = fed(xclust.MiniBatchKMeans(3, reassignment_ratio=0, random_state=0), np.c_[[0.0, 1, 2]], 1)
    assert sorted(model.cluster_centers_[:, 0]) == [0, 1, 2]
    assert sorted(fed(model, np.c_[[1e3] * 2000 + [2e3] * 2000], 500).cluster_centers_[:, 0])[:2] == [0, 1]


def test_verbose_reports_each_round(capsys):
    model = in_batches(verbose=1)
    assert capsys.readouterr().out.count("Minibatch step") == model.n_iter_
