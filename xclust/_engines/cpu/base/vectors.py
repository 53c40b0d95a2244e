"""Vectors for kernels: values with many lanes, which LLVM cuts to the registers of the processor.

They take `+ - * /`, `abs`, comparisons and `& | ~`. A scalar beside a vector takes its type and stands in every lane.
Nothing is reordered or fused unless `fma` says so, and NaN behaves as it does in NumPy's arithmetic.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from xclust._engines.cpu.base.compiler import CPU_FEATURES, TRIPLE, inline

Vector: TypeAlias = Any

IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
FEATURES = frozenset(name[1:] for name in CPU_FEATURES.split(",") if name.startswith("+"))
_FLOAT32_LANES = {"avx": 8, "avx2": 8, "avx512f": 16}  # of a register; without these it has 4
REGISTER_LANES = max((lanes for name, lanes in _FLOAT32_LANES.items() if name in FEATURES), default=4)
N_REGISTERS = 32 if "avx512f" in FEATURES or IS_ARM else 16
SPAN = 16  # lanes of a vector that runs along a row
# Of a vector that runs across rows: an eighth of the registers. Kernels store whole spans into a row of LANES cells.
LANES = max(REGISTER_LANES * N_REGISTERS // 8, SPAN)

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


# Pieces of LLVM code, from which the operations below and those of other modules are built.


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """The listed lanes of two vectors laid end to end."""
    lanes = list(map(int, lanes))
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def concatenate(builder: Any, vectors: list[Any]) -> Any:
    """For a number of vectors that is a power of two."""
    while len(vectors) > 1:
        lanes = range(2 * vectors[0].type.count)
        vectors = [shuffle(builder, *pair, lanes) for pair in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def repeat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, INT32(0))
    return shuffle(builder, single, single, [0] * count)


def declared(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def call(builder: Any, name: str, *vectors: Any) -> Any:
    """Call one that takes floating-point vectors to another of their type."""
    kind = vectors[0].type
    return declared(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)


def address(context: Any, builder: Any, array_type: Any, array: Any, indices: list[Any], count: int = 1) -> Any:
    """Of `count` values from `indices` on. With NUMBA_BOUNDSCHECK, the first and the last are checked."""
    array = context.make_array(array_type)(context, builder, array)
    indices = indices + [INT64(0)] * (array_type.ndim - len(indices))
    if context.enable_boundscheck:
        last = [*indices[:-1], builder.add(indices[-1], INT64(count - 1))]
        cgutils.get_item_pointer(context, builder, array_type, array, last, boundscheck=True)
    return cgutils.get_item_pointer(
        context, builder, array_type, array, indices, boundscheck=context.enable_boundscheck
    )


def load_at(builder: Any, pointer: Any, lane: Any, count: int) -> Any:
    kind = ir.VectorType(lane, count)
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)


def store_at(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def prefetch_at(builder: Any, pointer: Any, offset: Any) -> None:
    """Ask for the line `offset` bytes on, into the second-level cache. Any address is harmless."""
    pointer = builder.gep(builder.bitcast(pointer, ir.IntType(8).as_pointer()), [offset])
    declared(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))


def convert_lanes(context: Any, builder: Any, vector: Any, source: Any, target: Any) -> Any:
    """The vector with lanes of another type, as `astype` would make them."""
    if source == target:
        return vector
    kind = ir.VectorType(context.get_value_type(target), vector.type.count)
    is_signed = getattr(source, "signed", False)
    grows = getattr(source, "bitwidth", 1) < target.bitwidth
    if isinstance(source, types.Float) and isinstance(target, types.Float):
        how = "fpext" if grows else "fptrunc"
    elif isinstance(source, types.Float):
        how = "fptosi"
    elif isinstance(target, types.Float):
        how = "sitofp" if is_signed else "uitofp"
    elif grows:
        how = "sext" if is_signed else "zext"
    else:
        how = "trunc"
    return getattr(builder, how)(vector, kind)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    return repeat(builder, context.cast(builder, value, given, wanted.dtype), wanted.count)


def _common(*operands: Any) -> VectorType | None:
    """The one type of the vectors among the operands, if the others are scalars."""
    vectors = {each for each in operands if not isinstance(each, types.Number | types.Boolean)}
    return next(iter(vectors)) if len(vectors) == 1 and isinstance(next(iter(vectors)), VectorType) else None


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that brings all operands to one type and then calls `emit(builder, dtype, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind: Any = _common(*signature.args)
        vectors = [_as_vector(context, builder, *pair, kind) for pair in zip(values, signature.args, strict=True)]
        return emit(builder, kind.dtype, *vectors)

    return generate


# Operators.


def _define(functions: list[Any], emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def result(left: Any, right: Any) -> VectorType | None:
        kind = _common(left, right)
        return VectorType(types.boolean, kind.count) if kind and gives_mask else kind

    for function in functions:
        type_callable(function)(lambda _: result)
        for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(function, *operands)(_lanewise(emit))


def _arithmetic(for_floats: str, for_integers: str) -> Callable[..., Any]:
    return lambda builder, dtype, a, b: getattr(builder, for_floats if dtype in types.real_domain else for_integers)(
        a, b
    )


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if isinstance(dtype, types.Float):
            return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
        return builder.icmp_signed(symbol, a, b)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, a, b: builder.select(_comparison(symbol)(builder, dtype, a, b), a, b)


_add = _arithmetic("fadd", "add")
_least = _extreme("<")
_greatest = _extreme(">")
_define([operator.add, operator.iadd], _add)
_define([operator.sub, operator.isub], _arithmetic("fsub", "sub"))
_define([operator.mul, operator.imul], _arithmetic("fmul", "mul"))
_define([operator.truediv, operator.itruediv], lambda builder, _, a, b: builder.fdiv(a, b))
_define([operator.and_, operator.iand], lambda builder, _, a, b: builder.and_(a, b))
_define([operator.or_, operator.ior], lambda builder, _, a, b: builder.or_(a, b))
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _define([getattr(operator, _name)], _comparison(_symbol), gives_mask=True)
for _function, _emit in {
    abs: lambda builder, _, a: call(builder, "fabs", a),
    operator.invert: lambda builder, _, a: builder.not_(a),
}.items():
    type_callable(_function)(lambda _: lambda vector: _common(vector))
    lower_builtin(_function, VectorType)(_lanewise(_emit))


# Functions of each lane.


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The lesser in each lane; `b` where either is NaN."""
    return (kind := _common(a, b)) and (kind(a, b), _lanewise(_least))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater in each lane; `b` where either is NaN."""
    return (kind := _common(a, b)) and (kind(a, b), _lanewise(_greatest))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one rounding where the processor can."""
    emit = _lanewise(lambda builder, _, *vectors: call(builder, "fmuladd", *vectors))
    return (kind := _common(a, b, c)) and (kind(a, b, c), emit)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), _lanewise(lambda builder, _, a: call(builder, "sqrt", a))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the true lanes and `b` in the others. At least one of them is a vector."""
    kind: Any = _common(a, b)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_as_vector(context, builder, *choice, kind) for choice in choices))

    return kind and (kind(mask, a, b), generate)


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The vector with lanes of `dtype`, such as `np.float32` or an array's."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return convert_lanes(context, builder, values[0], vector.dtype, dtype.dtype)

    return VectorType(dtype.dtype, vector.count)(vector, dtype), generate


@intrinsic
def reinterpret(_: Any, vector: Any) -> Any:
    """The bits of float32 lanes as int32, or the reverse."""
    kind = VectorType(types.int32 if vector.dtype == types.float32 else types.float32, vector.count)
    return kind(vector), lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(kind))


# Making, loading and storing. An index is an integer or a tuple; axes that it leaves out start at 0.


@intrinsic(prefer_literal=True)
def full(_: Any, count: Any, value: Any, dtype: Any) -> Any:
    """`value` in each of `count` lanes, which is a constant such as LANES."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = VectorType(dtype.dtype, count.literal_value)
    return kind(count, value, dtype), lambda context, builder, _, values: _as_vector(
        context, builder, values[1], value, kind
    )


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, count: Any) -> Any:
    """0, 1, 2, ... as int32."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    numbers = ir.Constant(ir.VectorType(INT32, count.literal_value), list(range(count.literal_value)))
    return VectorType(types.int32, count.literal_value)(count), lambda *_: numbers


def _indexed(context: Any, builder: Any, signature: Any, values: Any, count: int) -> Any:
    """The address for a call whose first arguments are an array and an index."""
    (array, index, *_) = signature.args
    is_tuple = isinstance(signature.args[1], types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True) if is_tuple else [(values[1], index)]
    indices = [context.cast(builder, *part, types.int64) for part in parts]
    return address(context, builder, array, values[0], indices, count)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """LANES values along the last axis."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _indexed(context, builder, signature, values, LANES)
        return load_at(builder, pointer, context.get_data_type(array.dtype), LANES)

    return (VectorType(array.dtype, LANES)(array, index), generate) if array.layout == "C" else None


