import itertools
import json
import math
import pickle
import re
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn import cluster, metrics
from sklearn.datasets import load_digits, load_iris, load_wine, make_circles
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import xclust
from tests.reference import distance_matrix


def groups(centers, sizes, seed=0):
    rows = np.repeat(np.asarray(centers, float), sizes, axis=0)
    return rows + np.random.default_rng(seed).normal(size=rows.shape)


def has_note(selection, words):
    return any(words in note for note in selection.notes)


def choose(X, ks, **options):
    """A sweep with only a cheap index."""
    return xclust.select_k(X, ks, indices=["calinski_harabasz"], random_state=0, **options)


def sphere(n, d, radius, seed=0):
    directions = np.random.default_rng(seed).normal(size=(n, d))
    return radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)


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
    selection = xclust.select_k(groups(centers, [500] * 3 + [30] * 5), range(2, 11), random_state=0)
    assert (selection.best_k, selection.choices["silhouette"]) == (8, 2)


def test_groups_within_groups_override_the_indices():
    X = groups([[0, 0], [9, 0], [100, 0], [109, 0]], 40)
    selection = xclust.select_k(X, range(2, 7), indices=["silhouette"], random_state=0)
    assert selection.best_k == 4
    assert has_note(selection, "the indices lump together: silhouette prefers 2")


def test_one_column_where_calinski_harabasz_keeps_rising():
    assert xclust.select_k(groups([[0], [8], [16]], 100), range(2, 16), random_state=0).best_k == 3


def test_groups_that_touch():
    grid = [[4.5 * i, 4.5 * j] for i in range(3) for j in range(3)]
    assert xclust.select_k(groups(grid, 100), range(1, 13), random_state=0).best_k == 9


@pytest.mark.parametrize("shape", [(40, 1), (1000, 2), (200, 30), (50, 300)], ids=str)
@pytest.mark.parametrize("kind", ["round", "elongated", "correlated", "uniform", "heavy-tailed", "skewed"])
def test_one_cloud_has_no_structure(kind, shape):
    rng, d = np.random.default_rng(0), shape[1]
    mixing = {"elongated": np.diag(np.geomspace(30, 1, d)), "correlated": rng.normal(size=(d, d))}.get(kind, np.eye(d))
    draws = {
        "uniform": rng.random(shape),
        "heavy-tailed": rng.standard_t(2, shape),
        "skewed": rng.lognormal(size=shape),
    }
    X = 100 + draws.get(kind, rng.normal(size=shape)) @ mixing
    selection = xclust.select_k(X, range(1, 5), indices=["calinski_harabasz"], random_state=0)
    assert selection.best_k == selection.model.n_clusters == 1
    assert has_note(selection, "no structure")


def test_the_corners_of_many_cells_are_no_valleys():
    assert choose(np.random.default_rng(0).random((6000, 8)), [1, 9, 16]).best_k == 1


@pytest.mark.parametrize("offset", [0, 0.5, 3])
def test_a_cloud_of_directions(offset):
    assert choose(groups([[offset] * 3], 400), [1, 2, 3], metric="cosine").best_k == 1


def test_uneven_weights_make_no_groups():
    weights = np.random.default_rng(1).lognormal(0, 1.5, 400)
    assert xclust.select_k(groups([[0, 0]], 400), range(1, 5), sample_weight=weights, random_state=0).best_k == 1


def test_categories_far_apart_are_groups():
    assert choose(np.column_stack([np.arange(120) % 5 * 10, THREE[:, 0] % 1]), range(1, 7)).best_k == 5


def test_no_structure_is_noted_when_one_is_not_offered(backend):
    X = backend.array(np.random.default_rng(0).normal(size=(60, 3)), "float32")
    selection = xclust.select_k(X, [2, 3], metric="cosine", random_state=0)
    assert selection.best_k == sorted(selection.choices.values())[1]  # the median of three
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


@pytest.mark.parametrize(
    ("ks", "advice"),
    [
        (range(2, 5), "1[123] groups.*larger"),
        ([16, 17], "1[123] groups.*smaller"),
        ([4, 20], "1[123] groups.*not tried"),
    ],
)
def test_a_range_that_misses_the_groups(ks, advice):
    [note] = choose(groups(list(itertools.product([0, 9, 18], [0, 9, 18, 27])), 30), ks).notes
    assert re.search(advice, note)


@pytest.mark.parametrize("ks", [[2, 3], [3, 4, 5]])
def test_the_edge_of_the_range_is_no_reason_for_doubt(ks):
    selection = xclust.select_k(THREE, ks, random_state=0)
    assert (selection.best_k, selection.notes) == (3, ())


