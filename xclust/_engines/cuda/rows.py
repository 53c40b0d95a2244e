"""Kernels that stream through rows once, at the speed of memory and in float64."""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from xclust._engines.cuda.launch import Kernel
from xclust._engines.cuda.product import padded_width
from xclust._engines.interface import Block


@triton.jit
def load_rows(X, stride, Picks, Scale, Origin, rows, live, columns, width):
    """`Block.read` in float64, with zeros where a row is not live and beyond the last column."""
    mask = live[:, None] & (columns < width)[None, :]
    stored = rows.to(tl.int64) if Picks is None else tl.load(Picks + rows, live, 0)
    x = tl.load(X + stored[:, None] * stride + columns[None, :], mask, 0.0)
    if X.dtype.element_ty.primitive_bitwidth <= 16:
        x = x.to(tl.float32)
    x = x.to(tl.float64)
    if Scale is not None:
        x *= tl.load(Scale + rows, live, 0.0)[:, None]
    if Origin is not None:
        x = tl.where(mask, x - tl.load(Origin + columns, columns < width, 0.0)[None, :], 0.0)
    return x


def frame(block: Block) -> tuple[Any, ...]:
    """The first arguments of `load_rows`."""
    return block.data, block.data.stride(0), block.picks, block.scale, block.origin


@cache
def row_tile(width: int) -> dict[str, int]:
    columns = min(128, triton.next_power_of_2(width))
    return {"ROWS": min(512, 2048 // columns), "COLUMNS": columns}


@triton.jit
def load_offsets(X, stride, Picks, Scale, Origin, rows, live, columns, width, Centers, labels):
    x = load_rows(X, stride, Picks, Scale, Origin, rows, live, columns, width)
    if Centers is not None:
        mask = live[:, None] & (columns < width)[None, :]
        x -= tl.load(Centers + labels.to(tl.int64)[:, None] * width + columns[None, :], mask, 0.0)
    return x


@triton.jit
def squared_offsets(X, stride, Picks, Scale, Origin, rows, live, width, Centers, labels, COLUMNS: tl.constexpr):
    total = tl.zeros((rows.shape[0], COLUMNS), tl.float64)
    for start in range(0, width, COLUMNS):
        x = load_offsets(
            X, stride, Picks, Scale, Origin, rows, live, start + tl.arange(0, COLUMNS), width, Centers, labels
        )
        total += x * x
    return tl.sum(total, 1)


@Kernel
@triton.jit(do_not_specialize=["n"])
def _residuals(
    X, stride, Picks, Scale, Origin, Centers, Labels, Out, n, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = rows < n
    labels = rows if Labels is None else tl.load(Labels + rows, live, 0)
    tl.store(
        Out + rows, squared_offsets(X, stride, Picks, Scale, Origin, rows, live, width, Centers, labels, COLUMNS), live
    )


def squared_residuals(block: Block, centers: torch.Tensor | None, labels: torch.Tensor | None) -> torch.Tensor:
    n = len(block)
    width = block.n_features
    out = block.data.new_empty(n, dtype=torch.float64)
    tile = row_tile(width)
    centers, labels = (None if array is None else array.contiguous() for array in (centers, labels))
    _residuals[(-(-n // tile["ROWS"]),)](*frame(block), centers, labels, out, n, width, **tile)
    return out


def probe(device: str) -> None:
    """Launch the simplest kernel, with no fallback, to learn whether any can run on the device."""
    with torch.cuda.device(device):
        data = torch.ones((16, 16), dtype=torch.float32, device=device)
        out = data.new_empty(16, dtype=torch.float64)
        arguments = data, 16, None, None, None, None, None, out, 16, 16
        _residuals.function[(1,)](*arguments, enable_fp_fusion=True, **row_tile(16))


class Rounded(NamedTuple):
    """Rows as operands of a product: row i is about `(values[i] + lows[i]) * scales[i]`."""

    values: torch.Tensor  # padded with zeros
    lows: torch.Tensor | None  # what the rounding left out, in float16 too
    scales: torch.Tensor
    norms: torch.Tensor  # squared, before rounding
    rounded_norms: torch.Tensor | None  # squared, of the values alone


@Kernel
@triton.jit(do_not_specialize=["n"])
def _round(
    X, stride, Picks, Scale, Origin, Index, Centers, Labels, Values, Lows, Scales, Norms, RoundedNorms, ExactNorms,
    n, width, padded, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    slots = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = slots < n
    rows = slots if Index is None else tl.load(Index + slots, live, 0)
    labels = slots if Labels is None else tl.load(Labels + slots, live, 0)
    norms = squared_offsets(X, stride, Picks, Scale, Origin, rows, live, width, Centers, labels, COLUMNS)
    scales = tl.full((ROWS,), 1.0, tl.float32)
    if Values.dtype.element_ty == tl.float16:
        # A power of two gives each row a length from 2^14 to 2^15: nothing overflows, and underflow is negligible.
        scales = tl.maximum((tl.sqrt(norms) / 16384).to(tl.float32), 1e-30)
        scales = (scales.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
    inverse = 1.0 / scales.to(tl.float64)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, padded, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        cells, mask = slots[:, None] * padded + columns[None, :], live[:, None] & (columns < padded)[None, :]
        x = load_offsets(X, stride, Picks, Scale, Origin, rows, live, columns, width, Centers, labels)
        if Values.dtype.element_ty != tl.float64:
            x = (x * inverse[:, None]).to(tl.float32)
        values = x.to(Values.dtype.element_ty)
        tl.store(Values + cells, values, mask)
        if Lows is not None:
            tl.store(Lows + cells, (x - values.to(tl.float32)).to(tl.float16), mask)
        squares += values.to(tl.float32) * values.to(tl.float32)
    if ExactNorms is not None:
        tl.store(ExactNorms + slots, norms, live)
    if RoundedNorms is not None:
        tl.store(RoundedNorms + slots, tl.sum(squares, 1) * scales * scales, live)
    tl.store(Scales + slots, scales, live)
    tl.store(Norms + slots, norms.to(tl.float32), live)


def _fill(out: Rounded, block: Block, shift: tuple[torch.Tensor | None, ...], exact: torch.Tensor | None) -> Rounded:
    n, padded = out.values.shape
    tile = row_tile(padded)
    _round[(-(-n // tile["ROWS"]),)](*frame(block), *shift, *out, exact, n, block.n_features, padded, **tile)
    return out


def round_rows(
    block: Block, is_split: bool, exact_norms: torch.Tensor | None = None, values: torch.Tensor | None = None
) -> Rounded:
    """The rows in float16, with their low parts if `is_split`. Fills `exact_norms` in float64, and reuses `values`."""
    n = len(block)
    new = block.data.new_empty
    values = new((n, padded_width(block.n_features)), dtype=torch.float16) if values is None else values
    lows = torch.empty_like(values) if is_split else None
    out = Rounded(values, lows, new(n, dtype=torch.float32), new(n, dtype=torch.float32), None)
    return _fill(out, block, (None, None, None), exact_norms)


def round_offsets(
    block: Block,
    dtype: torch.dtype,
    padded: int,
    index: torch.Tensor | None = None,
    centers: torch.Tensor | None = None,
    labels: torch.Tensor | None = None,
) -> Rounded:
    """Round `block[index] - centers[labels]`."""
    n = len(block) if index is None else index.shape[0]
    new = block.data.new_empty
    out = Rounded(new((n, padded), dtype=dtype), None, *(new(n, dtype=torch.float32) for _ in range(3)))
    return _fill(out, block, (index, centers, labels), None)