def _first_lanes(builder: Any, count: Any, n_lanes: int) -> Any:
    numbers = ir.Constant(ir.VectorType(INT32, n_lanes), list(range(n_lanes)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, INT32), n_lanes))


@intrinsic
def load_span(_: Any, array: Any, index: Any) -> Any:
    """SPAN values along the last axis. Lanes beyond its end hold anything: `head` clears them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        lane = context.get_data_type(array.dtype)
        pointer = _indexed(context, builder, signature, values, 1)
        end = builder.gep(whole.data, [whole.nitems])
        is_inside = builder.icmp_unsigned("<=", builder.gep(pointer, [INT64(SPAN)]), end)
        with builder.if_else(is_inside, likely=True) as (inside, at_the_end):
            with inside:
                loads = [(load_at(builder, pointer, lane, SPAN), builder.block)]
            with at_the_end:  # of the array's memory, where a load must leave out the lanes beyond
                gap = builder.sub(builder.ptrtoint(end, INT64), builder.ptrtoint(pointer, INT64))
                kind = loads[0][0].type
                mask = _first_lanes(builder, builder.udiv(gap, INT64(array.dtype.bitwidth // 8)), SPAN)
                arguments = builder.bitcast(pointer, kind.as_pointer()), INT32(1), mask, ir.Constant(kind, None)
                loads.append(
                    (
                        declared(builder, f"llvm.masked.load.v{SPAN}{lane.intrinsic_name}.p0", kind, *arguments),
                        builder.block,
                    )
                )
        result = builder.phi(kind)
        for load in loads:
            result.add_incoming(*load)
        return result

    return (VectorType(array.dtype, SPAN)(array, index), generate) if array.layout == "C" else None


@intrinsic
def head(_: Any, vector: Any, count: Any) -> Any:
    """The vector with zeros after its first `count` lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole, n_lanes = values
        before = builder.block
        with builder.if_then(builder.icmp_signed("<", n_lanes, INT64(vector.count)), likely=False):
            cut = builder.select(_first_lanes(builder, n_lanes, vector.count), whole, whole.type(None))
            inside = builder.block
        result = builder.phi(whole.type)
        result.add_incoming(whole, before)
        result.add_incoming(cut, inside)
        return result

    return vector(vector, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write all lanes along the last axis, in the type of the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _indexed(context, builder, signature, values, vector.count)
        store_at(builder, pointer, convert_lanes(context, builder, values[2], vector.dtype, array.dtype))

    return (types.none(array, index, vector), generate) if array.layout == "C" else None


# From a vector to a scalar.


def _folded(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that combines the halves of a vector until one lane is left: the same order on every processor."""

    def fold(builder: Any, dtype: Any, vector: Any) -> Any:
        while (count := vector.type.count) > 1:
            halves = (shuffle(builder, vector, vector, range(start, start + count // 2)) for start in (0, count // 2))
            vector = emit(builder, dtype, *halves)
        return builder.extract_element(vector, INT32(0))

    return _lanewise(fold)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), _folded(_add)


@intrinsic
def add_in_order(_: Any, total: Any, vector: Any) -> Any:
    """`total` plus the lanes of a float64 vector, one after another."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = values[0]
        for lane in range(vector.count):
            result = builder.fadd(result, builder.extract_element(values[1], INT32(lane)))
        return result

    return types.float64(types.float64, vector), generate


@intrinsic
def min_lanes(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), _folded(_least)


@intrinsic
def max_lanes(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), _folded(_greatest)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an int64 with bit i for lane i, so 0 if no lane is true. `bits &= bits - 1` drops the `first_bit`."""
    emit = _lanewise(lambda builder, _, a: builder.zext(builder.bitcast(a, ir.IntType(mask.count)), INT64))
    return types.int64(mask), emit


@intrinsic
def first_bit(_: Any, number: Any) -> Any:
    """The position of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@inline
def append_lanes(listed: Any, count: int, first: int, mask: Vector) -> int:
    """Add `first` + the number of each true lane to a list that holds `count` items. Returns its new length."""
    lanes = bits(mask)
    while lanes:
        listed[count] = first + first_bit(lanes)
        count = count + 1
        lanes = lanes & (lanes - 1)
    return count
