"""How each library does a job.

A contestant prepares, untimed, and returns the call to time. The call takes a seed and returns centres and an iteration
count for a fit, labels and centres for `predict`, and a function that computes the inertia for one of ERRORS.
Otherwise it returns a number or an array, or None if there is nothing to compare.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from .data import group_centers
from .inputs import Inputs, device
from .jobs import (
    ALL_PAIRS,
    FITS,
    MANY,
    N_BATCHES,
    N_NEAREST,
    N_SINGLE_ROWS,
    OWN_EXTERNAL,
    SHARED_EXTERNAL,
    SUBSPACE,
    Job,
)

Call = Callable[[int], Any]
ESTIMATOR_TASKS = (*FITS, "predict", "single rows", "nearest", "transform", "score", "partial_fit")
MINI_BATCH_TASKS = ("minibatch", "partial_fit")
REPORT = ("silhouette", "calinski_harabasz", "davies_bouldin")


def _estimator(cls: Callable, job: Job, given: Inputs) -> Call:
    def fit(**options: Any) -> tuple:
        model = cls(n_clusters=job.k, **options).fit(given.X)
        return model.cluster_centers_, getattr(model, "n_iter_", None)

    def feed(seed: int) -> None:
        model, size = cls(n_clusters=job.k, random_state=seed), max(job.k, 64)
        for start in range(0, min(N_BATCHES * size, job.data.n - size + 1), size):
            model.partial_fit(given.X[start : start + size])

    if job.task == "partial_fit":
        return feed
    if job.task == "lloyd":
        return lambda seed: fit(init=given.start, max_iter=job.iterations, tol=0)
    if job.task in FITS:
        return lambda seed: fit(random_state=seed)
    # Fitted to the centres themselves, a model keeps them.
    model = cls(n_clusters=job.k, init=given.centers, max_iter=1).fit(given.centers)
    if job.task == "predict":
        return lambda seed: (model.predict(given.X), model.cluster_centers_)
    if job.task == "single rows":
        return _one_at_a_time(model.predict, given)
    if job.task == "nearest":
        return lambda seed: model.nearest(given.X, min(N_NEAREST, job.k)).distances
    return lambda seed: getattr(model, job.task)(given.X)


def _one_at_a_time(predict: Callable, given: Inputs) -> Call:
    rows = [given.X[row : row + 1] for row in range(N_SINGLE_ROWS)]
    return lambda seed: [int(predict(row)[0]) for row in rows]


def _encode_singly(encode: Callable, rows: list) -> Call:
    def run(seed: int) -> None:
        for row in rows:
            encode(row)

    return run


def _new_process(imports: str, job: Job, given: Inputs) -> Call:
    """Start Python, import, fit and score."""
    folder = tempfile.TemporaryDirectory()
    np.save(f"{folder.name}/X.npy", given.X)
    script = f"""import numpy; {imports}
