"""Lloyd's steps for a batch, in which each problem refills its own clusters and converges in its own time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xclust._arrays.libraries import Array, from_host, to_host
from xclust._arrays.ops import arange, flat, put, squared_norms, take
from xclust._data.shards import Local, Shards
from xclust._engines.interface import Centers
from xclust.kmeans._lloyd.loop import Partition
from xclust.kmeans._lloyd.refill import move_to_empty, off_center_squares
from xclust.kmeans._lloyd.top_rows import TopRows
from xclust.kmeans._lloyd.update import empty_weight, has_giants, typical_norms
from xclust.kmeans._variants.batch import Batch, merge


@dataclass(eq=False, kw_only=True)
class BatchPartition(Partition):
    """Each row belongs to the nearest centre of its problem.

    A problem that has converged is no longer reassigned, so its sums, and with them its centres, stay as they are.
    """

    batch: Batch
    assigned: Array  # (n_problems, n_rows)
    is_lopsided: bool

    # For each problem, on the host:
    settled_shifts: np.ndarray
    n_iter: np.ndarray
    is_active: np.ndarray  # it took part in the last assignment
    is_refilled: np.ndarray

    @classmethod
    def of(cls, batch: Batch, centers: Centers, tol: float) -> Self:
        rows = batch.rows
        xp = batch.rows.xp
        n_problems = batch.n_problems
        assigned = batch.nearest(centers)[..., 0]
        sums = rows.engine.sum_by_label(batch.block, flat(assigned), len(centers), batch.weights)
        totals = xp.sum(batch.split(sums), axis=1)
        means = totals[:, :-1] / totals[:, -1:]
        measures = totals[:, -1], batch.totals(batch.block.norms), squared_norms(means)
        weights, squares, offsets = to_host(xp.stack(measures))
        variances = np.maximum(squares / weights - offsets, 0.0) / rows.n_features
        some_norms = typical_norms(batch.split(batch.block.norms))
        return cls(
            rows=rows,
            centers=centers.values,
            sums=sums,
            batch=batch,
            assigned=assigned,
            is_lopsided=has_giants(some_norms, squares, weights / batch.n_rows, rows.weights.least),
            settled_shifts=tol * variances,
            n_iter=np.ones(n_problems, np.int64),
            is_active=np.ones(n_problems, bool),
            is_refilled=np.zeros(n_problems, bool),
        )

    def labels(self) -> Shards:
        return Local([flat(self.assigned)])

    def refill(self) -> Self:
        batch = self.batch
        xp = self.rows.xp
        is_empty = (batch.split(self.update().weights()) < empty_weight(self.rows)) & self.is_active[:, None]
        needy = np.flatnonzero(is_empty.any(axis=1))
        if not len(needy):
            return self

        # The rows of those problems alone, and in each of them the farthest first.
        index = flat(from_host(batch.n_rows * needy[:, None], self.sums) + arange(batch.n_rows, self.sums))
        rows = self.rows.subset(Local([index]))
        labels = take(flat(self.assigned), index)
        squares = off_center_squares(rows, self.centers, Local([labels])).only()
        table = xp.reshape(squares, (len(needy), -1))
        n_empty = is_empty[needy].sum(axis=1)
        farthest = xp.argsort(-table, axis=1)[:, : int(n_empty.max())]
        farthest = flat(farthest + batch.n_rows * arange(len(needy), table)[:, None])

        n_filled = np.zeros(batch.n_problems, np.int64)
        n_filled[needy] = np.minimum(n_empty, to_host(xp.count_nonzero(table, axis=1)))
        if not n_filled.any():
            return self
        leaving = take(farthest, from_host(np.flatnonzero(np.arange(n_empty.max()) < n_filled[needy, None]), table))
        filled = from_host(np.flatnonzero(is_empty & (is_empty.cumsum(axis=1) <= n_filled[:, None])), table)
        block, weights = rows.only()
        sums = move_to_empty(rows, self.sums, TopRows.at(leaving, block, squares, weights, labels), filled)
        return replace(self, sums=sums, is_refilled=n_filled > 0)

    def is_unsettled(self) -> np.ndarray:
        has_moved = self.batch.split(self.update().host_squared_shifts()).sum(axis=1) > self.settled_shifts
        return np.asarray(self.is_active & (has_moved | self.is_refilled))

    def has_converged(self) -> bool:
        return not self.is_unsettled().any()

    def reassign(self) -> Self:
        centers = self.update().centers
        is_active = self.is_unsettled()
        problems = np.flatnonzero(is_active)
        assigned = self.batch.nearest(Centers(centers), problems=problems)[..., 0]
        if not is_active.all():
            assigned = put(self.rows.xp.asarray(self.assigned, copy=True), from_host(problems, centers), assigned)
        return replace(
            self,
            centers=centers,
            sums=self._sums_for(flat(assigned)),
            assigned=assigned,
            n_iter=self.n_iter + is_active,
            is_active=is_active,
            is_refilled=np.zeros_like(is_active),
        )

    def _sums_for(self, labels: Array) -> Array:
        """Only refilled problems are summed afresh: in the others, a new rounding would look like a shift."""
        batch = self.batch
        engine = self.rows.engine
        k = self.sums.shape[0]
        if self.is_lopsided:
            return engine.sum_by_label(batch.block, labels, k, batch.weights)
        sums = self.sums + engine.sum_moves(batch.block, None, flat(self.assigned), labels, k, batch.weights)
        if not self.is_refilled.any():
            return sums
        afresh = engine.sum_by_label(batch.block, labels, k, batch.weights)
        is_refilled = from_host(self.is_refilled, sums)[:, None, None]
        return merge(self.rows.xp.where(is_refilled, batch.split(afresh), batch.split(sums)))

    def labels_for(self, centers: Centers) -> Shards:
        return Local([flat(self.batch.nearest(centers))])
