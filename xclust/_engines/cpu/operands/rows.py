"""Reading rows of any type in a kernel, as float64.

The type is a number that the kernel looks at as it runs, so one compiled kernel serves them all.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic

from xclust._engines.cpu.base.compiler import CACHE_LINE, inline, operand
from xclust._engines.cpu.base.vectors import (
    INT32,
    INT64,
    SPAN,
    Vector,
    VectorType,
    address,
    convert_lanes,
    fma,
    full,
    head,
    load_at,
    load_span,
    prefetch_at,
    repeat,
    sum_lanes,
)

_INTEGERS = tuple(f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64))
_LINES_UNDER_WAY = 64  # enough to hide the wait for the memory
_SPAN_BYTES = 8 * SPAN  # at most
_PREFETCHED_BYTES = 2048  # of a row; the processor sees by itself that it goes on
_TYPES = ("float32", "float64", "float16", "bfloat16", *_INTEGERS)


@cache
def _type_number(dtype: np.dtype) -> int:
    name = "uint8" if dtype.name == "bool" else dtype.name
    return _TYPES.index(name) if name in _TYPES and dtype.isnative else -1


def can_read(block: Any) -> bool:
    """Whether kernels can take the block. Those that they cannot go to the portable engine."""
    return len(block) > 0 and _type_number(block.data.dtype) >= 0 and not block.has_long_integers


class StoredRows(NamedTuple):
    """Row i stands for `(data[picks[i]] - row_means[i]) * scale[i] - origin`. What a block lacks is empty here."""

    memory: np.ndarray  # the bytes from the lowest row of the data to the end of the highest
    tail: np.ndarray  # the last of them again, and then zeros, so that a span can be read from any of them
    first: int  # where row 0 begins among them
    stride: int
    itemsize: int
    type_number: int
    width: int
    ahead: int  # how many rows before its turn to `prefetch` one
    picks: np.ndarray
    scale: np.ndarray
    origin: np.ndarray
    row_means: np.ndarray

    @classmethod
    def of(cls, block: Any) -> "StoredRows":
        return cls.of_matrix(block.data, block.picks, block.scale, block.origin, block.row_means)

    @classmethod
    def of_matrix(
        cls, data: np.ndarray, picks: Any = None, scale: Any = None, origin: Any = None, row_means: Any = None
    ) -> "StoredRows":
        (n_rows, width) = data.shape
        itemsize = data.itemsize
        if data.strides[1] != itemsize and width > 1:
            data = np.ascontiguousarray(data)
        if data.flags.c_contiguous:
            memory = data.reshape(-1).view(np.uint8)
            first = 0
            stride = width * itemsize
        else:
            stride = data.strides[0]
            lowest = data[0 if stride >= 0 else -1].view(np.uint8)
            reach = (n_rows - 1) * abs(stride)
            memory = np.lib.stride_tricks.as_strided(lowest, (reach + width * itemsize,), (1,))
            first = 0 if stride >= 0 else reach
        memory.setflags(write=False)  # some data is, and Numba would compile for both kinds
        ahead = 1 + _LINES_UNDER_WAY // (width * itemsize // CACHE_LINE + 2)
        vectors = (operand(vector, np.float64) for vector in (scale, origin, row_means))
        tail = np.frombuffer(memory[-_SPAN_BYTES:].tobytes().rjust(_SPAN_BYTES).ljust(2 * _SPAN_BYTES, b"\0"), np.uint8)
        return cls(
            memory,
            tail,
            first,
            stride,
            itemsize,
            _type_number(data.dtype),
            width,
            ahead,
            operand(picks, np.int64),
            *vectors,
        )


def read_time(width: int) -> float:
    """Roughly the nanoseconds that one pass takes for a row."""
    return 4 + width / 5


def _from_half(builder: Any, halves: Any, name: str) -> Any:
    """16-bit floats as float32, by their bits, since not every processor has an instruction for it."""
    words = ir.VectorType(INT32, SPAN)
    floats = ir.VectorType(ir.FloatType(), SPAN)

    def word(value: int) -> Any:
        return repeat(builder, INT32(value), SPAN)

    halves = builder.zext(halves, words)
    if name == "bfloat16":
        return builder.bitcast(builder.shl(halves, word(16)), floats)
    size = builder.and_(halves, word(0x7FFF))
    sign = builder.shl(builder.and_(halves, word(0x8000)), word(16))
    is_finite = builder.icmp_signed("<", size, word(0x7C00))
    is_normal = builder.icmp_signed(">=", size, word(0x400))
    normal = builder.add(builder.shl(size, word(13)), builder.select(is_finite, word(112 << 23), word(224 << 23)))
    subnormal = builder.fmul(builder.sitofp(size, floats), repeat(builder, ir.FloatType()(2.0**-24), SPAN))
    return builder.bitcast(
        builder.or_(builder.select(is_normal, normal, builder.bitcast(subnormal, words)), sign), floats
    )


@intrinsic
def _decode(_: Any, memory: Any, tail: Any, offset: Any, type_number: Any) -> Any:
    """SPAN values of one of the _TYPES, from a byte of the memory on."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole, last = (context.make_array(memory)(context, builder, array) for array in values[:2])
        in_tail = builder.sub(builder.add(values[2], INT64(_SPAN_BYTES)), whole.nitems)
        choices = builder.gep(last.data, [in_tail]), address(context, builder, memory, values[0], [values[2]])
        pointer = builder.select(builder.icmp_signed(">", in_tail, INT64(0)), *choices)
        cases = [builder.append_basic_block(name) for name in _TYPES]
        done = builder.append_basic_block()
        switch = builder.switch(values[3], cases[0])
        switch.set_weights([1, 1000, 100] + [1] * (len(cases) - 2))  # test for the usual types first
        with builder.goto_block(done):
            result = builder.phi(ir.VectorType(ir.DoubleType(), SPAN))
        for number, (name, case) in enumerate(zip(_TYPES, cases, strict=True)):
            switch.add_case(INT64(number), case)
            builder.position_at_end(case)
            if name.endswith("float16"):
                dtype = types.float32
                lanes = _from_half(builder, load_at(builder, pointer, ir.IntType(16), SPAN), name)
            else:
                dtype = from_dtype(np.dtype(name))
                lanes = load_at(builder, pointer, context.get_data_type(dtype), SPAN)
            result.add_incoming(convert_lanes(context, builder, lanes, dtype, types.float64), case)
            builder.branch(done)
        builder.position_at_end(done)
        return result

    return VectorType(types.float64, SPAN)(memory, tail, types.int64, types.int64), generate


