"""A few rows on the host are labelled without an engine, and exactly as with one."""

import numpy as np
import pytest

import xclust
from xclust._engines.choice import without_shortcuts
from xclust._engines.few_rows import label_few_rows

KINDS = {
    "plain": lambda X: X,
    "offset": lambda X: X + 300,
    "grid": lambda X: np.round(X) + 0.5,
    "near duplicates": lambda X: X[np.arange(len(X)) % 7] + 1e-4 * X,
    "tiny": lambda X: 1e-22 * X,
    "huge": lambda X: 1e20 * X,
    "every length": lambda X: X * np.exp(9 * X[:, :1]),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("width", "dtype", "stored"), [(2, "f4", "f4"), (70, "f4", "f8"), (9, "f8", "f4")])
def test_single_rows_get_the_labels_of_the_usual_route(kind, metric, width, dtype, stored):
    points = KINDS[kind](np.random.default_rng(width).normal(size=(240, width)))
    model = xclust.KMeans.from_centers(points[:40].astype(stored), metric=metric)
    X = points.astype(dtype)
    with without_shortcuts():
        expected = model.predict(X)
    np.testing.assert_array_equal(np.concatenate([model.predict(row[None]) for row in X]), expected)
    if kind == "plain":
        assert np.mean([label_few_rows(row[None], model.cluster_centers_, metric) is None for row in X]) < 0.1


def test_one_row_of_each_problem(backend):
    X = np.random.default_rng(0).normal(size=(5, 60, 8)).astype("f4")
    model = xclust.BatchedKMeans(12, random_state=0).fit(backend.array(X))
    labels = backend.host(model.predict(backend.array(X[:, 3:4])))
    assert labels.dtype == np.int64
    np.testing.assert_array_equal(labels, backend.host(model.labels_)[:, 3:4])


def test_edits_and_bad_values_are_noticed():
    model = xclust.KMeans.from_centers(np.eye(3))
    row = np.array([[0.0, 1, 0.1]])
    assert model.predict(row) == 1
    model.cluster_centers_[1] = 9
    assert model.predict(row) == 2
    with pytest.raises(ValueError, match="NaN"):
        model.predict(row * np.nan)
    with pytest.raises(ValueError, match="features"):
        model.predict(row[:, :2])
    model.cluster_centers_[0, 0] = np.inf
    with pytest.raises(ValueError, match="cluster_centers_"):
        model.predict(row)
