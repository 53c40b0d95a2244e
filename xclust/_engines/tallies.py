"""The operands and the result of a pass over all pairs of rows, which keeps a histogram and a few sums."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array
from xclust._engines.thresholds import DIFFERENCES_COLUMNS
from xclust._runtime.lazy import lazy


def takes_products(metric: str, n_features: int) -> bool:
    """Whether distances come from products. Otherwise they come from differences of the `unshifted` rows."""
    return metric in ("euclidean", "sqeuclidean") and n_features > DIFFERENCES_COLUMNS


CELL_BITS = 7  # a grid has 2^7 equal cells between a power of two and the next


@dataclass(frozen=True, eq=False)
class Grid:
    """Edges among which a distance finds its place without a search, and which can still crowd where distances do.

    With t = 1 + (distance - low) / unit, the leading bits of the float t name its cell. Each cell is cut evenly.
    """

    low: float
    unit: float
    n_parts: np.ndarray  # the bins in each cell, at least 1

    @staticmethod
    def cell_bounds(n_cells: int) -> np.ndarray:
        """As t - 1."""
        octaves, within = np.divmod(np.arange(n_cells + 1), 2**CELL_BITS)
        return np.ldexp(1 + within / 2**CELL_BITS, octaves) - 1

    @classmethod
    def even(cls, low: float, step: float, n_bins: int) -> "Grid":
        """At least so many bins of this width."""
        n_parts = np.full(2**CELL_BITS, -(-n_bins >> CELL_BITS))
        return cls(low, float(step * n_parts.sum()), n_parts)

    @property
    def is_even(self) -> bool:
        return len(self.n_parts) == 2**CELL_BITS and not np.ptp(self.n_parts)

    @lazy
    def edges(self) -> np.ndarray:
        if self.is_even:
            return np.linspace(self.low, self.low + self.unit, self.n_parts.sum() + 1)
        firsts = np.append(0, np.cumsum(self.n_parts))
        edges = np.interp(np.arange(firsts[-1] + 1.0), firsts, self.cell_bounds(len(self.n_parts)))
        return np.asarray(self.low + self.unit * edges)


class Query(NamedTuple):
    """What to record of the distances. Bin i holds those that have i edges at or below them."""

    metric: str  # "euclidean", "sqeuclidean", "manhattan", or "precomputed" for a block picked from a square matrix
    bins: Grid | np.ndarray  # any ascending edges are slower than a grid
    low: float = 0.0  # the three distances that `Sums` speaks of
    middle: float = 0.0
    high: float = 0.0
    has_extremes: bool = False  # whether to find each bin's least and greatest distance

    @property
    def edges(self) -> np.ndarray:
        return self.bins.edges if isinstance(self.bins, Grid) else self.bins


class Marks(NamedTuple):
    """What a block's rows carry into their pairs."""

    codes: Array  # int64
    weights: Array | None  # float64. In the sums a pair weighs their product, and in the counts 1.


class Sums(NamedTuple):
    within: float = 0.0  # of the distances between rows with the same code
    between: float = 0.0  # of the others
    squares: float = 0.0  # of (distance - middle)^2, for all pairs, like the next two
    shortfall: float = 0.0  # of max(low - distance, 0)
    excess: float = 0.0  # of max(distance - high, 0)


class Tally(NamedTuple):
    """On the host."""

    sums: Sums
    counts: np.ndarray  # (2, n_bins): of pairs within clusters, and between them
    extremes: np.ndarray  # (2, n_bins): minus the least distance, and the greatest. No columns unless asked for.

    @classmethod
    def empty(cls, query: Query) -> "Tally":
        n_bins = len(query.edges) + 1
        extremes = np.full((2, n_bins if query.has_extremes else 0), -np.inf)
        return cls(Sums(), np.zeros((2, n_bins), np.int64), extremes)

    def merge(self, other: "Tally") -> "Tally":
        """With the pairs of another. This one's arrays are reused."""
        np.add(self.counts, other.counts, out=self.counts)
        np.maximum(self.extremes, other.extremes, out=self.extremes)
        return self._replace(sums=Sums(*np.add(self.sums, other.sums).tolist()))
