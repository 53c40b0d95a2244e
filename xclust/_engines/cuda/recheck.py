"""The kernels that choose among centres by float64 differences. The lowest label goes first, and so wins a tie."""

import triton
import triton.language as tl

from xclust._engines.cuda.launch import Kernel
from xclust._engines.cuda.product import products
from xclust._engines.cuda.rows import squared_offsets
from xclust._engines.cuda.screen import BOUND_MARGIN, lower_bounds


@triton.jit
def _challenge(
    Data, stride, Picks, Scale, Origin, Centers, Offsets, width, rows, live, turn, best, labels, COLUMNS: tl.constexpr
):
    """Each row's best score and label, after one more centre has had its turn."""
    exact = squared_offsets(Data, stride, Picks, Scale, Origin, rows, live, width, Centers, turn, COLUMNS)
    if Offsets is not None:
        exact += tl.load(Offsets + turn, live, 0.0)
    is_better = live & (exact < best)
    if Scale is not None:  # by more than `Block.tie_gap`
        is_better &= tl.sqrt(exact) + (width + 16) * 2.0**-53 < tl.sqrt(best)
    return tl.where(is_better, exact, best), tl.where(is_better, turn, labels)


@Kernel
@triton.jit(do_not_specialize=["n", "k"])
def try_all(
    Data, stride, Picks, Scale, Origin, Centers, Offsets, width, Exclude, Labels, Upper, n, k,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Measure every centre, with no screen."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = rows < n
    excluded = tl.full((ROWS,), -1, tl.int32) if Exclude is None else tl.load(Exclude + rows, live, 0)
    best, labels = tl.full((ROWS,), float("inf"), tl.float64), tl.zeros((ROWS,), tl.int32)
    for center in range(k):
        busy, turn = live & (excluded != center), tl.zeros_like(labels) + center
        best, labels = _challenge(
            Data, stride, Picks, Scale, Origin, Centers, Offsets, width, rows, busy, turn, best, labels, COLUMNS
        )
    tl.store(Labels + rows, labels, live)
    tl.store(Upper + rows, tl.sqrt(best + 1e-32) * BOUND_MARGIN, live)


@Kernel
@triton.jit(do_not_specialize=["n", "k", "allowance"])
def settle(
    X, XLow, XScales, XNorms, C, CLow, CScales, CTerms, Exclude, Tiles, Labels, Upper, Counts, Close,
    n, k, error, floor, allowance, Data, stride, Picks, Scale, Origin, Centers, Offsets, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDTH: tl.constexpr, OTHERS: tl.constexpr,
):  # fmt: skip
    """Measure the contenders of the screen's close calls. A row with over two is screened again to find them.

    `Counts[2]` adds up those rows' contenders. Beyond an `allowance` of distances a row, the work is abandoned.
    """
    n_many_way, n_two_way, most = tl.load(Counts), tl.load(Counts + 1), n.to(tl.int64) * allowance
    if 2 * n_two_way + 3 * n_many_way > most:
        return
    lanes, within, step = tl.arange(0, OTHERS), tl.arange(0, ROWS), tl.num_programs(0) * ROWS
    first, spent = tl.program_id(0).to(tl.int64) * ROWS, tl.zeros((), tl.int64)
    while (first < n_many_way) & (spent <= most):
        live = first + within < n_many_way
        slots = tl.load(Close + first + within, live, 0)
        rows = slots if Tiles is None else tl.load(Tiles + slots)
        scales, terms = -2 * tl.load(XScales + rows), (1 - error) * tl.load(XNorms + rows) - floor
        excluded = -1 if Exclude is None else tl.load(Exclude + rows).to(tl.int32)[:, None]
        upper = tl.load(Upper + slots).to(tl.float32)
        upper *= upper
        best, labels = tl.full((ROWS,), float("inf"), tl.float64), tl.zeros((ROWS,), tl.int32)
        n_turns = tl.zeros((ROWS,), tl.int64)
        for start in range(0, k, OTHERS):
            real, centers = start + lanes < k, tl.minimum(start + lanes, k - 1)
            total = products(X, XLow, rows, C, CLow, centers, WIDTH)
            lower = lower_bounds(total, scales, terms, CScales, CTerms, centers, real, error)
            waiting = tl.where(live[:, None] & real[None, :] & ~(lower > upper[:, None]), centers[None, :], k)
            if Exclude is not None:
                waiting = tl.where(waiting == excluded, k, waiting)
            turn = tl.min(waiting, 1)
            while tl.min(turn, 0) < k:
                busy = turn < k
                n_turns += busy.to(tl.int64)
                best, labels = _challenge(
                    Data, stride, Picks, Scale, Origin, Centers, Offsets, width, rows, busy, turn, best, labels, COLUMNS
                )
                turn = tl.min(tl.where(waiting > turn[:, None], waiting, k), 1)
        tl.store(Labels + slots, labels, live)
        first, spent = first + step, tl.atomic_add(Counts + 2, tl.sum(n_turns, 0), sem="relaxed")
    for start in range(step - ROWS - tl.program_id(0) * ROWS, n_two_way, step):  # the idle programs go first
        live = start + within < n_two_way
        slots = tl.load(Close + n - 1 - start - within, live, 0)
        rows = slots if Tiles is None else tl.load(Tiles + slots)
        holders, rivals = tl.load(Labels + slots, live, 0).to(tl.int32), tl.load(Close + n + slots, live, 0)
        best, labels = tl.full((ROWS,), float("inf"), tl.float64), tl.zeros((ROWS,), tl.int32)
        for side in range(2):
            turn = tl.where((holders < rivals) == (side == 0), holders, rivals)
            best, labels = _challenge(
                Data, stride, Picks, Scale, Origin, Centers, Offsets, width, rows, live, turn, best, labels, COLUMNS
            )
        tl.store(Labels + slots, labels, live)
