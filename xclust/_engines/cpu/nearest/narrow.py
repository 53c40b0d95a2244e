"""The search's first try on narrow rows, whose products take less time than a table of them would.

It keeps each row's two least lower bounds in registers, and succeeds unless they make a close call. A bound carries its
centre's number in its low bits and is compared as an integer, which leaves the floating-point units to the products.
That keeps the order, except among negative bounds, of which two are a close call anyway.
"""

import numpy as np

from xclust._engines.cpu.base.compiler import inline
from xclust._engines.cpu.base.vectors import (
    LANES,
    REGISTER_LANES,
    Vector,
    bits,
    fma,
    full,
    load,
    maximum,
    minimum,
    reinterpret,
    where,
)
from xclust._engines.cpu.nearest.screen import PackedCenters, own_terms, upper_bounds

_NUMBERS = 2**8  # that the low bits can tell apart; more centres are taken in parts
_BLUR = np.float32(_NUMBERS / 2**23)  # the share of a bound that those bits are worth
_AT_ONCE = 8 * REGISTER_LANES // LANES  # centres, two or four: eight registers of sums keep the multipliers busy
_INFINITY = 0x7F800000  # its bits


@inline
def least_two(
    centers: PackedCenters, first: int, k: int, panel: np.ndarray, norms: Vector, exclude: np.ndarray
) -> tuple[Vector, Vector, bool]:
    """Among k centres from `first` on: each row's label, an upper bound on its square, and whether all are certain.

    `exclude` begins with a label for each row, or is empty.
    """
    own = own_terms(centers, norms)
    best = second = full(LANES, _INFINITY, np.int32)
    parts = full(LANES, 0, np.int32)  # where the part of the best begins
    for part in range(first, first + k, _NUMBERS):
        before = best
        last = np.uint64(min(part + _NUMBERS, first + k) - 1)
        for start in range(part, last + 1, _AT_ONCE):
            a = np.uint64(start)
            b = min(np.uint64(start + 1), last)
            c = min(np.uint64(start + 2), last)
            d = min(np.uint64(start + 3), last)
            to_a = own + centers.terms[a]
            to_b = own + centers.terms[b]
            to_c = own + centers.terms[c]
            to_d = own + centers.terms[d]
            for column in range(len(panel)):
                values = load(panel, column)
                to_a = fma(values, centers.points[a, column], to_a)
                to_b = fma(values, centers.points[b, column], to_b)
                to_c = fma(values, centers.points[c, column], to_c)
                to_d = fma(values, centers.points[d, column], to_d)
            best, second = _rank(best, second, to_a, start, part, exclude)
            if start + 1 <= last:
                best, second = _rank(best, second, to_b, start + 1, part, exclude)
            if _AT_ONCE > 2 and start + 2 <= last:
                best, second = _rank(best, second, to_c, start + 2, part, exclude)
            if _AT_ONCE > 2 and start + 3 <= last:
                best, second = _rank(best, second, to_d, start + 3, part, exclude)
        parts = where(best != before, part, parts)

    least = reinterpret(best)
    rival = reinterpret(second)
    upper = upper_bounds(centers, least + abs(least) * _BLUR - own, norms)
    is_certain = rival * (1 - _BLUR) > upper
    return parts + (best & (_NUMBERS - 1)), upper, not bits(~is_certain)


@inline
def _rank(
    best: Vector, second: Vector, bounds: Vector, center: int, part: int, exclude: np.ndarray
) -> tuple[Vector, Vector]:
    numbered = (reinterpret(bounds) & -_NUMBERS) | (center - part)
    if exclude.size:
        numbered = where(load(exclude, 0) == center, _INFINITY, numbered)
    return minimum(numbered, best), minimum(maximum(numbered, best), second)
