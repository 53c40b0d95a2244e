"""Bounds on the squared distances from a panel of rows to some centres, at three precisions.

A table holds *scores*: lower bounds on |x - c|^2 + offset, less the row's `own_terms`, which no comparison needs.

- In 8 bits and in float32 they come from products, with both squared norms shrunk by float32's relative error.
- In float64 they are the exact squares: differences, squared and added from left to right.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from xclust._arrays.distances import product_error
from xclust._arrays.libraries import memory_budget
from xclust._arrays.rounding import FLOAT32_UNDERFLOW
from xclust._engines.cpu.base.compiler import aligned, inline, operand
from xclust._engines.cpu.base.vectors import LANES, Vector, convert, fma, full, load, minimum, store
from xclust._engines.cpu.operands.packing import BYTES, Packed, in_float64, pack_points
from xclust._engines.cpu.operands.product import GROUP, has_byte_product, multiply
from xclust._engines.cpu.operands.rows import StoredRows
from xclust._engines.interface import Block, Centers
from xclust._engines.thresholds import CpuThresholds

EXACT = np.float64
_LARGEST_TERM = 1e32  # with the rows' squares under 1e30, no sum overflows
_TABLES_IN_BUDGET = 128  # one for each thread of a large machine
_NEAR_CACHE = 2**15  # bytes
_FAR_CACHE = 2**22  # bytes
_PART_CENTERS = 8 * GROUP  # so few that among many parts most hold no contender, and need not be scored again


class PackedCenters(NamedTuple):
    """Centres, prepared for one precision."""

    points: np.ndarray  # -2 c, packed; the centres themselves for exact squares
    starts: np.ndarray  # for `multiply`: the terms, but in 8 bits what packing gave; for exact squares the offsets
    error: float  # relative to |x|^2 + |c|^2 + offset
    terms: np.ndarray  # float32: (1 - error) (|c|^2 + offset)
    steps: np.ndarray  # these three are filled only in 8 bits
    losses: np.ndarray
    lengths: np.ndarray  # at least those of the rounded points

    @classmethod
    def exact(cls, centers: np.ndarray, offsets: np.ndarray | None) -> "PackedCenters":
        starts = np.zeros(len(centers)) if offsets is None else operand(offsets, np.float64)
        unused = np.empty(0, np.float32)
        return cls(centers, starts, 0.0, unused, unused, unused, unused)

    @classmethod
    def of(cls, centers: Centers, offsets: np.ndarray | None, precision: Any) -> "PackedCenters":
        packed = centers.copies[_Directions].by_precision
        if precision not in packed:
            packed[precision] = pack_directions(centers.values, precision)
        # A sum that starts from the centre's term is up to twice as large at each of its roundings.
        points = packed[precision]
        error = product_error(2 * centers.values.shape[1], np.float32, np)
        terms = ((1 - error) * (points.norms / 4 + (0 if offsets is None else offsets))).astype(np.float32)
        if precision != BYTES:
            return cls(points.values, terms, error, terms, terms[:0], terms[:0], terms[:0])
        lengths = np.sqrt(points.norms).astype(np.float32) + points.losses
        return cls(points.values, points.starts, error, terms, points.steps, points.losses, lengths)

    def is_in_range(self) -> bool:
        """Whether float32 can hold the scores."""
        return bool(self.terms.max() < _LARGEST_TERM)


@dataclass
class _Directions:
    by_precision: dict[Any, Packed] = field(default_factory=dict)


def pack_directions(centers: np.ndarray, precision: Any) -> Packed:
    """-2 c for each centre."""
    k = len(centers)
    return pack_points(StoredRows.of_matrix(centers, scale=np.full(k, -2.0)), np.arange(k), precision)


def thresholds_of(block: Block) -> CpuThresholds:
    return cast(CpuThresholds, block.engine.thresholds)


def fits_float32(block: Block) -> bool:
    return block.fits_float32 or block.itemsize == 4


def precisions(block: Block) -> list[Any]:
    """Those that suit the block, the fastest first."""
    if not fits_float32(block):
        return [EXACT]
    has_bytes = has_byte_product(block.n_features) and block.n_features >= thresholds_of(block).byte_columns
    return [BYTES, np.float32, EXACT] if has_bytes else [np.float32, EXACT]


def empty_table(block: Block, k: int, precision: Any) -> np.ndarray:
    """Room for the scores of all k centres if they suit the memory, and otherwise of a few at a time.

    Its size can sway which tiles go to the next precision, and so must not depend on the number of threads.
    """
    dtype = np.dtype(np.float64 if precision == EXACT else np.float32)
    is_narrow = block.n_features <= thresholds_of(block).narrow_columns
    size = min(memory_budget(block.data) // _TABLES_IN_BUDGET, _NEAR_CACHE if is_narrow else _FAR_CACHE)
    fits = k * LANES * dtype.itemsize <= size
    return aligned((k if fits else min(k, _PART_CENTERS), LANES), dtype)


@inline
def fill_table(screen: PackedCenters, panel: np.ndarray, listed: np.ndarray, table: np.ndarray) -> Vector:
    """Scores for the listed centres, and each lane's least. In 8 bits, products that `byte_bounds` makes scores of."""
    if not in_float64(panel):
        return multiply(panel, screen.points, screen.starts, listed, table)
    least = full(LANES, np.inf, table.dtype)
    for place in range(len(listed)):
        squares = full(LANES, 0, table.dtype)
        for column in range(len(panel)):
            differences = convert(load(panel, column), table.dtype) - screen.points[listed[place], column]
            squares += differences * differences
        squares += screen.starts[listed[place]]
        store(table, place, squares)
        least = minimum(squares, least)
    return least


@inline
def byte_bounds(
    screen: PackedCenters, center: int, products: Vector, steps: Vector, losses: Vector, lengths: Vector
) -> tuple[Vector, Vector]:
    """The least and the greatest score that the rows' and the centre's losses leave possible."""
    estimates = fma(products * steps, screen.steps[center], screen.terms[center])
    errors = fma(losses, screen.lengths[center], lengths * screen.losses[center])
    return estimates - errors, estimates + errors


@inline
def own_terms(screen: PackedCenters, norms: Vector) -> Vector:
    return norms * (1 - screen.error if screen.error else 0)


@inline
def upper_bounds(screen: PackedCenters, scores: Vector, norms: Vector) -> Vector:
    """On the squares with these scores, from d^2 <= lower + 2 error (|x|^2 + |c|^2) and |c|^2 <= 2 |x|^2 + 2 d^2."""
    if not screen.error:
        return scores
    return fma(norms, 1 + 5 * screen.error, scores) * (1 / (1 - 4 * screen.error)) + FLOAT32_UNDERFLOW
