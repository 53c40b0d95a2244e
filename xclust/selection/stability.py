"""Which clusters come back when the rows are resampled."""

import math
import statistics
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array, in_memory, is_array, to_host
from xclust._data.arguments import check_count, check_random_state
from xclust._data.labels import RawLabels, position_of, read_labels
from xclust._data.ranks.calls import refuse_sharded
from xclust._data.sources import Stream
from xclust._data.sources.chunks import is_chunked
from xclust._data.subsets import as_square, rows_at
from xclust._data.validation import as_numbers
from xclust._runtime.display import Record, Tabular
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.progress import progress_bar, steps
from xclust.evaluation._pipelines import last_step, takes_distances, takes_weights
from xclust.indices.external._contingency import Contingency
from xclust.indices.external.pair_counting import adjusted_rand
from xclust.kmeans.estimator import KMeans
from xclust.kmeans.minibatch import MiniBatchKMeans
from xclust.selection._estimators import fit_labels, fit_transformers, seeded_copy

_STABLE = 0.75  # the mean overlap from which Hennig calls a cluster stable
_MOST_COPIES = 2**20  # of one row in the bootstrap, so that their total fits 64 bits


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Tabular):
    """The outcome of `stability`.

    Attributes
    ----------
    labels : array of shape (n_samples,)
        From the fit on all rows. A pickle holds them as a NumPy array.
    clusters : dict
        For each label but noise, the mean over the resamples of its best Jaccard overlap with a refitted cluster,
        from 0 to 1. It is NaN if no resample drew any of the cluster's rows.
    sizes : dict
        For each of those labels, its number of rows, or their weight.
    adjusted_rand : float
        The mean agreement of the refits with `labels`, over the rows of all its clusters.
    """

    labels: Array
    clusters: dict[Any, float]
    sizes: dict[Any, float]
    adjusted_rand: float

    def _records(self) -> list[Record]:
        return [{"label": label, "size": self.sizes[label], "jaccard": value} for label, value in self.clusters.items()]

    def _notes(self) -> list[str]:
        if not self.clusters:
            return ["The fit found no cluster: every row is noise."]
        n_stable = sum(value >= _STABLE for value in self.clusters.values())
        return [
            f"{n_stable} of {len(self.clusters)} clusters are stable, with an overlap of at least {_STABLE}.",
            f"The refits' mean adjusted Rand index is {self.adjusted_rand:.3f}.",
        ]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"labels": to_host(in_memory(self.labels)) if is_array(self.labels) else self.labels}


