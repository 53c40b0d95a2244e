"""The indices that rest on centroids, against their formulas in extended precision."""

import math

import numpy as np
import pytest
from sklearn import metrics

import xclust
from tests import published, reference
from tests.datasets import KINDS, make

NAMES = ["wcss", "calinski_harabasz", "davies_bouldin", "simplified_silhouette", "xie_beni", "pbm", "wemmert_gancarski"]


def score(name, *args, **options):
    return getattr(xclust, f"{name}_score")(*args, **options)


def formulas(X, labels, p=2, q=1):
    X = X.astype(np.longdouble)
    X = X - np.median(X, axis=0)
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    n, k = len(X), len(sizes)
    centroids = np.stack([X[codes == j].mean(axis=0) for j in range(k)])
    table = np.linalg.norm(X[:, None] - centroids, p, axis=2)
    gaps, others = np.linalg.norm(centroids[:, None] - centroids, p, axis=2), ~np.eye(k, dtype=bool)
    a, b = table[np.arange(n), codes], np.where(others[codes], table, np.inf).min(axis=1)
    scatters = np.array([np.linalg.norm(a[codes == j], q) / sizes[j] ** (1 / q) for j in range(k)])
    wcss, between = (a**2).sum(), sizes @ ((centroids - X.mean(axis=0)) ** 2).sum(axis=1)
    return {
        "wcss": wcss,
        "calinski_harabasz": between / (k - 1) / (wcss / (n - k)),
        "davies_bouldin": ((scatters[:, None] + scatters) / np.where(others, gaps, np.inf)).max(axis=1).mean(),
        "simplified_silhouette": np.where(sizes[codes] > 1, (b - a) / np.maximum(a, b), 0).mean(),
        "wemmert_gancarski": np.maximum(sizes - np.bincount(codes, (a / b).astype(float)), 0).sum() / n,
        "xie_beni": wcss / n / gaps[others].min() ** 2,
        "pbm": (np.linalg.norm(X - X.mean(axis=0), axis=1).sum() / a.sum() * gaps.max() / k) ** 2,
    }


def check(backend, X, labels, metric="euclidean", noise_label=None):
    kept, tolerance = labels != noise_label, 1e-8 if X.dtype == np.float64 else 1e-5
    for name, expected in formulas((reference.unit_rows(X) if metric == "cosine" else X)[kept], labels[kept]).items():
        value = score(name, backend.array(X), backend.array(labels), metric=metric, noise_label=noise_label)
        assert type(value) is float
        assert value == pytest.approx(float(expected), rel=tolerance, abs=tolerance * ("silhouette" in name)), name


@pytest.mark.parametrize("name", published.NAMES)
def test_published_values(backend, name, both_routes):
    X, classes, values = published.load(name)
    for index in sorted(values.keys() & NAMES):
        assert score(index, backend.array(X), classes) == pytest.approx(values[index], rel=1e-9)


@pytest.mark.parametrize("name", ["calinski_harabasz", "davies_bouldin"])
def test_scikit_learn(backend, name):
    X, labels = make("unequal", 2000, 24, 70, "float64")
    assert score(name, backend.array(X), labels) == pytest.approx(getattr(metrics, f"{name}_score")(X, labels))


@pytest.mark.parametrize(
    ("d", "dtype", "metric"), [(3, "float64", "euclidean"), (24, "float32", "euclidean"), (3, "float32", "cosine")]
)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind(backend, kind, d, dtype, metric):
    check(backend, *make(kind, 300, d, 6, dtype), metric)


@pytest.mark.parametrize(("n", "d", "k"), [(3, 3, 2), (270, 1, 2), (150, 3, 149), (60, 2100, 3)])
def test_extreme_shapes_with_arbitrary_labels(backend, n, d, k):
    check(backend, make("blobs", n, d, 2)[0], np.random.default_rng(0).permutation(n) % k)


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "float32"), ("cosine", "float64")])
def test_noise_in_small_tiles(backend, metric, dtype):
    X, labels = make("offset", 300, 3, 40, dtype)
    labels[::5] = -1
    with xclust.config_context(working_memory=0.1):
        check(backend, X, labels, metric, noise_label=-1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remote_noise_does_not_blur_the_rest(backend, dtype):
    X, labels = make("blobs", 300, 3, 4, dtype)
    X[:290], labels[:290] = 1e12, -1
    labels[290:] = np.arange(10) % 3
    check(backend, X, labels, noise_label=-1)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (1, 2), (2, 2), (3.5, 1.5), (math.inf, 1), (2, math.inf), (40, 40)])
