"""A row of weight w counts w times, in every index and report."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import hypergeom

import xclust
from tests import datasets
from xclust.indices.registry import INDICES

X, LABELS = datasets.make("blobs", 60, 3, 5, "float64")
TRUTH = (LABELS + (np.arange(60) % 5 == 0)) % 3
COUNTS = np.random.default_rng(0).integers(4, size=60) * (LABELS != 2)  # one cluster has no weight
REPEATED = X.repeat(COUNTS, axis=0), LABELS.repeat(COUNTS), TRUTH.repeat(COUNTS)


def taking(*kinds):
    entries = [entry for entry in INDICES.values() if entry.weights in kinds]
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def score(entry, X, labels, truth, **options):
    return entry.function(truth if entry.is_external else X, labels, **options)


@taking("any", "whole")
def test_a_weight_counts_as_repeats(backend, entry):
    absent = np.where(COUNTS[:, None] > 0, X, np.nan)
    found = score(entry, *map(backend.array, (absent, LABELS, TRUTH)), sample_weight=backend.array(COUNTS))
    assert found == pytest.approx(score(entry, *REPEATED), rel=1e-9)


@taking("any")
def test_the_unit_of_fractional_weights_does_not_matter(entry):
    small, smaller = (score(entry, X, LABELS, TRUTH, sample_weight=COUNTS * unit) for unit in (0.1, 1e-30))
    assert smaller * (1e29 if entry.name == "wcss" else 1) == pytest.approx(small, rel=1e-9)


@taking("whole", "none")
def test_weights_that_an_index_cannot_take(entry):
    message = "whole numbers" if entry.weights == "whole" else "sample_weight"
    with pytest.raises((ValueError, TypeError), match=message):
        score(entry, X, LABELS, TRUTH, sample_weight=COUNTS / 2)
    with pytest.raises(ValueError, match=message):
        xclust.evaluate(object(), LABELS, indices=[entry.name], labels_true=TRUTH, sample_weight=COUNTS / 2)


@pytest.mark.parametrize("source", ["array", "stream", "dask"])
def test_a_weighted_report_is_that_of_the_repeated_rows(source):
    rows = {"array": X, "stream": xclust.stream(np.split(X, [7, 40]))}.get(source)
    rows = pytest.importorskip("dask.array").from_array(X, (40, 3)) if rows is None else rows
    report = xclust.evaluate(rows, LABELS, labels_true=TRUTH, noise_label=1, sample_weight=COUNTS)
    expected = xclust.evaluate(*REPEATED[:2], labels_true=REPEATED[2], noise_label=1)
    assert dict(report) == pytest.approx(dict(expected))
    assert report.noise_share == pytest.approx(expected.noise_share)
    assert report.clusters.to_records() == [pytest.approx(record) for record in expected.clusters.to_records()]


@pytest.mark.parametrize(
    ("weights", "kinds"), [(None, "any whole none"), (COUNTS * 1.0, "any whole"), (COUNTS / 2, "any"), (0.5, "any")]
)
def test_all_indices_are_those_that_suit_the_weights(weights, kinds):
    report = xclust.evaluate(X, LABELS, indices="all", labels_true=TRUTH, sample_weight=weights)
    assert list(report) == [name for name, entry in INDICES.items() if entry.weights in kinds.split()]
    assert not report.causes
    assert ("calinski_harabasz" in xclust.evaluate(X, LABELS, sample_weight=weights)) == ("whole" in kinds)


def test_a_heavy_row_is_not_alone(backend):
    rows, weights = backend.column([0.1, 0.7]), [3, 7]
    assert xclust.simplified_silhouette_score(rows, [0, 1], sample_weight=weights) == 1
    assert xclust.calinski_harabasz_score(rows, [0, 1], sample_weight=weights) == math.inf
    with pytest.raises(xclust.UndefinedIndexError):
        xclust.simplified_silhouette_score(rows, [0, 1], sample_weight=[1, 0.5])


@pytest.mark.parametrize("average", ["samples", "clusters", "best_cluster"])
def test_an_estimate_with_uneven_weights(backend, average):
    rows, labels = datasets.make("blobs", 500, 4, 3, "float64")
    weights = np.exp(2 * np.random.default_rng(0).normal(size=500))
    members = (labels == np.arange(3)[:, None]) * weights
    sums, totals, own = cdist(rows, rows) @ members.T, members.sum(axis=1), members.T > 0
    a, b = sums[own] / (totals[labels] - np.minimum(weights, 1)), np.where(own, np.inf, sums / totals).min(axis=1)
    means = members @ ((b - a) / np.maximum(a, b)) / totals
    exact = {"samples": means @ totals / totals.sum(), "clusters": means.mean(), "best_cluster": means.max()}[average]
    options = {"average": average, "sample_weight": backend.array(weights)}
    assert xclust.silhouette_score(backend.array(rows), labels, **options) == pytest.approx(exact)
    found = xclust.estimate_silhouette(backend.array(rows), labels, sample_size=150, random_state=0, **options)
    assert exact - 0.03 < found.low < exact < found.high < exact + 0.03


def test_counts_past_the_digits_of_a_float(backend):
    weights = backend.array([2**52 + 1] * 5 + [1])
    table = xclust.contingency_matrix([0] * 5 + [1], [0] * 6, sample_weight=weights)
    assert table.tolist() == [[5 * (2**52 + 1)], [1]]


@pytest.mark.parametrize("unit", [10**6, 10**15, 1e30])
def test_huge_counts_need_no_long_sums(unit):
    arguments, weights = ([0, 0, 1, 1], [0, 1, 0, 1]), np.array([3, 1, 1, 3]) * unit
    shared, chance = 0.75 * math.log(1.5) + 0.25 * math.log(0.5), 1 / (16 * unit)
    found = xclust.adjusted_mutual_info_score(*arguments, sample_weight=weights)
    assert found == pytest.approx((shared - chance) / (math.log(2) - chance), rel=1e-11)
    assert xclust.adjusted_rand_score(*arguments, sample_weight=weights) == pytest.approx(0.25, abs=1e-6)


def test_the_series_for_large_cells_agrees_with_their_sums():
    dense = np.array([[1_500_000, 1_200_000], [1_100_000, 1_300_000]])
    n, chance = dense.sum(), 0.0
    for a in dense.sum(axis=1):
        for b in dense.sum(axis=0):
            counts = np.arange(-6000, 6000) + a * b // n
            odds = np.exp(hypergeom.logpmf(counts, n, a, b))
            chance += odds @ (counts * np.log(counts * n / (a * b)) - (counts - a * b / n)) / odds.sum() / n
    arguments = {"labels_true": [0, 0, 1, 1], "labels_pred": [0, 1, 0, 1], "sample_weight": dense.ravel()}
    shared = xclust.mutual_info_score(**arguments)
    mean = shared / xclust.normalized_mutual_info_score(**arguments)
    assert xclust.adjusted_mutual_info_score(**arguments) == pytest.approx(
        (shared - chance) / (mean - chance), abs=1e-11
    )
