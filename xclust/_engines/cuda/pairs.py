"""The pair primitive as two kernels: half-precision products, and differences where those will not do.

The product kernel measures distances between the *rounded* rows, so a distance is never off by more than their
rounding, however close the rows. Whether those errors average out over a group is left to the `audit`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from xclust._arrays.libraries import from_host
from xclust._arrays.ops import NEUTRAL
from xclust._arrays.tiles import slices, tile_bytes
from xclust._engines.audit import audit
from xclust._engines.cuda.launch import Kernel
from xclust._engines.cuda.product import BIG, long_layout, padded_width, products
from xclust._engines.cuda.rows import Rounded, round_offsets
from xclust._engines.groups import Groups, Pairs, cut_runs
from xclust._engines.interface import Block
from xclust._engines.thresholds import CudaThresholds
from xclust._runtime.progress import steps

_AUDITED = 16  # pairs of each group
_TOLERANCE = 3e-6  # for the audited sums, relative
_NOISE = tl.constexpr(2.0**-16)  # squared distances below this share of |u|^2 are lost in the product's sum
_SPAN = tl.constexpr(16384)  # members added in float32 before the total moves to float64


@triton.jit
def _load_job(Jobs, ROWS: tl.constexpr):
    job = Jobs + 4 * tl.program_id(0)
    start, count, within = tl.load(job), tl.load(job + 1), tl.arange(0, ROWS)
    return start + tl.minimum(within, count - 1), within < count, tl.load(job + 2), tl.load(job + 3)


@triton.jit
def _fold(total, values, HOW: tl.constexpr):
    if HOW == "min":
        return tl.minimum(total, values)
    if HOW == "max":
        return tl.maximum(total, values)
    return total + values


@triton.jit
def _across(total, HOW: tl.constexpr):
    if HOW == "min":
        return tl.min(total, 1)
    if HOW == "max":
        return tl.max(total, 1)
    return tl.sum(total, 1)


@Kernel
@triton.jit
def _by_products(
    U, UScales, UNorms, URounded, E, EScales, ETerms, Jobs, Out, HOW: tl.constexpr,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, OTHERS: tl.constexpr,
):  # fmt: skip
    """A sum that hangs on too many distances below the noise comes back as NaN."""
    rows, live, first, size = _load_job(Jobs, ROWS)
    scales, norms = -2 * tl.load(UScales + rows), tl.load(URounded + rows)
    neutral: tl.constexpr = BIG if HOW == "min" else 0.0
    result, n_lost = tl.full((ROWS,), neutral, tl.float64), tl.zeros((ROWS,), tl.float32)
    for span in range(0, size, _SPAN):
        total = tl.full((ROWS,), neutral, tl.float32)
        for start in range(span, tl.minimum(span + _SPAN, size), OTHERS):
            within = start + tl.arange(0, OTHERS)
            members = first + tl.minimum(within, size - 1)
            terms, weights = tl.load(ETerms + members), tl.load(EScales + members)
            if HOW == "sum":
                terms = tl.where(within < size, terms, -BIG)
            if HOW == "squares":
                terms, weights = tl.where(within < size, terms, 0.0), tl.where(within < size, weights, 0.0)
            table = products(U, None, rows, E, None, members, WIDTH)
            table = table * weights[None, :] * scales[:, None] + terms[None, :]
            if HOW == "squares":
                table *= table
            else:
                table += norms[:, None]
            if HOW == "sum":
                lost = table <= norms[:, None] * _NOISE
                n_lost += tl.sum(lost.to(tl.float32), 1)
                table = tl.where(lost, 0.0, tl.sqrt(table))
            total = _fold(total, _across(table, HOW), HOW)
        result = _fold(result, total.to(tl.float64), HOW)
    if HOW == "sum":
        n_lost -= tl.cdiv(size, OTHERS) * OTHERS - size  # the padding
        mean = result.to(tl.float32) / size
        # Rounding changed |u|^2, and so every squared distance alike: take that back, to first order.
        result -= tl.where(mean > 0, size * (norms - tl.load(UNorms + rows)) / (2 * mean), 0.0)
        result = tl.where(n_lost * tl.sqrt(norms * _NOISE) > 2e-5 * mean * size, float("nan"), result)
    elif HOW != "squares":
        result = tl.sqrt(tl.maximum(result, 0.0))
    tl.store(Out + rows, result, live)


@Kernel
@triton.jit(do_not_specialize=["n_members", "width"])
def _by_differences(
    U,
    Columns,
    Jobs,
    Out,
    n_members,
    width,
    HOW: tl.constexpr,
    P: tl.constexpr,
    ROWS: tl.constexpr,
    OTHERS: tl.constexpr,
):
    rows, live, first, size = _load_job(Jobs, ROWS)
    neutral: tl.constexpr = BIG if HOW == "min" else 0.0
    result, mine = tl.full((ROWS,), neutral, tl.float64), U + rows.to(tl.int64)[:, None] * width
    for span in range(0, size, _SPAN):
        total = tl.full((ROWS, OTHERS), neutral, U.dtype.element_ty)
        for start in range(span, tl.minimum(span + _SPAN, size), OTHERS):
            within = start + tl.arange(0, OTHERS)[None, :]
            theirs, table = Columns + first + tl.minimum(within, size - 1), tl.zeros_like(total)
            for column in tl.range(0, width, loop_unroll_factor=4):
                difference = tl.load(mine + column) - tl.load(theirs + n_members.to(tl.int64) * column)
                table += tl.abs(difference) if P == 1 else difference * difference
            if P == 2:
                table = tl.sqrt(table)
            total = _fold(total, tl.where(within < size, table, neutral), HOW)
        result = _fold(result, _across(total, HOW).to(tl.float64), HOW)
    tl.store(Out + rows, result, live)


@dataclass
class _MemberCopies:
    rounded: Rounded | None = None  # for products
    columns: torch.Tensor | None = None  # transposed, for differences


def _launches(
    block: Block, pairs: Pairs, groups: Groups, out: torch.Tensor, dtype: torch.dtype, width: int, tile_rows: int
) -> Iterator[tuple[Rounded, torch.Tensor, torch.Tensor]]:
    """For as many pairs as fit a tile: their rows less their groups' centres, the jobs, and their part of `out`."""
    group, start, count = cut_runs(pairs.counts, tile_rows)
    jobs = np.stack([start, count, groups.starts[group], groups.sizes[group]], axis=1)
    chunks = slices(len(jobs), 2 * tile_bytes(out) // (tile_rows * width * dtype.itemsize))
    begin = steps(len(chunks))
    for number, chunk in enumerate(chunks):
        begin(number)
        span = slice(int(start[chunk.start]), int(start[chunk.stop - 1] + count[chunk.stop - 1]))
        mine = jobs[chunk][jobs[chunk, 3] > 0] - [span.start, 0, 0, 0]
        if len(mine):
            mine = mine[np.argsort(-mine[:, 3], kind="stable")].astype(np.int32)  # long jobs first
            rows = round_offsets(block, dtype, width, pairs.rows[span], groups.centers, pairs.groups[span])
            yield rows, from_host(mine, out), out[span]


def _products(block: Block, pairs: Pairs, groups: Groups, how: str) -> torch.Tensor:
    out = groups.centers.new_full(pairs.rows.shape, NEUTRAL.get(how, 0.0))
    width = padded_width(block.n_features)
    copies = groups.copies[_MemberCopies]
    if copies.rounded is None:
        copies.rounded = round_offsets(Block(block.engine, groups.offsets, block.dtype), torch.float16, width)
    members = copies.rounded
    terms = groups.norms.float() if how == "squares" else members.rounded_norms
    for rows, jobs, part in _launches(block, pairs, groups, out, torch.float16, width, 128):
        options = long_layout(width, groups.sizes.max(), out.device)
        operands = rows.values, rows.scales, rows.norms, rows.rounded_norms, members.values, members.scales, terms
        _by_products[(len(jobs),)](*operands, jobs, part, how, 128, **options)
    return out


def _tile_shape(longest_group: int, n_pairs: int) -> tuple[int, int]:
    """Rows by members. A thread shares each value of a row among its members, so long groups get wide tiles."""
    if longest_group < 512:
        return 16, 128
    return (16, 512) if n_pairs > 2**13 else (4, 1024)


def _differences(block: Block, pairs: Pairs, groups: Groups, how: str, p: float) -> torch.Tensor:
    out = groups.centers.new_full(pairs.rows.shape, NEUTRAL[how])
    copies = groups.copies[_MemberCopies]
    if copies.columns is None:
        copies.columns = groups.offsets.T.contiguous()
    columns = copies.columns
    width = block.n_features
    tile_rows, others = _tile_shape(groups.sizes.max(), len(out))
    others = others * 4 // block.itemsize  # the tile's two tables stay in registers
    for rows, jobs, part in _launches(block, pairs, groups, out, block.dtype, width, tile_rows):
        _by_differences[(len(jobs),)](
            rows.values, columns, jobs, part, columns.shape[1], width, how, p, tile_rows, others
        )
    return out


def reduce_distances(
    block: Block, pairs: Pairs, groups: Groups, how: str, p: float, thresholds: CudaThresholds
) -> torch.Tensor:
    is_slight = pairs.counts @ groups.sizes <= thresholds.differences_work // block.n_features
    if p != 2 or block.itemsize == 8 or block.n_features <= thresholds.split_columns or is_slight:
        return _differences(block, pairs, groups, how, p)
    out = _products(block, pairs, groups, how)
    if how != "sum":
        return out
    return audit(out, pairs, lambda listed: _differences(block, listed, groups, how, p), _AUDITED, _TOLERANCE)


def sum_squared_gaps(block: Block, pairs: Pairs, groups: Groups) -> torch.Tensor:
    return _products(block, pairs, groups, "squares")
