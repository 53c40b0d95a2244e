"""The nearest-centre primitive as two kernels: a screen on the tensor cores, and a float64 recheck."""

import torch
import triton
import triton.language as tl

from xclust._backend.block import Block
from xclust._backend.fused.operands import note_screen, operands, review, suits
from xclust._backend.fused.product import BIG, layout, products
from xclust._backend.fused.rows import frame, round_rows, squared_offsets
from xclust._backend.nearest import TILE_ROWS
from xclust._backend.screen import MARGIN, Nearest

_PACKING = tl.constexpr(2.0**-15)  # the relative change of a score whose low bits hold an index
_MARGIN = tl.constexpr(MARGIN)


@triton.jit
def _lower_bounds(total, row_scales, row_terms, CScales, CTerms, centers, real, error):
    terms = tl.where(real, (1 - error) * tl.load(CTerms + centers), BIG)
    return total * tl.load(CScales + centers)[None, :] * row_scales[:, None] + terms[None, :] + row_terms[:, None]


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
    X, XRest, XScales, XNorms, C, CRest, CScales, CTerms, Exclude, Tiles, Labels, Upper, Close, n, k, error, floor,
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
        rows, reference = tl.load(Tiles + slots), tl.load(Reference + slots).to(tl.float32)
    scales, norms = -2 * tl.load(XScales + rows), tl.load(XNorms + rows)
    excluded = None if Exclude is None else tl.load(Exclude + rows).to(tl.int32)
    best, second = tl.full((ROWS,), BIG, tl.float32), tl.full((ROWS,), BIG, tl.float32)
    best_start = tl.zeros((ROWS,), tl.int32)
    for start in range(0, count, OTHERS):
        real, centers = start + lanes < count, tl.minimum(start + lanes, count - 1)
        if Tiles is not None:
            centers = tl.load(Lists + tile * k + centers)
        total = products(X, XRest, rows, C, CRest, centers, WIDTH)
        lower = _lower_bounds(total, scales, (1 - error) * norms - floor, CScales, CTerms, centers, real, error)
        if Exclude is not None:
            lower = tl.where(centers[None, :] == excluded[:, None], BIG, lower)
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
    upper = best + tl.abs(best) * _PACKING + 2 * error * (norms + tl.load(CTerms + labels)) + 2 * floor
    upper = tl.where((best < BIG / 2) & (norms < BIG / 2), upper, float("inf"))  # a score may have overflowed
    live = slots < n
    tl.store(Labels + slots, labels, live)
    tl.store(Upper + slots, tl.sqrt(upper) * _MARGIN, live)
    close = (live & ~(second - tl.abs(second) * _PACKING > upper)).to(tl.int32)
    n_close = tl.sum(close, 0)
    if n_close > 0:
        tl.store(Close + tl.atomic_add(Close, n_close, sem="relaxed") + tl.cumsum(close, 0), slots, close != 0)


@triton.jit(do_not_specialize=["n", "k"])
def _settle(
    X, XRest, XScales, XNorms, C, CRest, CScales, CTerms, Exclude, Tiles, Labels, Upper, Close, n, k, error, floor,
    Data, stride, Picks, Scale, Origin, Centers, Offsets, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDTH: tl.constexpr, OTHERS: tl.constexpr,
):  # fmt: skip
    """Screen the close calls again, and measure each row's contenders by differences, lowest label first."""
    n_close, lanes = tl.load(Close), tl.arange(0, OTHERS)
    for first in range(tl.program_id(0) * ROWS, n_close, tl.num_programs(0) * ROWS):
        live = first + tl.arange(0, ROWS) < n_close
        slots = tl.load(Close + 1 + first + tl.arange(0, ROWS), live, 0)
        rows = slots if Tiles is None else tl.load(Tiles + slots)
        scales, terms = -2 * tl.load(XScales + rows), (1 - error) * tl.load(XNorms + rows) - floor
        excluded = None if Exclude is None else tl.load(Exclude + rows).to(tl.int32)
        upper = tl.load(Upper + slots).to(tl.float32)
        upper *= upper
        best, labels = tl.full((ROWS,), float("inf"), tl.float64), tl.zeros((ROWS,), tl.int32)
        for start in range(0, k, OTHERS):
            real, centers = start + lanes < k, tl.minimum(start + lanes, k - 1)
            total = products(X, XRest, rows, C, CRest, centers, WIDTH)
            lower = _lower_bounds(total, scales, terms, CScales, CTerms, centers, real, error)
            waiting = tl.where(live[:, None] & real[None, :] & ~(lower > upper[:, None]), centers[None, :], k)
            if Exclude is not None:
                waiting = tl.where(waiting == excluded[:, None], k, waiting)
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


def _assign(
    block: Block,
    centers: torch.Tensor,
    out: Nearest,
    offsets: torch.Tensor | None = None,
    exclude: torch.Tensor | None = None,
    tiles: torch.Tensor | None = None,
    pruning: tuple[torch.Tensor | None, ...] = (None, None, None, None),
) -> bool:
    """Screen and recheck into `out`. False if a first screen showed its precision to be too low to go on with."""
    (x, is_split, *error), n, k = operands(block), out.labels.numel(), centers.shape[0]
    centers, close = centers.contiguous(), centers.new_zeros(n + 1, dtype=torch.int32)
    c = round_rows(Block(centers, centers.dtype), is_split)
    terms = c.norms if offsets is None else c.norms + offsets.float()
    shared = (x.values, x.rests, x.scales, x.norms, c.values, c.rests, c.scales, terms, exclude, tiles, *out, close)
    options = layout(x.values.shape[1], k, is_split)
    _screen[(-(-n // TILE_ROWS),)](*shared, n, k, *error, *pruning, TILE_ROWS, **options)
    # A later screen is reviewed at the next call, so that the GPU has work while the host waits.
    if note_screen(block, k, close) == 1 and tiles is None and review(block, centers):
        return False
    rows = 32 if k <= 64 else 64  # every program reads all centres
    grid, exact = (min(-(-n // rows), 2048),), (*frame(block), centers, offsets, block.n_features)
    _settle[grid](*shared, n, k, *error, *exact, rows, min(options["WIDTH"], 64), **options)
    return True


def nearest(
    block: Block, centers: torch.Tensor, offsets: torch.Tensor | None, exclude: torch.Tensor | None
) -> Nearest | None:
    """None if the kernel does not suit these rows and centres."""
    out = Nearest(*(centers.new_empty(len(block), dtype=dtype) for dtype in (torch.int64, block.dtype)))
    offsets, exclude = (None if array is None else array.contiguous() for array in (offsets, exclude))
    while suits(block, centers):
        if _assign(block, centers, out, offsets, exclude):
            return out
    return None


def nearest_among(
    block: Block,
    centers: torch.Tensor,
    tiles: torch.Tensor,
    candidates: torch.Tensor,
    reference: torch.Tensor,
    known: Nearest,
    minima: torch.Tensor,
) -> bool:
    """Update the last two arguments in place, and return True, if the kernel suits these rows and centres."""
    if not suits(block, centers):
        return False
    n_tiles, k = candidates.shape
    lists, counts = tiles.new_empty((n_tiles, k), dtype=torch.int32), tiles.new_empty(n_tiles, dtype=torch.int32)
    _list_candidates[(n_tiles,)](candidates, lists, counts, k, 1024)
    return _assign(block, centers, known, tiles=tiles, pruning=(lists, counts, reference, minima))
