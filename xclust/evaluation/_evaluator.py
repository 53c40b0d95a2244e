"""Reports on any number of labelings of the same rows, which share what they can."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from xclust._arrays.libraries import to_host
from xclust._data.labels import Labels, RawLabels, encode_labels, position_of, read_labels
from xclust._data.layout import Layout
from xclust._data.metrics import row_metric
from xclust._data.reading import read_rows
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.sources import Source, layout_of
from xclust._engines.choice import Job
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.lazy import lazy
from xclust._runtime.progress import steps
from xclust.evaluation._requests import Request
from xclust.evaluation.custom import Index, call_index
from xclust.indices._shared.clustering import Clustering, open_labelled
from xclust.indices._shared.counts import are_whole, counted_rows, weights_beside
from xclust.indices._shared.matrix import check_matrix
from xclust.indices.external._contingency import Contingency
from xclust.indices.registry import Entry
from xclust.indices.silhouette.summary import known_cluster_silhouettes
from xclust.results import Cluster, Clusters, Report

_SURELY_STRAY = 10  # rows: fewer are no cluster, unless the table is so small that they are a tenth of the largest
_SURELY_REAL = 20  # and so many are one. In between, it takes a hundredth of the largest cluster.


@dataclass(eq=False)
class Evaluator:
    """X is validated once for each way in which the metrics read it, and again if a labeling leaves out rows.

    X is None if all the indices are external.
    """

    X: Any
    requests: dict[str, Request]
    metric: str
    truth: RawLabels | None = None
    noise_label: Any = None
    sample_weight: Any = None
    _opened: dict[str, Rows] = field(default_factory=dict, init=False)

    @lazy
    def source(self) -> Source:
        needs_dense_rows = any(
            metric == "correlation" or (isinstance(entry, Entry) and entry.needs_dense_rows)
            for entry, metric, _ in self.requests.values()
        )
        return open_labelled(
            self.X, self.metric, self.noise_label, self.sample_weight, Job(needs_dense_rows=needs_dense_rows)
        )

    @lazy
    def layout(self) -> Layout:
        if self.X is not None:
            return self.source.layout
        assert self.truth is not None
        return layout_of(self.truth.vector)

    @lazy
    def classes(self) -> Labels:
        assert self.truth is not None
        return encode_labels(self.truth, self.layout, "labels_true")

    @lazy
    def has_whole_weights(self) -> bool:
        return are_whole(self.sample_weight)

    def rows(self, metric: str, kept: Shards | None = None) -> Rows:
        """The validated rows without weights, or those at the positions `kept`.

        Compute on them within `rows.layout.place.active()`.
        """
        metric = row_metric(metric)
        if kept is None and metric in self._opened:
            return self._opened[metric]
        with self.source.layout.place.active():
            rows = read_rows(self.source, metric, Job(has_pairs=True), kept=kept)
        if kept is None:
            self._opened[metric] = rows
        return rows

    def read(self, labels: Any, name: str = "labels") -> RawLabels:
        given = labels if isinstance(labels, RawLabels) else self.layout.beside(labels)
        raw = read_labels(given, name, self.noise_label)
        if (length := raw.vector.shape[0]) != (n_rows := self.layout.n_rows):
            other = f"labels_true has {n_rows}" if self.X is None else f"X has {n_rows} rows"
            raise ValueError(f"{name} has {length} values but {other}; they must match.")
        return raw

    def labeling(self, labels: Any) -> "Labeling":
        with self.layout.place.active():
            return Labeling(self, self.read(labels))


class Labeling:
    """One labeling in each of the shapes that indices take, made when the first one asks for it."""

    def __init__(self, evaluator: Evaluator, given: RawLabels) -> None:
        self.evaluator = evaluator
        self.given = given
        self.layout = evaluator.layout
        self.labels = encode_labels(given, self.layout)
        self.noise = self.labels.code_of(evaluator.noise_label, "noise_label")
        self.weights = weights_beside(self.labels, self.layout, evaluator.sample_weight)

    def digest(self) -> tuple[bytes, ...]:
        """Equal for labelings that leave out the same rows, and small enough to keep for each."""
        with self.layout.place.active():
            kept = counted_rows(self.labels, self.noise, self.weights)
            return tuple(kept.collect(lambda part: hashlib.sha256(to_host(part).tobytes()).digest())) if kept else ()

    @lazy
    def clustering(self) -> Clustering:
        read = partial(self.evaluator.rows, self.evaluator.metric)
        return Clustering.of_encoded(self.layout, read, self.labels, self.noise, self.weights)

    @lazy
    def views(self) -> dict[str, Clustering]:
        """The clustering for each way in which the indices read the rows."""
        views = {self.clustering.rows.metric: self.clustering}
        for request in self.evaluator.requests.values():
            if (metric := row_metric(request.metric)) not in views:
                views[metric] = self.clustering.with_rows(self.evaluator.rows(metric, self.clustering.kept))
        return views

    @lazy
    def table(self) -> Contingency:
        """Predicted noise is one more cluster here, so that every labeling is compared on the same rows."""
        shared = self.evaluator
        return Contingency.count(
            shared.classes, self.labels, self.layout.home, self.weights, shared.has_whole_weights, shared.noise_label
        )

    def with_noise(self, metric: str) -> Clustering:
        """The clustering in which the noise is a cluster like the others."""
        if self.noise is None:
            return self.views[row_metric(metric)]
        if metric == "precomputed" and self.clustering.n:  # distances, unlike rows, are not checked when opened
            check_matrix(self.clustering)
        try:
            whole = Clustering(self.evaluator.rows(metric), self.labels, self.layout)
            if metric == "precomputed":
                check_matrix(whole)
        except ValueError as error:  # the other rows were valid, and the other indices need no more
            raise UndefinedIndexError(f"This index judges the noise rows too. {error}") from error
        return whole

    def value(self, request: Request) -> float:
        entry, metric, options = request
        if isinstance(entry, Index):
            shared = self.evaluator
            return call_index(entry, self.clustering, shared.X, self.given, shared.noise_label, shared.sample_weight)
        if entry.is_external:
            return entry.compute(self.table, **options)
        if entry.needs_metric:
            options = options | {"metric": metric}
        if entry.judges_noise:
            return entry.compute(self.with_noise(metric), noise=self.noise, **options)
        return entry.compute(self.views[row_metric(metric)], **options)

    def report(self) -> Report:
        with self.layout.place.active():
            return self._report()

    def _report(self) -> Report:
        requests = self.evaluator.requests
        views = {} if self.evaluator.X is None else self.views  # so that bad rows fail before any index is computed
        values = {}
        causes = {}
        majorities = self._majorities()
        begin = steps(len(requests))
        for number, (name, request) in enumerate(requests.items()):
            begin(number)
            try:
                values[name] = self.value(request)
            except UndefinedIndexError as error:
                values[name] = math.nan
                causes[name] = str(error)
        directions = {name: request.entry.direction for name, request in requests.items()}
        counts_noise = any(request.counts_noise for request in requests.values())
        if not views:
            clusters, noise_share = self._clusters_of_labels(majorities)
            return Report(values, directions, causes, clusters, noise_share, counts_noise)
        clustering = self.clustering
        internal = tuple(name for name, request in requests.items() if not request.entry.is_external)
        sizes = np.maximum(clustering.labels.sizes, clustering.host_cluster_weights)  # a light row is still a row
        barred = internal if _splits_off_strays(sizes, clustering.noise_share) else ()
        clusters = self._clusters(majorities)
        return Report(values, directions, causes, clusters, clustering.noise_share, counts_noise, barred)

    def _majorities(self) -> dict[Any, tuple[Any, float]]:
        """By label, the commonest class and its share, for the clusters that have a row of known class."""
        if self.evaluator.truth is None:
            return {}
        try:
            table = self.table
        except UndefinedIndexError:
            return {}
        classes, counts = table.majorities
        pairs = zip(table.class_values[classes].tolist(), (counts / table.cluster_sizes).tolist(), strict=True)
        return dict(zip(table.cluster_values.tolist(), pairs, strict=True))

    def _clusters_of_labels(self, majorities: dict[Any, tuple[Any, float]]) -> tuple[Clusters, float]:
        """What can be said of the clusters without X, and the share of the noise."""
        labels = self.labels
        table = Contingency.count(
            labels, labels, self.layout.home, self.weights, self.evaluator.has_whole_weights, None
        )
        noise = position_of(self.evaluator.noise_label, table.class_values, "noise_label")
        sizes = zip(table.class_values.tolist(), table.class_sizes.tolist(), strict=True)
        clusters = {
            label: Cluster(size, None, None, None, *majorities.get(label, (None, None)))
            for position, (label, size) in enumerate(sizes)
            if position != noise
        }
        return Clusters(clusters), 0.0 if noise is None else float(table.class_sizes[noise] / table.n)

    def _clusters(self, majorities: dict[Any, tuple[Any, float]]) -> Clusters:
        clustering = self.clustering
        metric = self.evaluator.metric
        values = clustering.labels.values
        sizes = clustering.host_cluster_weights.tolist()
        if self.evaluator.has_whole_weights:
            sizes = list(map(int, sizes))
        scatters = nearest = missing = [None] * clustering.k
        if metric not in ("manhattan", "precomputed") and clustering.k:
            scatters = to_host(clustering.variances if metric == "sqeuclidean" else clustering.scatters).tolist()
            if clustering.k > 1:
                nearest = values[to_host(clustering.neighbors[0])].tolist()
        known = {key: means for view in self.views.values() for key, means in known_cluster_silhouettes(view).items()}
        silhouettes = known.get(metric, next(iter(known.values()))).tolist() if known else missing
        described = zip(values.tolist(), sizes, scatters, nearest, silhouettes, strict=True)
        return Clusters(
            {label: Cluster._make((*fields, *majorities.get(label, (None, None)))) for label, *fields in described}
        )


def count_real_clusters(sizes: np.ndarray) -> int:
    """How many of the clusters with these numbers of rows hold more than strays."""
    largest = sizes.max(initial=0)
    fewest = min(largest / 10, np.clip(largest / 100, _SURELY_STRAY, _SURELY_REAL))
    return int(np.count_nonzero(sizes >= fewest))


def _splits_off_strays(sizes: np.ndarray, noise_share: float) -> bool:
    """Whether one cluster holds most of the rows, and all the others are noise or strays."""
    is_split = len(sizes) > 1 or noise_share > 0
    return is_split and count_real_clusters(sizes) == 1 and bool((1 - noise_share) * sizes.max() > sizes.sum() / 2)
