"""The sampled silhouette and its interval."""

import numpy as np
import pytest

import xclust
from tests import datasets, reference
from xclust.indices.silhouette import _estimate

every_average = pytest.mark.parametrize("average", ["samples", "clusters", "best_cluster"])


def exact(X, labels, average, metric="euclidean"):
    values = reference.silhouettes(X, labels, metric)
    means = [values[labels == label].mean() for label in np.unique(labels)]
    return {"samples": values.mean(), "clusters": np.mean(means), "best_cluster": max(means)}[average]


def overlapping():
    return datasets.make("blobs", 600, 2, 4, "float64")


def mislabelled(share=0.04):
    """Silhouettes near 1, but for a few near -1."""
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [350, 175, 75])
    X = 20 * np.eye(3)[groups] + rng.normal(size=(600, 3))
    return X, (groups + (rng.random(600) < share)) % 3


def barely_mislabelled():
    """Many samples hold none of the rows near -1."""
    return mislabelled(0.003)


def many_small():
    return datasets.make("uniform", 600, 2, 20, "float64")


@every_average
@pytest.mark.parametrize("data", [overlapping, mislabelled, barely_mislabelled, many_small])
def test_coverage(data, average):
    X, labels = data()
    options = {"average": average, "sample_size": 100, "confidence": 0.9}
    found = [xclust.estimate_silhouette(X, labels, random_state=seed, **options) for seed in range(120)]
    values, lows, highs = np.array([(e.value, e.low, e.high) for e in found]).T
    truth = exact(X, labels, average)
    assert np.mean((lows - 1e-12 <= truth) & (truth <= highs + 1e-12)) >= 0.84  # 0.9, less the simulation's error
    if average != "best_cluster":  # unbiased, and not covering by being wide
        assert values.mean() == pytest.approx(truth, abs=4 * values.std() / np.sqrt(120))
        assert np.mean(highs - lows) < 5 * values.std() + 0.03


@every_average
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_sample_of_all_rows_is_exact(backend, average, metric):
    X, labels = datasets.make("blobs", 80, 3, 3, "float64")
    found = xclust.estimate_silhouette(backend.array(X), labels, metric=metric, average=average, sample_size=80)
    assert found.low == found.value == found.high == pytest.approx(exact(X, labels, average, metric))


@every_average
def test_small_clusters_are_never_lost(backend, average):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [600, 3, 1])
    X = np.array([[0, 0], [50, 0], [0, 50]])[labels] + rng.normal(size=(604, 2)) * np.where(labels, 0.01, 1)[:, None]
    for seed in range(3):
        found = xclust.estimate_silhouette(backend.array(X), labels, average=average, sample_size=10, random_state=seed)
        assert found.value == pytest.approx(exact(X, labels, average), abs=1e-9 if average == "best_cluster" else 0.02)


def test_a_seed_means_the_same_everywhere(backend):
    X, labels = overlapping()
    options = {"sample_size": 100, "noise_label": 1, "random_state": 0}
    expected = pytest.approx(xclust.estimate_silhouette(X, labels, **options).value)
    assert xclust.silhouette_score(backend.array(X), backend.array(labels), **options) == expected
    assert xclust.silhouette_score(xclust.stream(np.split(X, [5, 400])), labels, **options) == expected


@pytest.mark.parametrize("options", [{"confidence": 1}, {"confidence": 95}, {"sample_size": 0}, {"average": "median"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        xclust.estimate_silhouette([[0], [1], [5]], [0, 0, 1], **options)


def test_the_error_is_a_small_part_of_a_plain_samples():
    X, labels = datasets.make("uniform", 1000, 24, 8, "float64")
    values = reference.silhouettes(X, labels)
    found = [xclust.estimate_silhouette(X, labels, sample_size=100, random_state=seed).value for seed in range(20)]
    assert np.sqrt(np.mean((found - values.mean()) ** 2)) < values.std() / np.sqrt(100) / 10


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_a_linear_score_is_not_sampled(metric):
    X, labels = overlapping()
    found = xclust.estimate_silhouette(X, labels, metric=metric, sample_size=10)
    assert found.low == found.value == found.high == pytest.approx(exact(X, labels, "samples", metric))


@every_average
def test_tiny_clusters_do_not_make_the_sample_large(backend, average, monkeypatch):
    rng, labels, scored = np.random.default_rng(0), np.arange(600) // 3, []
    X = rng.normal(size=(200, 5))[labels] + 0.3 * rng.normal(size=(600, 5))
    score = _estimate.silhouettes
    monkeypatch.setattr(_estimate, "silhouettes", lambda *args: scored.append(args[2].only().shape[0]) or score(*args))
    found = xclust.estimate_silhouette(backend.array(X), labels, average=average, sample_size=60, random_state=0)
    assert found.low <= exact(X, labels, average) <= found.high < found.low + 0.3
    assert sum(scored) < 80


@pytest.mark.parametrize("between", ["furthest", "mean_other"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_other_kinds_of_b(backend, between, metric):
    X, labels = overlapping()
    options = {"between": between, "metric": metric}
    found = xclust.estimate_silhouette(backend.array(X), labels, sample_size=100, random_state=0, **options)
    assert found.low <= xclust.silhouette_score(X, labels, **options) <= found.high < found.low + 0.03
