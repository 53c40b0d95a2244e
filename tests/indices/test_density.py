"""DISCO and connectivity, against their formulas on whole tables of distances."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import cdist, squareform

import xclust
from xclust.indices.density import disco
from xclust.indices.density._spanning_tree import spanning_tree


def table_of(X, metric):
    """The distances that the indices of pairs use."""
    X = np.asarray(X, float)
    if metric == "correlation":
        X = X - X.mean(1, keepdims=True)
    if metric in ("cosine", "correlation"):
        X = X / np.linalg.norm(X, axis=1, keepdims=True)
    return cdist(X, X, {"manhattan": "cityblock", "sqeuclidean": metric}.get(metric, "euclidean"))


def gap(u, v):
    return np.where(np.maximum(u, v) > 0, (u - v) / np.maximum(np.maximum(u, v), 1e-300), 0)


def direct_disco(D, labels, min_points=5):
    cores, is_noise = np.sort(D, axis=1)[:, min_points - 1], labels == -1
    D = squareform(cophenet(linkage(squareform(np.maximum(D, np.maximum.outer(cores, cores)), checks=False), "single")))
    clusters = [labels == label for label in np.unique(labels[~is_noise])]
    scores = np.min([gap(u, cores[c].max()) for c in clusters for u in (cores, D[:, c].min(1))], axis=0)
    rivals = clusters if len(clusters) > 1 else clusters + list(np.eye(len(D), dtype=bool)[is_noise])
    sums, sizes = D @ np.transpose(rivals), np.sum(rivals, axis=1)
    for number, c in enumerate(clusters):
        b = np.delete(sums[c] / sizes, number, axis=1).min(1)
        scores[c] = gap(b, sums[c, number] / (c.sum() - 1)) if c.sum() > 1 else 0
    return scores.mean()


def direct_connectivity(D, labels, n_neighbors=10):
    nearest = np.argsort(D + np.diag(np.full(len(D), np.inf)), axis=1, kind="stable")[:, :n_neighbors]
    return ((labels[nearest] != labels[:, None]) / np.arange(1, n_neighbors + 1)).sum()


def awkward_rows(kind, n, width):
    rng = np.random.default_rng(width)
    normal, groups = rng.normal(size=(n, width)), rng.normal(size=(6, width))[rng.integers(6, size=n)]
    return {
        "blobs": (normal + 9 * groups).astype("float32"),
        "tight and remote": (1e-3 * normal + 1e3 * groups).astype("float32"),
        "long tails": normal * np.exp(4 * rng.normal(size=(n, 1))),
        "whole numbers": rng.integers(3, size=(n, width)) + 1000,
        "repeats": np.where(rng.random((n, 1)) < 0.8, groups, normal).astype("float32"),
        "a chain": np.cumsum(1.05 ** np.arange(n))[rng.permutation(n), None] * np.ones(width),
    }[kind]


KINDS = ["blobs", "tight and remote", "long tails", "whole numbers", "repeats", "a chain"]


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_rows(backend, kind, width):
    X = awkward_rows(kind, 150, width)
    labels, D = np.argsort(X[:, 0]).argsort() // 40 - 1, table_of(X, "euclidean")
    report = xclust.disco_score(backend.array(X), backend.array(labels), noise_label=-1)
    assert report == pytest.approx(direct_disco(D, labels), abs=1e-10)
    assert xclust.connectivity_score(backend.array(X), labels) == pytest.approx(direct_connectivity(D, labels))


@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "correlation", "manhattan", "precomputed"])
def test_metrics(backend, metric, width):
    X, labels = awkward_rows("blobs", 70, width), np.arange(70) % 4 - 1
    D, kept = table_of(X, metric), labels >= 0
    X, options = backend.array(D if metric == "precomputed" else X), {"metric": metric, "noise_label": -1}
    assert xclust.disco_score(X, labels, **options) == pytest.approx(direct_disco(D, labels), abs=1e-9)
    assert xclust.connectivity_score(X, labels, **options) == pytest.approx(
        direct_connectivity(D[kept][:, kept], labels[kept])
    )


@pytest.mark.parametrize("seed", range(24))
def test_any_number_of_clusters_and_of_points(seed):
    rng = np.random.default_rng(seed)
    X, k, min_points = awkward_rows(KINDS[seed % 6], 200, 1 + seed % 4), [1, 3, 25, 150][seed // 6], 1 + seed % 5 * 4
    labels = rng.integers(k, size=200) if seed % 5 % 2 else np.argsort(X[:, 0]).argsort() * k // 200
    labels[rng.random(200) < 0.2] = -1
    value = xclust.disco_score(X, labels, min_points=min_points, noise_label=-1)
    assert value == pytest.approx(direct_disco(table_of(X, "euclidean"), labels, min_points), abs=1e-10)


@pytest.mark.parametrize("fused_kernels", [False, "always"])
@pytest.mark.parametrize("width", [2, 50])
@pytest.mark.parametrize("kind", ["tight and remote", "repeats"])
def test_a_small_budget_changes_nothing(kind, width, fused_kernels):
    X, labels = awkward_rows(kind, 600, width), np.arange(600) // 150
    D = table_of(X, "euclidean")
    with xclust.config_context(working_memory=0.5, fused_kernels=fused_kernels):
        assert xclust.disco_score(X, labels, min_points=9) == pytest.approx(direct_disco(D, labels, 9), abs=1e-10)
        assert xclust.connectivity_score(X, labels) == pytest.approx(direct_connectivity(D, labels))


@pytest.mark.parametrize("scale", [1e-60, 1e-9, 1e60])
def test_any_scale(backend, scale):
    X, labels = awkward_rows("blobs", 70, 50).astype(float), np.arange(70) % 3
    expected = direct_disco(table_of(X, "euclidean"), labels)
    assert xclust.disco_score(backend.array(X * scale), labels) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("name", ["disco", "connectivity", "gamma"])
def test_a_precomputed_matrix_is_checked(name):
    D = table_of(awkward_rows("blobs", 20, 2), "euclidean")
    for X, message in [(D[:, :5], "square"), (np.triu(D), "symmetric"), (np.exp(-D), "diagonal")]:
        with pytest.raises(ValueError, match=message):
            getattr(xclust, f"{name}_score")(X, np.arange(20) % 2, metric="precomputed")


def test_rings_beat_halves_and_noise_is_judged():
    angles, ring = np.arange(400) * np.pi / 100, np.arange(400) // 200
    X = np.vstack([np.c_[np.cos(angles), np.sin(angles)] * (1 + ring[:, None]), [[9, 9]]])
    labelings = {"rings": [*ring, -1], "halves": X[:, 0] > 0, "too much noise": [*(ring - 1), 1]}
    assert xclust.compare(X, labelings, indices=["disco"], noise_label=-1).best("disco") == "rings"


def test_a_comparison_builds_one_tree(monkeypatch):
    trees = []
    monkeypatch.setattr(disco, "spanning_tree", lambda *args: trees.append(args) or spanning_tree(*args))
    X = awkward_rows("blobs", 60, 2)
    labelings = [np.arange(60) % k - 1 for k in (2, 3, 4)]
    comparison = xclust.compare(X, labelings, indices=["disco"], noise_label=-1)
    expected = [direct_disco(table_of(X, "euclidean"), labels) for labels in labelings]
    assert [report["disco"] for report in comparison.values()] == pytest.approx(expected)
    assert len(trees) == 1


def test_noise_may_be_nan():
    X, labels = awkward_rows("blobs", 30, 2), np.arange(30) % 3 - 1
    value = xclust.disco_score(X, np.where(labels < 0, np.nan, labels), noise_label=np.nan)
    assert value == xclust.disco_score(X, labels, noise_label=-1)


def test_equal_rows(backend):
    labels = np.arange(100) // 50
    assert xclust.disco_score(backend.array(np.ones((100, 2))), labels) == 0
    assert xclust.connectivity_score(backend.array(np.ones((100, 2))), labels, n_neighbors=2) == 50 * 1.5
    parallel = backend.array(np.outer(np.arange(1, 101), [0.1, 0.7, 0.3]))
    assert xclust.disco_score(parallel, labels, metric="cosine") == 0
    assert xclust.connectivity_score(parallel, labels, n_neighbors=2, metric="cosine") == 50 * 1.5


@pytest.mark.parametrize(
    ("score", "labels", "options", "message"),
    [
        (xclust.disco_score, [0] * 6, {}, "1 cluster"),
        (xclust.disco_score, [0] * 6, {"noise_label": 0}, "every row is noise"),
        (xclust.disco_score, [0, 1] * 3, {"min_points": 7}, "min_points=7"),
        (xclust.disco_score, [0, 1] * 3, {"min_points": 0}, "min_points must"),
        (xclust.connectivity_score, [0, 1] * 3, {"n_neighbors": 6}, "n_neighbors=6"),
        (xclust.connectivity_score, [0, 1] * 3, {"n_neighbors": 1.5}, "n_neighbors must"),
    ],
)
def test_errors(score, labels, options, message):
    with pytest.raises(ValueError, match=message):
        score(np.arange(6)[:, None], labels, **options)


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "precomputed"])
@pytest.mark.parametrize("score", [xclust.disco_score, xclust.connectivity_score])
def test_a_stream_must_fit_the_budget(score, metric):
    X, labels = awkward_rows("blobs", 90, 90) + 100, np.arange(90) % 4 - 1
    X, options = table_of(X, metric) if metric == "precomputed" else X, {"metric": metric, "noise_label": -1}
    assert score(xclust.stream(np.split(X, 3)), labels, **options) == pytest.approx(score(X, labels, **options))
    with xclust.config_context(working_memory=0.04), pytest.raises(ValueError, match="needs all rows at once"):
        score(xclust.stream(np.split(X, 3)), labels, **options)


def test_missing_distances_of_a_noise_row_cost_a_report_only_disco():
    X, labels = np.random.default_rng(0).normal(size=(30, 2)), np.r_[-1, np.arange(29) % 3]
    table, options = cdist(X, X), {"metric": "precomputed", "noise_label": -1}
    table[0] = table[:, 0] = np.nan
    report = xclust.evaluate(table, labels, indices="all", **options)
    assert list(report.causes) == ["disco"]
    assert report["silhouette"] == pytest.approx(xclust.silhouette_score(X[1:], labels[1:]))
    table[1, 2] = np.nan
    with pytest.raises(ValueError, match="Row 1 of X has nan"):
        xclust.evaluate(table, labels, indices="disco", **options)
