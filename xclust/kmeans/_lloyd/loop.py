"""Lloyd's iterations: assign each row to a centre, refill empty clusters, update the centres.

There is one loop, `iterate`. A variant of K-Means brings its own `Partition`, which says how rows are assigned.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from xclust._arrays.libraries import Array, from_host
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Centers
from xclust._runtime.progress import steps
from xclust.kmeans._lloyd import pruning
from xclust.kmeans._lloyd.refill import refill
from xclust.kmeans._lloyd.update import Summation, Update, empty_weight, mean_variances, update_centers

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
    """Each row belongs to the nearest centre of its problem.

    Each problem converges in its own time. It is then no longer reassigned, so its sums and centres stay as they are.
    """

    assignments: Shards
    _reassigned: Self | None = field(default=None, init=False)

    # For each problem, on the host:
    settled_shifts: np.ndarray  # the total squared shift up to which its centres count as settled
    n_iter: np.ndarray
    is_active: np.ndarray  # it took part in the last assignment
    is_refilled: np.ndarray  # its sums count some rows in other clusters than the assignments do

    @classmethod
    def of(cls, rows: Rows, centers: Centers, tol: float) -> Self:
        assignments, sums = rows.blocks.scan(_assign_block, rows.weights.values, centers, rows.n_problems)
        is_active = np.ones(rows.n_problems, bool)
        return cls(
            rows=rows,
            centers=centers.values,
            sums=sums,
            assignments=assignments,
            settled_shifts=tol * mean_variances(rows, sums) if tol else np.zeros(rows.n_problems),
            n_iter=np.ones(rows.n_problems, np.int64),
            is_active=is_active,
            is_refilled=~is_active,
        )

    def labels(self) -> Shards:
        return self.assignments.map(pruning.Assignment.labels)

    def look_ahead(self) -> None:
        if self.rows.n_problems == 1:  # which of several go on depends on what the host reads
            self.rows.expect(self.reassign)

    def refill(self) -> Self:
        rows = self.rows
        weights = self.update().weights()
        if weights.min() >= empty_weight(rows):
            return self
        is_empty = (weights.reshape(rows.n_problems, -1) < empty_weight(rows)) & self.is_active[:, None]
        if not is_empty.any():
            return self
        sums, is_refilled = refill(rows, self.centers, self.labels(), self.sums, is_empty)
        return replace(self, sums=sums, is_refilled=is_refilled) if is_refilled.any() else self

    def is_unsettled(self) -> np.ndarray:
        shifts = self.update().host_squared_shifts().reshape(self.rows.n_problems, -1).sum(axis=1)
        return np.asarray(self.is_active & (self.is_refilled | (shifts > self.settled_shifts)))

    def has_converged(self) -> bool:
        return not np.count_nonzero(self.is_unsettled())

    def reassign(self) -> Self:
        if self._reassigned is not None:
            return self._reassigned
        rows = self.rows
        update = self.update()
        is_active = self.is_active if rows.n_problems == 1 else self.is_unsettled()
        n_refilled = np.count_nonzero(self.is_refilled)
        summation = Summation.of(rows, self.sums.shape[0], afresh=n_refilled == rows.n_problems)
        step = pruning.Move(Centers(update.centers), update.squared_shifts, is_active)
        assignments, parts = rows.blocks.scan(_reassign_block, self.assignments, rows.weights.values, step, summation)
        sums = summation.total(self.sums, parts)
        if n_refilled and not summation.afresh:
            sums = self._with_refilled_afresh(sums, assignments.only().labels())
        self._reassigned = replace(
            self,
            centers=update.centers,
            sums=sums,
            assignments=assignments,
            n_iter=self.n_iter + is_active,
            is_active=is_active,
            is_refilled=np.zeros(rows.n_problems, bool),
        )
        return self._reassigned

    def _with_refilled_afresh(self, sums: Array, labels: Array) -> Array:
        """Only the refilled problems of a batch: in the others, a new rounding would look like a shift."""
        block, weights = self.rows.only()
        afresh = block.engine.sum_by_label(block, labels, sums.shape[0], weights)
        is_refilled = np.repeat(self.is_refilled, sums.shape[0] // self.rows.n_problems)
        return block.xp.where(from_host(is_refilled, sums)[:, None], afresh, sums)

    def labels_for(self, centers: Centers) -> Shards:
        return self.rows.blocks.map(pruning.relabel, self.assignments, self.centers, centers, self.rows.n_problems)


def _assign_block(
    block: Block, weights: Array | None, centers: Centers, n_problems: int
) -> tuple[pruning.Assignment, Array]:
    assignment = pruning.assign(block, centers, n_problems)
    return assignment, block.engine.sum_by_label(block, assignment.labels(), len(centers), weights)


def _reassign_block(
    block: Block, previous: pruning.Assignment, weights: Array | None, move: pruning.Move, summation: Summation
) -> tuple[pruning.Assignment, Array]:
    assignment = pruning.reassign(block, previous, move)
    sums = summation.of_block(block, weights, previous.found.labels, assignment.found.labels, assignment.tiles)
    return pruning.sort_if_due(block, assignment, move.centers.values), sums
