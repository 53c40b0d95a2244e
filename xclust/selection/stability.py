"""Which clusters come back when the rows are resampled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array, Place, in_memory, is_array, is_sparse, to_host
from xclust._arrays.ops import take
from xclust._data.arguments import check_count, check_random_state
from xclust._data.labels import read_labels
from xclust._data.sources import Stream
from xclust._data.sources.chunks import is_chunked
from xclust._runtime.display import Record, Tabular
from xclust._runtime.progress import progress_bar, steps
from xclust.evaluation._pipelines import last_step
from xclust.indices.external._contingency import Contingency
from xclust.indices.external.pair_counting import adjusted_rand
from xclust.kmeans.estimator import KMeans
from xclust.kmeans.minibatch import MiniBatchKMeans
from xclust.selection._estimators import fit_transformers, seeded_copy

_STABLE = 0.75  # the mean overlap from which Hennig calls a cluster stable


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Tabular):
    """The outcome of `stability`.

    Attributes
    ----------
    labels : array of shape (n_samples,)
        From the fit on all rows. A pickle holds them as a NumPy array.
    clusters : dict
        For each label, the mean over the resamples of its best Jaccard overlap with a refitted cluster, from 0 to 1.
        It is NaN if no resample drew any of the cluster's rows.
    sizes : dict
        For each label, its number of rows.
    adjusted_rand : float
        The mean agreement of the refits with `labels`, over all clusters together.
    """

    labels: Array
    clusters: dict[Any, float]
    sizes: dict[Any, int]
    adjusted_rand: float

    def _records(self) -> list[Record]:
        return [{"label": label, "size": self.sizes[label], "jaccard": value} for label, value in self.clusters.items()]

    def _notes(self) -> list[str]:
        n_stable = sum(value >= _STABLE for value in self.clusters.values())
        return [
            f"{n_stable} of {len(self.clusters)} clusters are stable, with an overlap of at least {_STABLE}.",
            f"The refits' mean adjusted Rand index is {self.adjusted_rand:.3f}.",
        ]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"labels": to_host(in_memory(self.labels)) if is_array(self.labels) else self.labels}


def stability(X: Any, estimator: Any, *, n_resamples: int = 20, random_state: Any = None) -> Stability:
    """Refit on bootstrap resamples, and measure how well each cluster of the fit on all rows comes back.

    A real group returns every time, while a cut through a cloud falls elsewhere (Hennig 2007). Each resample draws
    n_samples rows with replacement, and clusters are compared on the rows that it drew.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    estimator
        Anything with `fit_predict`. It is copied, and is itself left as it is. `KMeans` and `MiniBatchKMeans` get each
        resample as weights, so no row is copied and X may be a stream or a Dask array. Others get a copy of the rows.
        Only the last step of a Pipeline is refitted.
    n_resamples : int
    random_state : None, int or NumPy generator
        Also gives each fit its own seed, if the estimator's `random_state` is None.

    Returns
    -------
    Stability

    Examples
    --------
    >>> import numpy as np, xclust
    >>> X = np.random.default_rng(0).normal(size=(400, 8)) + np.repeat([[0], [9]], [300, 100], axis=0)
    >>> result = xclust.stability(X, xclust.KMeans(4), random_state=0)
    >>> [result.sizes[label] for label, overlap in result.clusters.items() if overlap > 0.9]
    [100]
    """
    n_resamples = check_count("n_resamples", n_resamples)
    rng = check_random_state(random_state)
    seeds = rng.integers(2**32, size=n_resamples + 1).tolist()
    model = seeded_copy(estimator, seeds[0])
    template = last_step(estimator)
    X = fit_transformers(model, X)
    by_weights = type(template) in (KMeans, MiniBatchKMeans)
    if not by_weights and (isinstance(X, Stream) or is_chunked(X)):
        raise TypeError(
            f"X is a stream or a Dask collection, whose rows cannot be copied for {type(template).__name__}. "
            "Use xclust's KMeans or MiniBatchKMeans, or pass a sample that fits in memory."
        )

    with progress_bar("stability"):
        begin = steps(n_resamples + 1)
        begin(0)
        labels = last_step(model).fit_predict(X)
        whole = Contingency.of(labels, labels)
        overlaps = []
        agreements = []
        for number in range(1, n_resamples + 1):
            begin(number)
            clusterer = seeded_copy(template, seeds[number])
            counts = _bootstrap(int(whole.n), len(whole.class_values), rng)
            refit = clusterer.fit_predict(X, sample_weight=counts) if by_weights else _fit_copy(clusterer, X, counts)
            table = Contingency.of(labels, refit, sample_weight=np.minimum(counts, 1))
            overlaps.append(dict(zip(table.class_values.tolist(), _best_overlaps(table), strict=True)))
            agreements.append(adjusted_rand(table))

    sizes = dict(zip(whole.class_values.tolist(), whole.class_sizes.tolist(), strict=True))
    clusters = {label: float(np.mean([of[label] for of in overlaps if label in of] or np.nan)) for label in sizes}
    return Stability(labels, clusters, sizes, float(np.mean(agreements)))


def _best_overlaps(table: Contingency) -> np.ndarray:
    """For each class, its largest Jaccard index with a cluster: the rows in both over the rows in either."""
    classes, clusters = table.positions
    jaccard = table.counts / (table.class_sizes[classes] + table.cluster_sizes[clusters] - table.counts)
    best = np.zeros(table.shape[0])
    np.maximum.at(best, classes, jaccard)
    return best


def _bootstrap(n_rows: int, least: int, rng: np.random.Generator) -> np.ndarray:
    """How often each row is drawn. Very few rows are drawn further, until `least` of them can each hold a cluster."""
    counts = np.bincount(rng.integers(n_rows, size=n_rows), minlength=n_rows)
    if (missing := least - np.count_nonzero(counts)) > 0:
        counts[rng.choice(np.flatnonzero(counts == 0), missing, replace=False)] = 1
    return counts


def _fit_copy(clusterer: Any, X: Any, counts: np.ndarray) -> np.ndarray:
    """A label for every row, from a fit to the rows repeated `counts` times. Those not drawn get any."""
    index = np.repeat(np.arange(len(counts)), counts)
    rows = _rows_at(X, index)
    if any(str(getattr(clusterer, name, "")).startswith("precomputed") for name in ("metric", "affinity")):
        rows = _rows_at((rows if hasattr(rows, "T") else np.asarray(rows)).T, index).T
    found = to_host(read_labels(clusterer.fit_predict(rows), "labels").vector)
    labels = np.full(len(counts), found[0])
    labels[index] = found
    return labels


def _rows_at(X: Any, index: np.ndarray) -> Any:
    """A copy of some rows, in the container that the estimator was given."""
    if is_sparse(X):
        return X.tocsr()[index]
    if is_array(X):
        return take(X, Place.of(X).adopt(index))
    if isinstance(X, list | tuple):
        return [X[row] for row in index]
    return X.take(index) if hasattr(X, "take") else X[index]  # pandas and Arrow, or polars
