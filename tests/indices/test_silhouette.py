"""The silhouette against brute force, on every route, with batches and weights."""

import numpy as np
import pytest
from sklearn import metrics

import xclust
from tests import published, reference
from tests.datasets import KINDS, make
from xclust._engines.groups import Pairs
from xclust.indices._shared import members as _members

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan"]
DTYPES = ["float32", "float64"]


def check(backend, X, labels, metric="euclidean"):
    values = backend.host(xclust.silhouette_samples(backend.array(X), backend.array(labels), metric=metric))
    expected = reference.silhouettes(X, labels, metric)
    each, mean = (1e-8, 1e-8) if X.dtype == np.float64 else (1e-4, 1e-5)
    assert values.dtype == X.dtype
    np.testing.assert_allclose(values, expected, rtol=0, atol=each)
    assert values.mean(dtype=float) == pytest.approx(expected.mean(), abs=mean)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("name", published.NAMES)
@pytest.mark.parametrize("metric", METRICS)
def test_published_values(backend, name, metric):
    X, classes, values = published.load(name)
    for average, infix in [("samples", ""), ("clusters", "_cluster_mean"), ("best_cluster", "_cluster_max")]:
        score = xclust.silhouette_score(backend.array(X), classes, metric=metric, average=average)
        assert type(score) is float
        assert score == pytest.approx(values[f"silhouette{infix}_{metric}".removesuffix("_euclidean")], abs=1e-9)


@pytest.mark.parametrize("metric", ["l1", "l2", "cityblock", "cosine"])
def test_scikit_learns_names(backend, metric):
    X, labels = make("blobs", 60, 3, 4, "float64")
    values = backend.host(xclust.silhouette_samples(backend.array(X), labels, metric=metric))
    np.testing.assert_allclose(values, metrics.silhouette_samples(X, labels, metric=metric), atol=1e-8)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_metric(backend, kind, dtype):
    for metric in METRICS:
        check(backend, *make(kind, 300, 3, 4, dtype), metric)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("d", "dtype"), [(3, "float32"), (24, "float32"), (24, "float64")])
@pytest.mark.parametrize("kind", KINDS)
def test_pruned(backend, kind, d, dtype):
    check(backend, *make(kind, 900, d, 6, dtype))


@pytest.fixture
def listed_pairs(monkeypatch):
    """The number of (row, cluster) pairs in each list that is measured."""
    counts, measure = [], _members.reduce_distances
    monkeypatch.setattr(
        _members, "reduce_distances", lambda *args: (args[1] and counts.append(args[1].counts.sum())) or measure(*args)
    )
    return counts


@pytest.mark.parametrize("kind", ["blobs", "shells"])
def test_pruning_starts_by_itself_and_spares_pairs(backend, listed_pairs, kind):
    if backend.is_gpu:
        pytest.skip("on a GPU it pays only on far more rows")
    check(backend, *make(kind, 1600, 24, 10))
    assert 2 * 1600 <= sum(listed_pairs) < 5 * 1600


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(
    ("kind", "k", "metric"),
    [
        ("unequal", 5, "euclidean"),
        ("offset", 3, "euclidean"),
        ("repeated", 4, "euclidean"),
        ("needles", 40, "euclidean"),
        ("unequal", 3, "manhattan"),
        ("heavy tails", 40, "cosine"),
    ],
)
def test_batches_and_parts(backend, kind, k, metric):
    with xclust.config_context(working_memory=0.04):  # 119 members at a time
        check(backend, *make(kind, 330, 3, k), metric)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n", "d", "k"), [(3, 3, 2), (270, 1, 2), (270, 1, 90), (270, 3, 269), (70, 2100, 3)])
def test_extreme_shapes_with_arbitrary_labels(backend, n, d, k, metric):
    check(backend, make("blobs", n, d, 2)[0], np.random.default_rng(0).permutation(n) % k, metric)


@pytest.mark.usefixtures("no_shortcuts")
def test_many_columns_pruned(backend):
    check(backend, *make("nearly repeated", 270, 2100, 4))


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("metric", [*METRICS, "precomputed"])
def test_noise(backend, metric):
    X, labels = make("blobs", 400, 3, 4, "float64")
    labels[::5] = -1
    kept, given = labels >= 0, backend.array(reference.distance_matrix(X) if metric == "precomputed" else X)
    base = metric.replace("precomputed", "euclidean")
    values = backend.host(xclust.silhouette_samples(given, labels, metric=metric, noise_label=-1))
    assert np.isnan(values[~kept]).all()
    np.testing.assert_allclose(values[kept], reference.silhouettes(X[kept], labels[kept], base), rtol=0, atol=1e-8)
    assert xclust.silhouette_score(given, labels, metric=metric, noise_label=-1) == pytest.approx(values[kept].mean())
    with_noise = reference.silhouettes(X, labels, base).mean()
    assert xclust.silhouette_score(given, labels, metric=metric) == pytest.approx(with_noise)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("points", "labels", "expected"),
    [
        ([0, 2, 10, 12], [0, 0, 1, 1], [9 / 11, 7 / 9, 7 / 9, 9 / 11]),
        ([0, 2, 10], [4, 4, 9], [0.8, 0.75, 0]),
        ([0.1] * 6, [0, 0, 0, 1, 1, 1], [0] * 6),
        ([0.1] * 3 + [0.7] * 3, [0, 0, 0, 1, 1, 1], [1] * 6),
        ([0.1] * 5 + [0.7] * 2, [0, 0, 0, 1, 1, 2, 2], [0] * 5 + [1] * 2),
        ([0, 5, 0, 5], [0, 0, 1, 2], [-1, -1, 0, 0]),
    ],
)
def test_worked_examples(backend, points, labels, expected, dtype):
    for metric in ("euclidean", "manhattan"):
        values = xclust.silhouette_samples(backend.column(points, dtype), labels, metric=metric)
        np.testing.assert_allclose(backend.host(values), expected, atol=1e-6)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