X = numpy.load("X.npy")
silhouette_score(X, KMeans({job.k}, random_state=0).fit_predict(X))"""

    def run(seed: int) -> None:
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder.name)} if job.task == "first process" else {}
        subprocess.run([sys.executable, "-c", script], cwd=folder.name, env=os.environ | cache, check=True)

    return run


def _index(module: Any, job: Job, given: Inputs) -> Call:
    function = getattr(module, job.task)
    first = given.other_labels if job.task in (*SHARED_EXTERNAL, *OWN_EXTERNAL) else given.X
    weights = {"sample_weight": 1 + np.arange(len(first)) % 3} if job.weighted else {}
    return lambda seed: function(first, given.labels, **job.options, **weights)


def _xclust(job: Job, given: Inputs) -> Call:
    import xclust

    if {"pinned", "pageable"} & set(job.forms):
        given.X = xclust.stream(given.X, device=device())
    X, labels = given.X, given.labels
    match job.task:
        case task if task in ESTIMATOR_TASKS:
            return _estimator(xclust.MiniBatchKMeans if task in MINI_BATCH_TASKS else xclust.KMeans, job, given)
        case "select_k":
            return lambda seed: xclust.select_k(X, job.ks, indices=list(REPORT), random_state=seed).best_k
        case "evaluate":
            return lambda seed: xclust.evaluate(X, labels)["silhouette"]
        case "compare":
            return lambda seed: xclust.compare(X, [labels, given.other_labels])[1]["silhouette"]
        case "estimate_silhouette":
            size = 10_000 if job.data.copies > 1 else min(job.data.n, max(500, 2 * job.k))
            return lambda seed: xclust.estimate_silhouette(X, labels, sample_size=size, random_state=seed).value
        case "all pairs":
            return lambda seed: xclust.evaluate(X, labels, indices=ALL_PAIRS)["gamma"]
        case "representatives":
            return lambda seed: len(xclust.representatives(X, labels))
        case "stability":
            return lambda seed: xclust.stability(X, xclust.KMeans(job.k), random_state=seed).adjusted_rand
        case "balanced":
            return lambda seed: _inertia_of(xclust.BalancedKMeans(job.k, random_state=seed).fit(X))
        case task if task in MANY:
            refine = task == "many clusters"
            return lambda seed: _inertia_of(xclust.KMeans(job.k, refine=refine, random_state=seed).fit(X))
        case "exact pass":
            return lambda seed: xclust.KMeans.from_centers(given.start).predict(X)
        case "codebooks":
            parts = X.reshape(len(X), -1, SUBSPACE).swapaxes(0, 1)
            options = {"init": "random", "n_init": 1, "max_iter": job.iterations, "tol": 0} if job.iterations else {}
            return lambda seed: xclust.BatchedKMeans(job.k, random_state=seed, **options).fit(parts).inertia_.sum
        case "single codes":
            parts = X.reshape(len(X), -1, SUBSPACE).swapaxes(0, 1)
            model = xclust.BatchedKMeans(job.k, init="random", n_init=1, max_iter=1).fit(parts)
            return _encode_singly(model.predict, [parts[:, row : row + 1] for row in range(N_SINGLE_ROWS)])
        case "new process" | "first process":
            return _new_process("from xclust import KMeans, silhouette_score", job, given)
    return _index(xclust, job, given)


def _inertia_of(model: Any) -> Callable[[], float]:
    return lambda: model.inertia_


def _yardstick(**changes: Any) -> Callable[[Job, Inputs], Call]:
    """Another of xclust's own calls on the same data, whose answer is not compared."""

    def prepare(job: Job, given: Inputs) -> Call:
        call = _xclust(replace(job, **changes), given)

        def run(seed: int) -> None:
            call(seed)

        return run

    return prepare


