"""Rows as operands of the product: as points, one after another, or as transposed panels.

In 8 bits, a row x is rounded to `step * q`, with integers q up to 127, and `loss` is at least |x - step * q|. A product
of two rounded rows is then off by at most loss_x (|y| + loss_y) + |x| loss_y. Squared lengths must fit float32.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from xclust._engines.cpu.base.compiler import aligned, inline, kernel, operand
from xclust._engines.cpu.base.vectors import (
    INT64,
    LANES,
    REGISTER_LANES,
    SPAN,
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
from xclust._engines.cpu.operands.product import PANEL_BIAS
from xclust._engines.cpu.operands.rows import Rows, prefetch, read

BYTES = np.int32  # the type of operands in 8 bits, four to a word
_WHOLE = 1.5 * 2**23  # adding this to a float32 and taking it away rounds to a whole number
_BIAS_BITS = PANEL_BIAS * 0x01010101  # flipping them adds the bias to each byte of a word
_LEAST_STEP = 1e-30  # its reciprocal is finite in float32


@intrinsic
def in_bytes(_: Any, values: Any) -> Any:
    """Whether these operands are in 8 bits. It is known when the kernel is compiled, so a branch on it is free."""
    return types.boolean(values), lambda context, *_: context.get_constant(types.boolean, values.dtype == types.int32)


@intrinsic
def in_float64(_: Any, values: Any) -> Any:
    return types.boolean(values), lambda context, *_: context.get_constant(types.boolean, values.dtype == types.float64)


class Packed(NamedTuple):
    """The vectors have a value for each row. `steps`, `losses` and a panel's `starts` are filled only in 8 bits."""

    values: np.ndarray  # points: (n_rows, padded depth); panels: (n_panels, depth, LANES)
    starts: np.ndarray  # for `multiply`: zero, or in 8 bits what undoes the panel's bias
    norms: np.ndarray  # float64: squared lengths before rounding
    steps: np.ndarray  # float32
    losses: np.ndarray  # float32

    @staticmethod
    def row_bytes(width: int, dtype: Any) -> int:
        return (width if dtype == BYTES else width * np.dtype(dtype).itemsize) + 24

    @classmethod
    def _empty(cls, shape: tuple[int, ...], n_rows: int, dtype: Any) -> "Packed":
        vectors = (np.empty(n_rows, kind) for kind in (dtype, np.float64, np.float32, np.float32))
        return cls(aligned(shape, dtype), *vectors)

    @classmethod
    def empty_points(cls, n_rows: int, width: int, dtype: Any) -> "Packed":
        return cls._empty((n_rows, -(-width // (4 * SPAN if dtype == BYTES else SPAN)) * SPAN), n_rows, dtype)

    @classmethod
    def empty_panels(cls, n_rows: int, width: int, dtype: Any) -> "Packed":
        n_panels = -(-n_rows // LANES)
        return cls._empty((n_panels, -(-width // 4) if dtype == BYTES else width, LANES), n_panels * LANES, dtype)


class Dither(NamedTuple):
    """With it, a row stands for `step * (q - values)`. Its rounding errors are then random, even for discrete data.

    The product of two such rows is step_x step_y (q_x . q_y - shift_x - shift_y).
    """

    values: np.ndarray  # float32, for each column, and then a span of zeros
    shifts: np.ndarray  # float32, filled for each point, or for each row of the last panel

    @classmethod
    def of(cls, width: int, n_rows: int) -> "Dither":
        return cls(_dither_values(width), np.zeros(n_rows, np.float32))


@lru_cache(maxsize=8)
def _dither_values(width: int) -> np.ndarray:
    values = np.random.default_rng(0).uniform(-0.499, 0.499, width)  # under a half, or 127 could be rounded to 128
    return np.concatenate([values, np.zeros(SPAN)], dtype=np.float32)


def pack_points(rows: Rows, index: np.ndarray, dtype: Any, center: np.ndarray | None = None) -> Packed:
    """The rows at `index`, less `center`, as points."""
    points = Packed.empty_points(len(index), rows.width, dtype)
    fill_points(rows, operand(index, np.int64), operand(center, np.float64), points, _line(rows))
    return points


def pack_panels(
    rows: Rows,
    index: np.ndarray,
    dtype: Any,
    center: np.ndarray | None = None,
    out: Packed | None = None,
    first: int = 0,
) -> Packed:
    """The rows at `index`, less `center`, as panels: new ones, or those of `out` from number `first` on.

    The last row is repeated to fill the last panel.
    """
    out = Packed.empty_panels(len(index), rows.width, dtype) if out is None else out
    index = operand(index, np.int64)
    center = operand(center, np.float64)
    scratch = _line(rows)
    fill_panels(rows, index, center, out, first, Packed.empty_points(LANES, rows.width, dtype), scratch)
    return out


def _line(rows: Rows) -> np.ndarray:
    return np.empty(rows.width + SPAN, np.float32)


@kernel
def fill_points(
    rows: Rows, index: np.ndarray, center: np.ndarray, points: Packed, line: np.ndarray, dither: Dither | None = None
) -> None:
    """`pack_points` into the first of `points`, with scratch for a row and a span more. An empty `center` is none."""
    for place in range(len(index)):
        prefetch(rows, index[min(place + rows.ahead, len(index) - 1)])
        squares = full(SPAN, 0, np.float64)
        sizes = full(SPAN, 127 * _LEAST_STEP, np.float32)
        for column in range(0, rows.width, SPAN):
            values = read(rows, index[place], column)
            if center.size:
                values -= load_span(center, column)
            values = head(values, rows.width - column)
            squares = fma(values, values, squares)
            if in_bytes(points.values):
                store(line, column, values)
                sizes = maximum(sizes, abs(convert(values, np.float32)))
            else:
                store(points.values, (place, column), values)
        points.norms[place] = sum_lanes(squares)
        points.starts[place] = 0
        if in_bytes(points.values):
            _round_to_bytes(line, rows.width, max_lanes(sizes) / np.float32(127), points, place, dither)


@inline
def _round_to_bytes(line: np.ndarray, width: int, step: Any, points: Packed, place: int, dither: Dither | None) -> None:
    per_step = np.float32(1) / step
    integers = points.values.view(np.int8)
    total = lost = shift = full(SPAN, 0, np.float32)
    for column in range(0, width, SPAN):
        exact = load_span(line, column) * per_step
        if dither is not None:
            noise = load_span(dither.values, column)
            exact += noise
        rounded = (exact + _WHOLE) - _WHOLE
        if dither is not None:
            shift = fma(fma(noise, -0.5, rounded), noise, shift)
        store(integers, (place, column), rounded)
        total += rounded
        lost = fma(exact - rounded, exact - rounded, lost)
    points.starts[place] = -PANEL_BIAS * sum_lanes(total)
    points.steps[place] = step
    if dither is not None:
        dither.shifts[place] = sum_lanes(shift)
    # The rest is for the roundings in float32: of the sum, and three of each value.
    points.losses[place] = 1.001 * step * np.sqrt(sum_lanes(lost)) + 2.0**-22 * np.sqrt(points.norms[place])


@kernel
def fill_panels(
    rows: Rows,
    index: np.ndarray,
    center: np.ndarray,
    panels: Packed,
    first: int,
    points: Packed,
    line: np.ndarray,
    dither: Dither | None = None,
) -> None:
    """`pack_panels`, with scratch for LANES points and that of `fill_points`."""
    for start in range(0, len(index), LANES):
        count = min(LANES, len(index) - start)
        panel = first + start // LANES
        fill_points(rows, index[start : start + count], center, points, line, dither)
        is_own = lane_numbers(LANES) < count
        last = count - 1
        target = panel * LANES
        store(panels.norms, target, where(is_own, load(points.norms, 0), points.norms[last]))
        if in_bytes(panels.values):
            store(panels.starts, target, where(is_own, load(points.starts, 0), points.starts[last]))
            store(panels.steps, target, where(is_own, load(points.steps, 0), points.steps[last]))
            store(panels.losses, target, where(is_own, load(points.losses, 0), points.losses[last]))
        for lane in range(0, LANES, REGISTER_LANES):
            for column in range(0, panels.values.shape[1], REGISTER_LANES):
                _transpose_square(points.values, last, panels.values[panel], lane, column)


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
            line = builder.xor(line, repeat(builder, word(_BIAS_BITS), n)) if points.dtype == types.int32 else line
            with builder.if_then(builder.icmp_signed("<", level := builder.add(column, INT64(step)), depth)):
                store_at(builder, address(context, builder, panel, target, [level, lane], n), line)

    return types.none(points, types.int64, panel, types.int64, types.int64), generate
