"""MiniBatchKMeans against running means by hand, and against full K-Means."""

import pickle

import numpy as np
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