def _constrained(job: Job, given: Inputs) -> Call:
    from k_means_constrained import KMeansConstrained

    sizes = {"size_min": job.data.n // job.k, "size_max": -(-job.data.n // job.k)}
    return lambda seed: _inertia_of(KMeansConstrained(job.k, n_init=1, random_state=seed, **sizes).fit(given.X))


def _whole_table(job: Job, given: Inputs) -> Call:
    from scipy.spatial.distance import cdist

    def measure(seed: int) -> None:
        cdist(given.X, given.X)

    return measure


def _scikit_learn(job: Job, given: Inputs) -> Call:
    from sklearn import cluster, metrics

    def evaluate(labels: np.ndarray) -> list[float]:
        return [getattr(metrics, f"{name}_score")(given.X, labels) for name in REPORT]

    def silhouette_at(k: int, seed: int) -> float:
        return metrics.silhouette_score(given.X, cluster.KMeans(k, random_state=seed).fit_predict(given.X))

    match job.task:
        case task if task in ESTIMATOR_TASKS:
            return _estimator(cluster.MiniBatchKMeans if task in MINI_BATCH_TASKS else cluster.KMeans, job, given)
        case "select_k":
            return lambda seed: max(job.ks, key=lambda k: silhouette_at(k, seed))
        case "evaluate":
            return lambda seed: evaluate(given.labels)[0]
        case "compare":
            return lambda seed: [evaluate(labels) for labels in (given.labels, given.other_labels)][1][0]
        case "new process" | "first process":
            imports = "from sklearn.cluster import KMeans; from sklearn.metrics import silhouette_score"
            return _new_process(imports, job, given)
    return _index(metrics.cluster, job, given)


def _faiss(job: Job, given: Inputs) -> Call:
    # Its wheels bundle an old OpenBLAS that takes a recent processor for a very old one: name the kernel NumPy found.
    if kernels := [pool["architecture"] for pool in threadpool_info() if pool["internal_api"] == "openblas"]:
        os.environ.setdefault("OPENBLAS_CORETYPE", kernels[0])
    import faiss

    as_float32 = partial(np.ascontiguousarray, dtype=np.float32)
    if job.task == "predict":
        centers = as_float32(given.centers)
        return lambda seed: (faiss.knn(as_float32(given.X), centers, 1)[1][:, 0], centers)
    if job.task in ("single rows", "nearest"):
        index = faiss.IndexFlatL2(job.data.d)
        index.add(as_float32(given.centers))
        if job.task == "single rows":
            return _one_at_a_time(lambda row: index.search(row, 1)[1][0], given)
        return lambda seed: np.sqrt(index.search(as_float32(given.X), min(N_NEAREST, job.k))[0])

    def trained_quantizer() -> Any:
        quantizer = faiss.ProductQuantizer(job.data.d, job.data.d // SUBSPACE, job.k.bit_length() - 1)
        quantizer.cp.min_points_per_centroid = 1
        quantizer.train(given.X)  # 25 iterations from a random start
        return quantizer

    if job.task == "single codes":
        return _encode_singly(trained_quantizer().compute_codes, list(given.X[:N_SINGLE_ROWS, None]))

    def train_codebooks(seed: int) -> Callable[[], float]:
        quantizer = trained_quantizer()
        return lambda: np.square(quantizer.decode(quantizer.compute_codes(given.X)) - given.X).sum(dtype=float)

    if job.task == "codebooks":
        return train_codebooks

    def fit(seed: int) -> tuple:
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": job.data.n}
        model = faiss.Kmeans(job.data.d, job.k, niter=job.iterations, **every_row)
        model.train(as_float32(given.X), init_centroids=as_float32(given.start))
        return model.centroids, len(model.obj)

    def fit_and_label(seed: int) -> Callable[[], float]:
        squares, _ = faiss.knn(as_float32(given.X), fit(seed)[0], 1)
        return lambda: squares.sum(dtype=float)

    return fit_and_label if job.task in MANY else fit


def _superkmeans(job: Job, given: Inputs) -> Call:
    from superkmeans import SuperKMeans

    def fit(seed: int) -> tuple:  # It takes no start, and draws its own from the rows.
        every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": job.data.n, "hierarchical": False}
        model = SuperKMeans(job.k, job.data.d, iters=job.iterations, early_termination=False, **every_row)
        return model.train(given.X), len(model.iteration_stats)

    return fit


def _superkmeans_hierarchy(job: Job, given: Inputs) -> Call:
    from superkmeans import SuperKMeans

    def fit(seed: int) -> Callable[[], float]:
        every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": job.data.n}
        model = SuperKMeans(job.k, job.data.d, hierarchical=True, seed=seed, **every_row)
        centers = model.train(given.X)
        labels = model.assign_training_points(given.X, centers)
        return lambda: np.square(given.X - centers[labels]).sum(dtype=float)

    return fit


def _bkmeans(job: Job, given: Inputs) -> Call:
    from bkmeans import BKMeans

    def fit(seed: int) -> tuple:
        model = BKMeans(n_clusters=job.k, random_state=seed)
        model.fit(given.X)
        return model.cluster_centers_, None

    return fit


def _true_centers(job: Job, given: Inputs) -> Call:
    """Lloyd from the centres that generated the data, as a yardstick for the best error."""
    from sklearn.cluster import KMeans

    centers = KMeans(job.k, init=group_centers(job.k, job.data.d)).fit(given.X).cluster_centers_
    return lambda seed: (centers, None)


def _brute_force_dunn(job: Job, given: Inputs) -> Call:
    from sklearn.metrics import pairwise_distances_chunked

    def extremes(distances: np.ndarray, start: int) -> tuple:
        same = given.labels[start : start + len(distances), None] == given.labels
        return np.where(same, np.inf, distances).min(axis=1), np.where(same, distances, 0).max(axis=1)

    def dunn(seed: int) -> float:
        chunks = list(pairwise_distances_chunked(given.X, reduce_func=extremes, working_memory=256))
        return min(between.min() for between, _ in chunks) / max(within.max() for _, within in chunks)

    return dunn


def _flashlib(job: Job, given: Inputs) -> Call:
    from flashlib.primitives.kmeans import euclid_assign_triton, flash_kmeans

    if job.task == "predict":
        return lambda seed: (euclid_assign_triton(given.X[None], given.centers[None])[0], given.centers)
    # It overwrites its start, and with tol=0 runs every iteration without a convergence check.
    fit = partial(flash_kmeans, given.X, job.k, max_iters=job.iterations or 100, tol=0.0)
    return lambda seed: fit(init_centroids=given.start.clone())[1:]


def _torchmetrics(job: Job, given: Inputs) -> Call:
    from torchmetrics.functional import clustering

    return _index(clustering, job, given)


def _cuml(job: Job, given: Inputs) -> Call:
    from cuml.cluster import KMeans
    from cuml.metrics import cluster

    return _estimator(partial(KMeans, n_init=1), job, given) if job.task in FITS else _index(cluster, job, given)


def _cdist_silhouette(job: Job, given: Inputs) -> Call:
    import torch

    def distances(X: Any, begin: int, end: int) -> Any:
        block = torch.cdist(X[begin:end], X)
        block.diagonal(begin).zero_()  # The product formula leaves a row at some distance from itself.
        return block

    def silhouette(seed: int) -> Any:
        X, own = given.X.to(torch.promote_types(given.X.dtype, torch.float32)), given.labels[:, None]
        members = X.new_zeros(len(X), job.k).scatter_(1, own, 1.0)
        chunk = max(1, 2 ** (30 if X.is_cuda else 26) // len(X))
        sums = torch.cat([distances(X, begin, begin + chunk) @ members for begin in range(0, len(X), chunk)])
        sizes = members.sum(0)
        a = sums.gather(1, own) / (sizes[own] - 1)
        b = torch.where(sizes > 0, sums / sizes, torch.inf).scatter(1, own, torch.inf).amin(1, keepdim=True)
        return torch.where(sizes[own] > 1, (b - a) / torch.maximum(a, b), 0).nan_to_num().double().mean()

    return silhouette


def _copy(job: Job, given: Inputs) -> Call:
    """The host-to-device bandwidth: one plain copy of the rows."""
    target = given.X.new_empty(given.X.shape, device=device())
    return lambda seed: target.copy_(given.X, non_blocking=True)


# Each name, with the module that it needs.
CONTESTANTS: dict[str, tuple[str, Callable[[Job, Inputs], Call]]] = {
    "xclust": ("numpy", _xclust),
    "scikit-learn": ("sklearn", _scikit_learn),
    "FAISS": ("faiss", _faiss),
    "SuperKMeans": ("superkmeans", _superkmeans),
    "SuperKMeans hierarchy": ("superkmeans", _superkmeans_hierarchy),
    "bkmeans": ("bkmeans", _bkmeans),
    "true centres": ("sklearn", _true_centers),
    "brute force": ("sklearn", _brute_force_dunn),
    "SciPy cdist": ("scipy", _whole_table),
    "k-means-constrained": ("k_means_constrained", _constrained),
    "no weights": ("numpy", _yardstick(weighted=False)),
    "exact pass": ("numpy", _yardstick(task="exact pass")),
    "default KMeans": ("numpy", _yardstick(task="fit")),
    "silhouette": ("numpy", _yardstick(task="silhouette_score")),
    "flashlib": ("flashlib", _flashlib),
    "torchmetrics": ("torchmetrics", _torchmetrics),
    "cuML": ("cuml", _cuml),
    "torch.cdist": ("torch", _cdist_silhouette),
    "copy": ("torch", _copy),
}
