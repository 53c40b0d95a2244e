"""Array operations that the standard lacks or makes slow: each has a standard body, and native ones before it."""

import math
import os
import sys
from typing import Any, Literal, TypeAlias

import numpy as np
from array_api_compat import is_cupy_array, is_cupy_namespace, is_torch_array, is_torch_namespace

from xclust._arrays.libraries import Array, namespace, on_gpu, to_host
from xclust._arrays.tiles import slices

Reduction: TypeAlias = Literal["sum", "min", "max"]
NEUTRAL = {"sum": 0.0, "min": math.inf, "max": -math.inf}
COMBINE = {"sum": "add", "min": "minimum", "max": "maximum"}
TF32_TERMS = 128  # that tensor cores add at a time: they truncate, so a longer sum would drift


def cast(array: Array, dtype: Any) -> Array:
    return array if array.dtype == dtype else namespace(array).astype(array, dtype)


def all_to_host(*arrays: Array) -> list[np.ndarray]:
    """Arrays of one library on the host, after a single wait for their device. Integers must fit in float64."""
    xp = namespace(arrays[0])
    if xp is np:
        return list(map(np.asarray, arrays))
    joined = to_host(xp.concat([as_float64(flat(array)) for array in arrays]))
    parts = np.split(joined, np.cumsum([math.prod(array.shape) for array in arrays])[:-1])
    types = [np.int64 if xp.isdtype(array.dtype, "integral") else np.float64 for array in arrays]
    return [part.reshape(array.shape).astype(dtype) for part, array, dtype in zip(parts, arrays, types, strict=True)]


def as_float64(array: Array) -> Array:
    """The array as float64."""
    return cast(array, namespace(array).float64)


def split_integers(values: Array) -> tuple[Array, Array]:
    """Two float64 arrays whose exact sum is these 64-bit integers: a multiple of 2^32, and the remainder."""
    xp = namespace(values)
    bits = cast(values, xp.int64)  # PyTorch cannot shift unsigned integers
    high = (bits >> 32) & 0xFFFFFFFF if values.dtype == xp.uint64 else bits >> 32
    return as_float64(high) * 2.0**32, as_float64(bits & 0xFFFFFFFF)


def arange(stop: int, like: Array) -> Array:
    xp = namespace(like)
    return xp.arange(stop, dtype=xp.int64, device=like.device)


def full(shape: int | tuple[int, ...], value: float, like: Array, dtype: Any = None) -> Array:
    """A filled array on the device of `like`, and of its type unless another is given."""
    return namespace(like).full(shape, value, dtype=like.dtype if dtype is None else dtype, device=like.device)


def flat(array: Array) -> Array:
    return array if array.ndim == 1 else namespace(array).reshape(array, (-1,))


def nonzero(mask: Array) -> Array:
    """The positions that are true in the flattened mask."""
    return namespace(mask).nonzero(flat(mask))[0]


def take(array: Array, index: Array | slice) -> Array:
    """`array[index]` along the first axis, for a slice or non-negative indices of any shape."""
    if isinstance(index, slice):
        return array[index, ...]
    if isinstance(array, np.ndarray):
        is_plain = array.flags.c_contiguous and array.flags.aligned  # or `take` would copy it whole
        return array.take(index, axis=0) if is_plain else array[index]
    if is_torch_array(array) and not array.dtype.is_signed and array.itemsize > 1:  # CUDA indexes only signed ones
        return array.view(getattr(sys.modules["torch"], f"int{8 * array.itemsize}"))[index].view(array.dtype)
    if is_torch_array(array) or is_cupy_array(array):
        return array[index]
    xp = namespace(array)
    return xp.reshape(xp.take(array, xp.reshape(index, (-1,)), axis=0), (*index.shape, *array.shape[1:]))


def put(array: Array, index: Array, values: Array) -> Array:
    """The array with `values` at `index` along its first axis; an index may repeat only with equal values.

    Use the result: the argument may or may not have been changed.
    """
    if isinstance(array, np.ndarray) or is_torch_array(array) or is_cupy_array(array):
        array[index] = values
        return array
    if not index.shape[0]:
        return array
    xp = namespace(array)
    order = xp.argsort(index)
    positions = arange(array.shape[0], array)
    source = take(order, xp.minimum(xp.searchsorted(take(index, order), positions), index.shape[0] - 1))
    hit = xp.reshape(take(index, source) == positions, (-1,) + (1,) * (array.ndim - 1))
    return xp.where(hit, take(values, source), array)


def put_cells(array: Array, cells: Array, values: Array) -> Array:
    """`put` at positions in the flattened array."""
    return namespace(array).reshape(put(flat(array), cells, values), array.shape)


def at_least(array: Array, floor: float) -> Array:
    return array.clamp_min(floor) if is_torch_array(array) else namespace(array).maximum(array, floor)


def squared_norms(rows: Array) -> Array:
    """The sum of squares along the last axis."""
    if isinstance(rows, np.ndarray):  # without a temporary; `vecdot` pays for a call to BLAS on each row
        return np.vecdot(rows, rows) if rows.shape[-1] > 16 else np.einsum("...i,...i->...", rows, rows)
    return namespace(rows).sum(rows * rows, axis=-1)


def ordered_squared_norms(rows: Array) -> Array:
    """`squared_norms`, which on the host adds from left to right, so that every route rounds a row's sum alike."""
    if isinstance(rows, np.ndarray):
        return np.cumsum(rows * rows, axis=-1)[..., -1]
    return squared_norms(rows)


