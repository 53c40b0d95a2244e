"""The one product routine: a panel of LANES rows against listed points, in float64, float32 or 8 bits.

A panel is stored transposed, of shape (depth, LANES), so each lane is a row and each point's values are broadcast. A
list of points then needs no gather. In 8 bits the arrays are int32, with four columns in each word, and the processor
has one of three instructions for them:

| instruction | on                     | the panel's bytes | adds into                                  |
| `vpdpbusd`  | x86 with VNNI          | unsigned          | 32 bits                                    |
| `sdot`      | ARM                    | signed            | 32 bits                                    |
| `pmaddubsw` | other AVX2 and AVX-512 | unsigned          | two halves of 16 bits, each for two columns |

Widening the halves costs as much as a product, so they are *short sums* over a CHUNK of columns. Packing rounds so
coarsely that the lengths of two rows' integers in a half multiply to under 2^15, and by Cauchy-Schwarz its true sum
then fits. On the way it may wrap around, and the panel's bias is taken out modulo 2^16. The instruction itself would
saturate, unless the sum of each pair of a point's integers is within LEVELS + 2 of zero.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xclust._engines.cpu.base.compiler import CACHE_LINE, CPU_FEATURES, CPU_NAME, TRIPLE, inline
from xclust._engines.cpu.base.vectors import (
    FEATURES,
    INT64,
    IS_ARM,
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

_SUM_OF_SQUARES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @sum_of_squares(<16 x i8> %bytes) {
    %words = sext <16 x i8> %bytes to <16 x i32>
    %squares = mul <16 x i32> %words, %words
    %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
    ret i32 %sum
}"""


def _byte_instruction() -> str | None:
    if IS_ARM:  # where the processor's name implies `sdot` and its features omit it: see whether LLVM would use it
        machine = binding.Target.from_triple(TRIPLE).create_target_machine(CPU_NAME, CPU_FEATURES)
        return "sdot" if "sdot" in machine.emit_assembly(binding.parse_assembly(_SUM_OF_SQUARES)) else None
    if ("avx512vnni" if REGISTER_LANES == 16 else "avxvnni") in FEATURES:
        return "vpdpbusd"
    return "pmaddubsw" if ("avx512bw" if REGISTER_LANES == 16 else "avx2") in FEATURES else None


BYTE_INSTRUCTION = _byte_instruction()
HAS_SHORT_SUMS = BYTE_INSTRUCTION == "pmaddubsw"
LEVELS = 127  # on each side of zero
PANEL_BIAS = 0 if BYTE_INSTRUCTION == "sdot" else LEVELS  # added to each byte of a panel, to make it unsigned
CHUNK = 32  # columns
# Before rounding, which adds up to 1 in each of 16 columns: (188 + 4) (166 + 4) < 2^15. Points get the lesser share,
# since their pairs limit them anyway.
LONGEST_PANEL_HALF = 188
LONGEST_POINT_HALF = 166
_MOST_BYTE_COLUMNS = 2**16  # a product of twice as many could overflow int32
GROUP = 4 if N_REGISTERS == 32 else 5  # points at a time: enough sums in registers to keep the multipliers busy

_REGISTER_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)
_REGISTER_HALVES = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)


def has_byte_product(width: int) -> bool:
    """Whether rows of so many columns can be multiplied in 8 bits on this processor."""
    return BYTE_INSTRUCTION is not None and width <= _MOST_BYTE_COLUMNS


class _Array(NamedTuple):
    """An argument of the code that is being generated."""

    context: Any
    builder: Any
    kind: Any
    value: Any

    def length(self, axis: int = 0) -> Any:
        array = self.context.make_array(self.kind)(self.context, self.builder, self.value)
        return self.builder.extract_value(array.shape, axis)

    def address(self, *indices: Any, count: int = 1) -> Any:
        return address(self.context, self.builder, self.kind, self.value, list(indices), count)

    def item(self, *indices: Any) -> Any:
        return self.builder.load(self.address(*indices))

    def vector(self, *indices: Any, count: int) -> Any:
        lane = self.context.get_data_type(self.kind.dtype)
        return load_at(self.builder, self.address(*indices, count=count), lane, count)


