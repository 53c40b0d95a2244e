"""The nearest-centre primitive as two kernels, a half-precision screen and a float64 recheck, with no wait between."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from xclust._backend.block import Block
from xclust._backend.fused.product import BIG, NARROW, layout, operand_format, products
from xclust._backend.fused.rows import Rounded, frame, round_rows, squared_offsets
from xclust._backend.nearest import TILE_ROWS
from xclust._backend.screen import MARGIN

Settle = Callable[[], tuple[torch.Tensor, torch.Tensor]]  # returns the labels and upper bounds

_PACKING = tl.constexpr(2.0**-15)  # the relative change of a score whose low bits hold an index
_MARGIN = tl.constexpr(MARGIN)


def screen_error(block: Block) -> float:
    """The kernels' `product_error`: roundings to float16, and a sum that tensor cores truncate."""
    rows_are_exact = block.data.element_size() == 2 and block.scale is None and block.origin is None
    n_roundings = 0 if block.n_features <= NARROW else 1 if rows_are_exact else 2
    return n_roundings * 2.0**-11 + (block.n_features + 16) * 2.0**-22


def operands(block: Block, exact_norms: torch.Tensor | None = None) -> Rounded:
    """The rounded rows, which are the block's one working copy."""
    if "rounded" not in block.cache:
        block.cache["rounded"] = round_rows(block, *operand_format(block.n_features), exact_norms=exact_norms)
    return block.cache["rounded"]


@triton.jit
def _lower_bounds(total, row_scales, row_terms, CScales, CTerms, centers, real, excluded, error):
    terms = tl.where(real, (1 - error) * tl.load(CTerms + centers), BIG)
    lower = total * tl.load(CScales + centers)[None, :] * row_scales[:, None] + terms[None, :] + row_terms[:, None]
    if excluded is not None:
        lower = tl.where(centers[None, :] == excluded[:, None], BIG, lower)
    return lower


@triton.jit(do_not_specialize=["k"])
def _list_candidates(Mask, Lists, Counts, k, STEP: tl.constexpr):
    tile, count = tl.program_id(0).to(tl.int64), 0
    for start in range(0, k, STEP):
        centers = start + tl.arange(0, STEP)
        wanted = tl.load(Mask + tile * k + centers, centers < k, 0).to(tl.int32)
        tl.store(Lists + tile * k + count + tl.cumsum(wanted, 0) - 1, centers, wanted != 0)
        count += tl.sum(wanted, 0)
    tl.store(Counts + tile, count)


@triton.jit(do_not_specialize=["n", "k"])
def _screen(
    X, XScales, XNorms, C, CScales, CTerms, Exclude, Tiles, Labels, Upper, Close, n, k, error,
    Lists, Counts, Reference, Minima,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, OTHERS: tl.constexpr,
):  # fmt: skip
    """Label a tile, and append its close calls to `Close`, whose first cell counts them."""
    tile = tl.program_id(0).to(tl.int64)
    slots, lanes = tile * ROWS + tl.arange(0, ROWS), tl.arange(0, OTHERS)
    if Tiles is None:
        rows, count = tl.minimum(slots, n - 1), k
    else:
        count = tl.load(Counts + tile)
        if count < 2:
            return
        rows, reference = tl.load(Tiles + slots), tl.load(Reference + slots)
    scales, norms = -2 * tl.load(XScales + rows), tl.load(XNorms + rows)
    excluded = None if Exclude is None else tl.load(Exclude + rows).to(tl.int32)
    best, second = tl.full((ROWS,), BIG, tl.float32), tl.full((ROWS,), BIG, tl.float32)
    best_start = tl.zeros((ROWS,), tl.int32)
    for start in range(0, count, OTHERS):
        real, centers = start + lanes < count, tl.minimum(start + lanes, count - 1)
        if Tiles is not None:
            centers = tl.load(Lists + tile * k + centers)
        total = products(X, rows, C, centers, WIDTH)
        lower = _lower_bounds(total, scales, (1 - error) * norms, CScales, CTerms, centers, real, excluded, error)
        if Tiles is not None:
            tl.store(Minima + tile * k + centers, tl.min(tl.sqrt(tl.maximum(lower, 0.0)) - reference[:, None], 0), real)
        # With the lane in the low bits, a plain minimum finds the winner too.
        packed = ((lower.to(tl.int32, bitcast=True) & -OTHERS) | lanes[None, :]).to(tl.float32, bitcast=True)
        winner = tl.min(packed, 1)
        runner_up = tl.min(tl.where(packed == winner[:, None], BIG, packed), 1)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, winner))
        best_start = tl.where(winner < best, start, best_start)
        best = tl.minimum(best, winner)
    labels = tl.minimum(best_start + (best.to(tl.int32, bitcast=True) & (OTHERS - 1)), count - 1)
    if Tiles is not None:
        labels = tl.load(Lists + tile * k + labels)
    upper = best + tl.abs(best) * _PACKING + 2 * error * (norms + tl.load(CTerms + labels)) + 1e-32
    live = slots < n
    tl.store(Labels + slots, labels, live)
    tl.store(Upper + slots, tl.sqrt(upper) * _MARGIN, live)
    close = (live & ~(second - tl.abs(second) * _PACKING > upper)).to(tl.int32)
    n_close = tl.sum(close, 0)
    if n_close > 0:
        tl.store(Close + tl.atomic_add(Close, n_close, sem="relaxed") + tl.cumsum(close, 0), slots, close != 0)