def test_clusters_of_one_repeated_row(backend, metric, dtype):
    """Clusters 0 and 1 are the same point, so a = b = 0 must not be left to rounding."""
    points, labels = make("blobs", 3, 24, 2, dtype)[0], np.arange(600) % 4
    check(backend, points[np.maximum(labels - 1, 0)], labels, metric)


@pytest.mark.parametrize(("labels", "noise"), [([1] * 4, None), ([0, 1, 2, 3], None), ([0, 0, 1, 1], 1), ([1] * 4, 1)])
def test_undefined(backend, labels, noise):
    for function in (xclust.silhouette_samples, xclust.silhouette_score):
        with pytest.raises(ValueError, match=r"undefined for \d cluster"):
            function(backend.column([0, 2, 10, 12]), labels, noise_label=noise)


@pytest.mark.parametrize(
    "option",
    [{"metric": "chebyshev"}, {"metric": len}, {"average": "macro"}, {"between": "single"}, {"sample_size": 0}],
)
def test_bad_options(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        xclust.silhouette_score([[0], [1], [2]], [0, 0, 1], **option)


def test_many_tiny_clusters_are_pruned_on_fewer_rows(listed_pairs):
    X, labels = make("uniform", 800, 3, 400)
    np.testing.assert_allclose(xclust.silhouette_samples(X, labels), reference.silhouettes(X, labels), atol=1e-4)
    assert 0 < sum(listed_pairs) < 10 * 800


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_tiny_clusters_that_no_bound_parts_are_not_listed(backend, listed_pairs, caplog, metric):
    with caplog.at_level("DEBUG", "xclust"):
        check(backend, make("uniform", 200, 20, 2)[0], np.arange(200) // 2, metric)
    assert not listed_pairs
    assert "every row against clusters 0 to 99" in caplog.text


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("metric", [*METRICS, "precomputed"])
@pytest.mark.parametrize("k", [3, 40])
def test_a_weight_counts_as_repeats(backend, metric, k):
    X, labels = make("blobs", 200, 3, k, "float64")
    counts = np.random.default_rng(0).integers(4, size=200)
    labels[:2], counts[:2] = [k, k + 1], [1, 3]  # a row alone, and one alone with its repeats
    given = backend.array(reference.distance_matrix(X) if metric == "precomputed" else X)
    values = backend.host(xclust.silhouette_samples(given, labels, metric=metric, sample_weight=backend.array(counts)))
    expected = reference.silhouettes(
        X.repeat(counts, 0), labels.repeat(counts), metric.replace("precomputed", "euclidean")
    )
    np.testing.assert_allclose(values.repeat(counts), expected, rtol=0, atol=1e-8)
    assert np.isnan(values[counts == 0]).all()


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("memory", "scale"), [(None, 1e-12), (None, 1), (0.1, 1), (None, 1e30)])
def test_uneven_fractional_weights_with_pruning(backend, memory, scale):
    X, labels = make("heavy tails", 500, 5, 5)
    weights = scale * np.exp(3 * np.random.default_rng(0).normal(size=500))
    sums, is_own = reference.distance_matrix(X) * weights @ np.eye(5)[labels], np.eye(5, dtype=bool)[labels]
    totals = np.bincount(labels, weights)
    a, b = sums[is_own] / (totals[labels] - np.minimum(weights, 1)), np.where(is_own, np.inf, sums / totals).min(axis=1)
    with xclust.config_context(working_memory=memory):
        values = backend.host(xclust.silhouette_samples(backend.array(X), labels, sample_weight=weights))
    np.testing.assert_allclose(values, (b - a) / np.maximum(a, b), rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["blobs", "nearly repeated", "repeated", "tight and far"])
def test_table_of_a_few_wide_rows(backend, kind):
    check(backend, *make(kind, 60, 40, 3, "float64"))


def brute_force(X, labels, weights, metric, between):
    """The silhouettes, and each row's mean distance to every cluster but its own."""
    is_own = labels[:, None] == np.unique(labels)
    totals = weights @ is_own
    sums = reference.distance_matrix(X, metric) * weights @ is_own
    a = sums[is_own] / (is_own @ totals - np.minimum(weights, 1))
    means = np.ma.masked_array(sums / totals, is_own)
    b = {"nearest": means.min(1), "furthest": means.max(1), "mean_other": (sums * ~is_own).sum(1) / (~is_own @ totals)}
    return np.asarray((b[between] - a) / np.maximum(a, b[between])), means


def check_between(host, given, X, labels, weights, metric, between):
    kept = (labels != -1) & (weights > 0)
    expected, means = brute_force(
        X[kept], labels[kept], weights[kept], metric.replace("precomputed", "euclidean"), between
    )
    options = {"metric": metric, "between": between, "noise_label": -1, "sample_weight": weights}
    if between == "mean_other":
        values = xclust.silhouette_samples(given, labels, **options)
    else:
        values, neighbors = xclust.silhouette_samples(given, labels, return_neighbors=True, **options)
        chosen = means.argmin(1) if between == "nearest" else means.argmax(1)
        np.testing.assert_array_equal(host(neighbors)[kept], np.unique(labels[kept])[chosen])
        np.testing.assert_array_equal(host(neighbors)[~kept], labels[~kept])
    np.testing.assert_allclose(host(values)[kept], expected, rtol=0, atol=1e-8)
    assert np.isnan(host(values)[~kept]).all()
    assert xclust.silhouette_score(given, labels, **options) == pytest.approx(
        np.average(expected, weights=weights[kept])
    )


def weighted_rows(k):
    X, labels = make("blobs", 160, 3, k, "float64")
    weights = np.random.default_rng(0).choice([0, 0.3, 1, 4], 160)
    labels = np.where(np.bincount(labels, weights > 0)[labels] > 1, 3 * labels - 1, -1)
    return X + 5, labels, weights


every_between = pytest.mark.parametrize("between", ["nearest", "furthest", "mean_other"])


@every_between
@pytest.mark.parametrize("metric", [*METRICS, "precomputed"])
@pytest.mark.parametrize(("k", "memory"), [(5, None), (20, 0.05)])
def test_other_clusters_and_neighbors(backend, no_shortcuts, metric, between, k, memory):
    X, labels, weights = weighted_rows(k)
    given = backend.array(reference.distance_matrix(X) if metric == "precomputed" else X)
    with xclust.config_context(working_memory=memory):
        check_between(backend.host, given, X, labels, weights, metric, between)


@every_between
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_other_clusters_in_one_table_and_in_blocks(metric, between):
    X, labels, weights = weighted_rows(6)
    rows = reference.distance_matrix(X) if metric == "precomputed" else X
    chunked = pytest.importorskip("dask.array").from_array(rows, (90, -1))
    for given in (rows, xclust.stream(np.split(rows, [1, 70])), chunked):
        check_between(np.asarray, given, X, labels, weights, metric, between)


@pytest.mark.parametrize("metric", METRICS)
def test_the_other_clusters_beside_a_heavy_remote_one(metric):
    X, labels = make("blobs", 60, 3, 4, "float64")
    X[labels == 0] += 1e6
    check_between(np.asarray, X, X, labels, np.where(labels == 0, 1e15, 1.0), metric, "mean_other")


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_neighbors_by_name_and_the_first_in_a_tie(backend, metric):
    X = backend.array([[0, 0], [0, 0], [4, 0], [4, 0], [-4, 0], [-4, 0], [1, 1]], "float64")
    _, neighbors = xclust.silhouette_samples(X, list("mmzzaa?"), metric=metric, noise_label="?", return_neighbors=True)
    assert neighbors.tolist() == list("aammmm?")


def test_a_mean_over_all_other_clusters_has_no_neighbor():
    with pytest.raises(ValueError, match="no neighbour"):
        xclust.silhouette_samples([[0], [1], [2]], [0, 0, 1], between="mean_other", return_neighbors=True)


def test_a_report_keeps_the_kinds_of_silhouette_apart():
    X, labels = make("blobs", 60, 3, 4, "float64")
    report = xclust.evaluate(X, labels, indices={"far": ("silhouette", {"between": "furthest"}), "near": "silhouette"})
    assert report["far"] == pytest.approx(brute_force(X, labels, np.ones(60), "euclidean", "furthest")[0].mean())
    assert report["near"] == pytest.approx(reference.silhouettes(X, labels).mean())
    assert report.clusters[0].silhouette == pytest.approx(reference.silhouettes(X, labels)[labels == 0].mean())


@pytest.mark.parametrize(("metric", "d"), [("manhattan", 3), ("euclidean", 1)])
@pytest.mark.parametrize("fused_kernels", [False, "always"])
def test_sorted_columns_start_by_themselves(monkeypatch, fused_kernels, metric, d):
    monkeypatch.setattr(Pairs, "every", None)
    X, labels = make("heavy tails", 1500, d, 4, "float64")
    with xclust.config_context(fused_kernels=fused_kernels):
        values = xclust.silhouette_samples(X, labels, metric=metric)
    np.testing.assert_allclose(values, reference.silhouettes(X, labels, metric), rtol=0, atol=1e-10)
