"""Dunn's twelve forms against brute force, by a table, by the small sweep and by the pruned search."""

import math
from itertools import product

import numpy as np
import pytest

import xclust
from tests import published, reference
from tests.datasets import KINDS, make

FORMS = list(product(["single", "complete", "average", "centroid"], ["diameter", "average", "centroid"]))
# Between them these use every separation and every spread.
COVER = [("single", "diameter"), ("complete", "average"), ("average", "centroid"), ("centroid", "centroid")]


def check(backend, X, labels, forms=COVER, metric="euclidean"):
    exact, tolerance = reference.unit_rows(X) if metric == "cosine" else X, 1e-8 if X.dtype == np.float64 else 1e-4
    for between, within in forms:
        value = xclust.dunn_score(backend.array(X), labels, metric=metric, between=between, within=within)
        expected = reference.dunn(exact, labels, between, within)
        assert value == pytest.approx(expected, rel=tolerance, abs=0), (between, within)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("name", published.NAMES)
def test_published_values(backend, name):
    X, classes, values = published.load(name)
    for between, within in FORMS:
        value = xclust.dunn_score(backend.array(X), classes, between=between, within=within)
        assert type(value) is float
        assert value == pytest.approx(values[f"gdunn_{between}_{within}"], rel=1e-9)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("d", "dtype"), [(3, "float64"), (24, "float32")])
@pytest.mark.parametrize("kind", KINDS)
def test_search(backend, kind, d, dtype):
    check(backend, *make(kind, 400, d, 5, dtype))


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("kind", KINDS)
def test_search_with_misplaced_rows(backend, kind):
    """The closest pair is then deep inside a cluster, and is a row and its repeat in some kinds."""
    X, labels = make(kind, 300, 3, 4, seed=1)
    labels[:3] = (labels[:3] + 1) % 4
    check(backend, X, labels, COVER[:1])


def test_search_starts_by_itself(backend):
    check(backend, *make("uniform", 1700, 3, 6), COVER[:1])


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("kind", "dtype"), [("blobs", "float64"), ("offset", "float32"), ("needles", "float32")])
def test_cosine(backend, kind, dtype):
    check(backend, *make(kind, 300, 24, 4, dtype), metric="cosine")


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("kind", "k"), [("unequal", 3), ("offset", 14)])
def test_batches_and_parts(backend, kind, k):
    with xclust.config_context(working_memory=0.04):
        check(backend, *make(kind, 280, 3, k), COVER[:3])


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("n", "d", "k"), [(3, 3, 2), (270, 1, 2), (60, 3, 59), (60, 2100, 3)])
def test_extreme_shapes_with_arbitrary_labels(backend, n, d, k):
    check(backend, make("blobs", n, d, 2)[0], np.random.default_rng(0).permutation(n) % k)


@pytest.mark.usefixtures("no_shortcuts")
def test_noise(backend):
    X, labels = make("blobs", 400, 3, 4)
    labels[::5] = -1
    for between, within in COVER:
        value = xclust.dunn_score(backend.array(X), labels, noise_label=-1, between=between, within=within)
        assert value == pytest.approx(reference.dunn(X[labels >= 0], labels[labels >= 0], between, within), rel=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_table(backend, kind, dtype):
    for metric in ("euclidean", "cosine"):
        check(backend, *make(kind, 200, 12, 4, dtype), COVER[:1], metric)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize(("between", "within"), COVER)
def test_limits(backend, between, within):
    def score(points, labels, dtype):
        return xclust.dunn_score(backend.column(points, dtype), labels, between=between, within=within)

    for dtype in ("float32", "float64"):
        assert score([0.1] * 3 + [0.7] * 3, [0, 0, 0, 1, 1, 1], dtype) == math.inf
        assert score([0.1] * 5 + [3, 4], [0, 0, 0, 1, 1, 2, 2], dtype) == 0
        with pytest.raises(ValueError, match="0 / 0"):
            score([0.1] * 5 + [0.7], [0, 0, 0, 1, 1, 2], dtype)


@pytest.mark.parametrize("labels", [[1, 1, 1], [0, 1, 2]])
def test_undefined(backend, labels):
    with pytest.raises(ValueError, match=r"undefined for \d cluster"):
        xclust.dunn_score(backend.column([0, 2, 10]), labels)


@pytest.mark.parametrize("option", [{"metric": "manhattan"}, {"between": "diameter"}, {"within": "single"}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        xclust.dunn_score([[0], [1], [2]], [0, 0, 1], **option)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize(("between", "within"), COVER)
def test_a_weight_counts_as_repeats(backend, between, within):
    X, labels = make("heavy tails", 200, 3, 4, "float64")
    counts = np.random.default_rng(0).integers(5, size=200) ** 2
    value = xclust.dunn_score(backend.array(X), labels, between=between, within=within, sample_weight=counts)
    assert value == pytest.approx(reference.dunn(X.repeat(counts, 0), labels.repeat(counts), between, within), rel=1e-8)


def test_only_counting_pairs_needs_whole_weights():
    X, labels, weights = [[0], [2], [10], [12]], [0, 0, 1, 1], [0.1, 0.3, 0.2, 0.2]
    assert xclust.dunn_score(X, labels, between="average", sample_weight=weights) == pytest.approx(9.5 / 2)
    with pytest.raises(ValueError, match="whole"):
        xclust.dunn_score(X, labels, within="average", sample_weight=weights)


@pytest.mark.parametrize("kind", ["blobs", "uniform", "heavy tails", "nearly repeated", "offset"])
def test_more_clusters_than_one_table_holds(backend, kind):
    X, labels = make(kind, 300, 4, 90)
    with xclust.config_context(working_memory=0.5):
        check(backend, X, labels, COVER[:1])
        in_blocks = xclust.dunn_score(xclust.stream(np.split(X, [3, 200])), labels)
    assert in_blocks == pytest.approx(reference.dunn(X, labels), rel=1e-4)
