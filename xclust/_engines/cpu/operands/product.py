"""The one product routine: a panel of LANES rows against listed points, in float64, float32 or 8 bits.

A panel is stored transposed, of shape (depth, LANES), so each lane is a row and each point's values are broadcast. A
list of points then needs no gather. In 8 bits the arrays are int32, with four columns in each word.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xclust._engines.cpu.base.compiler import CACHE_LINE, inline
from xclust._engines.cpu.base.vectors import (
    FEATURES,
    INT64,
    LANES,
    N_REGISTERS,
    REGISTER_LANES,
    Vector,
    VectorType,
    address,
    call,
    concatenate,
    convert_lanes,
    declared,
    full,
    load_at,
    minimum,
    prefetch_at,
    repeat,
    store_at,
)

_HAS_VNNI = ("avx512vnni" if REGISTER_LANES == 16 else "avxvnni") in FEATURES
HAS_BYTE_PRODUCT = _HAS_VNNI or (REGISTER_LANES == 8 and "avx2" in FEATURES)
PANEL_BIAS = 128 if _HAS_VNNI else 0  # added to each byte of a panel, since VNNI takes one side unsigned
GROUP = 4 if N_REGISTERS == 32 else 5  # points at a time: enough sums in registers to keep the multipliers busy


class _Array(NamedTuple):
    """An argument of the code that is being generated."""

    context: Any
    builder: Any
    kind: Any
    value: Any

    def length(self) -> Any:
        array = self.context.make_array(self.kind)(self.context, self.builder, self.value)
        return self.builder.extract_value(array.shape, 0)

    def address(self, *indices: Any, count: int = 1) -> Any:
        return address(self.context, self.builder, self.kind, self.value, list(indices), count)

    def item(self, *indices: Any) -> Any:
        return self.builder.load(self.address(*indices))

    def vector(self, *indices: Any, count: int) -> Any:
        lane = self.context.get_data_type(self.kind.dtype)
        return load_at(self.builder, self.address(*indices, count=count), lane, count)


def _multiply_add(builder: Any, columns: Any, values: Any, sums: Any) -> Any:
    if not isinstance(sums.type.element, ir.IntType):
        return call(builder, "fmuladd", columns, values, sums)
    # Four bytes times four bytes in each lane. LLVM does not find these instructions by itself.
    if _HAS_VNNI:
        return declared(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", sums.type, sums, columns, values)
    # AVX2 adds pairs of products in 16 bits. They fit if the unsigned side is |value|, with its sign on the other.
    octets = ir.VectorType(ir.IntType(8), 32)
    shorts = ir.VectorType(ir.IntType(16), 16)
    columns = builder.bitcast(columns, octets)
    values = builder.bitcast(values, octets)
    sizes, signed = (declared(builder, "llvm.x86.avx2.psign.b", octets, side, values) for side in (values, columns))
    pairs = declared(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, sizes, signed)
    return builder.add(sums, declared(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * 16)))


@intrinsic
def _multiply_group(_: Any, panel: Any, points: Any, starts: Any, listed: Any, first: Any, table: Any) -> Any:
    """`multiply` for GROUP points from `listed[first]` on. Beyond the end of the list, its last point is redone."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = (_Array(context, builder, *argument) for argument in zip(signature.args, values, strict=True))
        panel, points, starts, listed, first, table = arrays
        last = builder.sub(listed.length(), INT64(1))
        places = [builder.add(first.value, INT64(member)) for member in range(GROUP)]
        places = [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]
        members = [listed.item(place) for place in places]

        # While the first few groups work, each fetches a share of the panel that follows this one in memory.
        dtype = panel.kind.dtype
        group = builder.udiv(first.value, INT64(GROUP))
        column_bytes = INT64(LANES * dtype.bitwidth // 8)
        share = builder.urem(builder.mul(group, INT64(CACHE_LINE)), column_bytes)
        ahead = builder.add(builder.mul(panel.length(), column_bytes), share)

        count = REGISTER_LANES * 32 // dtype.bitwidth  # lanes in a register
        at_once = count * LANES // REGISTER_LANES  # float64 takes two turns, or its sums would not fit the registers
        least = []
        for turn in range(0, LANES, at_once):
            lanes = [INT64(lane) for lane in range(turn, turn + at_once, count)]
            initial = [repeat(builder, starts.item(member), count) for member in members]
            sums = [[cgutils.alloca_once_value(builder, start) for _ in lanes] for start in initial]
            with cgutils.for_range(builder, panel.length()) as loop:
                prefetch_at(builder, panel.address(loop.index), ahead)
                columns = [panel.vector(loop.index, lane, count=count) for lane in lanes]
                for member, totals in zip(members, sums, strict=True):
                    value = repeat(builder, points.item(member, loop.index), count)
                    for column, total in zip(columns, totals, strict=True):
                        builder.store(_multiply_add(builder, column, value, builder.load(total)), total)
            for register, lane in enumerate(lanes):
                results = [builder.load(totals[register]) for totals in sums]
                results = [convert_lanes(context, builder, result, dtype, table.kind.dtype) for result in results]
                for place, result in zip(places, results, strict=True):
                    store_at(builder, table.address(place, lane, count=count), result)
                least.append(reduce(lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), results))
        return concatenate(builder, least)

    if panel.dtype == points.dtype == starts.dtype and panel.layout == points.layout == table.layout == "C":
        return VectorType(table.dtype, LANES)(panel, points, starts, listed, types.int64, table), generate
    return None


@inline
def multiply(
    panel: np.ndarray, points: np.ndarray, starts: np.ndarray, listed: np.ndarray, table: np.ndarray
) -> Vector:
    """table[i, lane] = starts[j] + (the row in that lane) . points[j], for j = listed[i]. Returns each lane's least.

    In 8 bits, the `starts` from packing make this the exact product of the integers, until the table rounds it.
    """
    least = full(LANES, np.inf, table.dtype)
    for first in range(0, len(listed), GROUP):
        least = minimum(_multiply_group(panel, points, starts, listed, first, table), least)
    return least
