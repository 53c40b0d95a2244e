"""The sizes at which one route becomes faster than another: what each means, and its value for each engine.

Routes differ only by rounding. A field that is marked `_small` keeps small inputs on a simpler route.
"""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

DIFFERENCES_COLUMNS = 16  # up to this many, differences cost no more than a product and its checks


def _small(default: float) -> Any:
    return field(default=default, metadata={"is_shortcut": True})


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """For the portable engine on the host. The other engines change some, and add those of their kernels."""

    # Rows are centred if |mean|^2 exceeds this many times their variance, since products would then lose digits.
    offset_ratio: float = 16  # four bits of float32
    float64_offset_ratio: float = 16

    # See `prunes`.
    pruning_centers: int = _small(80)  # gathering a wide row costs as much as 40 centres
    pruning_centers_per_column: float = 12  # the bounds weaken as columns are added
    pruning_work: float = _small(5e7)
    distance_overhead: int = 16  # what a distance costs beyond its columns, in columns
    # The updates after which rows are tiled anew. That forgets the bounds, so with many columns it costs a full pass.
    sorting_ages: tuple[int, ...] = (2, 12, 36, 100)

    runs_ahead: bool = False  # work is queued on the device, which would idle while the host waits for a result
    sorts_labels: bool = False  # sums by label need the rows in that order, so that one sort should serve them all
    host_summary_values: int = _small(2**15)  # k * (k + d) up to which the host does arithmetic on centroids sooner

    table_rows: int = _small(640)  # up to this many rows, one table of all Euclidean distances beats bounds and batches
    manhattan_table_rows: int = _small(640)
    pair_overhead: int = 48  # what it costs to pair a row with a cluster, in distances
    silhouette_pruning_work: float = _small(2**21)  # distances from which its bounds save more than they cost
    covariance_columns: int = _small(9)  # with fewer, a cluster's top eigenvalue bounds as well as its covariance
    sorting_cost: float = _small(128)  # of sorting a row's value in one column, in distances
    running_sum_cost: float = _small(64)  # of carrying one cluster's running sums past it
    search_rows: int = _small(1500)  # beyond this many, a search for an extreme distance beats measuring all candidates
    float32_pairs_work: float = _small(1e10)  # pairs * d from which float32 saves a pass over all pairs much time
    box_columns: int = 16  # up to this many, boxes around sorted rows spare a search for nearest rows most pairs
    repeats_work: float = _small(2000)  # distances for each row from which a sort to find repeated rows is negligible

    # Within the portable engine.
    direct_values: int = _small(2**13)  # it takes differences to every centre if they are no more than this
    across_groups_rows: int = 256  # up to this many rows, it measures each against all groups at once
    recheck_cost: int = 32  # of a distance by differences, in cells of a float64 product
    labels_per_tile: int = 32  # in one of its products that sum rows by label

    def most_offset(self, is_low_precision: bool) -> float:
        return self.offset_ratio if is_low_precision else self.float64_offset_ratio

    def most_table_rows(self, p: float) -> int:
        return self.table_rows if p == 2 else self.manhattan_table_rows

    def prunes(self, n_rows: int, k: int, n_features: int) -> bool:
        """Whether Lloyd's iterations gain by keeping bounds with which to skip centres."""
        has_many_centers = k >= min(self.pruning_centers, self.pruning_centers_per_column * n_features)
        return has_many_centers and n_rows * k * (n_features + self.distance_overhead) > self.pruning_work

    def bounds_silhouette(self, n_queries: int, n_rows: int, k: int) -> bool:
        """Whether the Euclidean silhouette gains by ruling out clusters that cannot be a row's nearest."""
        return k > 2 and n_queries * (n_rows + self.pair_overhead * k) > self.silhouette_pruning_work

    def repays_covariance(self, sizes: np.ndarray, n_features: int) -> np.ndarray:
        """Which clusters are worth a second bound, which costs a row about as much as n_features distances."""
        return (sizes > 2 * n_features + 64) & (n_features >= self.covariance_columns)

    def prefers_table(self, counts: np.ndarray | int, sizes: np.ndarray, n_rows: int) -> bool:
        """Whether so many listed pairs for each group cost more than a float64 table of every row by every member."""
        return bool(np.sum(counts * (sizes + self.pair_overhead)) > 2 * n_rows * sizes.sum())

    def sorts_columns(self, n_rows: int, sizes: np.ndarray) -> bool:
        """Whether Manhattan sums to groups of these sizes come sooner from sorted columns than from all pairs."""
        n_members = int(sizes.sum())
        return n_rows * n_members > (n_rows + n_members) * (self.sorting_cost + self.running_sum_cost * len(sizes))

    def without_shortcuts(self) -> Self:
        zeros: dict[str, Any] = {each.name: 0 for each in fields(self) if each.metadata}
        return replace(self, **zeros)


