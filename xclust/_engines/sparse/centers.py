"""Distances from sparse rows to dense centres.

A product with the transposed centres gives |x|^2 + |c|^2 - 2 x.c, which cancels near a centre. The exact square is

    the sum of (x - c)^2 over the row's columns + the sum of c^2 over all other columns

and the second sum is |c|^2 less the sum over the row's columns. That subtraction loses nothing, because both sums are
made in integers, with about a hundred binary digits. So centres with the same values in any order are equally long.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from xclust._arrays.libraries import Array
from xclust._arrays.rounding import FLOAT64_CANCELLED, FLOAT64_ROUNDING, FLOAT64_UNDERFLOW, MARGIN
from xclust._engines.cpu.base.compiler import CACHE_LINE, aligned, inline, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel
from xclust._engines.cpu.base.vectors import (
    INT64,
    SPAN,
    address,
    bits,
    first_bit,
    fma,
    full,
    load_span,
    min_lanes,
    minimum,
    prefetch_at,
    store,
)
from xclust._engines.interface import Block, Centers, Nearest, NearestFew
from xclust._engines.sparse.rows import Entries, locate

_LINE = CACHE_LINE // 8  # float64 values, to which the rows of the transposed centres are padded
_AHEAD = 24  # entries, whose products take about as long as a load from memory
_STRIP = 64  # columns that are transposed at a time, and stay in the cache meanwhile
_SUM_BITS = 61  # of a sum in int64, with room for the error of the estimate by which it is scaled
_LEAST_EXPONENT = -900  # of a squared length, so that its reciprocal stays finite


class _ExactSquares(NamedTuple):
    """Centre j has the squared length `(whole[j] + fraction[j] / fineness) / scale[j]`."""

    whole: np.ndarray
    fraction: np.ndarray
    scale: np.ndarray  # powers of two
    fineness: float

    @classmethod
    def of(cls, centers: np.ndarray) -> "_ExactSquares":
        k, width = centers.shape
        fineness = 2.0 ** (_SUM_BITS - width.bit_length())
        lengths = cls(np.empty(k, np.int64), np.empty(k, np.int64), np.empty(k), fineness)

        def measure(start: int, stop: int) -> None:
            _, exponents = np.frexp(np.einsum("ij,ij->i", centers[start:stop], centers[start:stop]))
            lengths.scale[start:stop] = np.ldexp(1.0, _SUM_BITS - np.maximum(exponents, _LEAST_EXPONENT))
            _add_squares(centers, lengths, start, stop)

        in_parallel(measure, k, width / 2)
        return lengths

    def squares(self) -> np.ndarray:
        return np.asarray((self.whole + self.fraction / self.fineness) / self.scale)


@inline
def _in_integers(value: float, scale: float, fineness: float) -> tuple[Any, Any]:
    square = value * value * scale
    whole = np.int64(square)
    return whole, np.int64((square - whole) * fineness)


@kernel
def _add_squares(centers: np.ndarray, lengths: _ExactSquares, start: int, stop: int) -> None:
    for center in range(start, stop):
        values = centers[center]
        scale = lengths.scale[center]
        wholes = fractions = 0
        for column in range(len(values)):
            whole, fraction = _in_integers(values[column], scale, lengths.fineness)
            wholes += whole
            fractions += fraction
        lengths.whole[center] = wholes
        lengths.fraction[center] = fractions


@inline
def _exact_square(rows: Entries, row: int, values: np.ndarray, lengths: _ExactSquares, center: int) -> float:
    """The squared distance to a centre, whose `values` these are."""
    start, stop, scale = locate(rows, row)
    within = 0.0
    wholes = lengths.whole[center]
    fractions = lengths.fraction[center]
    for entry in range(start, stop):
        value = values[np.uint64(rows.columns[entry])]
        within += (rows.values[entry] * scale - value) ** 2
        whole, fraction = _in_integers(value, lengths.scale[center], lengths.fineness)
        wholes -= whole
        fractions -= fraction
    return within + (wholes + fractions / lengths.fineness) / lengths.scale[center]


def squared_residuals(block: Block, centers: Array | None, labels: Array | None) -> np.ndarray:
    rows = Entries.of(block)
    squares = np.empty(len(block))
    if centers is None:
        in_parallel(lambda *span: _own_squares(rows, squares, *span), len(block), block.row_entries)
        return squares
    centers = operand(centers, np.float64, 2)
    arguments = rows, centers, _ExactSquares.of(centers), operand(labels, np.int64), squares
    in_parallel(lambda *span: _residuals(*arguments, *span), len(block), 3 * block.row_entries)
    return squares


@kernel
def _own_squares(rows: Entries, squares: np.ndarray, first: int, last: int) -> None:
    for row in range(first, last):
        start, stop, scale = locate(rows, row)
        total = 0.0
        for entry in range(start, stop):
            total += (rows.values[entry] * scale) ** 2
        squares[row] = total


@kernel
def _residuals(
    rows: Entries,
    centers: np.ndarray,
    lengths: _ExactSquares,
    labels: np.ndarray,
    squares: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        squares[row] = _exact_square(rows, row, centers[labels[row]], lengths, labels[row])


class _Transposed(NamedTuple):
    table: np.ndarray  # (n_features, k padded with zeros), so that an entry meets all centres in one stretch
    lengths: _ExactSquares
    squares: np.ndarray


@dataclass
class _KeptTable:
    transposed: _Transposed | None = None


def _transposed(centers: Centers) -> _Transposed:
    copy = centers.copies[_KeptTable]
    if copy.transposed is None:
        values = operand(centers.values, np.float64, 2)
        k, width = values.shape
        table = aligned((width, max(-(-k // _LINE) * _LINE, SPAN)), np.float64)
        in_parallel(lambda *span: _transpose(values, table, *span), width, k)
        lengths = _ExactSquares.of(values)
        copy.transposed = _Transposed(table, lengths, lengths.squares())
    return copy.transposed


@kernel
def _transpose(values: np.ndarray, table: np.ndarray, first: int, last: int) -> None:
    for start in range(first, last, _STRIP):
        stop = min(start + _STRIP, last)
        for center in range(table.shape[1]):
            for column in range(np.uint64(start), np.uint64(stop)):
                table[column, center] = values[center, column] if center < len(values) else 0.0


@intrinsic
def _prefetch(_: Any, table: Any, column: Any, first: Any) -> Any:
    """Start to bring three cache lines of a column's values into the cache. The processor adds the fourth."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = address(context, builder, table, values[0], list(values[1:]))
        for line in range(3):
            prefetch_at(builder, pointer, INT64(line * CACHE_LINE))

    return types.none(table, types.int64, types.int64), generate


