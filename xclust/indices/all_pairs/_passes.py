"""Passes over the distances of all pairs of rows. The first serves every index of a report, and often suffices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, to_host
from xclust._arrays.ops import as_float64
from xclust._arrays.tiles import tile_bytes
from xclust._data.metrics import UNIT_METRICS
from xclust._data.sampling import spread_points
from xclust._data.shards import Shards
from xclust._engines.distance_table import distance_table
from xclust._engines.interface import Block
from xclust._engines.tallies import Grid, Marks, Query, Tally, takes_products
from xclust._engines.thresholds import DIFFERENCES_COLUMNS
from xclust._runtime.lazy import lazy
from xclust._runtime.progress import steps
from xclust.indices._shared.clustering import Clustering
from xclust.indices._shared.gathering import Part, as_one_block, fitting_parts
from xclust.indices.all_pairs._grids import even_grid, fitted_grid, is_crowded

FEW_PAIRS = 2**16  # so few are ranked to the last digit, since passes over them cost next to nothing
_MOST_BINS = 2**20  # enough for one pass to rank distances that do not tie
_LEAST_BINS = 2**10
_BIN_BYTES = 256  # of the budget for each bin, with all that is computed from it
_SAMPLED_ROWS = 256
_FLOAT32_SPREAD = 2.0**-7  # of the rows' length: the least mean or deviation that float32 distances give to 1e-5
_RESOLUTION = 2.0**-44  # of a float64 distance: more than its usual rounding error
_LEAST_DISTANCE = 1e-140  # its square has all its digits


class AllPairs:
    """A clustering's pairs of rows. Where rows have weights, the numbers of pairs are those of repeated rows."""

    def __init__(self, clustering: Clustering, metric: str) -> None:
        self.rows = clustering.rows
        self.codes = clustering.labels.codes
        self.metric = "euclidean" if metric in UNIT_METRICS else metric
        self.floor = math.sqrt(clustering.noise_floor)
        sizes = clustering.host_cluster_weights
        self.n_within = float(sizes @ (sizes - 1)) / 2
        self.n_between = float(sizes[1:] @ np.cumsum(sizes)[:-1])
        self.n_pairs = self.n_within + self.n_between
        self.n_distances = math.comb(clustering.n, 2)
        weights = clustering.weights
        self.n_copies = 0.0 if weights is None else clustering.total(weights.map(lambda part: (part - 1) / 2))

        budget = memory_budget(self.rows.like)
        self.n_bins = max(_LEAST_BINS, min(_MOST_BINS, budget // _BIN_BYTES, 4 * self.n_distances))
        self._parts = fitting_parts(self.rows, budget // 8)
        self._whole = None
        if metric == "precomputed" or len(self._parts) == 1:
            self._parts = [Part.whole(self.rows)]
            self._whole = as_one_block(clustering, "An index of all pairs")
        longest = max(self._parts, key=lambda part: part.n_rows)
        self._sample, self._origin = self._blocks(longest).reduce(_sample, self.metric)
        self.query = self._first_query()
        self.survey = self.tally(self.query, in_float64=not self._suits_float32)
        if not math.isfinite(self.survey.sums.squares) or 0 < self.mean_between < _LEAST_DISTANCE:
            raise ValueError(f"Distances near {self.mean_between:.0e} are too extreme to square. Rescale X.")
        if self._suits_float32 and not self._is_spread_out:
            self.survey = self.tally(self.query)

    @property
    def mean_within(self) -> float:
        return self._unless_rounding(self.survey.sums.within / self.n_within)

    @property
    def mean_between(self) -> float:
        return self._unless_rounding(self.survey.sums.between / self.n_between)

    @property
    def deviation(self) -> float:
        """The standard deviation of all distances. The copies of a row that has a weight are at distance 0."""
        sums = self.survey.sums
        middle = self.query.middle
        squares = sums.squares + self.n_copies * middle**2
        offset = (sums.within + sums.between) / self.n_pairs - middle
        return math.sqrt(max(squares / self.n_pairs - offset**2, 0.0))

    @property
    def are_all_equal(self) -> bool:
        return self.deviation <= _RESOLUTION * self.mean_between + self.floor

    def tie(self, least: np.ndarray, greatest: np.ndarray) -> np.ndarray:
        """Wide rows, and the scaling to unit length, leave rounding errors that depend on more than the distance."""
        is_wide = self.rows.n_features > DIFFERENCES_COLUMNS and self.metric != "precomputed"
        resolution = _RESOLUTION if is_wide or self.rows.is_unit else 0.0
        return greatest - least <= resolution * greatest + self.floor

    def tally(self, query: Query, in_float64: bool = True) -> Tally:
        """One pass. In float64, each finds the same distances to the last bit."""
        begin = steps(2)  # more may follow, so it takes half of what is left of the progress bar
        begin(0)
        tally = reduce(Tally.merge, self._tallies(query, in_float64))
        begin(1)
        return tally

    def _unless_rounding(self, distance: float) -> float:
        return distance if distance > self.floor else 0.0

    @property
    def _suits_float32(self) -> bool:
        rows = self.rows
        is_large = self.n_distances * rows.n_features > rows.engine.thresholds.float32_pairs_work
        return is_large and takes_products(self.metric, rows.n_features) and rows.result_dtype == rows.xp.float32

    @property
    def _is_spread_out(self) -> bool:
        """Whether the survey's figures stand clear of float32's rounding."""
        length = math.sqrt(self.rows.total_square / self.rows.weights.total)
        unit = length**2 if self.metric == "sqeuclidean" else length
        return min(self.mean_within, self.deviation) > _FLOAT32_SPREAD * unit

    def _tallies(self, query: Query, in_float64: bool) -> Iterator[Tally]:
        parts = self._parts
        begin = steps(len(parts) * (len(parts) + 1) // 2)
        n_done = 0
        for number, part in enumerate(parts):
            side = self._side(part, in_float64)
            for other in parts[number:]:
                begin(n_done)
                yield side.reduce(_tally_sides, None if other == part else self._side(other, in_float64), query)
                n_done += 1

    def _blocks(self, part: Part) -> Shards:
        return part.of_rows(self.rows) if self._whole is None else self._whole

    def _side(self, part: Part, in_float64: bool) -> Shards:
        codes = part.of_vector(self.codes)
        weights = self.rows.weights.values
        weights = None if weights is None else part.of_vector(weights)
        return self._blocks(part).map(_marked, codes, weights, self._origin if in_float64 else None, in_float64)

    @lazy
    def fitted_grid(self) -> Grid:
        return fitted_grid(self._sample[self._sample > self.floor], self.n_bins)

    def _first_query(self) -> Query:
        """A grid around the sampled distances, with sums about the two ranks that the C-index needs."""
        share = self.n_within / self.n_pairs
        low, middle, high = np.quantile(self._sample, [share, 0.5, 1 - share]).tolist()
        grid = even_grid(self._sample, low, high, self.n_bins)
        if self.n_distances > FEW_PAIRS and is_crowded(grid, self._sample):
            grid = self.fitted_grid
        low, high = grid.edges[np.searchsorted(grid.edges[:-1], [low, high])].tolist()
        return Query(self.metric, grid, low, middle, high)


@dataclass
class _KnownPairs:
    pairs: dict[str, AllPairs] = field(default_factory=dict)  # by metric


def all_pairs(clustering: Clustering, metric: str) -> AllPairs:
    known = clustering.memo[_KnownPairs].pairs
    if metric not in known:
        known[metric] = AllPairs(clustering, metric)
    return known[metric]


def _sample(block: Block, metric: str) -> tuple[np.ndarray, Array | None]:
    """The distances among a few rows. With them a central row, if that can stand in for the origin of the block.

    Unlike a mean, it leaves whole numbers whole, so that products are exact and equal distances stay equal.
    """
    count = min(len(block), _SAMPLED_ROWS, max(2, tile_bytes(block.data) // (8 * block.n_features)))
    index = np.unique((len(block) * spread_points(count, np.random.default_rng(0))).astype(np.int64))
    count = len(index)
    few = replace(block.subset(from_host(index, block.norms)), dtype=block.xp.float64)
    rows = slice(0, count)
    table = to_host(distance_table(few, rows, few, rows, metric))
    sample = table[np.triu_indices(count, 1 if count > 1 else 0)]
    if block.origin is None or block.scale is not None or block.has_long_integers:
        return sample, None
    return sample, as_float64(few.stored(rows))[int(block.xp.argmin(few.norms)), :]


def _marked(
    block: Block, codes: Array, weights: Array | None, origin: Array | None, in_float64: bool
) -> tuple[Block, Marks]:
    if origin is not None:
        block = replace(block, origin=origin, norms=None)
    return replace(block, dtype=block.xp.float64) if in_float64 else block, Marks(codes, weights)


def _tally_sides(side: tuple[Block, Marks], other: tuple[Block, Marks] | None, query: Query) -> Tally:
    return side[0].engine.tally_distances(*side, *(other or side), query)
