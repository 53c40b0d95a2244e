"""Which kernel takes each primitive for sparse rows. Dense blocks, such as centres, go to the portable engine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array
from xclust._engines.cpu.sums import divide_sums
from xclust._engines.fallback import or_portable
from xclust._engines.groups import Groups, PairReduction, Pairs
from xclust._engines.interface import (
    ONE_PROBLEM,
    AnyLabels,
    Block,
    Centers,
    Moves,
    Nearest,
    NearestFew,
    Runs,
    Subproblems,
)
from xclust._engines.portable import PortableEngine
from xclust._engines.sparse import centers as center_kernels
from xclust._engines.sparse import open_engine
from xclust._engines.sparse.pairs import sum_distances
from xclust._engines.sparse.sums import sum_rows


@dataclass(frozen=True)
class SparseEngine(PortableEngine):
    """Batches of problems are always dense, so sparse rows hold only one."""

    name = "sparse"

    def __reduce__(self) -> tuple[Any, ...]:
        return open_engine, ()

    @staticmethod
    def can_read(block: Block) -> bool:
        return block.is_sparse

    @or_portable
    def squared_residuals(self, block: Block, centers: Array | None = None, labels: Array | None = None) -> Array:
        return center_kernels.squared_residuals(block, centers, labels)

    @or_portable
    def distances(
        self, block: Block, centers: Centers, dtype: Any, squared: bool = False, n_problems: int = 1
    ) -> Array:
        return center_kernels.distances(block, centers, dtype, squared)

    @or_portable
    def nearest(
        self, block: Block, centers: Centers, offsets: Array | None = None, exclude: Array | None = None
    ) -> Nearest:
        return center_kernels.nearest(block, centers, offsets, exclude)

    @or_portable
    def nearest_few(
        self,
        block: Block,
        centers: Centers,
        count: int,
        offsets: Array | None = None,
        problems: Subproblems = ONE_PROBLEM,
    ) -> NearestFew:
        return center_kernels.nearest_few(block, centers, count, offsets)

    @or_portable
    def sum_by_label(
        self, block: Block, labels: AnyLabels, k: int, weights: Array | None = None, centers: Array | None = None
    ) -> Array:
        if isinstance(labels, Moves):  # which the portable body turns into `Runs`
            return None
        if isinstance(labels, Runs):
            index = labels.index[: labels.bounds[-1]]
            return sum_rows(block, index, np.repeat(np.arange(k), np.diff(labels.bounds)), k, weights, centers)
        return sum_rows(block, np.arange(len(block)), labels, k, weights, centers)

    @or_portable
    def divide_sums(self, sums: Array, fallback: Array, least_weight: float) -> tuple[Array, Array]:
        return divide_sums(sums, fallback, least_weight)

    @or_portable
    def reduce_distances(
        self, block: Block, pairs: Pairs | None, groups: Groups, how: PairReduction, p: float = 2
    ) -> Array:
        """Only the table of all sums is ever asked for, since the thresholds rule out the bounds that list pairs."""
        return sum_distances(block, groups, int(p)) if pairs is None and how == "sum" else None
