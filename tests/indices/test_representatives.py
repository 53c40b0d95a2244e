"""The rows nearest each centroid."""

import numpy as np
import pytest

import xclust
from tests import datasets, reference


def as_lists(found):
    return {label: np.asarray(rows).tolist() for label, rows in found.items()}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_against_all_distances(backend, metric):
    X, labels = datasets.make("unequal", 200, 4, 6, "float64")
    found = xclust.representatives(backend.array(X), labels, 20, metric=metric, noise_label=0)
    rows = reference.unit_rows(X) if metric == "cosine" else X
    assert list(found) == [1, 2, 3, 4, 5]
    for label, numbers in found.items():
        members = np.flatnonzero(labels == label)
        distances = np.linalg.norm(rows[members] - rows[members].mean(axis=0), axis=1)
        np.testing.assert_array_equal(backend.host(numbers), members[np.argsort(distances.round(12), stable=True)[:20]])


@pytest.mark.parametrize("source", ["array", "stream", "dask"])
def test_ties_go_to_the_earlier_row(source):
    rng = np.random.default_rng(0)
    X, labels = rng.integers(9, size=(300, 2)) + np.array([2015, 0]), rng.integers(60, size=300)
    rows = {"array": X, "stream": xclust.stream(np.split(X, [3, 170]))}.get(source)
    rows = pytest.importorskip("dask.array").from_array(X, (170, 2)) if rows is None else rows
    expected = {}
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        squares = ((len(members) * X[members] - X[members].sum(axis=0)) ** 2).sum(axis=1)  # in integers
        expected[label] = members[np.argsort(squares, stable=True)[:3]].tolist()
    assert as_lists(xclust.representatives(rows, labels, 3)) == expected


def test_both_rows_of_a_pair_are_equally_near():
    X = np.random.default_rng(0).normal(size=(4000, 3))
    assert as_lists(xclust.representatives(X, np.arange(4000) // 2, 1)) == {c: [2 * c] for c in range(2000)}


def test_weights_and_nothing_but_noise():
    X = [[0], [1], [2], [9]]
    assert as_lists(xclust.representatives(X, [0] * 4, 10**30, sample_weight=[1, 1, 0, 8])) == {0: [3, 1, 0]}
    assert xclust.representatives(X, [-1] * 4, noise_label=-1) == {}
