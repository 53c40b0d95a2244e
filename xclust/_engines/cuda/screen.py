"""The kernel that screens centres on the tensor cores, and keeps each row's three lowest scores."""

import triton
import triton.language as tl

from xclust._arrays.rounding import MARGIN
from xclust._engines.cuda.launch import Kernel
from xclust._engines.cuda.product import BIG, products

_PACKING = tl.constexpr(2.0**-15)  # the relative change of a score whose low bits hold an index
BOUND_MARGIN = tl.constexpr(MARGIN)


@triton.jit
def lower_bounds(total, row_scales, row_terms, CScales, CTerms, centers, real, error):
    terms = tl.where(real, (1 - error) * tl.load(CTerms + centers), BIG)
    return total * tl.load(CScales + centers)[None, :] * row_scales[:, None] + terms[None, :] + row_terms[:, None]


@Kernel
@triton.jit(do_not_specialize=["k"])
def list_candidates(Mask, Lists, Lengths, k, STEP: tl.constexpr):
    tile, count = tl.program_id(0).to(tl.int64), 0
    for start in range(0, k, STEP):
        centers = start + tl.arange(0, STEP)
        wanted = tl.load(Mask + tile * k + centers, centers < k, 0).to(tl.int32)
        tl.store(Lists + tile * k + count + tl.cumsum(wanted, 0) - 1, centers, wanted != 0)
        count += tl.sum(wanted, 0)
    tl.store(Lengths + tile, count)


@triton.jit
def _append(Count, List, step, slots, wanted):
    flags = wanted.to(tl.int32)
    count = tl.sum(flags, 0)
    if count > 0:
        tl.store(List + step * (tl.atomic_add(Count, count, sem="relaxed") + tl.cumsum(flags, 0) - 1), slots, wanted)


@triton.jit
def _may_win(packed, upper):
    score = packed.to(tl.float32, bitcast=True)
    return ~(score - tl.abs(score) * _PACKING > upper)


@Kernel
@triton.jit(do_not_specialize=["n", "k"])
def screen(
    X, XLow, XScales, XNorms, C, CLow, CScales, CTerms, Exclude, Tiles, Labels, Upper, Counts, Close,
    n, k, error, floor, Lists, Lengths, Reference, Minima,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, OTHERS: tl.constexpr,
):  # fmt: skip
    """Label a tile, and list its close calls: many-way from the start of `Close[0]`, two-way from its end.

    `Counts` counts the two kinds. The contenders of a two-way call are the label and the rival in `Close[1]`.
    """
    tile = tl.program_id(0).to(tl.int64)
    slots, lanes = tile * ROWS + tl.arange(0, ROWS), tl.arange(0, OTHERS)
    if Tiles is None:
        rows, count = tl.minimum(slots, n - 1), k
    else:
        count = tl.load(Lengths + tile)
        if count < 2:
            return
        rows, reference = tl.load(Tiles + slots), tl.load(Reference + slots).to(tl.float32)
    scales, norms = -2 * tl.load(XScales + rows), tl.load(XNorms + rows)
    excluded = -1 if Exclude is None else tl.load(Exclude + rows).to(tl.int32)[:, None]
    best = tl.full((ROWS,), BIG, tl.float32).to(tl.int32, bitcast=True)
    second, third, best_start, second_start = best, best, tl.zeros_like(best), tl.zeros_like(best)
    for start in range(0, count, OTHERS):
        real, centers = start + lanes < count, tl.minimum(start + lanes, count - 1)
        if Tiles is not None:
            centers = tl.load(Lists + tile * k + centers)
        total = products(X, XLow, rows, C, CLow, centers, WIDTH)
        lower = lower_bounds(total, scales, (1 - error) * norms - floor, CScales, CTerms, centers, real, error)
        if Exclude is not None:
            lower = tl.where(centers[None, :] == excluded, BIG, lower)
        if Tiles is not None:
            tl.store(Minima + tile * k + centers, tl.min(tl.sqrt(tl.maximum(lower, 0.0)) - reference[:, None], 0), real)
        # With the lane in the low bits, a plain minimum finds the winner too. As integers, scores keep their order,
        # except among the negative ones, which all may win.
        packed = (lower.to(tl.int32, bitcast=True) & -OTHERS) | lanes[None, :]
        found = tl.min(packed, 1)
        for rank in tl.static_range(3):
            if rank > 0:  # the next larger one, since without a sign the smaller ones wrap around
                beyond = (packed + (-1 - found)[:, None]).to(tl.uint32, bitcast=True)
                found += 1 + tl.min(beyond, 1).to(tl.int32, bitcast=True)
            third = tl.minimum(third, tl.maximum(second, found))
            if rank < 2:
                second_start = tl.where(found < best, best_start, tl.where(found < second, start, second_start))
                second = tl.minimum(second, tl.maximum(best, found))
            if rank == 0:
                best_start, best = tl.where(found < best, start, best_start), tl.minimum(best, found)
    labels = tl.minimum(best_start + (best & (OTHERS - 1)), count - 1)
    rivals = tl.minimum(second_start + (second & (OTHERS - 1)), count - 1)
    if Tiles is not None:
        labels, rivals = tl.load(Lists + tile * k + labels), tl.load(Lists + tile * k + rivals)
    score = best.to(tl.float32, bitcast=True)
    upper = score + tl.abs(score) * _PACKING + 2 * error * (norms + tl.load(CTerms + labels)) + 2 * floor
    upper = tl.where((score < BIG / 2) & (norms < BIG / 2), upper, float("inf"))  # a score may have overflowed
    live = slots < n
    tl.store(Labels + slots, labels, live)
    tl.store(Upper + slots, tl.sqrt(upper) * BOUND_MARGIN, live)
    is_many_way = live & _may_win(third, upper)
    is_two_way = live & _may_win(second, upper) & ~is_many_way
    tl.store(Close + n + slots, rivals, is_two_way)
    _append(Counts, Close, 1, slots, is_many_way)
    _append(Counts + 1, Close + n - 1, -1, slots, is_two_way)