def _x86(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    name = f"avx512.{name}.512" if REGISTER_LANES == 16 else f"avx2.{name}"
    return declared(builder, f"llvm.x86.{name}", result, *arguments)


def _multiply_add(builder: Any, columns: Any, values: Any, sums: Any) -> Any:
    """In 8 bits, four bytes times four bytes in each lane. LLVM does not find those instructions by itself."""
    if not isinstance(sums.type.element, ir.IntType):
        return call(builder, "fmuladd", columns, values, sums)
    if BYTE_INSTRUCTION == "vpdpbusd":
        return declared(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", sums.type, sums, columns, values)
    sides = [builder.bitcast(side, _REGISTER_BYTES) for side in (columns, values)]
    if BYTE_INSTRUCTION == "sdot":
        return declared(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *sides)
    return builder.add(sums, _x86(builder, "pmaddubs.w" if REGISTER_LANES == 16 else "pmadd.ub.sw", sums.type, *sides))


def _add_halves(builder: Any, halves: Any, sums: Any) -> Any:
    ones = _REGISTER_HALVES([1] * _REGISTER_HALVES.count)
    return builder.add(sums, _x86(builder, "pmaddw.d" if REGISTER_LANES == 16 else "pmadd.wd", sums.type, halves, ones))


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


class _RegisterTile(NamedTuple):
    """Code for some registers of a panel's lanes against GROUP points. Each such pair has a variable for its sum."""

    builder: Any
    panel: _Array
    points: _Array
    members: list[Any]
    lanes: list[Any]  # the first of each register
    n_lanes: int  # in a register
    ahead: Any  # how many bytes ahead of the panel's values to prefetch

    def variables(self, starts: list[Any], kind: Any = None) -> list[list[Any]]:
        vectors = [repeat(self.builder, start, self.n_lanes) for start in starts]
        vectors = [self.builder.bitcast(vector, kind or vector.type) for vector in vectors]
        return [[cgutils.alloca_once_value(self.builder, vector) for _ in self.lanes] for vector in vectors]

    def add_products(self, sums: list[list[Any]], start: Any, stop: Any) -> None:
        builder = self.builder
        with cgutils.for_range(builder, stop, start) as loop:
            prefetch_at(builder, self.panel.address(loop.index), self.ahead)
            columns = [self.panel.vector(loop.index, lane, count=self.n_lanes) for lane in self.lanes]
            for member, totals in zip(self.members, sums, strict=True):
                value = repeat(builder, self.points.item(member, loop.index), self.n_lanes)
                for column, total in zip(columns, totals, strict=True):
                    builder.store(_multiply_add(builder, column, value, builder.load(total)), total)

    def add_short_sums(self, sums: list[list[Any]]) -> None:
        """A point's last word holds the halves that its first chunk starts from, the one before the next, and so on."""
        builder = self.builder
        depth = self.panel.length()
        words = INT64(CHUNK // 4)
        with cgutils.for_range_slice(builder, INT64(0), depth, words) as (start, chunk):
            place = builder.sub(self.points.length(1), builder.add(chunk, INT64(1)))
            short_sums = self.variables([self.points.item(member, place) for member in self.members], _REGISTER_HALVES)
            self.add_products(short_sums, start, _lesser(builder, builder.add(start, words), depth))
            for its_halves, totals in zip(short_sums, sums, strict=True):
                for halves, total in zip(its_halves, totals, strict=True):
                    builder.store(_add_halves(builder, builder.load(halves), builder.load(total)), total)


@intrinsic
def _multiply_group(_: Any, panel: Any, points: Any, starts: Any, listed: Any, first: Any, table: Any) -> Any:
    """`multiply` for GROUP points from `listed[first]` on. Beyond the end of the list, its last point is redone."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = (_Array(context, builder, *argument) for argument in zip(signature.args, values, strict=True))
        panel, points, starts, listed, first, table = arrays
        last = builder.sub(listed.length(), INT64(1))
        places = [_lesser(builder, builder.add(first.value, INT64(member)), last) for member in range(GROUP)]
        members = [listed.item(place) for place in places]

        # While the first few groups work, each fetches a share of the panel that follows this one in memory.
        dtype = panel.kind.dtype
        column_bytes = INT64(LANES * dtype.bitwidth // 8)
        share = builder.urem(builder.mul(builder.udiv(first.value, INT64(GROUP)), INT64(CACHE_LINE)), column_bytes)
        ahead = builder.add(builder.mul(panel.length(), column_bytes), share)

        count = REGISTER_LANES * 32 // dtype.bitwidth
        at_once = count * LANES // REGISTER_LANES  # float64 takes two turns, or its sums would not fit the registers
        least = []
        for turn in range(0, LANES, at_once):
            lanes = [INT64(lane) for lane in range(turn, turn + at_once, count)]
            group = _RegisterTile(builder, panel, points, members, lanes, count, ahead)
            sums = group.variables([starts.item(member) for member in members])
            if HAS_SHORT_SUMS and dtype == types.int32:
                group.add_short_sums(sums)
            else:
                group.add_products(sums, INT64(0), panel.length())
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
