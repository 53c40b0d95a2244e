"""The step of Lloyd's iterations that limits on the sizes change: how rows are assigned."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xclust._arrays.libraries import Array
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.loop import Partition
from xclust.kmeans._lloyd.update import Summation, mean_variances
from xclust.kmeans._variants.allocation import Outcome, first_allocation, improve
from xclust.kmeans._variants.transport import Limits


@dataclass(eq=False, kw_only=True)
class BalancedPartition(Partition):
    """Each row belongs to a centre so that all sizes are within the limits, at nearly the least error."""

    limits: Limits
    outcome: Outcome
    tol: float
    settled_shift: float  # as in `NearestPartition`

    @classmethod
    def of(cls, rows: Rows, centers: Centers, tol: float, limits: Limits, prices: np.ndarray) -> Self:
        outcome = improve(rows, centers, limits, first_allocation(rows, centers, limits, prices))
        sums = rows.blocks.reduce(_sum_block, outcome.allocation.labels, len(centers))
        settled_shift = tol * float(mean_variances(rows, sums)[0])
        return cls(
            rows=rows,
            centers=centers.values,
            sums=sums,
            limits=limits,
            outcome=outcome,
            tol=tol,
            settled_shift=settled_shift,
        )

    def labels(self) -> Shards:
        return self.outcome.allocation.labels

    @property
    def prices(self) -> np.ndarray:
        return self.outcome.allocation.prices

    def refill(self) -> Self:
        """The limits leave no cluster empty."""
        return self

    def has_converged(self) -> bool:
        """Under binding limits one row's move forces others, and the centres creep on long after the error is flat."""
        shifts = self.update().host_squared_shifts()
        allocation, gain, _, scale = self.outcome
        is_flat = allocation.prices.any() and gain + shifts @ allocation.sizes < self.tol * scale
        return bool(is_flat or shifts.sum() <= self.settled_shift)

    def reassign(self) -> Self:
        rows = self.rows
        centers = self.update().centers
        k = self.sums.shape[0]
        outcome = improve(rows, Centers(centers), self.limits, self.outcome.allocation)
        summation = Summation.of(rows, k)
        parts = rows.blocks.reduce(summation.of_block, None, self.labels(), outcome.allocation.labels)
        sums = summation.total(self.sums, parts)
        return replace(self, centers=centers, sums=sums, outcome=outcome)

    def labels_for(self, centers: Centers) -> Shards:
        if not self.update().host_squared_shifts().any():  # the means of labels that no round could improve
            return self.labels()
        return improve(self.rows, centers, self.limits, self.outcome.allocation, is_last=True).allocation.labels


def _sum_block(block: Block, labels: Array, k: int) -> Array:
    return block.engine.sum_by_label(block, labels, k)
