"""The user's own index, and indices as scorers for scikit-learn."""

import math
import pickle

import numpy as np
import pytest
import sklearn
from sklearn import cluster, metrics
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xclust
from tests import reference

TRUTH = np.arange(60) % 3
X = (np.random.default_rng(0).normal(size=(60, 3)) + 12 * np.eye(3)[TRUTH]) * [1, 1000, 1]
NOISY = np.where(np.arange(60) < 7, -1, TRUTH)
SILHOUETTE = xclust.Index(metrics.silhouette_score, better="higher")


def test_an_index_gets_the_rows_that_count(backend):
    seen = []
    index = xclust.Index(lambda *arrays, sample_weight: seen.extend([*arrays, sample_weight]) or 1, better="lower")
    rows, labels, weights = map(backend.array, (X, NOISY, np.arange(60) % 2))
    report = xclust.evaluate(rows, labels, indices={"own": index}, noise_label=-1, sample_weight=weights)
    assert (dict(report), report.directions) == ({"own": 1.0}, {"own": "lower"})
    for found, expected in zip(seen, (X[7::2], NOISY[7::2], np.ones(27)), strict=True):
        np.testing.assert_array_equal(backend.host(found), expected)


def test_an_index_of_another_library_agrees_with_ours():
    frame, names = pytest.importorskip("pandas").DataFrame(X), ["noise" if c < 0 else str(c) for c in NOISY]
    for rows in (frame, X.tolist()):
        report = xclust.evaluate(rows, names, indices=["silhouette", SILHOUETTE], noise_label="noise")
        assert report["silhouette_score"] == pytest.approx(report["silhouette"])
    of_distances = xclust.Index(
        lambda D, labels: metrics.silhouette_score(D, labels, metric="precomputed"), better="higher"
    )
    options = {"indices": {"own": of_distances}, "metric": "precomputed", "noise_label": -1}
    assert xclust.evaluate(reference.distance_matrix(X), NOISY, **options)["own"] == pytest.approx(report["silhouette"])
    assert "1 cluster" in xclust.evaluate(X, 0 * TRUTH, indices=SILHOUETTE).causes["silhouette_score"]


def test_an_index_that_knows_of_noise_gets_a_whole_stream():
    rows, index = xclust.stream([X]), xclust.Index(xclust.wcss_score, better="lower")
    assert xclust.evaluate(rows, NOISY, indices=index, noise_label=-1)["wcss_score"] == pytest.approx(
        xclust.wcss_score(X[7:], NOISY[7:])
    )
    with pytest.raises(TypeError, match=r"Stream.*noise_label"):
        xclust.evaluate(rows, NOISY, indices=SILHOUETTE, noise_label=-1)


def test_bad_indices():
    with pytest.raises(ValueError, match="better"):
        xclust.Index(len, better="up")
    with pytest.raises(TypeError, match=r"Index\(function"):
        xclust.evaluate(X, TRUTH, indices={"own": metrics.silhouette_score})
    with pytest.raises(TypeError, match="one number"):
        xclust.evaluate(X, TRUTH, indices=xclust.Index(metrics.silhouette_samples, better="higher"))
    with pytest.raises(ValueError, match="takes no sample_weight"):
        xclust.evaluate(X, TRUTH, indices=SILHOUETTE, sample_weight=np.ones(60))


@pytest.mark.parametrize("model", [xclust.KMeans(3, random_state=0), cluster.AgglomerativeClustering(3)])
def test_a_pipeline_is_scored_on_what_its_last_step_sees(model):
    pipeline = make_pipeline(StandardScaler(), "passthrough", make_pipeline(model)).fit(X)
    before, rows = model.labels_.copy(), pipeline[0].transform(X[:30])
    scorer = pickle.loads(pickle.dumps(xclust.scorer("davies_bouldin", q=1)))
    assert scorer(pipeline, X[:30]) == pytest.approx(-metrics.davies_bouldin_score(rows, TRUTH[:30]))
    assert xclust.scorer(SILHOUETTE)(pipeline, X[:30]) == pytest.approx(metrics.silhouette_score(rows, TRUTH[:30]))
    assert xclust.scorer("adjusted_rand", noise_label=-1)(pipeline, X[:30], NOISY[:30]) == 1
    np.testing.assert_array_equal(model.labels_, before)