@intrinsic
def _prefetch_line(_: Any, memory: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        prefetch_at(builder, context.make_array(memory)(context, builder, values[0]).data, values[1])

    return types.none(memory, types.int64), generate


@inline
def prefetch(rows: StoredRows, row: int) -> None:
    """Start to bring a row into the cache. Rows that are read out of order would each wait for the memory."""
    start = rows.first + (rows.picks[row] if rows.picks.size else row) * rows.stride
    length = min(rows.width * rows.itemsize, _PREFETCHED_BYTES)
    for offset in range(0, length, CACHE_LINE):
        _prefetch_line(rows.memory, start + offset)
    _prefetch_line(rows.memory, start + length - 1)


@inline
def read(rows: StoredRows, row: int, column: int) -> Vector:
    """SPAN values of a row from `column` on. Lanes beyond its end hold anything: `head` clears them."""
    place = np.uint64(row)  # spares the test for a negative index
    stored = rows.picks[place] if rows.picks.size else row
    values = _decode(
        rows.memory, rows.tail, rows.first + stored * rows.stride + column * rows.itemsize, rows.type_number
    )
    if rows.row_means.size:
        values -= rows.row_means[place]
    if rows.scale.size:
        values *= rows.scale[place]
    if rows.origin.size:
        values -= load_span(rows.origin, column)
    return values


@inline
def squared_distance(rows: StoredRows, row: int, points: np.ndarray, point: int) -> float:
    """|row - points[point]|^2, by differences in float64."""
    squares = full(SPAN, 0, np.float64)
    for column in range(0, rows.width, SPAN):
        differences = head(read(rows, row, column) - load_span(points, (point, column)), rows.width - column)
        squares = fma(differences, differences, squares)
    return sum_lanes(squares)