@pytest.mark.parametrize("largest", [12, 24])
def test_separate_rings_are_not_cut_into_arcs(largest):
    X = sphere(1000, 2, 1) + np.repeat([[0, 0], [3, 0], [0, 3], [3, 3]], 250, axis=0)
    selection = choose(X, range(1, largest + 1))
    assert selection.best_k == 4
    assert has_note(selection, "Further ones cut through dense parts")


def test_abutting_rectangles():
    X = np.random.default_rng(0).random((800, 2)) * [2, 3] + np.repeat([[0, 0], [2.3, 0]], 400, axis=0)
    assert choose(X, range(1, 7)).best_k == 2


def test_noise_joins_no_groups():
    X = groups(list(itertools.product([0, 10, 20], [0, 10])), 100)
    assert (
        choose(np.vstack([X, np.random.default_rng(1).uniform([-5, -5], [25, 15], (200, 2))]), range(1, 9)).best_k == 6
    )


@pytest.mark.parametrize(("n", "width", "small", "apart"), [(2000, 2, 20, 14), (20_000, 10, 20, 100)])
def test_a_small_remote_group_is_found_even_if_a_fair_sample_would_miss_it(n, width, small, apart):
    assert choose(groups(np.eye(2, width, -1) * apart, [n, small]), range(1, 4)).best_k == 2


@pytest.mark.parametrize("width", [2, 10])
@pytest.mark.parametrize(("size", "seed"), [(10, 0), (15, 1), (15, 2)])
def test_a_small_group_that_two_clusters_miss_is_still_structure(width, size, seed):
    X = groups(np.eye(2, width, -1) * 10, [1000 - size, size], seed)
    halves = xclust.KMeans(2, init=np.eye(1, width, 1) * [[-1], [1]])
    selection = choose(X, range(1, 6), estimator=lambda k: halves if k == 2 else xclust.KMeans(k))
    labels = selection.model.labels_
    assert np.array_equal(labels == labels[-1], np.arange(1000) >= 1000 - size)
    assert has_note(selection, "There are 2 groups, but a small one")


def test_a_grid_on_which_the_indices_agree_is_no_cloud():
    X = groups(3.8 * np.array(list(itertools.product(range(3), range(4)))), 30, seed=0)
    selection = xclust.select_k(X, [1, 10, 11, 12, 13, 14], random_state=0)
    assert selection.best_k == 12
    assert has_note(selection, "rests on the indices")


def test_one_index_overrules_the_others_if_nearly_all_its_clusters_are_apart():
    chain = [[x, 0] for x in (0, 2.5, 8, 14, 20)]
    X = groups(chain + [[x + 100, y] for x, y in chain[1:]], 100)
    selection = xclust.select_k(X, [2, 9, 10], indices=["silhouette", "calinski_harabasz"], random_state=0)
    assert (selection.best_k, selection.choices["silhouette"]) == (9, 2)


def test_two_groups_without_a_valley_leave_a_doubt():
    selection = xclust.select_k(groups([[0, 0], [2, 0], [12, 0], [0, 12], [12, 12]], 100), [3, 4, 5], random_state=0)
    assert selection.best_k == 4
    assert has_note(selection, "many more rows than most, and is oblong")


def test_a_full_round_group_leaves_no_doubt():
    selection = choose(groups([[0, 0], [12, 0], [0, 12]], [300, 100, 100]), [2, 3, 4])
    assert (selection.best_k, selection.notes) == (3, ())


def test_the_sample_shrinks_to_the_working_memory():
    X = groups(20 * np.eye(2, 500), 1500).astype(np.float32)
    with xclust.config_context(working_memory=24):
        choose(X, [1, 2])  # so that imports do not count
        tracemalloc.start()
        try:
            assert choose(X, [1, 2]).best_k == 2
            assert tracemalloc.get_traced_memory()[1] < 24 * 2**20
        finally:
            tracemalloc.stop()


def test_stray_rows_are_no_groups():
    selection = choose(np.vstack([THREE, [[900, 0], [0, -900]]]), range(1, 8))
    assert (selection.best_k, len(selection.notes)) == (5, 1)
    assert has_note(selection, "There are 3 groups")


def test_groups_that_overlap_are_counted_by_the_indices():
    selection = choose(groups([[0, 0], [3, 0], [7, 1], [1, 4], [5, 5], [8, 5], [-3, 2], [3, 9]], 150), range(1, 11))
    assert selection.best_k == 8
    assert has_note(selection, "overlap")


