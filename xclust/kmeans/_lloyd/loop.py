"""Lloyd's iterations: assign each row to a centre, refill empty clusters, update the centres.

There is one loop, `iterate`. A variant of K-Means brings its own `Partition`, which says how rows are assigned.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias, TypeVar

from xclust._arrays.libraries import Array
from xclust._arrays.ops import nonzero, squared_norms
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Centers
from xclust._runtime.progress import steps
from xclust.kmeans._lloyd import pruning
from xclust.kmeans._lloyd.refill import move_to_empty, off_center_squares
from xclust.kmeans._lloyd.top_rows import top_rows
from xclust.kmeans._lloyd.update import Update, empty_weight, is_lopsided, mean_variance, update_centers

AnyPartition = TypeVar("AnyPartition", bound="Partition")
Observer: TypeAlias = Callable[[Shards, Array], None]  # sees an iteration's labels, and the centres updated from them
Assigner: TypeAlias = Callable[[Rows, Centers, float], "Partition"]  # makes the first partition, given a `tol`


def iterate(partition: AnyPartition, max_iter: int, observe: Observer | None = None) -> tuple[AnyPartition, int]:
    """The last partition, whose `update` has the final centres, and the number of iterations that led to it."""
    begin = steps(max_iter)
    for n_iter in range(1, max_iter + 1):
        begin(n_iter - 1)
        if n_iter < max_iter:
            partition.look_ahead()
        partition = partition.refill()
        update = partition.update()
        if observe is not None:
            observe(partition.labels(), update.centers)
        if partition.has_converged() or n_iter == max_iter:
            break
        partition = partition.reassign()
    return partition, n_iter


class Run(NamedTuple):
    means: Array  # from the last update
    centers: Array  # those, after `finish`
    labels: Shards  # assigned to `centers`
    n_iter: int
    converged: bool


def lloyd(
    rows: Rows,
    centers: Centers,
    max_iter: int,
    tol: float,
    observe: Observer | None = None,
    finish: Callable[[Array], Centers] = Centers,
    assign: Assigner | None = None,
) -> Run:
    """Iterate until no label changes, or the squared shifts add up to no more than `tol` times the mean variance.

    `finish` may round the last centres. Rows go to their nearest centres, unless `assign` has another way.
    """
    partition, n_iter = iterate((assign or NearestPartition.of)(rows, centers, tol), max_iter, observe)
    means = partition.update().centers
    last = finish(means)
    return Run(means, last.values, partition.labels_for(last), n_iter, partition.has_converged())


@dataclass(eq=False, kw_only=True)
class Partition(ABC):
    """The rows as assigned to some centres."""

    rows: Rows
    centers: Array
    sums: Array  # (k, n_features + 1): each cluster's weighted sum of rows, and then its weight
    _update: Update | None = field(default=None, init=False)

    @abstractmethod
    def labels(self) -> Shards: ...

    def look_ahead(self) -> None:
        """A hint that `reassign` will probably follow, given before the host reads anything of this iteration."""
        return

    @abstractmethod
    def refill(self) -> Self:
        """Give each empty cluster one of the rows that lie farthest from their centres, as long as any lies off one."""

    def update(self) -> Update:
        if self._update is None:
            self._update = update_centers(self.rows, self.sums, self.centers)
        return self._update

    @abstractmethod
    def has_converged(self) -> bool: ...

    @abstractmethod
    def reassign(self) -> Self:
        """The partition by the updated centres."""

    @abstractmethod
    def labels_for(self, centers: Centers) -> Shards:
        """The labels alone, after the centres have moved to these."""


@dataclass(eq=False, kw_only=True)
class NearestPartition(Partition):
    """Each row belongs to its nearest centre."""

    assignments: Shards
    settled_shift: float  # the total squared shift up to which the centres count as settled
    is_refilled: bool = False  # the sums count some rows in other clusters than the assignments do
    _reassigned: Self | None = field(default=None, init=False)

    @classmethod
    def of(cls, rows: Rows, centers: Centers, tol: float) -> Self:
        assignments, sums = rows.blocks.scan(_assign_block, rows.weights.values, centers)
        settled_shift = tol * mean_variance(rows, sums) if tol else 0.0
        return cls(rows=rows, centers=centers.values, sums=sums, assignments=assignments, settled_shift=settled_shift)

    def labels(self) -> Shards:
        return self.assignments.map(pruning.Assignment.labels)

    def look_ahead(self) -> None:
        self.rows.expect(self.reassign)

    def refill(self) -> Self:
        rows = self.rows
        if self.update().weights().min() >= empty_weight(rows):
            return self
        empty = nonzero(self.sums[:, -1] < empty_weight(rows))
        labels = self.labels()
        far = top_rows(rows, off_center_squares(rows, self.centers, labels), empty.shape[0], labels)
        count = int(rows.xp.count_nonzero(far.keys))
        if not count:
            return self
        return replace(self, sums=move_to_empty(rows, self.sums, far.first(count), empty[:count]), is_refilled=True)

    def has_converged(self) -> bool:
        return not self.is_refilled and float(self.update().host_squared_shifts().sum()) <= self.settled_shift

    def reassign(self) -> Self:
        if self._reassigned is None:
            rows = self.rows
            update = self.update()
            afresh = self.is_refilled or is_lopsided(self.rows)
            step = Centers(update.centers), update.squared_shifts, afresh
            assignments, found = rows.blocks.scan(_reassign_block, self.assignments, rows.weights.values, *step)
            sums = found if afresh else self.sums + found
            self._reassigned = replace(
                self, centers=update.centers, sums=sums, assignments=assignments, is_refilled=False
            )
        return self._reassigned

    def labels_for(self, centers: Centers) -> Shards:
        return self.rows.blocks.map(_relabel_block, self.assignments, self.centers, centers)


def _assign_block(block: Block, weights: Array | None, centers: Centers) -> tuple[pruning.Assignment, Array]:
    assignment = pruning.assign(block, centers)
    return assignment, block.engine.sum_by_label(block, assignment.labels(), len(centers), weights)


def _reassign_block(
    block: Block,
    previous: pruning.Assignment,
    weights: Array | None,
    centers: Centers,
    squared_shifts: Array,
    afresh: bool,
) -> tuple[pruning.Assignment, Array]:
    """The new assignment, with the clusters' sums if `afresh` and otherwise the change in them."""
    assignment = pruning.reassign(block, previous, centers, squared_shifts)
    k = len(centers)
    if afresh:
        sums = block.engine.sum_by_label(block, assignment.labels(), k, weights)
    else:
        sources = previous.found.labels
        targets = assignment.found.labels
        sums = block.engine.sum_moves(block, assignment.tiles, sources, targets, k, weights)
    return pruning.sort_if_due(block, assignment, centers.values), sums


def _relabel_block(block: Block, previous: pruning.Assignment, before: Array, centers: Centers) -> Array:
    if previous.tiles is None:  # and so no bounds, for which the shifts would be needed
        return pruning.assign(block, centers).labels()
    return pruning.reassign(block, previous, centers, squared_norms(centers.values - before)).labels()
