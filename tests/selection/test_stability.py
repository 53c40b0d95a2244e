import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import cluster, metrics
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xclust
from tests.reference import distance_matrix

CLOUD_AND_GROUP = np.random.default_rng(0).normal(size=(160, 8))
CLOUD_AND_GROUP[120:] = 9 + CLOUD_AND_GROUP[120:] / 10


def assert_only_the_group_is_stable(result, labels):
    group = labels[-1]
    assert (result.clusters[group], result.sizes[group]) == (pytest.approx(1, abs=0.1), 40)
    assert max(overlap for label, overlap in result.clusters.items() if label != group) < 0.8


def test_a_group_holds_and_cuts_through_a_cloud_do_not(backend):
    X, estimator = backend.array(CLOUD_AND_GROUP), xclust.KMeans(4, refine=False)
    result = xclust.stability(X, estimator, n_resamples=4, random_state=0)
    assert type(result.labels) is type(X)
    assert_only_the_group_is_stable(result, backend.host(result.labels))
    assert (estimator.random_state, hasattr(estimator, "labels_")) == (None, False)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).labels, backend.host(result.labels))


@pytest.mark.parametrize("source", ["stream", "dask"])
def test_rows_in_blocks_need_our_estimators(source):
    is_stream = source == "stream"
    X = (
        xclust.stream(np.split(CLOUD_AND_GROUP, 2))
        if is_stream
        else pytest.importorskip("dask.array").from_array(CLOUD_AND_GROUP, 80)
    )
    result = xclust.stability(X, xclust.KMeans(4, max_iter=3), n_resamples=2, random_state=0)
    assert_only_the_group_is_stable(result, np.asarray(result.labels))
    with pytest.raises(TypeError, match="stream or a Dask"):
        xclust.stability(X, cluster.KMeans(4))


@pytest.mark.parametrize(
    ("convert", "estimator"),
    [
        (np.asarray, xclust.MiniBatchKMeans(4)),
        (np.ndarray.tolist, cluster.AgglomerativeClustering(4)),
        (lambda X: pd.DataFrame(X, index=-np.arange(len(X))), cluster.KMeans(4)),
        (sparse.coo_array, cluster.KMeans(4)),
        (distance_matrix, cluster.AgglomerativeClustering(4, metric="precomputed", linkage="complete")),
        (pdist, cluster.AgglomerativeClustering(4, metric="precomputed", linkage="complete")),
        (lambda X: X * np.geomspace(1, 1e6, 8), make_pipeline(StandardScaler(), xclust.KMeans(4))),
    ],
)
def test_other_estimators_and_containers(convert, estimator):
    result = xclust.stability(convert(CLOUD_AND_GROUP), estimator, n_resamples=4, random_state=0)
    assert_only_the_group_is_stable(result, result.labels)


def test_against_sets_of_rows():
    fits = []

    class Halves:
        def fit_predict(self, X):
            fits.append((X[:, 0].astype(int), np.where(X[:, 0] < X.mean(), "low", "high")))
            return fits[-1][1]

    result = xclust.stability(np.arange(30.0)[:, None], Halves(), n_resamples=5, random_state=0)
    (_, labels), *refits = fits
    for label in "low", "high":
        overlaps = []
        for rows, found in refits:
            before, afters = set(rows[labels[rows] == label]), [set(rows[found == name]) for name in set(found)]
            overlaps.append(max(len(before & after) / len(before | after) for after in afters))
        assert result.clusters[label] == pytest.approx(np.mean(overlaps))
    firsts = [(rows, found, np.unique(rows, return_index=True)[1]) for rows, found in refits]
    agreements = [metrics.adjusted_rand_score(labels[rows[first]], found[first]) for rows, found, first in firsts]
    assert result.adjusted_rand == pytest.approx(np.mean(agreements))
    assert result.adjusted_rand < 1


def test_as_many_clusters_as_a_resample_has_rows():
    result = xclust.stability([[0], [5], [9]], xclust.KMeans(3), n_resamples=3, random_state=0)
    assert result.clusters == {0: 1, 1: 1, 2: 1}


def test_repeats_prints_and_pickles():
    first, second = (
        xclust.stability(CLOUD_AND_GROUP, xclust.KMeans(4), n_resamples=3, random_state=1) for _ in range(2)
    )
    assert repr(first) == repr(pickle.loads(pickle.dumps(second)))
    assert repr(first).startswith("label  size  jaccard")
    assert "1 of 4 clusters are stable" in first._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"), [({"n_resamples": 0}, "at least 1"), ({"estimator": xclust.KMeans}, "instance")]
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xclust.stability(CLOUD_AND_GROUP, **{"estimator": xclust.KMeans(2)} | options)


def test_a_density_method_gets_each_drawn_row_once():
    X, _ = make_moons(300, noise=0.05, random_state=0)
    result = xclust.stability(X, cluster.HDBSCAN(copy=True), n_resamples=6, random_state=0)
    assert len(result.clusters) == 2
    assert min(result.clusters.values()) > 0.85


@pytest.mark.parametrize("noise", [-1, "noise", np.nan])
def test_noise_is_no_cluster_and_no_match(noise):
    class FadesAway:
        def fit_predict(self, X):
            second = 1 if len(X) == 90 else noise
            return [(0, second, noise)[int(x) // 30] for x in X[:, 0]]

    result = xclust.stability(np.arange(90.0)[:, None], FadesAway(), n_resamples=2, noise_label=noise, random_state=0)
    assert (result.clusters, result.sizes) == ({0: 1, 1: 0}, {0: 30, 1: 30})


def test_all_noise_has_no_stable_cluster():
    result = xclust.stability(CLOUD_AND_GROUP, cluster.DBSCAN(1e-3), random_state=0)
    assert (result.clusters, repr(result)) == ({}, "The fit found no cluster: every row is noise.")


@pytest.mark.parametrize("estimator", [xclust.KMeans(2), cluster.DBSCAN(1, min_samples=20)])
@pytest.mark.parametrize("weight", [100, 99.5])
def test_a_heavy_row_is_a_stable_cluster_and_a_weightless_one_is_absent(estimator, weight):
    result = xclust.stability(
        [[0], [9], [99]], estimator, sample_weight=[weight, 200, 0], n_resamples=3, random_state=0
    )
    assert (sorted(result.sizes.values()), list(result.clusters.values())) == ([weight, 200], [1, 1])


def test_limits_on_sizes_can_be_met_in_every_resample():
    X = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([[0], [20]], 30, axis=0)
    result = xclust.stability(X, xclust.BalancedKMeans(2, size_min=25), n_resamples=2, random_state=0)
    assert min(result.clusters.values()) > 0.85
