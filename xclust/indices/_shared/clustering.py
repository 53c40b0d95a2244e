"""Rows with their labels, and the per-cluster statistics that the indices share. Each is computed when first needed."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, in_memory, namespace, to_host
from xclust._arrays.ops import (
    COMBINE,
    Reduction,
    arange,
    as_float64,
    flat,
    full,
    put,
    reduce_by_label,
    reduce_runs,
    squared_norms,
    take,
)
from xclust._arrays.tiles import join, slices
from xclust._data.columns import narrowed
from xclust._data.labels import Labels, encode_labels, read_labels
from xclust._data.layout import Layout
from xclust._data.reading import ONE_PASS, open_for, read_rows
from xclust._data.rows import Rows
from xclust._data.shards import Local, Shards
from xclust._data.sources import Source
from xclust._data.weights import Weights, weigh, weighted_sum
from xclust._engines.choice import Job
from xclust._engines.interface import Block, Centers, Runs, nearest_others
from xclust._engines.memo import Memo
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.lazy import lazy
from xclust._runtime.progress import progress_bar
from xclust.indices._shared.counts import are_whole, counted_rows, fractions_error, weights_beside

_RESOLUTION = 2.0**-42  # of a mean of many float64 values, relative to its length
_REMOTE = 1e-10  # a cluster's variance over its mean squared length, below which its centroid takes a second pass
_MOST_CANCELLED = 1e-4  # the WCSS over the sum of squared lengths, below which their difference loses too many digits
_LONGEST_SUM = 2**16  # of values added one by one, whose roundings then stay far below `_REMOTE`
_UNIT_ROUNDING = 1e-16  # of a unit row's squared length, which is taken to be 1


class Summary(NamedTuple):
    """The centroids and their weights where arithmetic on them is quickest, which for a few is on the host."""

    centroids: Array
    weights: Array

    @property
    def xp(self) -> Any:
        return namespace(self.centroids)

    @property
    def mean(self) -> Array:
        first = self.centroids[0, :]  # exact where the centroids are equal
        return first + self.weights @ (self.centroids - first) / self.xp.sum(self.weights)


class _Moments(NamedTuple):
    summary: Summary
    wcss: float | None  # if it follows from the rows' norms without much cancelling
    corrected: Array | None  # the centroids after a second pass, if they needed one


@dataclass(eq=False)
class Clustering:
    """The rows that count, with their labels. Noise and rows of weight 0 are absent, so every weight is positive.

    `n` and `sizes` count rows, and say how much work there is. `total_weight` and `cluster_weights` belong in the
    formulas, and equal them where there are no weights.
    """

    rows: Rows
    labels: Labels
    whole: Layout  # of all rows of X
    kept: Shards | None = None  # the positions of the rows that count, if not all do
    noise_share: float = 0.0  # of the weight of all rows of X
    all_labels: Labels | None = None  # of all rows of X, if not all count
    memo: Memo = field(default_factory=Memo, init=False)  # results that several indices want

    @classmethod
    def of(
        cls,
        whole: Layout,
        read: Callable[[Shards | None], Rows],
        labels: Any,
        noise_label: Any = None,
        sample_weight: Any = None,
    ) -> "Clustering":
        """`read` gives the rows at the given positions, or for None all. The others are never read."""
        encoded = encode_labels(read_labels(labels, "labels", noise_label), whole)
        noise = encoded.code_of(noise_label, "noise_label")
        return cls.of_encoded(whole, read, encoded, noise, weights_beside(encoded, whole, sample_weight))

    @classmethod
    def of_encoded(
        cls, whole: Layout, read: Callable[[Shards | None], Rows], labels: Labels, noise: int | None, weights: Weights
    ) -> "Clustering":
        """`of` for the labels and weights of all rows of X, and the code of the noise."""
        kept = counted_rows(labels, noise, weights)
        rows = narrowed(read(kept))
        if weights.values is not None:
            counted = weights if kept is None else Weights.of(weights.values.map(take, kept), rows.layout)
            rows = replace(rows, weights=counted)
        if kept is None:
            return cls(rows, labels, whole)
        noise_weight = 0 if noise is None else labels.codes.reduce(_weight_of, noise, weights.values)
        return cls(rows, labels.only(kept), whole, kept, noise_weight / weights.total, labels)

    def with_rows(self, rows: Rows) -> "Clustering":
        """The same clustering of the same rows, as another metric reads them."""
        rows = narrowed(rows)
        return replace(self, rows=rows if self.weights is None else replace(rows, weights=self.rows.weights))

    @property
    def n(self) -> int:
        return len(self.rows)

    @property
    def weights(self) -> Shards | None:
        """The float64 weight of each row, or None if each counts once."""
        return self.rows.weights.values

    @property
    def total_weight(self) -> float:
        return self.rows.weights.total

    @property
    def k(self) -> int:
        return len(self.labels.sizes)

    @property
    def xp(self) -> Any:
        return self.rows.xp

    def check_defined(self, index: str) -> None:
        """There must be two clusters, and one with more than a single row that counts at most once."""
        has_repeats = self.k == self.n and self.weights is not None and bool(np.any(self.host_cluster_weights > 1))
        if self.k < 2 or not (self.k < self.n or has_repeats):
            which = ", noise aside" if self.noise_share else " with weight"
            raise UndefinedIndexError(
                f"{index} is undefined for {self.k} cluster(s) of {self.n} rows{which if self.kept else ''}: "
                "the number of labels must be from 2 to n_samples - 1."
            )

    def check_whole_weights(self, index: str) -> None:
        """For an index that counts rows or pairs."""
        if self.weights is not None and not all(self.weights.collect(are_whole)):
            raise fractions_error(index)

    def export(self, values: Shards) -> Array:
        """One value for each row of X, NaN for noise and for rows of weight 0, as the user's kind of array."""
        if self.kept is not None:
            values = values.map(_among_noise, self.kept, Local(self.whole.lengths))
        return self.whole.export(values)

    def export_labels(self, codes: Shards) -> Array:
        """The same for a cluster's code: its label, and for the rows that are left out their own."""
        values = self.labels.values
        if self.all_labels is not None:
            position = {value: code for code, value in enumerate(self.all_labels.values.tolist())}
            renumbered = np.array([position[value] for value in values.tolist()])
            codes = codes.map(_among_others, renumbered, self.kept, self.all_labels.codes)
            values = self.all_labels.values
        if values.dtype.kind in "bif":
            return self.whole.export(codes.map(lambda part: take(from_host(values, part), part)))
        return values[to_host(in_memory(self.whole.export(codes)))]

    def by_cluster(self, values: Shards, how: Reduction = "sum") -> Array:
        """Reduce one value for each row to one for each cluster, whatever the weights."""
        merge = getattr(self.xp, COMBINE[how])
        if self.rows.engine.thresholds.sorts_labels:
            return values.reduce(_reduce_in_order, self.runs, self._run_lengths, how, merge=merge)
        return values.reduce(_reduce_in_pieces, self.labels.codes, self.k, how, merge=merge)

    def cluster_totals(self, values: Shards) -> Array:
        """Each cluster's weighted sum of one value for each row."""
        return self.by_cluster(values if self.weights is None else values.map(weigh, self.weights))

    def cluster_means(self, values: Shards) -> Array:
        """Each cluster's weighted mean of one value for each row."""
        return self.cluster_totals(values) / self.cluster_weights

    def total(self, values: Shards) -> float:
        """The weighted sum of one value for each row."""
        return float(values.reduce(weighted_sum, self.weights))

    @lazy
    def row_numbers(self) -> Shards:
        """Each row's position in X."""
        positions = self.kept or self.labels.codes.map(lambda codes: arange(codes.shape[0], codes))
        return positions.map(operator.add, self.whole.starts)

    @lazy
    def runs(self) -> Shards:
        """Each block's rows in the order of their clusters."""
        return self.labels.codes.map(Runs.of, self.k)

    @lazy
    def _run_lengths(self) -> Shards:
        return self.runs.map(lambda runs: runs.bounds[1:] - runs.bounds[:-1])

    @lazy
    def sizes(self) -> Array:
        """Each cluster's number of rows, as float64 on the device. `labels.sizes` has them on the host."""
        return from_host(self.labels.sizes.astype(np.float64), self.rows.like)

    @lazy
    def cluster_weights(self) -> Array:
        """The sum of each cluster's weights, as float64 on the device."""
        return self.sizes if self.weights is None else self.by_cluster(self.weights)

    @lazy
    def host_cluster_weights(self) -> np.ndarray:
        return self.labels.sizes.astype(np.float64) if self.weights is None else to_host(self.cluster_weights)

    @lazy
    def occupancies(self) -> Array:
        """Above 1 unless a cluster's row is alone, which takes a single row that counts at most once."""
        return self.sizes if self.weights is None else self.xp.maximum(self.sizes, self.cluster_weights)

    def _sum_runs(self, centers: Array | None) -> Array:
        weights = self.weights and self.weights.map(lambda part, runs: take(part, runs.index), self.runs)
        return self.rows.blocks.reduce(self.rows.engine.sum_by_label, self.runs, self.k, weights, centers)

    @lazy
    def _first_centroids(self) -> Array:
        if self.rows.engine.thresholds.sorts_labels:
            return _means_of(self._sum_runs(None))
        return _means_of(
            self.rows.blocks.reduce(self.rows.engine.sum_by_label, self.labels.codes, self.k, self.weights)
        )

    def beside_summary(self, *arrays: Array) -> list[Array]:
        """Float64 arrays from the device, where the `summary` is. It takes one wait at most."""
        if self.k * (self.k + self.rows.n_features) > self.rows.engine.thresholds.host_summary_values:
            return list(arrays)
        joined = to_host(join([flat(array) for array in arrays]))
        ends = accumulate(math.prod(array.shape) for array in arrays)
        return [joined[end - math.prod(a.shape) : end].reshape(a.shape) for a, end in zip(arrays, ends, strict=True)]

    @lazy
    def _moments(self) -> _Moments:
        first = self._first_centroids
        points, weights, totals = self.beside_summary(first, self.cluster_weights, self.cluster_totals(self.rows.norms))
        summary = Summary(points, weights)
        totals, errors = to_host(summary.xp.stack([totals, totals - weights * squared_norms(points)]))
        is_rounded = (self.labels.sizes > 1) | (self.weights is not None)
        corrected = None
        if not self.rows.is_unit and np.any((errors < _REMOTE * totals) & is_rounded):
            # The rounding of such a centroid rivals its cluster's spread. This makes it exact where rows are equal.
            corrected = first + _means_of(self._sum_runs(first))
            summary = Summary(self.beside_summary(corrected)[0], weights)
        rounding = _UNIT_ROUNDING * self.total_weight if self.rows.is_unit else 0
        is_sound = errors.sum() > max(_MOST_CANCELLED * totals.sum(), rounding)
        return _Moments(summary, float(errors.sum()) if is_sound else None, corrected)

    @property
    def summary(self) -> Summary:
        return self._moments.summary

    @property
    def centroids(self) -> Array:
        corrected = None if self.rows.is_unit else self._moments.corrected
        return self._first_centroids if corrected is None else corrected

    @lazy
    def mean(self) -> Array:
        return Summary(self.centroids, self.cluster_weights).mean

    @property
    def noise_floor(self) -> float:
        """Squared distances up to this count as 0: parallel rows are equal only to within their scaling's rounding."""
        return _RESOLUTION**2 if self.rows.is_unit else 0.0

    def separation_noise(self, centroids: Array, variances: Array) -> Array:
        """For each centroid, the squared distance to another within which their rounding could part equal ones."""
        squares = namespace(centroids).minimum(squared_norms(centroids), variances / _REMOTE)
        return self.noise_floor + _RESOLUTION**2 * (squares + variances)

    @lazy
    def residuals(self) -> Shards:
        """The squared distance from each row to its own centroid."""
        return self.rows.blocks.map(squares_to, self.labels.codes, self.centroids, self.noise_floor)

    @lazy
    def variances(self) -> Array:
        """Each cluster's mean squared distance to its centroid."""
        return self.cluster_means(self.residuals)

    @lazy
    def scatters(self) -> Array:
        """Each cluster's mean distance to its centroid."""
        return self.cluster_means(self.residuals.map(self.xp.sqrt))

    @lazy
    def radii(self) -> Array:
        """Each cluster's greatest distance to its centroid."""
        return self.xp.sqrt(self.by_cluster(self.residuals, "max"))

    @lazy
    def wcss(self) -> float:
        return self._moments.wcss or self.total(self.residuals)

    def nearest_other(self, rows: Rows, codes: Shards, offsets: Array | None = None) -> Shards:
        """For each row the least |x - centroid|^2 + offset over the clusters other than its own."""
        return rows.blocks.map(_nearest_other, codes, self.centroids, self.noise_floor, offsets)

    @lazy
    def rival_squares(self) -> Shards:
        """The squared distance from each row to the nearest centroid but its own."""
        with progress_bar("nearest centroids"):
            return self.nearest_other(self.rows, self.labels.codes)

    @lazy
    def neighbors(self) -> tuple[Array, Array]:
        """For each cluster the one with the nearest centroid, and the squared distance to it."""
        engine = self.rows.engine
        others = nearest_others(engine, self.centroids)
        squares = engine.squared_residuals(Block(engine, self.centroids, self.xp.float64), self.centroids, others)
        return others, self.xp.where(squares > self.separation_noise(self.centroids, self.variances), squares, 0.0)


