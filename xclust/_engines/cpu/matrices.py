"""Gram matrices and Cholesky factors of stacks of small matrices, on the caller's thread.

After a product, BLAS's own threads spin for a while, and would halve the speed of the kernels that come next.
"""

import numpy as np

from xclust._engines.cpu.base.compiler import aligned, kernel, operand
from xclust._engines.cpu.base.vectors import LANES, SPAN, fma, full, head, load, load_span, store, sum_lanes
from xclust._engines.cpu.operands.packing import pack_panels
from xclust._engines.cpu.operands.rows import StoredRows

_DEPTH = 96  # rows of a matrix whose panel stays in the fastest cache
_AT_ONCE = 4  # rows of a Gram matrix whose sums are kept in registers


def gram(stack: np.ndarray) -> np.ndarray:
    (n_matrices, _, side) = stack.shape
    dtype = stack.dtype
    grams = np.empty((n_matrices, side, side), dtype)
    panel = aligned((_DEPTH, LANES), dtype)
    sums = aligned((-(-side // LANES), side + _AT_ONCE, LANES), dtype)
    for matrix, products in zip(stack, grams, strict=True):
        _fill_gram(_with_contiguous_rows(matrix), panel, sums, products)
    return grams


def _with_contiguous_rows(matrix: np.ndarray) -> np.ndarray:
    """Packing transposes a matrix several times faster than NumPy does."""
    if matrix.flags.c_contiguous or not matrix.flags.f_contiguous:
        return operand(matrix, matrix.dtype)
    blocks = pack_panels(StoredRows.of_matrix(matrix.T), np.arange(matrix.shape[1]), matrix.dtype).values
    return np.concatenate([*blocks[:-1], blocks[-1, :, : matrix.shape[1] - LANES * (len(blocks) - 1)]], axis=1)


@kernel
def _fill_gram(matrix: np.ndarray, panel: np.ndarray, sums: np.ndarray, products: np.ndarray) -> None:
    """sums[j // LANES, i, j % LANES] is the product of the columns i and j, for the lower half."""
    side = matrix.shape[1]
    for top in range(0, len(matrix), _DEPTH):
        part = matrix[top : top + _DEPTH]
        for first in range(0, side, LANES):
            totals = sums[first // LANES]
            for row in range(len(part)):
                for column in range(first, min(first + LANES, side), SPAN):
                    store(panel, (row, column - first), head(load_span(part, (row, column)), side - column))
            for i in range(first, side, _AT_ONCE):
                a = b = c = d = full(LANES, 0, panel.dtype)
                last = np.uint64(side - 1)
                ia = np.uint64(i)
                ib = min(np.uint64(i + 1), last)
                ic = min(np.uint64(i + 2), last)
                id_ = min(np.uint64(i + 3), last)
                for row in range(len(part)):
                    values = load(panel, row)
                    a = fma(values, part[row, ia], a)
                    b = fma(values, part[row, ib], b)
                    c = fma(values, part[row, ic], c)
                    d = fma(values, part[row, id_], d)
                for step, total in enumerate((a, b, c, d)):
                    store(totals, i + step, total + load(totals, i + step) if top else total)
    for i in range(side):
        for j in range(i + 1):
            products[i, j] = products[j, i] = sums[j // LANES, i, j % LANES]


def cholesky(stack: np.ndarray) -> np.ndarray:
    side = stack.shape[-1]
    factors = aligned((len(stack), side, -(-side // SPAN) * SPAN), np.float64)
    factors[...] = 0
    _factor(operand(stack, np.float64), factors)
    return factors[:, :, :side]


@kernel
def _factor(stack: np.ndarray, factors: np.ndarray) -> None:
    """Column by column. The cells yet to be filled are zero, so a dot product may run on to the end of its span."""
    for number in range(len(stack)):
        matrix, factor = stack[number], factors[number]
        for column in range(len(matrix)):
            pivot = 0.0
            for row in range(column, len(matrix)):
                known = full(SPAN, 0, np.float64)
                for start in range(0, column, SPAN):
                    known = fma(load_span(factor, (row, start)), load_span(factor, (column, start)), known)
                rest = matrix[column, row] - sum_lanes(known)
                pivot = np.sqrt(rest) if row == column else pivot
                factor[row, column] = rest / pivot
