"""Times of the indices that the main harness has no shape for: `python -m benchmarks.scores [part ...]`.

tails     gamma on uneven rows, which should take at most 5 times as long as on Gaussian ones
clusters  the indices with tens of thousands of clusters, whose time should grow no faster than n k
cells     the manual's single-cell scores, which should be 10 times as fast as scib-metrics, if that is installed
"""

import sys
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import xclust

from .data import embeddings


def seconds(call: Callable[[], Any], repeat: int = 2) -> float:
    """The best of some runs, of which the first also loads the kernels."""
    return min(timeit.repeat(call, number=1, repeat=repeat))


def nearest_of(X: np.ndarray, k: int) -> np.ndarray:
    return xclust.KMeans.from_centers(X[:: len(X) // k][:k]).predict(X)


def tails() -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24_000, 5))
    kinds = {
        "Gaussian": X,
        "log-normal": np.exp(2 * X),
        "Cauchy": rng.standard_cauchy(X.shape),
        "rare outliers": X * np.where(rng.random((len(X), 1)) < 0.003, 300, 1),
        "binary": (X > 0).astype(float),
        "long-tailed counts": np.floor(np.exp(1 + 2 * X)),
        "zero-inflated": np.exp(2 * X) * (rng.random(X.shape) < 0.3),
    }
    times = {name: seconds(partial(xclust.gamma_score, rows, nearest_of(rows, 60))) for name, rows in kinds.items()}
    for name, time in times.items():
        print(f"gamma, {name}: {time:.2f} s, {time / times['Gaussian']:.1f} times the Gaussian rows'")


def clusters() -> None:
    calls = {
        "Davies-Bouldin": xclust.davies_bouldin_score,
        "cosine silhouette": partial(xclust.silhouette_score, metric="cosine"),
        "Euclidean silhouette": xclust.silhouette_score,
        "Dunn": xclust.dunn_score,
        "representatives": xclust.representatives,
    }
    for n, k in (30_000, 10_000), (60_000, 20_000):
        X = np.array(embeddings(60_000)[:n])
        labels = nearest_of(X, k)
        for name, call in calls.items():
            call(X[:3000], labels[:3000])
            time = seconds(partial(call, X, labels), repeat=1)
            print(f"{name}, {n} rows, k={k}: {time:.2f} s, {1e9 * time / (n * k):.1f} ns for each row and cluster")


def cells() -> None:
    rng = np.random.default_rng(0)
    shares = np.geomspace(1, 30, 20)
    types = rng.choice(20, 100_000, p=shares / shares.sum())
    batches = rng.integers(6, size=len(types))
    means = 1.2 * rng.normal(size=(20, 50))[types] + 0.3 * rng.normal(size=(6, 50))[batches]
    X = (means + rng.normal(size=means.shape)).astype("float32")

    def batch_score(**options: str) -> float:
        parts = (xclust.silhouette_samples(X[types == t], batches[types == t], **options) for t in range(20))
        return float(np.mean([1 - abs(part).mean() for part in parts]))

    calls = {
        "silhouette_label": (lambda: (xclust.silhouette_score(X, types) + 1) / 2, (X, types)),
        "silhouette_batch": (batch_score, (X, types, batches)),
        "bras": (partial(batch_score, metric="cosine", between="mean_other"), (X, types, batches)),
    }
    for name, (call, arguments) in calls.items():
        value = call()
        time = seconds(call)
        print(f"{name}: {value:.6f} in {time:.2f} s")
        if find_spec("scib_metrics"):
            import scib_metrics

            start = timeit.default_timer()
            theirs = getattr(scib_metrics, name)(*arguments)
            print(f"  scib-metrics: {theirs:.6f} in {(timeit.default_timer() - start) / time:.0f} times as long")


if __name__ == "__main__":
    parts = {"tails": tails, "clusters": clusters, "cells": cells}
    for part in sys.argv[1:] or parts:
        parts[part]()