def test_a_ball_in_a_shell_calls_for_another_estimator():
    selection = choose(np.vstack([sphere(300, 3, 12), groups([[0, 0, 0]], 300)]), range(1, 9))
    assert has_note(selection, "about 2 groups whose shape the estimator cuts through")


def test_an_estimator_that_follows_shapes_is_not_overruled():
    X, _ = make_circles(400, factor=0.4, noise=0.03, random_state=0)
    selection = choose(X, range(1, 6), estimator=cluster.AgglomerativeClustering(linkage="single"))
    assert selection.best_k == 2
    assert not has_note(selection, "shape")


def test_mixtures_of_topics_are_a_continuum():
    rng = np.random.default_rng(0)
    selection = choose(rng.dirichlet(np.full(12, 0.7), 500) @ rng.normal(size=(12, 40)), range(1, 6))
    assert selection.best_k > 1
    assert has_note(selection, "continuum")


@pytest.mark.parametrize("spoil", [np.round, lambda X: np.repeat(X, 8, axis=0)], ids=["rounded", "repeated"])
@pytest.mark.parametrize(("X", "k"), [(THREE, 3), (groups([[0, 0]], 300), 1)], ids=["groups", "cloud"])
def test_equal_values_make_no_groups(spoil, X, k):
    assert choose(spoil(X), range(1, 7)).best_k == k


def test_weights_count_rows_that_many_times(backend):
    grid = np.array(list(itertools.product(range(20), range(8))), float)
    counts = np.round(sum(30 * np.exp(-np.sum((grid - [x, 4]) ** 2, axis=1) / 5) for x in (4, 15))).astype(int)
    weighted = choose(backend.array(grid), [1, 2, 4], sample_weight=backend.array(counts))
    repeated = choose(np.repeat(grid, counts, axis=0), [1, 2, 4])
    assert (weighted.best_k, weighted.notes) == (repeated.best_k, repeated.notes) == (2, ())
    assert weighted.scores[2]["calinski_harabasz"] == pytest.approx(repeated.scores[2]["calinski_harabasz"])
    assert weighted.model.inertia_ == pytest.approx(repeated.model.inertia_)


def test_weights_reach_every_step_of_a_pipeline():
    weights = np.repeat([1, 2, 0], 40)
    model = (
        selection := choose(
            THREE, [2, 3], estimator=make_pipeline(StandardScaler(), cluster.KMeans()), sample_weight=weights
        )
    ).model
    assert model[0].mean_ == pytest.approx(np.average(THREE, axis=0, weights=weights))
    assert len(set(model[-1].labels_[:80])) == selection.best_k


def test_a_pipeline_is_scored_on_what_its_last_step_sees():
    texts = [f"{x} {1000 * y}" for x, y in THREE]
    pipeline = make_pipeline(FunctionTransformer(np.loadtxt), "passthrough", StandardScaler(), xclust.KMeans())
    selection = xclust.select_k(texts, range(2, 6), estimator=pipeline, random_state=0)
    assert (selection.best_k, selection.notes) == (3, ())
    expected = metrics.silhouette_score(StandardScaler().fit_transform(THREE), selection.model.predict(texts))
    assert selection.scores[3]["silhouette"] == pytest.approx(expected)
    assert not hasattr(pipeline[2], "mean_")


def test_a_function_of_k_and_true_labels():
    truth = np.arange(120) // 80
    selection = xclust.select_k(THREE, [2, 3, 4], estimator=GaussianMixture, labels_true=truth, random_state=0)
    assert (selection.best_k, selection.model.n_components, selection.model.random_state, selection.notes) == (
        3,
        3,
        0,
        (),
    )
    expected = metrics.adjusted_rand_score(truth, selection.model.predict(THREE))
    assert selection.scores[3]["adjusted_rand"] == pytest.approx(expected)