@triton.jit(do_not_specialize=["n", "k"])
def _settle(
    X, XScales, XNorms, C, CScales, CTerms, Exclude, Tiles, Labels, Upper, Close, n, k, error,
    Data, stride, Picks, Scale, Origin, Centers, Offsets, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDTH: tl.constexpr, OTHERS: tl.constexpr,
):  # fmt: skip
    """Screen the close calls again, and measure each row's contenders by differences, lowest label first."""
    n_close, lanes = tl.load(Close), tl.arange(0, OTHERS)
    for first in range(tl.program_id(0) * ROWS, n_close, tl.num_programs(0) * ROWS):
        live = first + tl.arange(0, ROWS) < n_close
        slots = tl.load(Close + 1 + first + tl.arange(0, ROWS), live, 0)
        rows = slots if Tiles is None else tl.load(Tiles + slots)
        scales, terms = -2 * tl.load(XScales + rows), (1 - error) * tl.load(XNorms + rows)
        excluded = None if Exclude is None else tl.load(Exclude + rows).to(tl.int32)
        upper = tl.load(Upper + slots)
        upper *= upper
        best, labels = tl.full((ROWS,), float("inf"), tl.float64), tl.zeros((ROWS,), tl.int32)
        for start in range(0, k, OTHERS):
            real, centers = start + lanes < k, tl.minimum(start + lanes, k - 1)
            total = products(X, rows, C, centers, WIDTH)
            lower = _lower_bounds(total, scales, terms, CScales, CTerms, centers, real, excluded, error)
            waiting = tl.where(live[:, None] & real[None, :] & ~(lower > upper[:, None]), centers[None, :], k)
            turn = tl.min(waiting, 1)
            while tl.min(turn, 0) < k:
                busy = turn < k
                exact = squared_offsets(Data, stride, Picks, Scale, Origin, rows, busy, width, Centers, turn, COLUMNS)
                if Offsets is not None:
                    exact += tl.load(Offsets + turn, busy, 0.0)
                better = busy & (exact < best)
                best, labels = tl.where(better, exact, best), tl.where(better, turn, labels)
                turn = tl.min(tl.where(waiting > turn[:, None], waiting, k), 1)
        tl.store(Labels + slots, labels, live)


def _start(
    block: Block,
    centers: torch.Tensor,
    labels: torch.Tensor,
    upper: torch.Tensor,
    offsets: torch.Tensor | None = None,
    exclude: torch.Tensor | None = None,
    tiles: torch.Tensor | None = None,
    pruning: tuple[torch.Tensor | None, ...] = (None, None, None, None),
) -> Settle:
    """Start the screen, and return the function that starts the recheck."""
    (dtype, width), n, k = operand_format(block.n_features), labels.numel(), centers.shape[0]
    centers = centers.contiguous()
    x, c = operands(block), round_rows(Block(centers, centers.dtype), dtype, width)
    terms = c.norms if offsets is None else c.norms + offsets.float()
    close = labels.new_zeros(n + 1, dtype=torch.int32)
    shared = (x.values, x.scales, x.norms, c.values, c.scales, terms, exclude, tiles, labels, upper, close, n, k)
    error, options = screen_error(block), layout(width, k)
    _screen[(-(-n // TILE_ROWS),)](*shared, error, *pruning, TILE_ROWS, **options)

    def settle() -> tuple[torch.Tensor, torch.Tensor]:
        rows = 32 if k <= 64 else 64  # every program reads all centres
        grid, exact = (min(-(-n // rows), 2048),), (*frame(block), centers, offsets, block.n_features)
        _settle[grid](*shared, error, *exact, rows, min(width, 64), **options)
        return labels, upper

    return settle


def screen(block: Block, centers: torch.Tensor, offsets: torch.Tensor | None, exclude: torch.Tensor | None) -> Settle:
    labels, upper = (centers.new_empty(len(block), dtype=dtype) for dtype in (torch.int64, torch.float32))
    offsets, exclude = (None if array is None else array.contiguous() for array in (offsets, exclude))
    return _start(block, centers, labels, upper, offsets, exclude)


def nearest_among(
    block: Block,
    centers: torch.Tensor,
    tiles: torch.Tensor,
    candidates: torch.Tensor,
    reference: torch.Tensor,
    labels: torch.Tensor,
    upper: torch.Tensor,
    minima: torch.Tensor,
) -> None:
    """Update the last three arguments in place."""
    n_tiles, k = candidates.shape
    lists, counts = tiles.new_empty((n_tiles, k), dtype=torch.int32), tiles.new_empty(n_tiles, dtype=torch.int32)
    _list_candidates[(n_tiles,)](candidates, lists, counts, k, 1024)
    _start(block, centers, labels, upper, tiles=tiles, pruning=(lists, counts, reference, minima))()