@dataclass(frozen=True, kw_only=True)
class CpuThresholds(Thresholds):
    """For the Numba kernels."""

    offset_ratio: float = 4  # float64 rows too are screened in float32
    float64_offset_ratio: float = 4
    pruning_centers: int = _small(300)  # on narrow rows, keeping the bounds costs as much as a hundred centres
    pruning_centers_per_column: float = math.inf
    table_rows: int = _small(0)  # a job that repays the kernels is too large for a table
    manhattan_table_rows: int = _small(0)
    sorting_cost: float = _small(400)
    running_sum_cost: float = _small(4)

    narrow_columns: int = 16  # up to this many, a table of products takes longer to write and read than to compute
    byte_columns: int = 48  # from this many columns, products in 8 bits save more than their rechecks cost
    # The rechecks of a row that cost as much as the next precision: so many for each centre wanted, and a share of all.
    byte_rechecks: tuple[float, float] = (1.5, 1 / 10)
    float32_rechecks: tuple[float, float] = (1.0, 1 / 32)
    byte_patience: int = 2  # searches in a row in which 8 bits leave most tiles to float32, before they are given up
    difference_columns: int = DIFFERENCES_COLUMNS
    # Smaller matrices go to BLAS, which takes a stack in one call and on one thread. With larger ones its threads would
    # go on spinning, and a silhouette would take a fifth longer.
    kernel_matrix_side: int = 32
    # Distances between clusters of this many rows and columns are computed once for both directions.
    mirrored_rows: int = 512  # two smaller clusters would be done before Python has started them
    mirrored_columns: int = 17  # with fewer, adding a distance up both ways takes as long as computing it again
    byte_pair_columns: int = 128  # with fewer, sums of distances in 8 bits are seldom good enough
    ranked_centers: int = 128  # up to this many nearest centres, keeping them in order beats sorting a table
    ranked_rows: int = 2048  # likewise, for the nearest rows of a row


@dataclass(frozen=True, kw_only=True)
class GpuThresholds(Thresholds):
    """For the portable engine on a GPU, where the launches take the time until there are 16 times as many rows."""

    pruning_work: float = _small(1e10)
    runs_ahead: bool = True
    sorts_labels: bool = True
    table_rows: int = _small(10_240)
    silhouette_pruning_work: float = _small(2**29)
    sorting_cost: float = _small(2**15)  # mostly launches, some thirty for each column
    running_sum_cost: float = _small(1024)
    search_rows: int = _small(24_000)
    repeats_work: float = _small(32_000)
    direct_values: int = _small(2**22)
    across_groups_rows: int = 4096
    recheck_cost: int = 16  # on most cards, which are slow in float64
    labels_per_tile: int = 512


@dataclass(frozen=True, kw_only=True)
class CudaThresholds(GpuThresholds):
    """For the Triton kernels."""

    offset_ratio: float = 1  # half precision has few digits to lose, and the kernels subtract exactly and for free
    pruning_centers: int = _small(129)  # the screen takes 128 centres at a time, nearly as fast as it reads the rows
    pruning_centers_per_column: float = math.inf
    pruning_work: float = _small(2e11)
    distance_overhead: int = 128

    unscreened_work: int = _small(2**26)  # n * k * d up to which trying all centres beats a screen's two more launches
    unscreened_steps: int = 128  # centres times strips of columns, which one program then takes in turn
    unjudged_work: int = _small(2**27)  # n * k * d up to which even a recheck of every row is quick
    split_columns: float = 16  # up to this many columns, distances are too fine for half precision alone
    differences_work: int = _small(2**32)  # distances * d up to which differences beat products with their audit
    float64_columns: int = 128  # beyond this many, the portable product outruns the kernel's float64 differences


HOST = Thresholds()
GPU = GpuThresholds()
CUPY = GpuThresholds(runs_ahead=False)  # whose results reach the host only after all that has been queued
CUDA = CudaThresholds()
CUDA_ALWAYS = CudaThresholds(table_rows=0, manhattan_table_rows=0)  # a table of all distances takes no kernel
CPU = CpuThresholds()
# From `byte_columns` on. In 8 bits even a small offset makes for half as many rechecks again.
CPU_WIDE = CpuThresholds(
    pruning_centers=96, sorting_ages=(1, 12, 36, 100), offset_ratio=1 / 16, float64_offset_ratio=1 / 16
)
# No table, bound or search for repeats reads sparse rows, and a centre's shift says little about them.
SPARSE = Thresholds(
    pruning_work=math.inf,
    table_rows=0,
    manhattan_table_rows=0,
    silhouette_pruning_work=math.inf,
    repeats_work=math.inf,
    pair_overhead=0,
    sorting_cost=math.inf,
    across_groups_rows=0,
)


def repays_sparse_kernels(n_rows: int, n_features: int, n_entries: int) -> bool:
    """Whether sparse rows are quicker as they are than made dense, and are enough to repay loading more kernels."""
    entry_cost = 16  # in columns of a dense row
    return n_rows * n_features >= max(2**20, entry_cost * n_entries)


# For `label_few_rows`.
FEW_ROWS = 16  # among more, a close call would often waste the try
FEW_ROWS_WORK = 2**22  # rows * centres * columns, beyond which an engine's 0.1 ms are a small part
SHORT_ROW_COLUMNS = 32  # up to this many, one product sums all squares sooner than a call of BLAS for each row


def repays_cpu_kernels(n_rows: int, n_features: int, n_distances: int, n_ranked: int) -> bool:
    """Whether NumPy would take over a millisecond or two. A process loads the kernels once, in 0.3 s.

    Each row has `n_distances` measured, and `n_ranked` of them listed in order.
    """
    pass_overhead = 48  # in distances
    ranking_overhead = 128  # in distances, for each that is listed
    distances = n_distances + pass_overhead + ranking_overhead * n_ranked
    return n_rows * distances * (n_features + HOST.distance_overhead) >= 4e7