def test_an_external_index_can_be_the_criterion():
    selection = choose(THREE, [2, 3, 4], labels_true=np.arange(120) // 40, criterion="v_measure")
    assert (selection.best_k, selection.scores[3]["v_measure"]) == (3, 1)


def test_an_index_without_an_opinion_gets_company():
    selection = xclust.select_k(THREE, range(2, 6), indices=["wcss"], random_state=0)
    assert (selection.best_k, selection.choices, selection.notes) == (3, {"wcss": 5, "calinski_harabasz": 3}, ())


def test_criterion_is_added_to_the_indices():
    selection = xclust.select_k(THREE, range(2, 6), criterion="wcss", random_state=0)
    assert selection.best_k == selection.model.n_clusters == 5
    assert selection.scores[5]["wcss"] == pytest.approx(selection.model.inertia_)
    assert has_note(selection, "Consider k = 3")


def test_correlation_ignores_level_and_length():
    rng = np.random.default_rng(1)
    X = groups(20 * np.eye(3, 6), 40) * rng.lognormal(0, 2, (120, 1)) + rng.normal(0, 99, (120, 1))
    selection = xclust.select_k(X, range(1, 6), metric="correlation", random_state=0)
    assert (selection.best_k, selection.model.metric, selection.notes) == (3, "correlation", ())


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


@pytest.mark.parametrize(("X", "k"), [(THREE, 3), (THREE[:40], 1)], ids=["groups", "cloud"])
@pytest.mark.parametrize("distances", [distance_matrix, pdist])
def test_precomputed(X, k, distances):
    estimator = cluster.AgglomerativeClustering(metric="precomputed", linkage="average")
    assert xclust.select_k(distances(X), range(1, 6), estimator=estimator, metric="precomputed").best_k == k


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
    assert "best_k = 3" in selection._repr_html_()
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
        ({"ks": range(2, 10**15)}, "only 120 rows"),
        ({"ks": itertools.count(2)}, "only 120 rows"),
        ({"ks": itertools.cycle([2, 3])}, "keeps repeating"),
        ({"estimator": lambda k: k}, "fit_predict"),
        ({"estimator": cluster.AgglomerativeClustering(), "sample_weight": np.ones(120)}, "takes no sample_weight"),
        ({"criterion": "adjusted_rand"}, "needs labels_true"),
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


@pytest.mark.parametrize("criterion", ["auto", "silhouette", "davies_bouldin", "disco"])
def test_splitting_off_an_outlier_does_not_win(criterion):
    X, single = np.vstack([THREE, [[300, 300]]]), cluster.AgglomerativeClustering(linkage="single")
    selection = xclust.select_k(X, [2, 4], estimator=single, criterion=criterion, random_state=0)
    assert selection.best_k == 4
    assert 2 not in selection.choices.values()
    assert "stray rows off one big cluster: k = 2." in repr(selection)


def test_a_cloud_and_a_few_remote_rows_are_one_group():
    selection = choose(groups([[0, 0], [60, 0]], [400, 7]), range(1, 5))
    assert selection.best_k == 1
    assert has_note(selection, "stray rows")


def with_categories(X, *levels):
    """With a yes/no column for each 2, and one-hot columns for any other number."""
    rng = np.random.default_rng(5)
    return np.column_stack([X, *(np.eye(count)[rng.integers(count, size=len(X))][:, count == 2 :] for count in levels)])


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("levels", [2, 3])
def test_unrelated_categories_do_not_multiply_k_among_directions(metric, levels):
    X = with_categories(StandardScaler().fit_transform(groups(10 * np.eye(4), 150)), levels)
    selection = choose(X, [1, 2, 3, 4, 5, 8, 12], metric=metric)
    assert selection.best_k == 4
    assert has_note(selection, "only a few values")


@pytest.mark.parametrize("levels", [[2], [3], [2, 3]], ids=str)
@pytest.mark.parametrize("scaled", [slice(4), slice(None)], ids=["as they are", "standardised"])
def test_unrelated_categories_do_not_multiply_k(levels, scaled):
    X = with_categories(groups(10 * np.eye(4), 150), *levels)
    X[:, scaled] = StandardScaler().fit_transform(X[:, scaled])
    frame = pd.DataFrame(X).add_prefix("c")
    selection = choose(frame, [1, 2, 3, 4, 5, 8, 12])
    assert selection.best_k == selection.model.n_clusters == 4
    assert has_note(selection, ", ".join(map(repr, frame.columns[4:])))


def test_a_category_that_changes_nothing_gets_no_note():
    selection = choose(with_categories(THREE, 2), range(1, 6))
    assert (selection.best_k, selection.notes) == (3, ())


@pytest.mark.parametrize("others", [[], [2]])
def test_categories_are_the_groups_where_there_are_no_others(others):
    X = with_categories(groups([[0, 0]], 500) / 20, 4, *others)
    X[:, 6:] /= 3
    assert choose(X, range(1, 10)).best_k == 4


def test_a_category_that_splits_only_one_group_is_counted():
    X = groups([[0, 0], [10, 0]], [200, 200])
    assert choose(np.column_stack([X, 8 * (np.arange(400) < 100)]), range(1, 6)).best_k == 3
