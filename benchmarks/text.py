"""Wide sparse rows, on the TF-IDF of real text with known classes: ``python -m benchmarks.text``.

Fits are timed over several seeds, and judged by the worst: its inertia, its agreement with the classes, and the share
of the rows in its largest cluster. sparsekmeans is timed too if it is installed.
"""

import argparse
import contextlib
import io
import os
import re
import statistics
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn import cluster, metrics

import xclust

from .data import texts

N_ROWS = 60_000
SILHOUETTE_ROWS = 20_000
ITERATIONS = 15
QUIET = 0.25  # seconds for the idle threads of the last contestant to stop spinning


def timed(call):
    time.sleep(QUIET)
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def fits(kind, X, classes, seeds, **options):
    runs = [timed(partial(kind(random_state=seed, **options).fit, X)) for seed in seeds]
    models = [model for _, model in runs]
    inertias = [model.inertia_ for model in models]
    agreement = min(xclust.normalized_mutual_info_score(classes, model.labels_) for model in models)
    largest = max(np.bincount(model.labels_).max() for model in models) / len(classes)
    quality = f"inertia {min(inertias):.0f} to {max(inertias):.0f}, NMI {agreement:.3f}, largest {largest:.0%}"
    return statistics.median(seconds for seconds, _ in runs), quality


def sparsekmeans_iterations(X, start):
    import graphblas
    from sparsekmeans import LloydKmeans

    model = LloydKmeans(n_clusters=start.shape[0], n_threads=os.cpu_count(), max_iter=ITERATIONS, tol=0)
    model._initialize_centroids = lambda _: graphblas.io.from_scipy_sparse(start)  # it takes no start otherwise
    with contextlib.redirect_stdout(io.StringIO()):
        seconds, labels = timed(partial(model.fit, X))
    return seconds, f"inertia {xclust.wcss_score(X, labels):.0f}"


def score(module, X, classes, metric):
    seconds, value = timed(partial(module.silhouette_score, X, classes, metric=metric))
    return seconds, f"{value:.9f}"


def jobs(X, classes, n_seeds):
    """The name of each job, xclust's call, and for each peer its call and the least ratio aimed for."""
    for name, k, seeds, target in (
        ("KMeans", 20, n_seeds, 2),
        ("KMeans", 200, 1, 3),
        ("MiniBatchKMeans", 20, n_seeds, None),
    ):
        ours, theirs = (
            partial(fits, getattr(module, name), X, classes, range(seeds), n_clusters=k) for module in (xclust, cluster)
        )
        yield f"{name} k={k}", ours, {"scikit-learn": (theirs, target)}

    given = {"n_clusters": 200, "init": X[:200].toarray(), "max_iter": ITERATIONS, "tol": 0}
    ours, theirs = (partial(fits, module.KMeans, X, classes, [0], **given) for module in (xclust, cluster))
    peers = {"scikit-learn": (theirs, 5)}
    if find_spec("sparsekmeans"):
        peers["sparsekmeans"] = partial(sparsekmeans_iterations, X, X[:200]), 1
    yield f"{ITERATIONS} iterations k=200", ours, peers

    some = X[:SILHOUETTE_ROWS], classes[:SILHOUETTE_ROWS]
    for metric, target in ("cosine", 100), ("euclidean", 2):
        ours, theirs = (partial(score, module, *some, metric) for module in (xclust, metrics))
        yield f"{metric} silhouette", ours, {"scikit-learn": (theirs, target)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--only", default="", help="a regular expression for the names of the jobs")
    args = parser.parse_args()
    X, classes = texts(N_ROWS)
    for metric in "euclidean", "cosine":  # loads the kernels
        xclust.silhouette_score(X[:2000], xclust.KMeans(20).fit_predict(X[:2000]), metric=metric)
    print(f"{X.shape[0]:,} rows of {X.shape[1]:,} columns, with {X.nnz / X.shape[0]:.0f} entries each")
    for name, ours, peers in jobs(X, classes, args.seeds):
        if re.search(args.only, name):
            seconds, answer = ours()
            print(f"{name}: {seconds:.3f} s; {answer}", flush=True)
            for peer, (call, target) in peers.items():
                theirs, answer = call()
                aim = f" (target {target})" if target else ""
                print(f"    {peer}: {theirs:.3f} s, ratio {theirs / seconds:.1f}{aim}; {answer}", flush=True)


if __name__ == "__main__":
    main()
