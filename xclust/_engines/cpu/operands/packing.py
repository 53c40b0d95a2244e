"""Rows as operands of the product: as points, one after another, or as transposed panels.

In 8 bits, a row x is rounded to `step * q`, with integers q up to LEVELS, and `loss` is at least |x - step * q|. A
product of two rounded rows is then off by at most loss_x (|y| + loss_y) + |x| loss_y. Squared lengths must fit float32.

With a *dither*, a row stands for `step * (q - dither)`. Its rounding errors are then random, even for discrete data.
The product of two such rows is step_x step_y (q_x . q_y - shift_x - shift_y).
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xclust._engines.cpu.base.compiler import aligned, inline, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel
from xclust._engines.cpu.base.vectors import (
    INT32,
    INT64,
    LANES,
    REGISTER_LANES,
    SPAN,
    VectorType,
    address,
    convert,
    fma,
    full,
    head,
    lane_numbers,
    load,
    load_at,
    load_span,
    max_lanes,
    maximum,
    repeat,
    shuffle,
    store,
    store_at,
    sum_lanes,
    where,
)
from xclust._engines.cpu.operands.product import (
    CHUNK,
    HAS_SHORT_SUMS,
    LEVELS,
    LONGEST_PANEL_HALF,
    LONGEST_POINT_HALF,
    PANEL_BIAS,
)
from xclust._engines.cpu.operands.rows import StoredRows, prefetch, read, read_time

BYTES = np.int32  # the type of operands in 8 bits, four to a word
_WHOLE = 1.5 * 2**23  # adding this to a float32 and taking it away rounds to a whole number
_LEAST_STEP = 1e-30  # its reciprocal is finite in float32
_UNDERFLOW = np.float32(2.0**-120)  # more than the squares of a chunk can lose to it


@intrinsic
def in_bytes(_: Any, values: Any) -> Any:
    """Whether these operands are in 8 bits. It is known when the kernel is compiled, so a branch on it is free."""
    return types.boolean(values), lambda context, *_: context.get_constant(types.boolean, values.dtype == types.int32)


@intrinsic
def in_float64(_: Any, values: Any) -> Any:
    return types.boolean(values), lambda context, *_: context.get_constant(types.boolean, values.dtype == types.float64)


class Packed(NamedTuple):
    """The vectors have a value for each row. The last three are filled only in 8 bits, and `starts` only for points."""

    values: np.ndarray  # points: (n_rows, padded depth); panels: (n_panels, depth, LANES)
    starts: np.ndarray  # for `multiply`: zero, or in 8 bits what undoes the panel's bias
    norms: np.ndarray  # float64: squared lengths before rounding
    steps: np.ndarray  # float32, like the next two
    losses: np.ndarray
    shifts: np.ndarray

    @staticmethod
    def row_bytes(width: int, dtype: Any) -> int:
        return (width if dtype == BYTES else width * np.dtype(dtype).itemsize) + 24

    @classmethod
    def _empty(cls, shape: tuple[int, ...], n_rows: int, dtype: Any) -> "Packed":
        steps, losses, shifts = aligned((3, n_rows), np.float32)
        return cls(aligned(shape, dtype), np.empty(n_rows, dtype), np.empty(n_rows), steps, losses, shifts)

    @classmethod
    def empty_points(cls, n_rows: int, width: int, dtype: Any) -> "Packed":
        if dtype != BYTES:
            return cls._empty((n_rows, -(-width // SPAN) * SPAN), n_rows, dtype)
        n_starts = -(-width // CHUNK) if HAS_SHORT_SUMS else 0
        return cls._empty((n_rows, -(-width // (4 * SPAN)) * SPAN + n_starts), n_rows, dtype)

    @classmethod
    def empty_panels(cls, n_rows: int, width: int, dtype: Any) -> "Packed":
        n_panels = -(-n_rows // LANES)
        return cls._empty((n_panels, -(-width // 4) if dtype == BYTES else width, LANES), n_panels * LANES, dtype)


class Packer(NamedTuple):
    """What `pack` needs beside the rows, for one thread."""

    points: Packed  # the result; for panels, scratch for LANES points
    panels: Packed  # the result, or empty
    line: np.ndarray | None  # scratch for a row in float32, on its way to 8 bits
    dither: np.ndarray  # for each column and then a span of zeros, or empty

    @classmethod
    def of_points(cls, points: Packed, width: int, *, is_dithered: bool = False) -> "Packer":
        dither = _dither(width) if is_dithered else np.empty(0, np.float32)
        line = np.empty(width + SPAN, np.float32) if points.values.dtype == BYTES else None
        return cls(points, _no_panels(points.values.dtype), line, dither)

    @classmethod
    def of_panels(cls, panels: Packed, width: int, *, is_dithered: bool = False) -> "Packer":
        points = Packed.empty_points(LANES, width, panels.values.dtype)
        return cls.of_points(points, width, is_dithered=is_dithered)._replace(panels=panels)


@lru_cache
def _no_panels(dtype: Any) -> Packed:
    return Packed.empty_panels(0, 0, dtype)


@lru_cache(maxsize=8)
def _dither(width: int) -> np.ndarray:
    values = np.random.default_rng(0).uniform(-0.499, 0.499, width)  # under a half, or rounding could pass LEVELS
    return np.concatenate([values, np.zeros(SPAN)], dtype=np.float32)


def pack_points(rows: StoredRows, index: np.ndarray, dtype: Any) -> Packed:
    """The rows at `index`, as points."""
    points = Packed.empty_points(len(index), rows.width, dtype)
    index = operand(index, np.int64)

    def pack_some(start: int, stop: int) -> None:
        pack(rows, index[start:stop], np.empty(0), Packer.of_points(points, rows.width), start)

    in_parallel(pack_some, len(index), 2 * read_time(rows.width))
    return points


def pack_panels(rows: StoredRows, index: np.ndarray, dtype: Any, out: Packed | None = None, first: int = 0) -> Packed:
    """The rows at `index`, as panels: new ones, or those of `out` from row `first` on."""
    out = Packed.empty_panels(len(index), rows.width, dtype) if out is None else out
    pack(rows, operand(index, np.int64), np.empty(0), Packer.of_panels(out, rows.width), first)
    return out


@kernel
def pack(rows: StoredRows, index: np.ndarray, center: np.ndarray, packer: Packer, first: int) -> None:
    """Write the rows at `index`, less `center` unless that is empty, to the result from its row `first` on.

    The last row is repeated to fill the last panel.
    """
    points = packer.points
    panels = packer.panels
    is_point = not panels.norms.size
    for start in range(0, len(index), LANES):
        count = min(LANES, len(index) - start)
        target = first + start
        for lane in range(count):
            prefetch(rows, index[min(start + lane + rows.ahead, len(index) - 1)])
            place = target + lane if is_point else lane
            _pack_point(rows, index[start + lane], center, points, place, packer.line, packer.dither, is_point)
        if is_point:
            continue
        _copy_lanes(points.norms, count, panels.norms, target)
        if in_bytes(panels.values):
            _copy_lanes(points.steps, count, panels.steps, target)
            _copy_lanes(points.losses, count, panels.losses, target)
            _copy_lanes(points.shifts, count, panels.shifts, target)
        for lane in range(0, LANES, REGISTER_LANES):
            for column in range(0, panels.values.shape[1], REGISTER_LANES):
                _transpose_square(points.values, count - 1, panels.values[target // LANES], lane, column)


@inline
def _copy_lanes(source: np.ndarray, count: int, target: np.ndarray, first: int) -> None:
    store(target, first, where(lane_numbers(LANES) < count, load(source, 0), source[count - 1]))


@inline
def _pack_point(
    rows: StoredRows,
    row: int,
    center: np.ndarray,
    points: Packed,
    place: int,
    line: np.ndarray | None,
    dither: np.ndarray,
    is_point: bool,
) -> None:
    squares = full(SPAN, 0, np.float64)
    for column in range(0, rows.width, SPAN):
        values = read(rows, row, column)
        if center.size:
            values -= load_span(center, column)
        values = head(values, rows.width - column)
        squares = fma(values, values, squares)
        if line is None:
            store(points.values, (place, column), values)
        else:
            store(line, column, values)
    points.norms[place] = sum_lanes(squares)
    points.starts[place] = 0
    if line is not None:
        _round_to_bytes(line, rows.width, _least_step(line, rows.width, is_point), dither, points, place)


@inline
def _least_step(line: np.ndarray, width: int, is_point: bool) -> Any:
    """With which no value exceeds LEVELS, and short sums neither saturate nor overflow."""
    sizes = full(SPAN, LEVELS * _LEAST_STEP, np.float32)
    longest = np.float32(0)
    for chunk in range(0, width, CHUNK):
        squares = full(SPAN, 0, np.float32)
        for column in range(chunk, min(chunk + CHUNK, width), SPAN):
            values = load_span(line, column)
            sizes = maximum(sizes, abs(values))
            squares = fma(values, values, squares)
            if HAS_SHORT_SUMS and is_point:
                pairs = abs(values + load_span(line, column + 1))
                sizes = maximum(sizes, where((lane_numbers(SPAN) & 1) == 0, pairs, 0))
        if HAS_SHORT_SUMS:
            low, high = _sum_halves(squares)
            longest = max(longest, low, high)
    allowed = np.float32(LONGEST_POINT_HALF if is_point else LONGEST_PANEL_HALF)
    return max(max_lanes(sizes) / np.float32(LEVELS), np.sqrt(longest + _UNDERFLOW) / allowed)


@inline
def _round_to_bytes(line: np.ndarray, width: int, step: Any, dither: np.ndarray, points: Packed, place: int) -> None:
    per_step = np.float32(1) / step
    lost = shift = total = full(SPAN, 0, np.float32)
    for chunk in range(0, width, CHUNK):
        for column in range(chunk, min(chunk + CHUNK, width), SPAN):
            noise = load_span(dither, column) if dither.size else full(SPAN, 0, np.float32)
            exact = fma(load_span(line, column), per_step, noise)
            rounded = (exact + _WHOLE) - _WHOLE
            store(points.values, (place, column // 4), _as_words(convert(rounded, np.int8)))
            total += rounded
            shift = fma(fma(noise, -0.5, rounded), noise, shift)
            lost = fma(exact - rounded, exact - rounded, lost)
        if HAS_SHORT_SUMS:
            low, high = _sum_halves(total * -PANEL_BIAS)
            points.values[place, -1 - chunk // CHUNK] = (np.int32(high) << 16) | (np.int32(low) & 0xFFFF)
            total = full(SPAN, 0, np.float32)
    points.starts[place] = -PANEL_BIAS * np.int32(sum_lanes(total))
    points.steps[place] = step
    points.shifts[place] = sum_lanes(shift)
    # The rest is for the roundings in float32: of the sum, and three of each value.
    points.losses[place] = 1.001 * step * np.sqrt(sum_lanes(lost)) + 2.0**-22 * np.sqrt(points.norms[place])


@intrinsic
def _as_words(_: Any, integers: Any) -> Any:
    words = VectorType(types.int32, integers.count // 4)
    return words(integers), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(words)
    )


@intrinsic
def _sum_halves(_: Any, span: Any) -> Any:
    """The sum over the first two columns of each word, and that over the other two."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        [vector] = values
        while (count := vector.type.count) > 4:
            vector = builder.fadd(*(shuffle(builder, vector, vector, half) for half in np.split(np.arange(count), 2)))
        vector = builder.fadd(vector, shuffle(builder, vector, vector, [1, 0, 3, 2]))
        halves = [builder.extract_element(vector, INT32(lane)) for lane in (0, 2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(span.dtype, 2)(span), generate


@intrinsic
def _transpose_square(_: Any, points: Any, last: Any, panel: Any, lane: Any, column: Any) -> Any:
    """Move REGISTER_LANES points by as many columns to a panel, in the registers. The `last` point repeats."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        n = REGISTER_LANES
        word = context.get_data_type(points.dtype)
        source, last, target, lane, column = values
        rows = [builder.add(lane, INT64(step)) for step in range(n)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        lines = [load_at(builder, address(context, builder, points, source, [row, column], n), word, n) for row in rows]
        woven = [place for pair in zip(range(n), range(n, 2 * n), strict=True) for place in pair]
        for _ in range(n.bit_length() - 1):  # log2(n) perfect shuffles transpose a square
            pairs = zip(lines[: n // 2], lines[n // 2 :], strict=True)
            lines = [shuffle(builder, *pair, half) for pair in pairs for half in (woven[:n], woven[n:])]
        depth = builder.extract_value(context.make_array(panel)(context, builder, target).shape, 0)
        for step, line in enumerate(lines):
            if points.dtype == types.int32:
                bias = repeat(builder, ir.IntType(8)(PANEL_BIAS), 4 * n)
                line = builder.bitcast(builder.add(builder.bitcast(line, bias.type), bias), line.type)
            with builder.if_then(builder.icmp_signed("<", level := builder.add(column, INT64(step)), depth)):
                store_at(builder, address(context, builder, panel, target, [level, lane], n), line)

    return types.none(points, types.int64, panel, types.int64, types.int64), generate
