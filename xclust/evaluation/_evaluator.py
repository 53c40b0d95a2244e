"""Reports on any number of labelings of the same rows, which share what they can."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xclust._arrays.libraries import to_host
from xclust._data.labels import Labels, RawLabels, encode_labels, read_labels
from xclust._data.metrics import row_metric
from xclust._data.reading import read_rows
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.sources import Source
from xclust._engines.choice import Job
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.lazy import lazy
from xclust._runtime.progress import steps
from xclust.evaluation._requests import Request
from xclust.evaluation.custom import Index, call_index
from xclust.indices._shared.clustering import Clustering, open_labelled
from xclust.indices._shared.counts import are_whole, weights_beside
from xclust.indices._shared.matrix import check_matrix
from xclust.indices.external._contingency import Contingency
from xclust.indices.silhouette.summary import known_cluster_silhouettes
from xclust.results import Cluster, Clusters, Report


@dataclass(eq=False)
class Evaluator:
    """X is validated once for each way in which the metrics read it, and again if a labeling leaves out rows."""

    X: Any
    requests: dict[str, Request]
    metric: str
    truth: RawLabels | None = None
    noise_label: Any = None
    sample_weight: Any = None
    _opened: dict[str, Rows] = field(default_factory=dict, init=False)

    @lazy
    def source(self) -> Source:
        return open_labelled(self.X, self.metric, self.noise_label, self.sample_weight)

    @lazy
    def classes(self) -> Labels:
        assert self.truth is not None
        return encode_labels(self.truth, self.source.layout, "labels_true")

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

    def score(self, labels: Any) -> tuple[Report, Clustering]:
        """The report, and the clustering whose statistics it was made from."""
        with self.source.layout.place.active():
            labeling = _Labeling(self, read_labels(labels, "labels", self.noise_label))
            return labeling.report(), labeling.clustering


class _Labeling:
    """One labeling in each of the forms that indices take, made when the first one asks for it."""

    def __init__(self, evaluator: Evaluator, given: RawLabels) -> None:
        self.evaluator = evaluator
        self.given = given
        self.layout = evaluator.source.layout
        self.labels = encode_labels(given, self.layout)
        self.noise = self.labels.code_of(evaluator.noise_label, "noise_label")
        self.weights = weights_beside(self.labels, self.layout, evaluator.sample_weight)
        read = partial(evaluator.rows, evaluator.metric)
        self.clustering = Clustering.of_encoded(self.layout, read, self.labels, self.noise, self.weights)
        self.views = {self.clustering.rows.metric: self.clustering}
        for request in evaluator.requests.values():  # so that bad rows fail before any index is computed
            if (metric := row_metric(request.metric)) not in self.views:
                self.views[metric] = self.clustering.with_rows(evaluator.rows(metric, self.clustering.kept))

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
        requests = self.evaluator.requests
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
        counts_noise = any(entry.is_external or entry.judges_noise for entry, _, _ in requests.values())
        return Report(values, directions, causes, self._clusters(majorities), self.clustering.noise_share, counts_noise)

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