@pytest.mark.parametrize("kind", ["heavy tails", "tiny", "huge"])
def test_davies_bouldin_norms(backend, kind, p, q):
    X, labels = make(kind, 200, 3, 5)
    value = xclust.davies_bouldin_score(backend.array(X), labels, p=p, q=q)
    assert value == pytest.approx(float(formulas(X, labels, p, q)["davies_bouldin"]), rel=1e-5)


def test_long_sums_do_not_drift(backend):
    X = backend.column(np.tile([0.1, 0.3, 1.1, 1.3], 50_000), "float32")
    assert xclust.wcss_score(X, np.tile([0, 0, 1, 1], 50_000)) == pytest.approx(2000, rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("points", "expected"),  # in the order of NAMES; None for 0 / 0
    [
        (
            [0, 1, 2, 10, 11, 12],
            [4, 150, 2 / 15, (10 / 11 + 1 + 8 / 9) / 3, 1 / 150, 37.5**2, (10 / 11 + 1 + 8 / 9) / 3],
        ),
        ([0.1] * 3 + [0.7] * 3, [0, math.inf, 0, 1, 0, math.inf, 1]),
        ([-1, 0, 1, -2, 0, 2], [10, 0, math.inf, 0, math.inf, 0, 0]),
        ([0.1] * 6, [0, None, None, 0, None, None, 0]),
    ],
    ids=["plain", "tight", "concentric", "equal"],
)
def test_worked_examples_and_limits(backend, points, expected, dtype):
    X, labels = backend.column(points, dtype), [0, 0, 0, 1, 1, 1]
    for name, value in zip(NAMES, expected, strict=True):
        if value is None:
            with pytest.raises(ValueError, match="0 / 0"):
                score(name, X, labels)
        else:
            assert score(name, X, labels) == pytest.approx(value, rel=1e-12, abs=0), name


@pytest.mark.parametrize(
    ("labels", "noise", "wcss"), [([1] * 4, None, 104), ([0, 1, 2, 3], None, 0), ([0, 0, 1, 1], 1, 2), ([1] * 4, 1, 0)]
)
def test_only_wcss_is_always_defined(backend, labels, noise, wcss):
    X = backend.column([0, 2, 10, 12])
    assert xclust.wcss_score(X, labels, noise_label=noise) == wcss
    for name in NAMES[1:]:
        with pytest.raises(ValueError, match=r"undefined for \d cluster"):
            score(name, X, labels, noise_label=noise)


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, {"metric": "manhattan"}) for name in NAMES]
    + [("davies_bouldin", option) for option in ({"p": 0.5}, {"q": 0}, {"p": math.nan}, {"q": "2"})],
)
def test_bad_options(name, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        score(name, [[0], [1], [2]], [0, 0, 1], **option)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sentinel", [1e12, 1e13 + 0.1, 1e20])
def test_a_sentinel_in_one_column_leaves_the_others_their_digits(backend, dtype, sentinel):
    X, labels = make("blobs", 600, 3, 3, dtype)
    X[:, 0] = 0
    expected = sum(((X[labels == j] - X[labels == j].mean(axis=0, dtype=float)) ** 2).sum() for j in range(3))
    X[labels < 2, 0] = sentinel
    assert xclust.wcss_score(backend.array(X), labels) == pytest.approx(expected, rel=1e-8)
    for metric in "sqeuclidean", "euclidean":
        values = backend.host(xclust.silhouette_samples(backend.array(X), labels, metric=metric))
        np.testing.assert_allclose(values, reference.silhouettes(X, labels, metric), atol=1e-5)


@pytest.mark.parametrize("fill", [1e30, 9.97e36])
def test_a_constant_column_changes_nothing(backend, fill):
    X, labels = make("blobs", 600, 3, 3, "float64")
    for score in xclust.wcss_score, xclust.calinski_harabasz_score, xclust.davies_bouldin_score, xclust.dunn_score:
        assert score(backend.array(np.c_[X, np.full(600, fill)]), labels) == pytest.approx(score(X, labels), rel=1e-8)
