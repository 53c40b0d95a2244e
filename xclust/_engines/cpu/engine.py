"""Which kernel takes each primitive, and when the portable body does."""

from dataclasses import dataclass
from typing import Any

from xclust._arrays.libraries import Array
from xclust._engines.boxes import NearestRows, Search
from xclust._engines.cpu import matrices, open_engine
from xclust._engines.cpu import sums as sum_kernels
from xclust._engines.cpu.nearest import centers as nearest
from xclust._engines.cpu.nearest import neighbors, panels, tables
from xclust._engines.cpu.nearest.search import MOST_CENTERS
from xclust._engines.cpu.operands.rows import can_read
from xclust._engines.cpu.pairs import members, tally
from xclust._engines.cpu.pairs import reduce as pair_kernels
from xclust._engines.cpu.pairs.columns import sum_by_columns
from xclust._engines.fallback import or_portable
from xclust._engines.groups import Groups, PairReduction, Pairs
from xclust._engines.interface import (
    ONE_PROBLEM,
    TILE_ROWS,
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
from xclust._engines.tallies import Marks, Query, Tally
from xclust._engines.thresholds import CpuThresholds


@dataclass(frozen=True)
class CpuEngine(PortableEngine):
    name = "cpu"
    thresholds: CpuThresholds

    can_read = staticmethod(can_read)

    def __reduce__(self) -> tuple[Any, ...]:
        return open_engine, (self.thresholds,)

    def _can_search(self, centers: Centers, count: int = 1) -> bool:
        return len(centers) <= MOST_CENTERS and count <= self.thresholds.ranked_centers

    @or_portable
    def prepare(self, block: Block) -> Array:
        return panels.prepare(block)

    @or_portable
    def squared_residuals(self, block: Block, centers: Array | None = None, labels: Array | None = None) -> Array:
        return sum_kernels.squared_residuals(block, centers, labels)

    @or_portable
    def square_lower_bounds(self, block: Block, tile: slice, centers: Array) -> Array:
        return tables.square_lower_bounds(block, tile, centers)

    @or_portable
    def distances(
        self, block: Block, centers: Centers, dtype: Any, squared: bool = False, n_problems: int = 1
    ) -> Array | None:
        if len(block) < TILE_ROWS * n_problems:  # each problem takes a call of the kernel
            return None
        return tables.distances(block, centers, dtype, squared, n_problems)

    @or_portable
    def nearest(
        self, block: Block, centers: Centers, offsets: Array | None = None, exclude: Array | None = None
    ) -> Nearest | None:
        return nearest.nearest(block, centers, offsets, exclude) if self._can_search(centers) else None

    @or_portable
    def nearest_among(
        self,
        block: Block,
        centers: Centers,
        tiles: Array,
        candidates: Array,
        known: Nearest,
        reference: Array,
        minima: Array,
    ) -> tuple[Nearest, Array] | None:
        if not self._can_search(centers):
            return None
        return nearest.nearest_among(block, centers, tiles, candidates, known, reference, minima)

    @or_portable
    def nearest_few(
        self,
        block: Block,
        centers: Centers,
        count: int,
        offsets: Array | None = None,
        problems: Subproblems = ONE_PROBLEM,
    ) -> NearestFew | None:
        if not self._can_search(centers, count):
            return None
        if problems.number == 1:
            return nearest.nearest_few(block, centers, count, offsets)
        if offsets is not None:
            return None
        return NearestFew(nearest.nearest_in_batch(block, centers, count, problems), None)

    @or_portable
    def nearest_rows(self, block: Block, search: Search, queries: Array, count: int) -> NearestRows | None:
        if search.metric == "precomputed" or count > self.thresholds.ranked_rows:
            return None
        return neighbors.nearest_rows(block, search, queries, count, self.thresholds)

    @or_portable
    def sum_by_label(
        self, block: Block, labels: AnyLabels, k: int, weights: Array | None = None, centers: Array | None = None
    ) -> Array:
        if isinstance(labels, Moves):
            return sum_kernels.sum_moves(block, labels, k, weights)
        if isinstance(labels, Runs) or centers is not None:
            return sum_kernels.sum_runs(block, *Runs.with_weights(labels, k, weights), centers)
        return sum_kernels.sum_by_label(block, labels, k, weights)

    @or_portable
    def tally_distances(
        self, block: Block, marks: Marks, others: Block, other_marks: Marks, query: Query
    ) -> Tally | None:
        if query.metric == "precomputed":
            return None
        return tally.tally_distances(block, marks, others, other_marks, query)

    @or_portable
    def divide_sums(self, sums: Array, fallback: Array, least_weight: float) -> tuple[Array, Array]:
        return sum_kernels.divide_sums(sums, fallback, least_weight)

    @or_portable
    def gram(self, stack: Array) -> Array:
        return matrices.gram(stack) if stack.shape[2] >= self.thresholds.kernel_matrix_side else None

    @or_portable
    def cholesky(self, stack: Array) -> Array:
        return matrices.cholesky(stack) if stack.shape[1] >= self.thresholds.kernel_matrix_side else None

    @or_portable
    def gather_offsets(self, block: Block, index: Array, centers: Array, owners: Array) -> tuple[Array, Array]:
        return members.gather_offsets(block, index, centers, owners)

    @or_portable
    def reduce_distances(
        self, block: Block, pairs: Pairs | None, groups: Groups, how: PairReduction, p: float = 2
    ) -> Array:
        if pairs is not None:
            if how == "squared gaps":
                return pair_kernels.sum_squared_gaps(block, pairs, groups, self.thresholds)
            return pair_kernels.reduce_distances(block, pairs, groups, how, p, self.thresholds)
        if p == 1 and self.thresholds.sorts_columns(len(block), groups.sizes):
            return sum_by_columns(block, groups)
        if self.thresholds.prefers_table(len(block), groups.sizes, len(block)):
            return pair_kernels.tabulate_sums(block, groups, p, self.thresholds)
        return None
