"""The contingency table of two labelings: counted on their device, and kept as its non-empty cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._arrays.libraries import HOST, Array, Place, from_host, namespace, to_host
from xclust._arrays.ops import reduce_by_label, reduce_runs, take
from xclust._arrays.rounding import EXACT_INTEGERS
from xclust._data.labelings import read_labelings
from xclust._data.labels import Labels, count_distinct, encode_labels, merge_counts
from xclust._data.shards import Shards
from xclust._data.sources import layout_of
from xclust._data.validation import as_numbers
from xclust._data.weights import Weights
from xclust._runtime.errors import UndefinedIndexError
from xclust._runtime.lazy import lazy
from xclust.indices._shared.counts import are_whole, fractions_error, weights_beside

_LOW_PART = 2**26  # where float64's sums are no longer exact, remainders by this are added apart from the rest
_INTEGER_COUNTS = 2**62  # up to this total, counts and sums of two fit int64
_INTEGER_PAIRS = 2**31  # and below this, so do sums of their squares


@dataclass(eq=False)
class Contingency:
    """How much weight each class shares with each cluster. Classes and clusters without weight are absent.

    Counts are int64 if the weights are whole, and else float64.
    """

    cells: np.ndarray  # class * n_clusters + cluster, ascending
    counts: np.ndarray
    class_values: np.ndarray  # the user's labels
    cluster_values: np.ndarray
    home: Place
    is_whole: bool = True

    @classmethod
    def of(
        cls, labels_true: Any, labels_pred: Any, sample_weight: Any = None, noise_label: Any = None
    ) -> "Contingency":
        """Rows whose true label is `noise_label` are left out."""
        true, pred = read_labelings(labels_true, labels_pred, noise_label)
        layout = layout_of(true.vector, pred.vector)
        with layout.place.active():
            classes = encode_labels(true, layout, "labels_true")
            clusters = encode_labels(pred, layout, "labels_pred")
            weights = weights_beside(clusters, layout, sample_weight)
            return cls.count(classes, clusters, layout.home, weights, are_whole(sample_weight), noise_label)

    @classmethod
    def of_matrix(cls, matrix: Any) -> "Contingency":
        """From the user's own table, dense or sparse."""
        from scipy.sparse import coo_array, issparse

        if not issparse(matrix):
            matrix = to_host(as_numbers(matrix, "contingency", ndim=2)).astype(np.float64)
        table = coo_array(matrix, dtype=np.float64, copy=True)
        table.sum_duplicates()  # which also sorts the cells
        if table.ndim != 2 or not np.all((table.data >= 0) & (table.data < np.inf)):
            raise ValueError("contingency must be a matrix of counts, which are finite and not negative.")
        n_classes, n_clusters = table.shape
        cells = table.row.astype(np.int64) * n_clusters + table.col
        whole = cls(cells, table.data, np.arange(n_classes), np.arange(n_clusters), HOST, is_whole=False)
        return whole._only(table.data > 0)

    @classmethod
    def count(
        cls, classes: Labels, clusters: Labels, home: Place, weights: Weights, is_whole: bool, noise_label: Any
    ) -> "Contingency":
        n_classes = len(classes.sizes)
        n_clusters = len(clusters.sizes)
        row_cells = classes.codes.map(lambda true, pred: true * n_clusters + pred, clusters.codes)
        if weights.values is None:
            cells, counts = merge_counts(row_cells.collect(count_distinct))
        else:
            cells, counts = _weigh_cells(row_cells, weights.values, n_classes * n_clusters)
            if is_whole and weights.total <= _INTEGER_COUNTS:
                counts = _exact_counts(row_cells, weights.values, n_classes * n_clusters, cells, counts)
        table = cls(cells, counts, classes.values, clusters.values, home, is_whole)
        unknown = classes.code_of(noise_label, "noise_label")
        if unknown is None and weights.n_positive == classes.sizes.sum():
            return table
        is_counted = table.positions[0] != unknown
        if not is_counted.any():
            raise UndefinedIndexError("There is nothing to compare, because every row's true label is the noise_label.")
        return table._only(is_counted)

    def _only(self, is_kept: np.ndarray) -> "Contingency":
        """The table of some cells, without the classes and clusters that then have none."""
        classes, rows = np.unique(self.positions[0][is_kept], return_inverse=True)
        clusters, columns = np.unique(self.positions[1][is_kept], return_inverse=True)
        values = self.class_values[classes], self.cluster_values[clusters]
        return Contingency(rows * len(clusters) + columns, self.counts[is_kept], *values, self.home, self.is_whole)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.class_values), len(self.cluster_values)

    @lazy
    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """The class and the cluster of each cell."""
        return np.divmod(self.cells, max(self.shape[1], 1))

    @lazy
    def class_sizes(self) -> np.ndarray:
        return reduce_by_label(self.counts, self.positions[0], self.shape[0])

    @lazy
    def cluster_sizes(self) -> np.ndarray:
        return reduce_by_label(self.counts, self.positions[1], self.shape[1])

    @lazy
    def n(self) -> float:
        """The total weight: a Python integer if the counts are int64."""
        return self.class_sizes.sum().item()

    @property
    def is_match(self) -> bool:
        """Whether the two partitions are the same."""
        return len(self.cells) == self.shape[0] == self.shape[1]

    def check_whole_weights(self, index: str) -> None:
        """For an index that counts rows or pairs."""
        if not self.is_whole:
            raise fractions_error(index)

    @lazy
    def majorities(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cluster its commonest class, the first in a tie, and the count of their cell."""
        classes, clusters = self.positions
        counts = np.zeros(self.shape[1], self.counts.dtype)
        majority = np.full(self.shape[1], self.shape[0])
        np.maximum.at(counts, clusters, self.counts)
        is_top = self.counts == counts[clusters]
        np.minimum.at(majority, clusters[is_top], classes[is_top])
        return majority, counts

    def pairs(self, index: str) -> tuple[int, int, int, int]:
        """Pairs of rows: together in both partitions, in one class, in one cluster, and in all. Python integers."""
        self.check_whole_weights(index)

        def together(sizes: np.ndarray) -> int:
            if self.n < _INTEGER_PAIRS:
                return int(sizes @ (sizes - 1)) // 2
            return sum(size * (size - 1) for size in map(int, sizes.tolist())) // 2

        everything = np.array([self.n], self.counts.dtype)
        return together(self.counts), together(self.class_sizes), together(self.cluster_sizes), together(everything)

    @lazy
    def entropies(self) -> tuple[float, float, float]:
        """Of the classes, of the clusters, and their mutual information, in nats."""

        def entropy(sizes: np.ndarray) -> float:
            total = sizes.sum()  # log1p keeps the digits of a size that is nearly all of it
            return float((sizes / total) @ np.log1p((total - sizes) / sizes))

        classes = entropy(self.class_sizes)
        if self.is_match:
            return classes, classes, classes
        clusters = entropy(self.cluster_sizes)
        return classes, clusters, min(max(classes + clusters - entropy(self.counts), 0.0), classes, clusters)


def _weigh_cells(row_cells: Shards, weights: Shards, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells that have weight, in ascending order, and their weights."""
    parts = row_cells.collect(_weigh_block, weights, n_cells)
    cells, sums = (np.concatenate(column) for column in zip(*parts, strict=True))
    return (cells, sums) if len(parts) == 1 else _weigh_block(cells, sums, n_cells)


def _weigh_block(cells: Array, weights: Array, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    if n_cells <= cells.shape[0]:  # the whole table is no larger than the labels
        sums = to_host(reduce_by_label(weights, cells, n_cells))
        filled = np.flatnonzero(sums)
        return filled, sums[filled]
    distinct, lengths = count_distinct(cells)
    ordered = take(weights, namespace(cells).argsort(cells, stable=True))
    sums = to_host(reduce_runs(ordered, from_host(lengths, cells), "sum"))
    return distinct[sums > 0], sums[sums > 0]


def _exact_counts(row_cells: Shards, weights: Shards, n_cells: int, cells: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The cells' sums of whole weights, as int64."""
    if sums.sum() < EXACT_INTEGERS:
        return sums.astype(np.int64)
    counts = np.zeros(len(cells), np.int64)
    for part in weights.map(lambda w: w % _LOW_PART), weights.map(lambda w: w - w % _LOW_PART):
        filled, part_sums = _weigh_cells(row_cells, part, n_cells)
        counts[np.searchsorted(cells, filled)] += part_sums.astype(np.int64)
    return counts