def stability(
    X: Any,
    estimator: Any,
    *,
    n_resamples: int = 20,
    noise_label: Any = -1,
    sample_weight: Any = None,
    random_state: Any = None,
) -> Stability:
    """Refit on bootstrap resamples, and measure how well each cluster of the fit on all rows comes back.

    A real group returns every time, while a cut through a cloud falls elsewhere (Hennig 2007). Each resample draws
    n_samples rows with replacement, and clusters are compared on the rows that it drew.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    estimator
        Anything with `fit_predict`. It is copied, and is itself left as it is. `KMeans` and `MiniBatchKMeans` get each
        resample as weights, so no row is copied and X may be a stream or a Dask array. Others get a copy of each
        drawn row once, with its count as a weight if they take weights. Only the last step of a Pipeline is refitted.
    n_resamples : int
    noise_label : optional
        The label that means "in no cluster". Noise is not scored, and a cluster that turns into noise is lost.
    sample_weight : array of shape (n_samples,), optional
        How many times each row counts, in the fits, the draws and the overlaps. The estimator must take weights.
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
    refuse_sharded("stability", X)
    n_resamples = check_count("n_resamples", n_resamples)
    rng = check_random_state(random_state)
    seeds = rng.integers(2**32, size=n_resamples + 1).tolist()
    model = seeded_copy(estimator, seeds[0])
    template = last_step(estimator)
    X = fit_transformers(model, as_square(X) if takes_distances(template) else X, sample_weight)
    fits_in_place = type(template) in (KMeans, MiniBatchKMeans)
    if not fits_in_place and (isinstance(X, Stream) or is_chunked(X)):
        raise TypeError(
            f"X is a stream or a Dask collection, whose rows cannot be copied for {type(template).__name__}. "
            "Use xclust's KMeans or MiniBatchKMeans, or pass a sample that fits in memory."
        )

    with progress_bar("stability"):
        begin = steps(n_resamples + 1)
        begin(0)
        labels = fit_labels(last_step(model), X, sample_weight)
        first = read_labels(labels, "labels", noise_label)
        whole = Contingency.of(first, first, sample_weight)
        is_cluster = _are_clusters(whole.class_values, noise_label)
        sizes = dict(zip(whole.class_values[is_cluster].tolist(), whole.class_sizes[is_cluster].tolist(), strict=True))
        bootstrap = _Bootstrap(sample_weight, first.vector.shape[0])
        overlaps = []
        agreements = []
        for number in range(1, n_resamples + 1 if sizes else 0):
            begin(number)
            clusterer = seeded_copy(template, seeds[number])
            draws = bootstrap.draw(len(whole.class_values), rng)
            if fits_in_place:
                refit = clusterer.fit_predict(X, sample_weight=draws * bootstrap.copy_weights)
            else:
                refit = _fit_drawn_rows(clusterer, X, draws * bootstrap.copy_weights, noise_label)
            refit = read_labels(refit, "labels", noise_label)
            distinct = np.minimum(draws, bootstrap.copies)
            table = Contingency.of(first, refit, distinct * bootstrap.copy_weights)
            overlaps.append(_best_overlaps(table, noise_label))
            with suppress(UndefinedIndexError):  # only noise was drawn
                agreements.append(adjusted_rand(Contingency.of(first, refit, distinct, noise_label)))

    clusters = {label: _mean([of[label] for of in overlaps if label in of]) for label in sizes}
    return Stability(labels, clusters, sizes, _mean(agreements))


class _Bootstrap:
    """Draws with replacement. A row of weight w takes part as ceil(w) copies, which share that weight."""

    def __init__(self, sample_weight: Any, n_rows: int) -> None:
        given = as_numbers(1 if sample_weight is None else sample_weight, "sample_weight", ndim=1)
        weights = np.broadcast_to(to_host(in_memory(given)).reshape(-1).astype(float), n_rows)
        self.copies = np.minimum(np.ceil(weights), _MOST_COPIES).astype(np.int64)
        self.copy_weights = weights / np.maximum(self.copies, 1)

    def draw(self, least: int, rng: np.random.Generator) -> np.ndarray:
        """How often each row is drawn. Very few rows are drawn further, until `least` can each hold a cluster."""
        present = np.flatnonzero(self.copies)
        total = self.copies.sum()
        draws = np.zeros_like(self.copies)
        draws[present] = rng.multinomial(total, self.copies[present] / total)
        if (missing := least - np.count_nonzero(draws)) > 0:
            draws[rng.choice(present[draws[present] == 0], missing, replace=False)] = 1
        return draws


def _mean(values: list[float]) -> float:
    return statistics.fmean(values) if values else math.nan


def _are_clusters(labels: np.ndarray, noise_label: Any) -> np.ndarray:
    return np.arange(len(labels)) != position_of(noise_label, labels, "noise_label")


def _best_overlaps(table: Contingency, noise_label: Any) -> dict[Any, float]:
    """For each class, its largest Jaccard index with a cluster: the rows in both over the rows in either."""
    classes, clusters = table.positions
    jaccard = table.counts / (table.class_sizes[classes] + table.cluster_sizes[clusters] - table.counts)
    best = np.zeros(table.shape[0])
    np.maximum.at(best, classes, jaccard * _are_clusters(table.cluster_values, noise_label)[clusters])
    return dict(zip(table.class_values.tolist(), best.tolist(), strict=True))


def _fit_drawn_rows(clusterer: Any, X: Any, weights: np.ndarray, noise_label: Any) -> RawLabels:
    """A label for every row, from a fit to a copy of those that have weight. The others get any.

    Each row is given once, since a density method takes the copies of one row for a dense spot.
    """
    index = np.flatnonzero(weights)
    own_weights = None
    if hasattr(clusterer, "size_min"):  # such limits count rows, so there must be as many as in the first fit
        index = np.repeat(index, np.ceil(weights[index]).astype(int))
    elif takes_weights(clusterer):
        own_weights = weights[index]
    rows = rows_at(X, index, is_distances=takes_distances(clusterer))
    if rows is None:
        raise TypeError(f"X is a {type(X).__name__}, whose rows cannot be drawn. Pass an array, a list or a DataFrame.")
    found = read_labels(fit_labels(clusterer, rows, own_weights), "labels", noise_label)
    drawn = to_host(found.vector)
    vector = np.full(len(weights), drawn[0])
    vector[index] = drawn
    return found._replace(vector=vector)
