"""Kernels that stream through rows once, at the speed of memory and in float64."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from xclust._backend.block import Block

_CHUNK = 128  # rows that are summed ahead, so that one huge cluster still fills the GPU


@triton.jit
def load_rows(X, stride, Picks, Scale, Origin, rows, live, columns, width):
    """`Block.read` in float64, with zeros where a row is not live and beyond the last column."""
    mask = live[:, None] & (columns < width)[None, :]
    stored = rows.to(tl.int64) if Picks is None else tl.load(Picks + rows, live, 0)
    x = tl.load(X + stored[:, None] * stride + columns[None, :], mask, 0.0)
    if X.dtype.element_ty != tl.float64:
        x = x.to(tl.float32).to(tl.float64)
    if Scale is not None:
        x *= tl.load(Scale + rows, live, 0.0)[:, None]
    if Origin is not None:
        x = tl.where(mask, x - tl.load(Origin + columns, columns < width, 0.0)[None, :], 0.0)
    return x


def frame(block: Block) -> tuple[Any, ...]:
    """The first arguments of `load_rows`."""
    return block.data, block.data.stride(0), block.picks, block.scale, block.origin


def _tile(width: int) -> dict[str, int]:
    columns = min(128, triton.next_power_of_2(width))
    return {"ROWS": min(512, 2048 // columns), "COLUMNS": columns}


def probe(device: str) -> None:
    """Raise unless kernels with half-precision products run on this device."""
    if torch.cuda.get_device_capability(device) < (8, 0):
        raise RuntimeError("they need compute capability 8.0 or later")
    with torch.cuda.device(device):
        squared_residuals(Block(torch.ones((16, 16), dtype=torch.float32, device=device), torch.float32), None, None)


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
    n, width = len(block), block.n_features
    out, tile = block.data.new_empty(n, dtype=torch.float64), _tile(width)
    centers, labels = (None if array is None else array.contiguous() for array in (centers, labels))
    _residuals[(triton.cdiv(n, tile["ROWS"]),)](*frame(block), centers, labels, out, n, width, **tile)
    return out


class Rounded(NamedTuple):
    """Rows as operands of a product: row i is about `values[i] * scales[i]`."""

    values: torch.Tensor  # float16 or float32, padded with zeros
    scales: torch.Tensor
    norms: torch.Tensor  # squared, before rounding
    rounded_norms: torch.Tensor  # squared, after rounding


@triton.jit(do_not_specialize=["n"])
def _round(
    X, stride, Picks, Scale, Origin, Index, Centers, Labels, Values, Scales, Norms, RoundedNorms, n, width, padded,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    slots = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = slots < n
    rows = slots if Index is None else tl.load(Index + slots, live, 0)
    labels = slots if Labels is None else tl.load(Labels + slots, live, 0)
    norms = squared_offsets(X, stride, Picks, Scale, Origin, rows, live, width, Centers, labels, COLUMNS)
    scales = tl.full((ROWS,), 1.0, tl.float32)
    if Values.dtype.element_ty == tl.float16:
        # Each row gets the length 2^14, so that nothing overflows and underflow is negligible.
        scales = tl.maximum((tl.sqrt(norms) / 16384).to(tl.float32), 1e-30)
    inverse = 1.0 / scales.to(tl.float64)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, padded, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        x = load_offsets(X, stride, Picks, Scale, Origin, rows, live, columns, width, Centers, labels)
        values = (x * inverse[:, None]).to(tl.float32).to(Values.dtype.element_ty)
        tl.store(
            Values + slots[:, None] * padded + columns[None, :], values, live[:, None] & (columns < padded)[None, :]
        )
        squares += values.to(tl.float32) * values.to(tl.float32)
    tl.store(Scales + slots, scales, live)
    tl.store(Norms + slots, norms.to(tl.float32), live)
    tl.store(RoundedNorms + slots, tl.sum(squares, 1) * scales * scales, live)


def round_rows(
    block: Block,
    dtype: torch.dtype,
    padded: int,
    index: torch.Tensor | None = None,
    centers: torch.Tensor | None = None,
    labels: torch.Tensor | None = None,
) -> Rounded:
    """Round `block[index] - centers[labels]`."""
    n, tile = len(block if index is None else index), _tile(padded)
    vectors = block.data.new_empty((3, triton.cdiv(n, 16) * 16), dtype=torch.float32)[:, :n]
    out = Rounded(block.data.new_empty((n, padded), dtype=dtype), *vectors.unbind())
    grid = (triton.cdiv(n, tile["ROWS"]),)
    _round[grid](*frame(block), index, centers, labels, *out, n, block.n_features, padded, **tile)
    return out


@triton.jit
def _sum_span(X, stride, Picks, Scale, Origin, Index, Weights, start, stop, columns, width, ROWS: tl.constexpr):
    """The weighted sum of a span of the listed rows, and the sum of its weights."""
    sums = tl.zeros((ROWS, columns.shape[0]), tl.float64)
    totals = tl.zeros((ROWS,), tl.float64)
    for first in range(start, stop, ROWS):
        slots = first + tl.arange(0, ROWS)
        live = slots < stop
        weights = live.to(tl.float64) if Weights is None else tl.load(Weights + slots, live, 0.0)
        rows = tl.load(Index + slots, live, 0)
        sums += load_rows(X, stride, Picks, Scale, Origin, rows, live, columns, width) * weights[:, None]
        totals += weights
    return tl.sum(sums, 0), tl.sum(totals, 0)


@triton.jit
def _store_sums(Out, row, columns, width, sums, total):
    tl.store(Out + row * (width + 1) + columns, sums, columns < width)
    if tl.program_id(1) == 0:
        tl.store(Out + row * (width + 1) + width, total)


@triton.jit
def _sum_chunks(
    X, stride, Picks, Scale, Origin, Index, Weights, Chunks, width,
    CHUNK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    chunk, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start = chunk * CHUNK
    sums, total = _sum_span(X, stride, Picks, Scale, Origin, Index, Weights, start, start + CHUNK, columns, width, ROWS)
    _store_sums(Chunks, chunk, columns, width, sums, total)


@triton.jit
def _sum_runs(
    X, stride, Picks, Scale, Origin, Index, Weights, Chunks, Bounds, Out, width,
    CHUNK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A run's sum is that of its whole chunks, and of the rows before and after them."""
    run, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start, stop = tl.load(Bounds + run), tl.load(Bounds + run + 1)
    head = tl.minimum(tl.cdiv(start, CHUNK) * CHUNK, stop)
    tail = tl.maximum(stop // CHUNK * CHUNK, head)
    sums, total = _sum_span(X, stride, Picks, Scale, Origin, Index, Weights, start, head, columns, width, ROWS)
    last_sums, last_total = _sum_span(X, stride, Picks, Scale, Origin, Index, Weights, tail, stop, columns, width, ROWS)
    chunk_sums = tl.zeros((ROWS, COLUMNS), tl.float64)
    chunk_totals = tl.zeros((ROWS,), tl.float64)
    for first in range(head // CHUNK, tail // CHUNK, ROWS):
        chunks = first + tl.arange(0, ROWS)
        live, cells = chunks < tail // CHUNK, Chunks + chunks.to(tl.int64) * (width + 1)
        chunk_sums += tl.load(cells[:, None] + columns[None, :], live[:, None] & (columns < width)[None, :], 0.0)
        chunk_totals += tl.load(cells + width, live, 0.0)
    sums, total = sums + last_sums + tl.sum(chunk_sums, 0), total + last_total + tl.sum(chunk_totals, 0)
    _store_sums(Out, run, columns, width, sums, total)


def sum_runs(block: Block, index: torch.Tensor, weights: torch.Tensor | None, bounds: torch.Tensor) -> torch.Tensor:
    """`sum_by_label` for rows listed in the order of their labels."""
    width, k, n_chunks = block.n_features, len(bounds) - 1, len(index) // _CHUNK
    tile = _tile(width)
    tile["ROWS"], strips = min(tile["ROWS"], _CHUNK), triton.cdiv(width, tile["COLUMNS"])
    chunks = bounds.new_empty((n_chunks + 1, width + 1), dtype=torch.float64)
    out = bounds.new_empty((k, width + 1), dtype=torch.float64)
    if n_chunks:
        _sum_chunks[n_chunks, strips](*frame(block), index, weights, chunks, width, _CHUNK, **tile)
    _sum_runs[k, strips](*frame(block), index, weights, chunks, bounds, out, width, _CHUNK, **tile)
    return out
