"""Which kernel takes each primitive, and when the portable body does."""

from dataclasses import dataclass

import torch

from xclust._arrays.libraries import Array
from xclust._arrays.rounding import FLOAT16_ROUNDING
from xclust._engines.cuda import nearest, rows
from xclust._engines.cuda import pairs as pair_kernels
from xclust._engines.cuda import sums as sum_kernels
from xclust._engines.fallback import or_portable
from xclust._engines.groups import Groups, PairReduction, Pairs
from xclust._engines.interface import AnyLabels, Block, Centers, Moves, Nearest, Runs
from xclust._engines.portable import PortableEngine
from xclust._engines.portable.pairs import list_every_pair
from xclust._engines.thresholds import CudaThresholds


@dataclass(frozen=True)
class CudaEngine(PortableEngine):
    name = "cuda"
    rounds_factors_by = FLOAT16_ROUNDING
    thresholds: CudaThresholds

    @staticmethod
    def can_read(block: Block) -> bool:
        """Whether the kernels can read the block, and float32 can hold its squared lengths."""
        is_readable = isinstance(block.data, torch.Tensor) and block.row_means is None and not block.has_long_integers
        return is_readable and (block.fits_float32 or block.itemsize == 4) and len(block) > 0

    @or_portable
    def prepare(self, block: Block) -> Array:
        return nearest.prepare(block, self.thresholds)

    @or_portable
    def squared_residuals(self, block: Block, centers: Array | None = None, labels: Array | None = None) -> Array:
        return rows.squared_residuals(block, centers, labels)

    @or_portable
    def nearest(
        self, block: Block, centers: Centers, offsets: Array | None = None, exclude: Array | None = None
    ) -> Nearest | None:
        return nearest.nearest(block, centers, offsets, exclude, self.thresholds)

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
        is_done = nearest.nearest_among(block, centers, tiles, candidates, known, reference, minima, self.thresholds)
        return (known, minima) if is_done else None

    @or_portable
    def sum_by_label(
        self, block: Block, labels: AnyLabels, k: int, weights: Array | None = None, centers: Array | None = None
    ) -> Array:
        if centers is not None:
            return None
        if isinstance(labels, Moves):
            units = sum_kernels.fixed_point_units(block, weights)
            return None if units is None else sum_kernels.sum_moves(block, labels, k, weights, units)
        runs, weights = Runs.with_weights(labels, k, weights)
        return sum_kernels.sum_runs(block, runs.index, weights, runs.bounds) if runs.index.shape[0] else None

    @or_portable
    def divide_sums(self, sums: Array, fallback: Array, least_weight: float) -> tuple[Array, Array] | None:
        return sum_kernels.divide_sums(sums, fallback, least_weight) if isinstance(sums, torch.Tensor) else None

    @or_portable
    def reduce_distances(
        self, block: Block, pairs: Pairs | None, groups: Groups, how: PairReduction, p: float = 2
    ) -> Array:
        if pairs is None:  # only Euclidean distances repay the portable table, which is one product
            is_listed = p == 1 and not self.thresholds.sorts_columns(len(block), groups.sizes)
            return list_every_pair(block, groups, p) if is_listed else None
        if not pairs.rows.shape[0]:
            return None
        if how == "squared gaps":
            return pair_kernels.sum_squared_gaps(block, pairs, groups)
        is_wide_float64 = block.itemsize == 8 and block.n_features > self.thresholds.float64_columns
        wants_product = is_wide_float64 or self.thresholds.prefers_table(pairs.counts, groups.sizes, len(block))
        if (p == 2 and wants_product) or groups.weights is not None:
            return None
        return pair_kernels.reduce_distances(block, pairs, groups, how, p, self.thresholds)
