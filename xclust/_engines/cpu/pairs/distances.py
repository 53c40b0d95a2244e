"""Tables of distances from a panel of rows to listed points, in float32 or float64: table[i, lane] is for listed[i]."""

import numpy as np

from xclust._engines.cpu.base.compiler import inline
from xclust._engines.cpu.base.vectors import LANES, Vector, bits, fma, full, load, sqrt, store
from xclust._engines.cpu.operands.packing import in_float64

# Squares below this share of |x|^2 + |y|^2 have lost too many digits in a product.
_CANCELLED_FLOAT32 = 2.0**-8
_CANCELLED_FLOAT64 = 2.0**-18


@inline
def _squares_by_differences(panel: np.ndarray, points: np.ndarray, point: int) -> Vector:
    squares = full(LANES, 0, panel.dtype)
    for column in range(len(panel)):
        differences = load(panel, column) - points[np.uint64(point), column]
        squares = fma(differences, differences, squares)
    return squares


@inline
def fill_by_differences(panel: np.ndarray, points: np.ndarray, listed: np.ndarray, p: int, table: np.ndarray) -> None:
    """Euclidean distances for p = 2, and Manhattan distances for p = 1."""
    for place in range(len(listed)):
        if p == 2:
            distances = sqrt(_squares_by_differences(panel, points, listed[place]))
        else:
            distances = full(LANES, 0, table.dtype)
            for column in range(len(panel)):
                distances += abs(load(panel, column) - points[np.uint64(listed[place]), column])
        store(table, place, distances)


@inline
def fill_from_products(
    panel: np.ndarray, norms: Vector, points: np.ndarray, point_norms: np.ndarray, listed: np.ndarray, table: np.ndarray
) -> None:
    """Turn the table that `multiply` left into Euclidean distances. A point that is close to a row is redone."""
    cancelled = _CANCELLED_FLOAT64 if in_float64(panel) else _CANCELLED_FLOAT32
    for place in range(len(listed)):
        both_norms = norms + point_norms[listed[place]]
        squares = fma(load(table, place), -2, both_norms)
        if bits(squares < both_norms * cancelled):
            squares = _squares_by_differences(panel, points, listed[place])
        store(table, place, sqrt(squares))