def kth_smallest(table: Array, k: int) -> Array:
    """The k-th smallest value along the last axis, counting from 1."""
    if isinstance(table, np.ndarray) or is_cupy_array(table):
        return namespace(table).partition(table, k - 1, axis=-1)[..., k - 1]
    if is_torch_array(table):
        return table.topk(k, largest=False).values[..., -1]
    return namespace(table).sort(table, axis=-1)[..., k - 1]


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` to the precision of their type, even where the caller has allowed TF32 or bfloat16 products."""
    xp = namespace(a)
    if xp is np or a.dtype == xp.float64 or not rounds_products(xp, on_gpu(a)):
        return a @ b
    if not on_gpu(a):
        return cast(as_float64(a) @ as_float64(b), a.dtype)
    if b.ndim == 1:
        return xp.sum(a * b, axis=-1)
    if b.shape[-1] == 1:
        return xp.sum(a * b.mT, axis=-1, keepdims=True)
    if a.shape[-2] == 1:
        return xp.sum(a.mT * b, axis=-2, keepdims=True)
    return _in_tf32(a, b)


def _in_tf32(a: Array, b: Array) -> Array:
    """Three products of parts that TF32 holds. One in float64 would take most cards 64 times as long as float32."""
    a_high = _high_part(a)
    b_high = _high_part(b)
    product = (a - a_high) @ b_high
    product += a_high @ (b - b_high)
    for terms in slices(a.shape[-1], TF32_TERMS):
        product += a_high[..., terms] @ b_high[..., terms, :]
    return product


def _high_part(values: Array) -> Array:
    """Float32 values rounded to their leading 11 bits (Veltkamp's splitting)."""
    scaled = values * (2**13 + 1)
    return scaled - (scaled - values)


def rounds_products(xp: Any, is_gpu: bool) -> bool:
    """Whether the library may round the factors of a float32 product, on a GPU or on the host.

    The settings belong to the whole process, so they are never written.
    """
    if not is_torch_namespace(xp):
        return is_cupy_namespace(xp) and os.environ.get("CUPY_TF32", "0") != "0"
    torch = sys.modules["torch"]
    try:
        backend = torch.backends.cuda if is_gpu else torch.backends.mkldnn
        return backend.matmul.fp32_precision not in ("none", "ieee")
    except AttributeError:  # before PyTorch 2.9; since then this older getter may raise
        return bool(torch.get_float32_matmul_precision() != "highest")


def sort_labels(labels: Array, k: int) -> Array:
    """The stable order of labels from 0 to k - 1."""
    xp = namespace(labels)
    return xp.argsort(cast(labels, xp.int16) if k < 2**15 else labels, stable=True)  # a two-pass radix sort


def count_labels(labels: Array, k: int) -> Array:
    """How often each label from 0 to k - 1 occurs."""
    xp = namespace(labels)
    if hasattr(xp, "bincount") and labels.shape[0]:
        return xp.bincount(labels, minlength=k)
    bounds = xp.searchsorted(xp.sort(labels), arange(k + 1, labels))
    return bounds[1:] - bounds[:-1]


def reduce_runs(values: Array, lengths: Array, how: Reduction) -> Array:
    """Reduce consecutive runs of the first axis, in a repeatable order. An empty run gives the neutral element."""
    xp = namespace(values)
    if is_torch_array(values):
        return sys.modules["torch"].segment_reduce(values, how, lengths=lengths, unsafe=True, initial=NEUTRAL[how])
    combine = getattr(xp, COMBINE[how])
    filled = nonzero(lengths > 0)
    result = full((lengths.shape[0], *values.shape[1:]), NEUTRAL[how], values)
    lengths = take(lengths, filled)
    if isinstance(values, np.ndarray):
        return put(result, filled, combine.reduceat(values, np.cumsum(lengths) - lengths))
    while values.shape[0] > lengths.shape[0]:  # halve every run by combining neighbours
        halves = (lengths + 1) // 2
        ends = xp.cumulative_sum(lengths)
        half_ends = xp.cumulative_sum(halves)
        slots = arange(int(half_ends[-1]), values)
        run = xp.searchsorted(half_ends, slots, side="right")
        left = 2 * slots + take(ends - lengths - 2 * (half_ends - halves), run)
        paired = left + 1 < take(ends, run)
        right = take(values, xp.where(paired, left + 1, left))
        paired = xp.reshape(paired, (-1,) + (1,) * (values.ndim - 1))
        values = combine(take(values, left), xp.where(paired, right, NEUTRAL[how]))
        lengths = halves
    return put(result, filled, values)


def reduce_by_label(values: Array, labels: Array, k: int, how: Reduction = "sum") -> Array:
    """Reduce a vector of floats by label, in a repeatable order."""
    if isinstance(values, np.ndarray):
        result = np.full(k, NEUTRAL[how], values.dtype)
        getattr(np, COMBINE[how]).at(result, labels, values)
        return result
    if is_torch_array(values) and how != "sum" and k * 64 > values.shape[0]:  # atomics, where few would collide
        return full(k, NEUTRAL[how], values).scatter_reduce_(0, labels, values, f"a{how}")
    return reduce_runs(take(values, sort_labels(labels, k)), count_labels(labels, k), how)
