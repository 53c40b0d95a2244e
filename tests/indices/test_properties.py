"""What holds for every index in the registry."""

import numpy as np
import pytest

import xclust
from tests import datasets
from xclust.indices.registry import INDICES

X, LABELS = datasets.make("blobs", 60, 3, 4, "float64")
TRUTH = (LABELS + (np.arange(60) % 5 == 0)) % 3

every_index = pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
internal = pytest.mark.parametrize("index", [i for i in INDICES.values() if not i.is_external], ids=lambda i: i.name)


def score(index, backend, X=X, labels=LABELS, truth=TRUTH, **options):
    return index.function(backend.array(truth if index.is_external else X), backend.array(labels), **options)


def test_the_registry_holds_every_public_score():
    public = {name: getattr(xclust, name) for name in xclust.__all__ if name.endswith("_score")}
    assert public == {f"{name}_score": index.function for name, index in INDICES.items()}


@every_index
def test_row_order_and_label_names_do_not_matter(backend, index):
    order, names = np.random.default_rng(0).permutation(60), np.array([7, -1, 2**40, 0])
    expected = pytest.approx(score(index, backend), rel=1e-9)
    assert score(index, backend, X[order], LABELS[order], TRUTH[order]) == expected
    assert score(index, backend, X, names[LABELS], names[TRUTH]) == expected


@internal
def test_translation_and_scale(backend, index):
    value, power = score(index, backend), 2 if index.name in ("wcss", "pbm") else 0
    assert score(index, backend, X + np.array([1e5, -3e4, 7])) == pytest.approx(value, rel=1e-8)
    for scale in (1e-9, 1e9):
        assert score(index, backend, X * scale) / scale**power == pytest.approx(value, rel=1e-8)


@internal
def test_cosine_ignores_the_length_of_each_row(backend, index):
    stretched = X * np.geomspace(1e-3, 1e3, 60)[:, None]
    assert score(index, backend, stretched, metric="cosine") == pytest.approx(score(index, backend, metric="cosine"))


@internal
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan", "precomputed"])
def test_declared_metrics(index, metric):
    distances = np.abs(X[:, :1] - X[:, 0])  # square, and so valid under every metric
    if metric in index.metrics:
        assert type(index.function(distances, LABELS, metric=metric)) is float
    else:
        with pytest.raises(ValueError, match="metric"):
            index.function(distances, LABELS, metric=metric)


@every_index
def test_range(index):
    rng, (low, high) = np.random.default_rng(0), index.range
    options = {"disco": {"min_points": 3}, "connectivity": {"n_neighbors": 3}}.get(index.name, {})
    for n in [4, 5, 6, 9, 30] * 8:
        labels, truth = (rng.permutation(n) % rng.integers(2, n) for _ in range(2))
        assert low <= index.function(truth if index.is_external else rng.normal(size=(n, 2)), labels, **options) <= high
    assert low <= index.function(LABELS if index.is_external else X, LABELS) <= high


@every_index
def test_direction(backend, index):
    truth = np.arange(60) % 3
    rows, spoiled = X + 30 * np.eye(3)[truth], np.where(np.arange(60) < 12, (truth + 1) % 3, truth)
    right, wrong = (score(index, backend, rows, labels, truth) for labels in (truth, spoiled))
    assert right > wrong if index.direction == "higher" else right < wrong
