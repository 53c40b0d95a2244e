"""Distances between two tiles of rows. Leading axes are batches."""

import math
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import (
    TF32_TERMS,
    as_float64,
    cast,
    matmul,
    nonzero,
    ordered_squared_norms,
    put_cells,
    rounds_products,
    squared_norms,
    take,
)
from xclust._arrays.rounding import FLOAT32_CANCELLED, FLOAT32_ROUNDING, FLOAT64_CANCELLED, FLOAT64_ROUNDING
from xclust._arrays.tiles import few_values, map_rows


def product_error(n_features: int, dtype: Any, xp: Any) -> float:
    """An alpha such that |x|^2 + |y|^2 - 2 x.y is computed to within alpha * (|x|^2 + |y|^2).

    The product takes n_features roundings; 16 more cover those of the inputs, the norms and the additions. In TF32 each
    term of a tensor core's sum may lose four roundings, and splitting the factors costs under 16 more.
    """
    if dtype == xp.float64:
        return (n_features + 16) * FLOAT64_ROUNDING
    in_tf32 = 3 * min(n_features, TF32_TERMS) + 16 if rounds_products(xp, is_gpu=True) else 0
    return (n_features + 16 + in_tf32) * FLOAT32_ROUNDING


def expanded_squares(a: Array, b: Array, a_norms: Array, b_norms: Array) -> Array:
    """a_norms + b_norms - 2 a.b for every pair: fast, but it cancels between close rows."""
    table = matmul(-2 * a, b.mT) if a.shape[-2] < b.shape[-2] else matmul(a, (-2 * b).mT)
    table += a_norms[..., :, None]
    table += b_norms[..., None, :]
    return table


def paired_squares(a: Array, a_index: Array, b: Array, b_index: Array) -> Array:
    """|a[a_index] - b[b_index]|^2, by differences."""

    def measure(tile: slice) -> Array:
        return ordered_squared_norms(take(a, a_index[tile]) - take(b, b_index[tile]))

    return map_rows(measure, a_index.shape[0], 24 * a.shape[1], a)


def squared_distances(a: Array, b: Array, b_norms: Array | None = None) -> Array:
    """All squared Euclidean distances, by a product, with the pairs that lost digits to cancellation redone."""
    xp = namespace(a)
    is_float64 = a.dtype == namespace(a).float64
    if math.prod(a.shape) * b.shape[-2] <= few_values(a):  # so few that differences are quicker
        return squared_norms(a[..., :, None, :] - b[..., None, :, :])

    def multiply(a: Array, b: Array, b_norms: Array | None = None) -> tuple[Array, Array]:
        a_norms = squared_norms(a)
        table = expanded_squares(a, b, a_norms, squared_norms(b) if b_norms is None else b_norms)
        return table, table < (FLOAT64_CANCELLED if is_float64 else FLOAT32_CANCELLED) * a_norms[..., None]

    table, is_close = multiply(a, b, b_norms)
    close = nonzero(is_close)
    shape = table.shape
    if close.shape[0] * 16 > math.prod(shape) > 2**12:  # many repeated rows, for which another product is cheaper
        if not is_float64:
            a = as_float64(a)
            b = as_float64(b)
            return cast(xp.abs(expanded_squares(a, b, squared_norms(a), squared_norms(b))), table.dtype)
        crowded = xp.argmax(xp.count_nonzero(is_close, axis=-1), axis=-1)
        center = xp.take_along_axis(
            a, xp.broadcast_to(crowded[..., None, None], (*shape[:-2], 1, a.shape[-1])), axis=-2
        )
        table, is_close = multiply(a - center, b - center)
        close = nonzero(is_close)
    if not close.shape[0]:
        return table
    a_index = close // shape[-1]
    b_index = close % shape[-1] + a_index // shape[-2] * shape[-1]
    exact = paired_squares(xp.reshape(a, (-1, a.shape[-1])), a_index, xp.reshape(b, (-1, b.shape[-1])), b_index)
    return put_cells(table, close, exact)


def lengths(vectors: Array, p: float) -> Array:
    """The p-norm along the last axis."""
    xp = namespace(vectors)
    sizes = xp.abs(vectors)
    if p == 1:
        return xp.sum(sizes, axis=-1)
    largest = xp.max(sizes, axis=-1)
    if p == math.inf:
        return largest
    unit = xp.where(largest > 0, largest, 1.0)[..., None]  # keeps high powers in range
    return largest * xp.sum((sizes / unit) ** p, axis=-1) ** (1 / p)


def distances(a: Array, b: Array, p: float = 2, b_norms: Array | None = None) -> Array:
    """All distances in the p-norm. `b_norms` spares the Euclidean case one pass."""
    xp = namespace(a)
    if p == 2:
        table = squared_distances(a, b, b_norms)
        table **= 0.5
        return table
    if p == 1 and xp is np:
        from scipy.spatial.distance import cdist

        tiles = zip(a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:]), strict=True)
        table = np.stack([cdist(x, y, "cityblock") for x, y in tiles], dtype=a.dtype)
        return table.reshape(*a.shape[:-1], -1)

    def measure(tile: slice) -> Array:
        return lengths(a[..., tile, None, :] - b[..., None, :, :], p)

    return map_rows(measure, a.shape[-2], 16 * math.prod(b.shape), a, axis=a.ndim - 2)
