"""The kernels that reduce the distances from panels of rows to the members of groups.

A panel is centred on its group, and meets the members a batch at a time: `distances` fills a table, which is
then reduced. Numba compiles no branch that asks for an argument that is None.
"""

from typing import Any, NamedTuple

import numpy as np

from xclust._engines.cpu.base.compiler import aligned, inline, kernel
from xclust._engines.cpu.base.vectors import (
    LANES,
    Vector,
    convert,
    fma,
    full,
    head,
    load,
    minimum,
    store,
    sum_lanes,
)
from xclust._engines.cpu.operands.packing import BYTES, Packed, Packer, pack
from xclust._engines.cpu.operands.product import GROUP, multiply
from xclust._engines.cpu.operands.rows import StoredRows, prefetch
from xclust._engines.cpu.pairs.distances import (
    RoundedPanel,
    fill_by_differences,
    fill_for_extreme,
    fill_for_sum,
    fill_from_products,
    less_twice_product,
)
from xclust._engines.cpu.pairs.members import PackedMembers, Rounding

SUM, MIN, MAX, SQUARED_GAPS = range(4)
BY_PRODUCTS = 0  # as a method for floats; 1 and 2 stand for differences in that p-norm

# What a kernel gives for a row x. Means are weighted, and only 8 bits fill more than VALUE.
VALUE = 0  # the mean distance, the extreme one, or the sum of squared gaps; NaN where 8 bits were given up
MEAN_SQUARE = 1  # of the distances as they were computed
NOISE = 2  # the mean over the members y of loss_x^2 |y|^2 + |x|^2 loss_y^2
NORM = 3  # |x|^2, from the group's origin
N_RESULTS = 4

_BATCH = 12 * GROUP  # members whose table stays in the fastest cache, and whose terms are added in working precision
_EXTREME_BATCH = 128 * GROUP  # more, since nearly every batch has a contender for some row
_REDONE_SHARE = 1 / 16  # of a panel's distances: redoing more would take longer than the whole panel in float32
_REDONE_AT_FIRST = 16  # for each row beyond that share, since early members often set a new extreme


class Scratch(NamedTuple):
    packer: Packer  # of one panel
    table: np.ndarray

    @classmethod
    def of(cls, width: int, precision: Any, how: int = SUM) -> "Scratch":
        panel = Packed.empty_panels(LANES, width, precision)
        table = aligned((_batch(precision, how), LANES), np.float32 if precision == BYTES else precision)
        return cls(Packer.of_panels(panel, width, is_dithered=True), table)

    @staticmethod
    def size(width: int, precision: Any, how: int) -> int:
        """In bytes."""
        return LANES * (2 * Packed.row_bytes(width, precision) + np.dtype(precision).itemsize * _batch(precision, how))


def _batch(precision: Any, how: int) -> int:
    return _EXTREME_BATCH if how in (MIN, MAX) and precision == BYTES else _BATCH


@kernel
def reduce_panels(
    rows: StoredRows,
    index: np.ndarray,
    jobs: np.ndarray,
    members: PackedMembers,
    rounding: Rounding | None,
    method: int | None,
    how: int,
    scratch: Scratch,
    results: np.ndarray,
    mirrored: np.ndarray,
) -> None:
    """A job (start, count, first, stop, group) is a panel of the rows `index[start : start + count]`, and members.

    `rounding` is None in floats, and `method` in 8 bits. `results` has a column for each row, and LANES more. If
    `mirrored` is not empty, the rows are members too, at the same positions, and it has a column for each member of the
    group. Those beyond a panel get that panel's part of their own results there.
    """
    panel = scratch.packer.panels
    table = scratch.table
    sign = -1 if how == MAX else 1
    for job in range(len(jobs)):
        start = jobs[job, 0]
        count = jobs[job, 1]
        first = jobs[job, 2]
        stop = jobs[job, 3]
        group = jobs[job, 4]
        mine = index[start : start + count]
        upcoming = index[start + count : start + count + LANES]
        pack(rows, mine, members.origins[group], scratch.packer, 0)
        if rounding is not None:
            store(panel.shifts, 0, load(panel.shifts, 0) * load(panel.steps, 0) * -1)
        rounded = RoundedPanel(panel, rows, mine, group)
        pace = len(upcoming) / (stop - first)
        squares = noise = full(LANES, 0, np.float64)
        totals = full(LANES, sign * np.inf if how in (MIN, MAX) else 0.0, np.float64)
        least = full(LANES, np.inf, table.dtype)
        allowance = count * (_REDONE_AT_FIRST + _REDONE_SHARE * (stop - first))

        for batch in range(first, stop, len(table)):
            listed = members.numbers[batch : min(batch + len(table), stop)]
            # A few members at a time, so that their roots overlap the next products, as do the next panel's reads.
            for place in range(0, len(listed), GROUP):
                few = listed[place : place + GROUP]
                done = batch - first + place
                for row in upcoming[int(pace * done) : int(pace * (done + GROUP))]:
                    prefetch(rows, row)
                if method is not None:
                    _fill_floats(panel, members, few, method, how == SQUARED_GAPS, table[place:])
                if rounding is not None:
                    _multiply(panel, members, few, table[place:])
                    if how == SUM:
                        allowance -= fill_for_sum(rounded, members, rounding, few, table[place:])
            if rounding is not None:
                noise += _noise(panel, members, rounding, listed)
                if how in (MIN, MAX):
                    allowance -= fill_for_extreme(rounded, members, rounding, listed, table, sign, least)
                if allowance < 0:
                    break

            if how == SQUARED_GAPS:
                totals += _sum_squared_gaps(rounded, members, rounding, listed, table)
            elif how == SUM:
                total, square = _sum_distances(members, rounding, listed, table)
                totals = totals + total
                squares = squares + square
                if mirrored.size:
                    _sum_mirrored(panel, members, rounding, listed, table, start, count, mirrored, stop)
            else:
                for place in range(len(listed)):
                    least = minimum(load(table, place) * sign, least)
                totals = convert(least, np.float64) * sign

        slot = start - jobs[0, 0]
        store(results, (VALUE, slot), totals * (np.nan if allowance < 0 else 1.0))
        store(results, (MEAN_SQUARE, slot), squares)
        store(results, (NOISE, slot), noise)
        store(results, (NORM, slot), load(panel.norms, 0))


