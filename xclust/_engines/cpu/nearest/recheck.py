"""The kernel that ranks the centres which a screen could not tell apart, by differences in float64.

The order is that of the squares added from left to right, as in every engine, and the lowest label wins a tie.
Vectors add in another order, so their sums decide only where that cannot matter.
"""

from typing import NamedTuple

import numpy as np

from xclust._engines.cpu.base.compiler import inline, kernel
from xclust._engines.cpu.base.vectors import SPAN, add_in_order, head, load_span
from xclust._engines.cpu.operands.rows import StoredRows, prefetch, read, squared_distance

POSITION_BITS = 39  # a contender is one number: a centre in the high bits, and a position in these
_POSITION = 2**POSITION_BITS - 1
_NOBODY = -1


class Exact(NamedTuple):
    """What `Centers.for_differences` gives, with the offsets if there are any."""

    rows: StoredRows
    centers: np.ndarray
    offsets: np.ndarray
    order: np.ndarray  # the row at each position
    tie_gap: float


@kernel
def recheck(exact: Exact, contenders: np.ndarray, labels: np.ndarray, squares: np.ndarray) -> None:
    """Rank the contenders, of which each row's come in ascending order. The results are (n_positions, count)."""
    count = labels.shape[1]
    rounding = (exact.rows.width + 2) * 2.0**-52
    for number in range(len(contenders)):
        for place in range(count):
            labels[contenders[number] & _POSITION, place] = _NOBODY
    for number in range(len(contenders)):
        prefetch(
            exact.rows, exact.order[contenders[min(number + 2 * exact.rows.ahead, len(contenders) - 1)] & _POSITION]
        )
        center = contenders[number] >> POSITION_BITS
        position = contenders[number] & _POSITION
        row = exact.order[position]
        square = squared_distance(exact.rows, row, exact.centers, center)
        square += exact.offsets[center] if exact.offsets.size else 0.0
        for place in range(count - 1, -1, -1):  # one step of an insertion sort
            rival = labels[position, place]
            if rival != _NOBODY:
                if exact.tie_gap:
                    if abs(np.sqrt(square) - np.sqrt(squares[position, place])) <= exact.tie_gap:
                        if place + 1 < count:
                            squares[position, place + 1] = squares[position, place]
                        break
                elif abs(square - squares[position, place]) < rounding * square:
                    square = _in_order(exact, row, center)
                    squares[position, place] = _in_order(exact, row, rival)
                if square >= squares[position, place]:
                    break
                if place + 1 < count:
                    labels[position, place + 1] = rival
                    squares[position, place + 1] = squares[position, place]
            if rival != _NOBODY or place == 0 or labels[position, place - 1] != _NOBODY:
                labels[position, place] = center
                squares[position, place] = square


@inline
def _in_order(exact: Exact, row: int, center: int) -> float:
    square = 0.0
    width = exact.rows.width
    for column in range(0, width, SPAN):
        differences = head(read(exact.rows, row, column) - load_span(exact.centers, (center, column)), width - column)
        square = add_in_order(square, differences * differences)
    return square + exact.offsets[center] if exact.offsets.size else square
