"""Which kernel takes each primitive, and when the portable body does."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array
from xclust._arrays.ops import Reduction
from xclust._engines.boxes import Neighbors, Search
from xclust._engines.cpu import matrices
from xclust._engines.cpu import sums as sum_kernels
from xclust._engines.cpu.nearest import batches, neighbors, panels, tables
from xclust._engines.cpu.nearest import centers as nearest
from xclust._engines.cpu.nearest.search import MOST_CENTERS
from xclust._engines.cpu.operands.rows import can_read
from xclust._engines.cpu.pairs import members, tally
from xclust._engines.cpu.pairs import reduce as pair_kernels
from xclust._engines.groups import Groups, Pairs
from xclust._engines.interface import FLOAT32_SQUARES, Block, Centers, Nearest, NearestFew, Runs
from xclust._engines.portable import PortableEngine
from xclust._engines.tallies import Marks, Query, Tally
from xclust._engines.thresholds import CpuThresholds


@dataclass(frozen=True)
class CpuEngine(PortableEngine):
    name = "cpu"
    thresholds: CpuThresholds

    def _can_search(self, block: Block, centers: Centers, count: int = 1) -> bool:
        return can_read(block) and len(centers) <= MOST_CENTERS and count <= self.thresholds.ranked_centers

    def as_block(self, points: Array, dtype: Any = None) -> Block:
        block = Block(self, points, points.dtype if dtype is None else dtype)
        norms = self.squared_residuals(block)
        (low, high) = FLOAT32_SQUARES
        return replace(block, norms=norms, fits_float32=bool(low < np.max(norms, initial=0) < high))

    def prepare(self, block: Block) -> Array:
        norms = panels.prepare(block) if can_read(block) else None
        return super().prepare(block) if norms is None else norms

    def squared_residuals(self, block: Block, centers: Array | None = None, labels: Array | None = None) -> Array:
        if can_read(block):
            return sum_kernels.squared_residuals(block, centers, labels)
        return super().squared_residuals(block, centers, labels)

    def square_floors(self, block: Block, tile: slice, centers: Array) -> Array:
        if can_read(block):
            return tables.square_floors(block, tile, centers)
        return super().square_floors(block, tile, centers)

    def sum_capped_squares(self, block: Block, points: Array, caps: Array, weights: Array) -> Array:
        if can_read(block):
            return tables.sum_capped_squares(block, points, caps, weights)
        return super().sum_capped_squares(block, points, caps, weights)

    def nearest(
        self, block: Block, centers: Centers, offsets: Array | None = None, exclude: Array | None = None
    ) -> Nearest:
        if self._can_search(block, centers):
            return nearest.nearest(block, centers, offsets, exclude)
        return super().nearest(block, centers, offsets, exclude)

    def nearest_among(
        self,
        block: Block,
        centers: Centers,
        tiles: Array,
        candidates: Array,
        known: Nearest,
        reference: Array,
        minima: Array,
    ) -> tuple[Nearest, Array]:
        arguments = block, centers, tiles, candidates, known, reference, minima
        if self._can_search(block, centers):
            return nearest.nearest_among(*arguments)
        return super().nearest_among(*arguments)

    def nearest_few(self, block: Block, centers: Centers, count: int, offsets: Array | None = None) -> NearestFew:
        if self._can_search(block, centers, count):
            return nearest.nearest_few(block, centers, count, offsets)
        return super().nearest_few(block, centers, count, offsets)

    def nearest_rows(self, block: Block, search: Search, queries: Array, count: int) -> Neighbors:
        if can_read(block) and search.metric != "precomputed" and count <= self.thresholds.ranked_rows:
            return neighbors.nearest_rows(block, search, queries, count, self.thresholds)
        return super().nearest_rows(block, search, queries, count)

    def nearest_in_batch(self, block: Block, centers: Centers, n_problems: int, problems: Array, count: int) -> Array:
        if self._can_search(block, centers, count):
            return batches.nearest_in_batch(block, centers, n_problems, problems, count)
        return super().nearest_in_batch(block, centers, n_problems, problems, count)

    def sum_runs(self, block: Block, runs: Runs, weights: Array | None = None, centers: Array | None = None) -> Array:
        if can_read(block):
            return sum_kernels.sum_runs(block, runs, weights, centers)
        return super().sum_runs(block, runs, weights, centers)

    def sum_by_label(self, block: Block, labels: Array, k: int, weights: Array | None = None) -> Array:
        if can_read(block):
            return sum_kernels.sum_by_label(block, labels, k, weights)
        return super().sum_by_label(block, labels, k, weights)

    def sum_moves(
        self, block: Block, index: Array | None, sources: Array, targets: Array, k: int, weights: Array | None
    ) -> Array:
        if can_read(block):
            return sum_kernels.sum_moves(block, index, sources, targets, k, weights)
        return super().sum_moves(block, index, sources, targets, k, weights)

    def tally_distances(self, block: Block, marks: Marks, others: Block, other_marks: Marks, query: Query) -> Tally:
        if can_read(block) and can_read(others) and query.metric != "precomputed":
            return tally.tally_distances(block, marks, others, other_marks, query)
        return super().tally_distances(block, marks, others, other_marks, query)

    def divide_sums(self, sums: Array, fallback: Array, least_weight: float) -> tuple[Array, Array]:
        return sum_kernels.divide_sums(sums, fallback, least_weight)

    def gram(self, stack: Array) -> Array:
        return matrices.gram(stack) if stack.shape[2] >= self.thresholds.kernel_matrix_side else super().gram(stack)

    def cholesky(self, stack: Array) -> Array:
        is_large = stack.shape[1] >= self.thresholds.kernel_matrix_side
        return matrices.cholesky(stack) if is_large else super().cholesky(stack)

    def gather_offsets(self, block: Block, index: Array, centers: Array, owners: Array) -> tuple[Array, Array]:
        if can_read(block):
            return members.gather_offsets(block, index, centers, owners)
        return super().gather_offsets(block, index, centers, owners)

    def reduce_distances(self, block: Block, pairs: Pairs, groups: Groups, how: Reduction, p: float = 2) -> Array:
        if can_read(block) and p in (1, 2):
            return pair_kernels.reduce_distances(block, pairs, groups, how, p, self.thresholds)
        return super().reduce_distances(block, pairs, groups, how, p)

    def tabulate_sums(self, block: Block, tile: slice, groups: Groups, p: float = 2) -> Array:
        if can_read(block) and p in (1, 2):
            return pair_kernels.tabulate_sums(block, tile, groups, p, self.thresholds)
        return super().tabulate_sums(block, tile, groups, p)

    def sum_squared_forms(self, block: Block, pairs: Pairs, forms: Groups) -> Array:
        if can_read(block):
            return pair_kernels.sum_squared_forms(block, pairs, forms, self.thresholds)
        return super().sum_squared_forms(block, pairs, forms)
