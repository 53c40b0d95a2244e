"""The primitives that every algorithm is written over, with their error bounds, and the rows that they take."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from xclust._arrays.distances import product_error
from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import (
    arange,
    as_float64,
    cast,
    matmul,
    sort_labels,
    split_integers,
    squared_norms,
    take,
)
from xclust._arrays.rounding import FLOAT32_SQUARES
from xclust._arrays.sparse import SparseRows, take_rows
from xclust._engines.boxes import NearestRows, Search
from xclust._engines.groups import Groups, PairReduction, Pairs
from xclust._engines.memo import Memo
from xclust._engines.tallies import Marks, Query, Tally
from xclust._engines.thresholds import Thresholds

TILE_ROWS = 128  # rows that share a list of candidate centres


@dataclass(frozen=True, eq=False)
class Block:
    """Row i stands for `(data[picks[i]] - row_means[i]) * scale[i] - origin`, which is computed tile by tile.

    Centres, sums and distances are all in these coordinates.
    """

    engine: "Engine"
    data: Array  # a matrix of any real type, with contiguous rows; or `SparseRows`, which have no means or origin
    dtype: Any  # float32 or float64: the least precision in which to compute
    picks: Array | None = None  # (n_rows,): the rows of `data` that belong to the block, if not all
    row_means: Array | None = None  # (n_rows,) float64, under the correlation metric
    scale: Array | None = None  # (n_rows,) float64, which gives the rows unit length
    origin: Array | None = None  # (n_features,) float64; without a scale, exact in `dtype`
    norms: Array = None  # (n_rows,) float64: the squared length of each row
    share: float = 1.0  # of all rows, and so of the memory for what is kept between visits
    fits_float32: bool = False  # the squared lengths do, so even float64 rows can be screened in it
    has_long_integers: bool = False  # which float64 holds only once the origin has been subtracted
    copies: Memo = field(default_factory=Memo, init=False)  # working copies, dropped with a streamed block
    findings: Memo = field(default_factory=Memo)  # small things learnt about the rows, which outlive a visit

    @classmethod
    def of_points(cls, engine: "Engine", points: Array, dtype: Any = None) -> "Block":
        """Centres, or other float64 points, as rows."""
        norms = squared_norms(points)
        low, high = FLOAT32_SQUARES
        fits_float32 = isinstance(norms, np.ndarray) and bool(low < norms.max(initial=0) < high)  # a GPU would wait
        return cls(engine, points, points.dtype if dtype is None else dtype, norms=norms, fits_float32=fits_float32)

    def __len__(self) -> int:
        return int((self.data if self.picks is None else self.picks).shape[0])

    def __sizeof__(self) -> int:
        return int(len(self) * self.row_entries * 4)  # tells Dask to bring work to the rows

    @property
    def xp(self) -> Any:
        return namespace(self.data)

    @property
    def n_features(self) -> int:
        return int(self.data.shape[1])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.data, SparseRows)

    @property
    def row_entries(self) -> float:
        """How many values a row stores, on average."""
        return self.data.csr.nnz / max(self.data.shape[0], 1) if self.is_sparse else self.n_features

    @property
    def itemsize(self) -> int:
        return 8 if self.dtype == self.xp.float64 else 4

    @property
    def unshifted(self) -> "Block":
        """The rows whose differences settle close calls: without the origin, whose rounding breaks ties."""
        return self if self.origin is None or self.has_long_integers else replace(self, origin=None, norms=None)

    @property
    def tie_gap(self) -> float:
        """Distances this close are a tie. Scaling rows to unit length rounds them, and so parts equal cosines."""
        return 0.0 if self.scale is None else product_error(self.n_features, self.xp.float64, self.xp)

    def stored(self, index: Array | slice) -> Array:
        return take(self.data, index if self.picks is None else take(self.picks, index))

    def compact(self) -> "Block":
        """The block with a copy of its own rows alone, fit to be sent elsewhere."""
        return self if self.picks is None else replace(self, data=take_rows(self.data, self.picks), picks=None)

    def read(self, index: Array | slice, dtype: Any = None, center: Array | None = None) -> Array:
        """The rows at `index`, less `center`, each to within a rounding or two of its own length.

        A `center` must come from `representable`. The result may be a view of the user's array.
        """
        dtype = self.dtype if dtype is None else dtype
        rows = self.stored(index)
        origin = self.origin
        if self.has_long_integers:
            high, low = split_integers(rows)
            rows = (high - origin) + low
            origin = None
        if self.row_means is not None:
            rows = as_float64(rows) - take(self.row_means, index)[..., None]
        shifts = [shift for shift in (origin, center) if shift is not None]
        if self.scale is not None:
            rows = as_float64(rows) if shifts else cast(rows, dtype)
            rows = rows * cast(take(self.scale, index), rows.dtype)[..., None]
        else:
            rows = cast(rows, dtype)
            if len(shifts) == 2 and dtype != self.xp.float64:
                shifts = [shifts[0] + shifts[1]]
        for shift in shifts:
            rows = rows - cast(shift, rows.dtype)
        return cast(rows, dtype)

    def read_all(self) -> Array:
        """Every row in float64, for a block that is known to be small."""
        return self.read(slice(0, len(self)), self.xp.float64)

    def representable(self, centers: Array) -> Array:
        """Points next to `centers` that can be subtracted from the stored values in one rounding."""
        if self.is_sparse:  # which any other point would fill
            return self.xp.zeros(centers.shape)
        if self.scale is not None or self.itemsize == 8:
            return centers
        origin = 0.0 if self.origin is None else self.origin
        return as_float64(cast(centers + origin, self.dtype)) - origin

    def subset(self, index: Array) -> "Block":
        """The rows at `index`, without a copy of their values."""
        row_means, scale = (None if vector is None else take(vector, index) for vector in (self.row_means, self.scale))
        picks = index if self.picks is None else take(self.picks, index)
        norms = None if self.norms is None else take(self.norms, index)
        return replace(self, picks=picks, row_means=row_means, scale=scale, norms=norms, share=1.0, findings=Memo())


@dataclass(frozen=True, eq=False)
class Centers:
    """Float64 points to which rows are assigned."""

    values: Array  # (k, n_features), in the coordinates of the blocks
    unshifted: Array | None = None  # the same before the blocks' origin was subtracted, if they are known so
    copies: Memo = field(default_factory=Memo, init=False)  # the engines' working copies

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def for_differences(self, block: Block) -> tuple[Block, Array]:
        """The rows and centres whose differences settle close calls: without the origin, whose rounding breaks ties."""
        if self.unshifted is None or block.origin is None or block.has_long_integers:
            return block, self.values
        return block.unshifted, self.unshifted


class Nearest(NamedTuple):
    labels: Array
    upper: Array  # at least MARGIN times each row's distance to that centre, in float32 or the block's type


class NearestFew(NamedTuple):
    labels: Array  # (n_rows, count), the nearest first
    squares: Array  # float64: the squared distance to each, plus its offset. With several problems it may be None.


class Subproblems(NamedTuple):
    """Rows and centres that come in equal runs, of which each meets only its own."""

    number: int = 1
    wanted: np.ndarray | None = None  # on the host, if not all are: the result has their rows, one after the other


ONE_PROBLEM = Subproblems()


class Runs(NamedTuple):
    """Positions in the order of their labels: those of label j are `index[bounds[j] : bounds[j + 1]]`."""

    index: Array
    bounds: Array

    @classmethod
    def of(cls, labels: Array, k: int) -> "Runs":
        order = sort_labels(labels, k)
        return cls(order, namespace(labels).searchsorted(take(labels, order), arange(k + 1, labels)))

    @classmethod
    def with_weights(cls, labels: "Array | Runs", k: int, weights: Array | None) -> tuple["Runs", Array | None]:
        """The arguments of `sum_by_label`, sorted."""
        if isinstance(labels, Runs):
            return labels, weights
        runs = cls.of(labels, k)
        return runs, None if weights is None else take(weights, runs.index)


class Moves(NamedTuple):
    """Labels that go from `sources` to `targets`. All three arrays may have any shape, and padding at the end."""

    sources: Array
    targets: Array
    order: Array | None = None  # the row at each position, unless they come in their own order


AnyLabels: TypeAlias = Array | Runs | Moves


@dataclass(frozen=True)
class Engine(ABC):
    """Arithmetic on one block of rows. The same call gives the same bits, whatever the threads or the free memory.

    *Exact* below means computed from float64 differences. Offsets and weights are float64, and not negative.
    """

    name: ClassVar[str]
    rounds_factors_by: ClassVar[float] = 0.0  # in the products of `reduce_distances`, for a float32 block
    thresholds: Thresholds

    def prepare(self, block: Block) -> Array:
        """The exact squared length of each row, from a pass that may also get the block ready for `nearest`."""
        return self.squared_residuals(block)

    # Distances to given centres.

    @abstractmethod
    def squared_residuals(self, block: Block, centers: Array | None = None, labels: Array | None = None) -> Array:
        """The exact |x - centers[label]|^2 of each row; |x|^2 without centres."""

    @abstractmethod
    def square_lower_bounds(self, block: Block, tile: slice, centers: Array) -> Array:
        """Lower bounds on the squared distances from centres to a tile of rows, of shape (centres, rows).

        They may be negative, and fall short by at most 2 * product_error * (|x|^2 + |centre|^2).
        """

    @abstractmethod
    def distances(
        self, block: Block, centers: Centers, dtype: Any, squared: bool = False, n_problems: int = 1
    ) -> Array:
        """The Euclidean distances from each row to the centres of its problem, good to 1e-5 even in a float32 block."""

    # The nearest centres or rows.

    @abstractmethod
    def nearest(
        self, block: Block, centers: Centers, offsets: Array | None = None, exclude: Array | None = None
    ) -> Nearest:
        """For each row the j, other than `exclude[row]`, with the least exact |x - centre j|^2 + offsets[j].

        A tie, to within the block's `tie_gap`, goes to the lowest j.
        """

    @abstractmethod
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
        """`nearest` for tiles of rows, each with a mask of the centres that can be nearest to any of its rows.

        `tiles`, `known` and `reference` have the shape (n_tiles, TILE_ROWS); `candidates` and `minima` (n_tiles, k).
        A tile with a single candidate keeps what is `known`. For the others, and at least their candidates, `minima`
        gets a lower bound on the least distance less `reference`. `known` and `minima` may be overwritten.
        """

    @abstractmethod
    def nearest_few(
        self,
        block: Block,
        centers: Centers,
        count: int,
        offsets: Array | None = None,
        problems: Subproblems = ONE_PROBLEM,
    ) -> NearestFew:
        """The first `count` centres in the order of `nearest`, with no table of all rows by all centres."""

    @abstractmethod
    def nearest_rows(self, block: Block, search: Search, queries: Array, count: int) -> NearestRows:
        """For each row at `queries`, the `count` rows with another label at the least exact distances.

        A tie goes to the earlier row. With boxes, it is quickest if the queries come in their order.
        """

    # Sums by label.

    @abstractmethod
    def sum_by_label(
        self, block: Block, labels: AnyLabels, k: int, weights: Array | None = None, centers: Array | None = None
    ) -> Array:
        """For each label the float64 weighted sum of its rows less its centre, and their weight as a last column.

        Labels may come sorted, as `Runs`, which may leave rows out or repeat them. `weights` are then in that order.
        For `Moves`, which take no centres, it gives the change in the sums.
        """

    @abstractmethod
    def divide_sums(self, sums: Array, fallback: Array, least_weight: float) -> tuple[Array, Array]:
        """Sums over their weights, with `fallback` where that is NaN or the weight is under `least_weight`.

        With them, a report of shape (2, k): each quotient's squared distance to its fallback, and its weight.
        """

    # Pairs of rows.

    @abstractmethod
    def gather_offsets(self, block: Block, index: Array, centers: Array, owners: Array) -> tuple[Array, Array]:
        """The rows at `index` less their owners' `representable` centres, and their norms, in the block's type."""

    @abstractmethod
    def reduce_distances(
        self, block: Block, pairs: Pairs | None, groups: Groups, how: PairReduction, p: float = 2
    ) -> Array:
        """The weighted sum, the least or the greatest of the distances from each pair's row to its group. p is 1 or 2.

        A sum is good to a few 1e-6, without bias, for a float32 block, and to 1e-10 for a float64 one. That is relative
        to the sum, or if the row is a member with a longer offset, to that. For extremes see `extreme_error`.

        Without `pairs` it gives the sums for all groups, none empty, and all rows, as a table of shape (groups, rows).

        "squared gaps" sums (norm - 2 u.offset)^2 over the members, with u the row less the group's centre. Their norms
        may then be any numbers. That sum may be too large, but too small only by half precision's rounding.
        """

    @abstractmethod
    def tally_distances(self, block: Block, marks: Marks, others: Block, other_marks: Marks, query: Query) -> Tally:
        """Count and sum the distances from the rows of a block to the others, or each pair once if those are the same.

        Relative to the rows' lengths, a distance is typically off by a rounding of the blocks' type, and at worst as in
        `reduce_distances`. It does not depend on the query. Sums are float64.
        """

    # Stacks of small matrices, which an engine may keep away from BLAS's threads.

    def gram(self, stack: Array) -> Array:
        """A'A for each matrix A of a stack, to the precision of its type."""
        return matmul(stack.mT, stack)

    def cholesky(self, stack: Array) -> Array:
        """The lower Cholesky factor of each float64 matrix of a stack. They are symmetric and positive definite."""
        return namespace(stack).linalg.cholesky(stack)


def extreme_error(block: Block) -> float:
    """An alpha such that a squared extreme is within alpha * (|x - centre|^2 + max |offset|^2) of the truth."""
    rounding = block.engine.rounds_factors_by if block.itemsize == 4 else 0.0
    return 3 * (product_error(4 * block.n_features, block.dtype, block.xp) + 2 * rounding)


def nearest_others(engine: Engine, points: Array) -> Array:
    """For each of some float64 points, the nearest other one."""
    own = arange(points.shape[0], points)
    return engine.nearest(Block.of_points(engine, points), Centers(points), exclude=own).labels
