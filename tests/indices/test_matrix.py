"""Precomputed distances: what is scored, and what is refused."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

import xclust
from tests import reference
from tests.datasets import make

X, LABELS = make("blobs", 150, 3, 4, "float64")
DISTANCES = reference.distance_matrix(X)


def edited(factor):
    matrix = DISTANCES.copy()
    matrix[97, 12] *= factor
    return matrix


def symmetrised(graph):
    return graph.maximum(graph.T).toarray()


BROKEN = {
    "upper half": (np.triu(DISTANCES), "symmetric"),
    "one cell cleared": (edited(0), r"symmetric, but X\[12, 97\]"),
    "one cell nudged": (edited(1.001), r"symmetric, but X\[12, 97\]"),
    "one cell infinite": (edited(np.inf), "Row 97 of X has inf"),
    "neighbours": (kneighbors_graph(X, 10, mode="distance").toarray(), "neighbour graph"),
    "mutual neighbours": (symmetrised(kneighbors_graph(X, 10, mode="distance")), "neighbour graph"),
    "most rows as neighbours": (symmetrised(kneighbors_graph(X, 100, mode="distance")), "neighbour graph"),
    "links": (symmetrised(kneighbors_graph(X, 3)), "neighbour graph"),
    "small radius": (radius_neighbors_graph(X, 0.2, mode="distance").toarray(), "neighbour graph"),
}


def score(matrix, labels=LABELS, **options):
    return xclust.silhouette_score(matrix, labels, metric="precomputed", **options)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("memory", [0.3, None])
def test_precomputed(backend, dtype, memory):
    X, labels = make("grid", 90, 3, 7, "float64")
    X = np.rint(10 * X)
    matrix = backend.array(reference.distance_matrix(X, "manhattan"), dtype)
    with xclust.config_context(working_memory=memory):
        values = backend.host(xclust.silhouette_samples(matrix, labels, metric="precomputed"))
    np.testing.assert_allclose(values, reference.silhouettes(X, labels, "manhattan"), atol=1e-6)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.ones((3, 3)), "diagonal"),
        (np.eye(3) - 1, "negative"),
        (np.zeros((3, 1)), "square"),
        (np.where(np.eye(3), 0, np.nan), "NaN"),
    ],
)
def test_bad_precomputed(backend, matrix, cause):
    with pytest.raises(ValueError, match=cause):
        xclust.silhouette_score(backend.array(matrix), [0, 0, 1], metric="precomputed")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", BROKEN)
def test_incomplete_or_asymmetric_distances_are_refused(backend, kind, dtype):
    matrix, cause = BROKEN[kind]
    with pytest.raises(ValueError, match=cause):
        score(backend.array(matrix, dtype))


@pytest.mark.parametrize("kind", ["one cell nudged", "mutual neighbours"])
def test_they_are_refused_in_blocks_and_for_a_sample(kind):
    matrix, cause = BROKEN[kind]
    for given in (
        xclust.stream([matrix[:50], matrix[50:]]),
        pytest.importorskip("dask.array").from_array(matrix, (40, -1)),
    ):
        with pytest.raises(ValueError, match=cause), xclust.config_context(working_memory=0.2):
            score(given)
    with pytest.raises(ValueError, match=cause):
        score(matrix, sample_size=20, random_state=0)


def test_an_outlier_does_not_hide_an_edited_cell():
    matrix = edited(1.1)
    matrix[0, 1:] = matrix[1:, 0] = 1e9
    with pytest.raises(ValueError, match="symmetric"):
        score(matrix)


def test_noise_rows_and_columns_may_hold_anything(backend):
    matrix, labels = edited(2), np.where(np.arange(150) % 4 == 0, -1, LABELS)
    matrix[0], matrix[:, 4], matrix[8], matrix[:, 8] = np.nan, -np.inf, 0, 0
    expected = reference.silhouettes(X[labels >= 0], labels[labels >= 0]).mean()
    assert score(backend.array(matrix), labels, noise_label=-1) == pytest.approx(expected)
    matrix[97, 13] = 0
    with pytest.raises(ValueError, match=r"X\[13, 97\]"):
        score(backend.array(matrix), labels, noise_label=-1)


@pytest.mark.parametrize("n_distinct", [1, 2, 100])
def test_true_duplicates_are_scored(backend, n_distinct):
    rows = X[np.minimum(np.arange(150), n_distinct - 1)]
    expected = reference.silhouettes(rows, LABELS).mean()
    assert score(backend.array(reference.distance_matrix(rows))) == pytest.approx(expected)


def test_rounding_is_no_fault(backend):
    jittered = DISTANCES * (1 + 3e-7 * np.random.default_rng(0).normal(size=DISTANCES.shape))
    expected = reference.silhouettes(X, LABELS).mean()
    for matrix, tolerance in [(jittered, 1e-5), (jittered.astype("float32"), 1e-5), (np.rint(DISTANCES), 0.05)]:
        assert score(backend.array(matrix)) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("offset", [0, 10])
def test_distances_from_products_in_float32(backend, offset):
    """Their diagonal is not zero, and they are not quite symmetric."""
    torch = pytest.importorskip("torch")
    rows, labels = make("blobs", 150, 40, 4)
    rows[:5] = rows[5:10]
    matrix = torch.cdist(*[torch.tensor(rows + offset)] * 2).numpy()
    assert matrix.diagonal().max() > 1e-3
    given = backend.array(matrix)
    assert score(given, labels) == pytest.approx(reference.silhouettes(rows, labels).mean(), abs=1e-5)
    found = xclust.mcclain_rao_score(given, labels, metric="precomputed")
    assert found == pytest.approx(xclust.mcclain_rao_score(rows, labels), abs=1e-5)
    np.testing.assert_array_equal(backend.host(given), matrix)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("offset", [0, 20])
def test_one_less_the_cosine_similarity(backend, offset, dtype):
    rows, labels = make("repeated", 150, 40, 4)
    matrix = 1 - cosine_similarity(rows + offset)
    assert matrix.min() < 0
    expected = reference.silhouettes(rows + offset, labels, "cosine").mean()
    assert score(backend.array(matrix, dtype), labels) == pytest.approx(expected, abs=1e-4 if offset else 1e-6)


@pytest.mark.parametrize("matrix", [cosine_similarity(X), X @ X.T, np.exp(-DISTANCES), -DISTANCES, DISTANCES + 1])
def test_similarities_are_refused(matrix):
    with pytest.raises(ValueError, match="similarity"):
        score(matrix)
