"""Kernels for sums by label that give the same bits every time, which float atomics would not."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from xclust._arrays.libraries import from_host
from xclust._arrays.rounding import FLOAT32_ROUNDING
from xclust._engines.cuda.launch import Kernel
from xclust._engines.cuda.rows import frame, load_rows, row_tile
from xclust._engines.interface import Block, Moves

_CHUNK = 128  # rows that are summed ahead, so that one huge cluster still fills the GPU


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


@Kernel
@triton.jit
def _sum_chunks(
    X, stride, Picks, Scale, Origin, Index, Weights, Chunks, width,
    CHUNK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    chunk, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start = chunk * CHUNK
    sums, total = _sum_span(X, stride, Picks, Scale, Origin, Index, Weights, start, start + CHUNK, columns, width, ROWS)
    _store_sums(Chunks, chunk, columns, width, sums, total)


@Kernel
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
    width = block.n_features
    k = len(bounds) - 1
    n_chunks = len(index) // _CHUNK
    tile = row_tile(width) | {"ROWS": min(row_tile(width)["ROWS"], _CHUNK)}
    strips = triton.cdiv(width, tile["COLUMNS"])
    chunks = bounds.new_empty((n_chunks + 1, width + 1), dtype=torch.float64)
    out = bounds.new_empty((k, width + 1), dtype=torch.float64)
    if n_chunks:
        _sum_chunks[n_chunks, strips](*frame(block), index, weights, chunks, width, _CHUNK, **tile)
    _sum_runs[k, strips](*frame(block), index, weights, chunks, bounds, out, width, _CHUNK, **tile)
    return out


@Kernel
@triton.jit(do_not_specialize=["n", "k"])
def _sum_moves(
    X, stride, Picks, Scale, Origin, Index, Sources, Targets, Weights, Units, Out, n, k, width,
    WORDS: tl.constexpr, SLOTS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    first, lanes = tl.program_id(0).to(tl.int64) * SLOTS, tl.arange(0, SLOTS)
    live = first + lanes < n
    waiting = tl.where(
        tl.load(Sources + first + lanes, live, 0) != tl.load(Targets + first + lanes, live, 0), lanes, SLOTS
    )
    turn = tl.min(waiting, 0)
    while turn < SLOTS:
        slot = first + turn + tl.zeros((1,), tl.int64)
        row = slot if Index is None else tl.load(Index + slot)
        source, target = tl.load(Sources + slot)[:, None], tl.load(Targets + slot)[:, None]
        for start in range(0, width + 1, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)
            x = load_rows(X, stride, Picks, Scale, Origin, row, row >= 0, columns, width)
            x, mask = tl.where(columns[None, :] == width, 1.0, x), columns[None, :] <= width
            if Weights is not None:
                x *= tl.load(Weights + row)[:, None]
            for word in tl.static_range(WORDS):
                unit = tl.load(Units + word * (width + 1) + columns[None, :], mask, 1.0)
                count = (x / unit).to(tl.int64)
                x -= count.to(tl.float64) * unit
                tl.atomic_add(Out + (word * k + target) * (width + 1) + columns[None, :], count, mask, sem="relaxed")
                tl.atomic_add(Out + (word * k + source) * (width + 1) + columns[None, :], -count, mask, sem="relaxed")
        turn = tl.min(tl.where(waiting > turn, waiting, SLOTS), 0)


@dataclass
class _FixedPoint:
    is_known: bool = False
    weights: torch.Tensor | None = None  # for which the units were found
    units: torch.Tensor | None = None


def fixed_point_units(block: Block, weights: torch.Tensor | None) -> torch.Tensor | None:
    """For each column of the sums, a power of two of which no sum holds 2^62; None if some row would lose digits.

    For float64 rows there is a second word, in finer units, for what the first leaves over.
    """
    found = block.copies[_FixedPoint]
    if not found.is_known or found.weights is not weights:
        lengths = block.norms.sqrt()
        sizes = lengths[None] if weights is None else torch.stack([weights * lengths, weights])
        totals, leasts = torch.stack([sizes.sum(1), sizes.where(sizes > 0, math.inf).amin(1)]).tolist()
        totals, leasts = ([*totals, len(block)], [*leasts, 1]) if weights is None else (totals, leasts)
        units = [math.ldexp(1, math.frexp(total)[1] - 61) for total in totals]
        is_fine = all(1e-290 < unit <= FLOAT32_ROUNDING * least for unit, least in zip(units, leasts, strict=True))
        row = np.repeat(units, [block.n_features, 1])
        words = np.array([[row]] if block.itemsize == 4 else [[row], [row * 2.0**-30]])
        found.units = from_host(words, lengths) if is_fine else None
        found.is_known = True
        found.weights = weights
    return found.units


def sum_moves(block: Block, moves: Moves, k: int, weights: torch.Tensor | None, units: torch.Tensor) -> torch.Tensor:
    """By integer atomics, whose order does not matter. It needs no list of the moved rows, and so no wait."""
    n = len(block)
    width = block.n_features
    n_words = len(units)
    columns = min(512, 1 << width.bit_length())
    out = moves.sources.new_zeros((n_words, k, width + 1))
    weights = None if weights is None else weights.contiguous()
    terms = (moves.order, moves.sources, moves.targets, weights)
    _sum_moves[(-(-n // 32),)](*frame(block), *terms, units, out, n, k, width, n_words, 32, columns)
    return (out * units)[0] if n_words == 1 else (out * units).sum(0)


@Kernel
@triton.jit(do_not_specialize=["k"])
def _divide_sums(
    Fallback, Sums, Quotients, Report, least: tl.float64, k, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    totals = tl.load(Sums + rows * (width + 1) + width, rows < k, 1.0)
    squares = tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        cells, mask = rows[:, None] * width + columns, (rows < k)[:, None] & (columns < width)
        fallback = tl.load(Fallback + cells, mask, 0.0)
        quotients = tl.load(Sums + cells + rows[:, None], mask, 0.0) / totals[:, None]
        quotients = tl.where((totals[:, None] >= least) & (quotients == quotients), quotients, fallback)
        tl.store(Quotients + cells, quotients, mask)
        squares += (quotients - fallback) * (quotients - fallback)
    tl.store(Report + rows, tl.sum(squares, 1), rows < k)
    tl.store(Report + k + rows, totals, rows < k)


def divide_sums(sums: torch.Tensor, fallback: torch.Tensor, least_weight: float) -> tuple[torch.Tensor, torch.Tensor]:
    k, width = fallback.shape
    tile = row_tile(fallback.shape[1])
    quotients = fallback.new_empty((k, width))
    report = fallback.new_empty((2, k))
    _divide_sums[(-(-k // tile["ROWS"]),)](
        fallback.contiguous(), sums.contiguous(), quotients, report, least_weight, k, width, **tile
    )
    return quotients, report