@kernel
def tabulate_panels(
    rows: StoredRows,
    index: np.ndarray,
    members: PackedMembers,
    ends: np.ndarray,
    method: int,
    scratch: Scratch,
    means: np.ndarray,
) -> None:
    """means[group, i] is the mean distance from row `index[i]` to a group, and is padded to whole panels.

    All groups have the same origin. Group j ends before member `ends[j]`, and none is empty.
    """
    panel = scratch.packer.panels
    table = scratch.table
    for start in range(0, len(index), LANES):
        pack(rows, index[start : start + LANES], members.origins[0], scratch.packer, 0)
        group = 0
        total = full(LANES, 0, table.dtype)
        for batch in range(0, ends[-1], len(table)):
            listed = members.numbers[batch : batch + len(table)]
            _fill_floats(panel, members, listed, method, False, table)
            for place in range(len(listed)):
                total = fma(load(table, place), members.shares[batch + place], total)
                if batch + place + 1 == ends[group]:
                    store(means, (group, start), total)
                    group = group + 1
                    total = full(LANES, 0, table.dtype)


@inline
def _multiply(panel: Packed, members: PackedMembers, listed: np.ndarray, table: np.ndarray) -> None:
    """For consecutive members, which the processor would not fetch in time by itself."""
    for place in range(0, len(listed), GROUP):
        for member in members.numbers[listed[place] + GROUP : listed[place] + 2 * GROUP]:
            prefetch(members.memory, member)
        multiply(panel.values[0], members.points, members.starts, listed[place : place + GROUP], table[place:])


@inline
def _fill_floats(
    panel: Packed, members: PackedMembers, listed: np.ndarray, method: int, only_products: bool, table: np.ndarray
) -> None:
    if method != BY_PRODUCTS:
        fill_by_differences(panel.values[0], members.points, listed, method, table)
        return
    _multiply(panel, members, listed, table)
    if not only_products:
        norms = convert(load(panel.norms, 0), table.dtype)
        fill_from_products(panel.values[0], norms, members.points, members.norms, listed, table)


@inline
def _sum_squared_gaps(
    panel: RoundedPanel, members: PackedMembers, rounding: Rounding | None, listed: np.ndarray, table: np.ndarray
) -> Vector:
    total = full(LANES, 0, table.dtype)
    for place in range(len(listed)):
        gaps = fma(load(table, place), -2, members.norms[listed[place]])
        if rounding is not None:
            gaps = less_twice_product(members.norms[listed[place]], load(table, place), panel, rounding, listed[place])
        total = fma(gaps, gaps, total)
    return convert(total, np.float64)


@inline
def _sum_distances(
    members: PackedMembers, rounding: Rounding | None, listed: np.ndarray, table: np.ndarray
) -> tuple[Vector, Vector]:
    total = square = full(LANES, 0, table.dtype)
    for place in range(len(listed)):
        distances = load(table, place)
        share = members.shares[np.uint64(listed[place])]
        total = fma(distances, share, total)
        if rounding is not None:
            square = fma(distances * distances, share, square)
    return convert(total, np.float64), convert(square, np.float64)


@inline
def _noise(panel: Packed, members: PackedMembers, rounding: Rounding, listed: np.ndarray) -> Vector:
    norm = loss = 0.0
    for member in range(np.uint64(listed[0]), np.uint64(listed[-1] + 1)):
        norm += members.shares[member] * np.float64(rounding.lengths[member]) ** 2
        loss += members.shares[member] * np.float64(rounding.losses[member]) ** 2
    losses = convert(load(panel.losses, 0), np.float64)
    return losses * losses * norm + load(panel.norms, 0) * loss


@inline
def _sum_mirrored(
    panel: Packed,
    members: PackedMembers,
    rounding: Rounding | None,
    listed: np.ndarray,
    table: np.ndarray,
    start: int,
    count: int,
    mirrored: np.ndarray,
    stop: int,
) -> None:
    shares = head(load(members.shares, start), count)
    losses = convert(load(panel.losses, 0), np.float64)
    norm = sum_lanes(convert(shares, np.float64) * load(panel.norms, 0))
    loss = sum_lanes(convert(shares, np.float64) * losses * losses)
    for place in range(max(start + count - listed[0], 0), len(listed)):
        member = np.uint64(listed[place])
        column = np.uint64(mirrored.shape[1] + listed[place] - stop)
        terms = load(table, place) * shares
        mirrored[VALUE, column] += sum_lanes(terms)
        if rounding is not None:
            mirrored[MEAN_SQUARE, column] += sum_lanes(terms * load(table, place))
            mirrored[NOISE, column] += np.float64(rounding.losses[member]) ** 2 * norm + members.norms[member] * loss