def test_a_search_ranks_an_undefined_index_last():
    search = GridSearchCV(
        xclust.KMeans(), {"n_clusters": [1, 2]}, scoring=xclust.scorer("dunn"), cv=2, error_score="raise"
    )
    with pytest.warns(UserWarning, match="non-finite"):
        search.fit(X)
    assert search.best_params_ == {"n_clusters": 2}
    assert math.isnan(search.cv_results_["mean_test_score"][0])


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_a_scorer(routing):
    weights, split = np.arange(60) % 4, [(np.arange(60), np.arange(60))]
    scoring = {"wcss": xclust.scorer("wcss"), "purity": xclust.scorer("purity")}
    with sklearn.config_context(enable_metadata_routing=routing):
        model = cluster.KMeans(n_init=1, random_state=0)
        model = model.set_fit_request(sample_weight=True) if routing else model
        search = GridSearchCV(model, {"n_clusters": [2]}, scoring=scoring, refit="wcss", cv=split, error_score="raise")
        search.fit(X, TRUTH, sample_weight=weights)
        assert search.best_score_ == pytest.approx(-search.best_estimator_.inertia_)
        plain = cross_validate(make_pipeline(xclust.KMeans(1)), X, scoring=xclust.scorer("wcss"), cv=split)
        assert plain["test_score"] == pytest.approx([-60 * X.var(axis=0).sum()])


def test_a_scorer_checks_its_arguments():
    with pytest.raises(ValueError, match="no option 'linkage'"):
        xclust.scorer("dunn", linkage="ward")
    with pytest.raises(ValueError, match="as y"):
        xclust.scorer("rand")(xclust.KMeans(2).fit(X), X)


def test_an_inner_search_is_scored_as_its_best_pipeline():
    rows, scorer = X * np.geomspace(1, 100, X.shape[1]), xclust.scorer("silhouette")
    search = GridSearchCV(make_pipeline(StandardScaler(), xclust.KMeans(3, random_state=0)), {}, cv=2).fit(rows)
    expected = metrics.silhouette_score(StandardScaler().fit_transform(rows), search.predict(rows))
    assert scorer(search, rows) == pytest.approx(expected)


def test_an_index_takes_a_list_whose_noise_rows_are_missing():
    total = {"total": xclust.Index(lambda rows, _: rows.sum(), better="lower")}
    assert xclust.evaluate([[1], None, [2], [4]], [0, -1, 0, 1], indices=total, noise_label=-1)["total"] == 7


@pytest.mark.parametrize("index", ["silhouette", "davies_bouldin", "disco", SILHOUETTE])
def test_a_model_that_only_isolates_an_outlier_scores_worst(index):
    rows, scorer = np.vstack([X / [1, 1000, 1], [[900, 0, 0]]]), xclust.scorer(index)
    merged, parted = (cluster.AgglomerativeClustering(k, linkage="single").fit(rows) for k in (2, 4))
    assert scorer(merged, rows) in (-1, -math.inf)
    assert scorer(parted, rows) > -1


def test_a_small_group_is_not_stray_in_a_fold():
    rows = np.random.default_rng(0).normal(size=(630, 2)) + np.repeat([[0], [30]], [600, 30], axis=0)
    model = xclust.KMeans(2, random_state=0).fit(rows)
    expected = metrics.silhouette_score(rows[::10], model.labels_[::10])
    assert xclust.scorer("silhouette")(model, rows[::10]) == pytest.approx(expected)


@pytest.mark.parametrize("limits", [{}, {"size_max": 40}, {"size_min": 40}])
def test_a_balanced_model_is_scored_within_its_limits(limits):
    rows = np.random.default_rng(0).normal(size=(80, 1)) + np.repeat([[0], [9]], [64, 16], axis=0)
    model, scorer = xclust.BalancedKMeans(2, **limits).fit(rows), xclust.scorer("silhouette")
    assert scorer(model, rows) == pytest.approx(metrics.silhouette_score(rows, model.labels_))
    for others in rows[::4], rows[::-1]:
        assert scorer(model, others) == pytest.approx(
            metrics.silhouette_score(others, others[:, 0] > np.median(others))
        )
