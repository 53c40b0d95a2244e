import json
import math
import pickle
import weakref

import numpy as np
import pytest
from sklearn import cluster, metrics
from sklearn.datasets import load_digits, load_iris, load_wine

import xclust
from tests.reference import distance_matrix


def groups(centers, sizes, seed=0):
    rows = np.repeat(np.asarray(centers, float), sizes, axis=0)
    return rows + np.random.default_rng(seed).normal(size=rows.shape)


def has_note(selection, words):
    return any(words in note for note in selection.notes)


THREE = groups([[0, 0], [10, 0], [0, 10]], 40)


def test_three_groups(backend):
    selection = xclust.select_k(backend.array(THREE), [4, 3, 1, 3], random_state=0)
    assert (selection.best_k, list(selection.scores), selection.notes) == (3, [1, 3, 4], ())
    assert selection.choices == {"silhouette": 3, "calinski_harabasz": 3, "davies_bouldin": 3}
    labels = backend.host(selection.model.labels_)
    assert metrics.adjusted_rand_score(np.arange(120) // 40, labels) == 1
    assert selection.scores[3]["silhouette"] == pytest.approx(metrics.silhouette_score(THREE, labels))
    assert math.isnan(selection.scores[1]["silhouette"])


def test_small_groups_beside_large_ones():
    centers = [[0, 0], [12, 0], [6, 11], [100, 0], [120, 0], [100, 20], [120, 20], [110, 40]]
    selection = xclust.select_k(groups(centers, [2000] * 3 + [100] * 5), range(2, 11), random_state=0)
    assert selection.best_k == 8
    assert has_note(selection, "disagree")


def test_one_column_where_calinski_harabasz_keeps_rising():
    assert xclust.select_k(groups([[0], [8], [16]], 100), range(2, 16), random_state=0).best_k == 3


def test_groups_that_touch():
    grid = [[4.5 * i, 4.5 * j] for i in range(3) for j in range(3)]
    assert xclust.select_k(groups(grid, 100), range(1, 13), random_state=0).best_k == 9


@pytest.mark.parametrize("shape", [(40, 1), (3000, 2), (400, 30), (50, 300)], ids=str)
@pytest.mark.parametrize("kind", ["round", "elongated", "correlated", "uniform"])
def test_one_cloud_has_no_structure(kind, shape):
    rng, d = np.random.default_rng(0), shape[1]
    mixing = {"elongated": np.diag(np.geomspace(30, 1, d)), "correlated": rng.normal(size=(d, d))}.get(kind, np.eye(d))
    X = 100 + (rng.random(shape) if kind == "uniform" else rng.normal(size=shape)) @ mixing
    selection = xclust.select_k(X, range(1, 5), indices=["calinski_harabasz"], random_state=0)
    assert selection.best_k == selection.model.n_clusters == 1
    assert has_note(selection, "no structure")


def test_no_structure_is_noted_when_one_is_not_offered(backend):
    X = backend.array(np.random.default_rng(0).normal(size=(60, 3)), "float32")
    selection = xclust.select_k(X, [2, 3], metric="cosine", random_state=0)
    assert selection.best_k in (2, 3)
    assert has_note(selection, "no structure")


@pytest.mark.parametrize("load", [load_iris, load_wine, load_digits])
def test_real_data_has_structure(load):
    selection = xclust.select_k(load().data, range(1, 4), random_state=0)
    assert selection.best_k > 1
    assert not has_note(selection, "no structure")


def test_too_few_rows_for_the_cloud_test():
    assert xclust.select_k([[0], [2], [10], [12]], [1, 2], random_state=0).best_k == 2


def test_equal_rows():
    with pytest.warns(UserWarning, match="distinct"):
        selection = xclust.select_k(np.full((20, 2), 0.1), [1, 2], random_state=0)
    assert (selection.best_k, selection.choices) == (1, {})


@pytest.mark.parametrize(("ks", "remedy"), [([2, 3], "larger"), ([3, 4, 5], "smaller")])
def test_edge_of_the_range(ks, remedy):
    assert has_note(xclust.select_k(THREE, ks, random_state=0), f"edge of the range. Try {remedy}")


def test_criterion_is_added_to_the_indices():
    selection = xclust.select_k(THREE, range(2, 6), criterion="wcss", random_state=0)
    assert selection.best_k == selection.model.n_clusters == 5
    assert selection.scores[5]["wcss"] == pytest.approx(selection.model.inertia_)


def test_cosine_ignores_length():
    X = groups(20 * np.eye(3), 40) * np.random.default_rng(1).lognormal(0, 2, (120, 1))
    selection = xclust.select_k(X, range(1, 6), metric="cosine", random_state=0)
    assert (selection.best_k, selection.model.metric) == (3, "cosine")


@pytest.mark.parametrize("make", [xclust.KMeans, cluster.KMeans, cluster.AgglomerativeClustering])
def test_the_users_estimator_is_left_alone(make):
    estimator = make(7)
    before = dict(vars(estimator))
    selection = xclust.select_k(THREE, range(2, 5), estimator=estimator, random_state=0)
    assert (selection.best_k, type(selection.model), selection.model.n_clusters) == (3, make, 3)
    assert vars(estimator) == before


def test_precomputed():
    estimator = cluster.AgglomerativeClustering(metric="precomputed", linkage="average")
    assert xclust.select_k(distance_matrix(THREE), range(2, 6), estimator=estimator, metric="precomputed").best_k == 3


def test_beaten_models_are_dropped():
    alive, counts = weakref.WeakSet(), []

    class Slices:
        n_clusters = 0

        def fit_predict(self, X):
            alive.add(self)
            counts.append(len(alive))
            return np.arange(len(X)) * self.n_clusters // len(X)

    assert xclust.select_k(THREE, range(2, 20), estimator=Slices()).best_k == 3
    assert max(counts) <= 6


@pytest.mark.parametrize("state", [int, np.random.default_rng, np.random.RandomState])
def test_repeatable(state):
    X, indices = np.random.default_rng(0).random((200, 2)), {"sampled": ("silhouette", {"sample_size": 50})}
    first, second = (xclust.select_k(X, [9, 12], indices=indices, random_state=state(5)) for _ in range(2))
    assert first.to_records() == second.to_records()
    assert np.array_equal(
        first.model.labels_, xclust.KMeans(first.best_k, random_state=first.model.random_state).fit_predict(X)
    )


@pytest.mark.parametrize("source", ["stream", "dask"])
@pytest.mark.parametrize(("X", "k"), [(THREE, 3), (THREE[:40], 1)], ids=["groups", "cloud"])
def test_rows_in_blocks(source, X, k):
    rows = (
        xclust.stream(np.split(X, 2))
        if source == "stream"
        else pytest.importorskip("dask.array").from_array(X, len(X) // 2)
    )
    assert xclust.select_k(rows, [1, 3], indices=["calinski_harabasz"], random_state=0).best_k == k


def test_one_progress_bar(capsys):
    with xclust.config_context(progress=True):
        xclust.select_k(THREE[:40], range(2, 4), random_state=0)
    assert {line.split(":")[0] for line in capsys.readouterr().err.split("\r") if line.strip()} == {"select_k"}


def test_prints_exports_and_pickles():
    selection = xclust.select_k(THREE, range(1, 4), random_state=0)
    assert "best_k = 3" in repr(selection)
    assert "edge" in selection._repr_html_()
    assert json.loads(json.dumps(selection.to_records(), allow_nan=False))[0]["silhouette"] is None
    assert repr(pickle.loads(pickle.dumps(selection))) == repr(selection)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": 5}, "range"),
        ({"ks": []}, "empty"),
        ({"ks": [0, 2]}, "at least 1"),
        ({"ks": [2.5]}, "integer"),
        ({"ks": [2, 121]}, "only 120 rows"),
        ({"ks": [1], "criterion": "silhouette"}, "No labeling has a value"),
        ({"criterion": "elbow"}, "criterion must be one of 'auto'"),
        ({"estimator": cluster.DBSCAN()}, "n_clusters"),
        ({"metric": "precomputed"}, "pass an estimator"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xclust.select_k(THREE, **{"ks": [2, 3]} | options)


def test_groups_that_are_thin_across_a_long_axis_are_structure():
    rng = np.random.default_rng(0)
    x = np.repeat([0.5, 1.5, 2.5], 40) + 0.08 * rng.normal(size=120)
    X = np.column_stack([x, 1.5 * x + 0.5 * rng.normal(size=120)])
    assert xclust.select_k(X, range(1, 7), random_state=0).best_k == 3