@inline
def _multiply(rows: Entries, row: int, table: np.ndarray, products: np.ndarray) -> None:
    """Fill in -2 x.c for all centres, two spans of them at a time."""
    start, stop, scale = locate(rows, row)
    final = np.uint64(len(rows.columns) - 1)
    last = table.shape[1] - SPAN  # the last spans overlap, so that none reaches into another column's cache line
    for position in range(0, table.shape[1], 2 * SPAN):
        first = min(position, last)
        second = min(position + SPAN, last)
        low = high = full(SPAN, 0.0, np.float64)
        for entry in range(start, stop):
            _prefetch(table, rows.columns[min(entry + np.uint64(_AHEAD), final)], first)
            column = np.uint64(rows.columns[entry])
            low = fma(rows.values[entry], load_span(table, (column, first)), low)
            high = fma(rows.values[entry], load_span(table, (column, second)), high)
        store(products, first, -2 * scale * low)
        store(products, second, -2 * scale * high)


def _padded(k: int) -> int:
    return -(-k // SPAN) * SPAN


def _time_of_row(block: Block, k: int) -> float:
    return block.row_entries * (2 + k / 8) + 2 * k


def distances(block: Block, centers: Centers, dtype: Any, squared: bool) -> np.ndarray:
    rows = Entries.of(block)
    points = _transposed(centers)
    norms = operand(block.norms, np.float64)
    table = np.empty((len(block), len(centers)), dtype)

    def measure(start: int, stop: int) -> None:
        _tabulate(rows, norms, points, np.empty(_padded(len(centers))), squared, table, start, stop)

    in_parallel(measure, len(block), _time_of_row(block, len(centers)), tracked=True)
    return table


@kernel
def _tabulate(
    rows: Entries,
    norms: np.ndarray,
    points: _Transposed,
    products: np.ndarray,
    squared: bool,
    table: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        _multiply(rows, row, points.table, products)
        for center in range(table.shape[1]):
            square = norms[row] + points.squares[center] + products[center]
            if square < FLOAT64_CANCELLED * norms[row]:
                square = _exact_square(rows, row, points.table[:, center], points.lengths, center)
            table[row, center] = square if squared else math.sqrt(square)


class _RowTerms(NamedTuple):
    """What is asked of every row. Without offsets or exclusions, those are zeros and empty."""

    norms: np.ndarray
    offsets: np.ndarray
    biases: np.ndarray  # |c|^2 + offset, padded with infinity
    exclude: np.ndarray
    tie_gap: float
    is_exact: bool  # the squares are wanted exactly, and not just as upper bounds


def nearest(block: Block, centers: Centers, offsets: Array | None, exclude: Array | None) -> Nearest:
    labels, squares = _rank(block, centers, 1, offsets, exclude, is_exact=False)
    return Nearest(labels[:, 0], MARGIN * np.sqrt(squares[:, 0]))


def nearest_few(block: Block, centers: Centers, count: int, offsets: Array | None) -> NearestFew:
    return _rank(block, centers, count, offsets, None, is_exact=True)


def _rank(
    block: Block, centers: Centers, count: int, offsets: Array | None, exclude: Array | None, is_exact: bool
) -> NearestFew:
    k = len(centers)
    rows = Entries.of(block)
    points = _transposed(centers)
    offsets = np.zeros(k) if offsets is None else operand(offsets, np.float64)
    biases = np.full(_padded(k), math.inf)
    biases[:k] = points.squares + offsets
    question = _RowTerms(
        operand(block.norms, np.float64), offsets, biases, operand(exclude, np.int64), block.tie_gap, is_exact
    )
    found = NearestFew(np.empty((len(block), count), np.int64), np.empty((len(block), count)))

    def search(start: int, stop: int) -> None:
        _search(rows, points, question, aligned((2, _padded(k)), np.float64), *found, start, stop)

    in_parallel(search, len(block), _time_of_row(block, k) + count * k, tracked=True)
    return found


@kernel
def _search(
    rows: Entries,
    points: _Transposed,
    question: _RowTerms,
    scratch: np.ndarray,
    labels: np.ndarray,
    squares: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Centres are taken one after the other by their lower bounds, and measured exactly if several contend."""
    k = len(points.squares)
    lower = scratch[0]
    for row in range(first, last):
        _multiply(rows, row, points.table, lower)
        start, stop, _ = locate(rows, row)
        norm = question.norms[row]
        error = 2 * (stop - start + 16.0) * FLOAT64_ROUNDING  # of |x|^2 + |c|^2, as in `product_error`
        for j in range(0, len(lower), SPAN):
            store(
                lower, j, minimum(fma(1 - error, load_span(question.biases, j) + norm, load_span(lower, j)), math.inf)
            )
        if len(question.exclude):
            lower[question.exclude[row]] = math.inf
        for rank in range(labels.shape[1]):
            least = _least(lower)
            best = _position(lower, least)
            lower[best] = math.inf
            second = _least(lower)
            lower[best] = least
            upper = least + 2 * error * (norm + question.biases[best]) + FLOAT64_UNDERFLOW
            limit = _tie_limit(upper, question.tie_gap)
            if second <= limit:
                best, upper = _settle(rows, row, points, question, lower[:k], limit, scratch[1])
            elif question.is_exact:
                upper = _exact_square(rows, row, points.table[:, best], points.lengths, best) + question.offsets[best]
            labels[row, rank] = best
            squares[row, rank] = upper
            lower[best] = math.inf


@inline
def _least(values: np.ndarray) -> float:
    least = load_span(values, 0)
    for first in range(SPAN, len(values), SPAN):
        least = minimum(load_span(values, first), least)
    return min_lanes(least)


@inline
def _position(values: np.ndarray, wanted: float) -> int:
    position = 0
    for first in range(0, len(values), SPAN):
        lanes = bits(load_span(values, first) == wanted)
        position = first + first_bit(lanes) if lanes else position
    return position


@inline
def _tie_limit(square: float, gap: float) -> float:
    return square + gap * (2 * math.sqrt(max(square, 0.0)) + gap)


@inline
def _settle(
    rows: Entries,
    row: int,
    points: _Transposed,
    question: _RowTerms,
    lower: np.ndarray,
    limit: float,
    exact: np.ndarray,
) -> tuple[int, float]:
    """Of the centres with lower bounds within the limit, the first that ties with the nearest, and its square."""
    least = math.inf
    for center in range(len(lower)):
        exact[center] = math.inf
        if lower[center] <= limit:
            square = _exact_square(rows, row, points.table[:, center], points.lengths, center)
            exact[center] = square + question.offsets[center]
            least = min(least, exact[center])
    limit = _tie_limit(least, question.tie_gap)
    best = 0
    while exact[best] > limit:
        best += 1
    return best, exact[best]