def _weight_of(codes: Array, code: int, weights: Array | None) -> float:
    return weighted_sum(as_float64(codes == code), weights)


def _among_noise(values: Array, kept: Array, n_rows: int) -> Array:
    return put(full(n_rows, math.nan, values), kept, values)


def _among_others(codes: Array, renumbered: np.ndarray, kept: Array, all_codes: Array) -> Array:
    return put(all_codes + 0, kept, take(from_host(renumbered, codes), codes))


def _means_of(sums: Array) -> Array:
    return sums[:, :-1] / sums[:, -1:]


def _reduce_in_order(values: Array, runs: Runs, lengths: Array, how: Reduction) -> Array:
    return reduce_runs(take(values, runs.index), lengths, how)


def _reduce_in_pieces(values: Array, codes: Array, k: int, how: Reduction) -> Array:
    pieces = slices(codes.shape[0], max(_LONGEST_SUM, k))
    partial = (reduce_by_label(values[piece], codes[piece], k, how) for piece in pieces)
    return reduce(getattr(namespace(values), COMBINE[how]), partial)


def squares_to(block: Block, clusters: Array, centroids: Array, floor: float) -> Array:
    """The squared distance from each row to the centroid of the cluster given for it, or 0 if it is under `floor`."""
    squares = block.engine.squared_residuals(block, centroids, clusters)
    return namespace(squares).where(squares > floor, squares, 0.0) if floor else squares


def _nearest_other(block: Block, codes: Array, centroids: Array, floor: float, offsets: Array | None) -> Array:
    others = block.engine.nearest(block, Centers(centroids), offsets, codes).labels
    squares = squares_to(block, others, centroids, floor)
    return squares if offsets is None else squares + take(offsets, others)


def open_labelled(X: Any, metric: str, noise_label: Any, sample_weight: Any, job: Job = ONE_PASS) -> Source:
    """`open_for`, for rows of which some may be left out, and so may hold missing values."""
    may_leave_out = noise_label is not None or sample_weight is not None
    return open_for(X, metric, job, keeps_missing=may_leave_out)


@contextmanager
def open_clustering(
    X: Any, labels: Any, metric: str, noise_label: Any, job: Job = ONE_PASS, *, sample_weight: Any = None
) -> Iterator[Clustering]:
    """Validate the labels, the weights and the rows that count, and compute on their device within the `with` block."""
    source = open_labelled(X, metric, noise_label, sample_weight, job)
    with source.layout.place.active():
        yield Clustering.of(
            source.layout, lambda kept: read_rows(source, metric, job, kept=kept), labels, noise_label, sample_weight
        )
