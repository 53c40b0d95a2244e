"""Tables of distances from a panel of rows to listed points: table[i, lane] is for listed[i].

They come from differences, or from products in floats or in 8 bits. What a product could spoil is redone by
differences: the distances near zero, and in 8 bits the contenders for an extreme too.
"""

from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.rounding import FLOAT32_CANCELLED, FLOAT64_CANCELLED
from xclust._engines.cpu.base.compiler import inline
from xclust._engines.cpu.base.vectors import (
    LANES,
    SPAN,
    Vector,
    bits,
    convert,
    first_bit,
    fma,
    full,
    head,
    load,
    load_span,
    maximum,
    minimum,
    sqrt,
    store,
    sum_lanes,
)
from xclust._engines.cpu.operands.packing import Packed, in_float64
from xclust._engines.cpu.operands.rows import StoredRows, read
from xclust._engines.cpu.pairs.members import PackedMembers, Rounding

_CLOSE = 0.2  # in 8 bits, squares below this share of |x|^2 + |y|^2 are too rough


@inline
def _squares_by_differences(panel: np.ndarray, points: np.ndarray, point: int) -> Vector:
    squares = full(LANES, 0, panel.dtype)
    for column in range(len(panel)):
        differences = load(panel, column) - points[np.uint64(point), column]
        squares = fma(differences, differences, squares)
    return squares


@inline
def fill_by_differences(panel: np.ndarray, points: np.ndarray, listed: np.ndarray, p: int, table: np.ndarray) -> None:
    """Euclidean distances for p = 2, and Manhattan distances for p = 1."""
    for place in range(len(listed)):
        if p == 2:
            distances = sqrt(_squares_by_differences(panel, points, listed[place]))
        else:
            distances = full(LANES, 0, table.dtype)
            for column in range(len(panel)):
                distances += abs(load(panel, column) - points[np.uint64(listed[place]), column])
        store(table, place, distances)


@inline
def fill_from_products(
    panel: np.ndarray, norms: Vector, points: np.ndarray, point_norms: np.ndarray, listed: np.ndarray, table: np.ndarray
) -> None:
    """Turn the table that `multiply` left into Euclidean distances. A point that is close to a row is redone."""
    cancelled = FLOAT64_CANCELLED if in_float64(panel) else 2 * FLOAT32_CANCELLED
    for place in range(len(listed)):
        both_norms = norms + point_norms[listed[place]]
        squares = fma(load(table, place), -2, both_norms)
        if bits(squares < both_norms * cancelled):
            squares = _squares_by_differences(panel, points, listed[place])
        store(table, place, sqrt(squares))


# In 8 bits. Each function that fills a table returns how many distances it redid.


class RoundedPanel(NamedTuple):
    """A panel in 8 bits, and where to find its rows and the centre of its group in full precision."""

    packed: Packed  # with its shifts times minus its steps. The members' shifts are in their `starts`.
    rows: StoredRows
    lanes: np.ndarray  # the row in each lane that is not padding
    group: int


@inline
def less_twice_product(terms: Any, products: Vector, panel: RoundedPanel, rounding: Rounding, member: int) -> Vector:
    """terms - 2 x.y, from what `multiply` gave."""
    in_member_steps = fma(products, load(panel.packed.steps, 0), load(panel.packed.shifts, 0))
    return fma(in_member_steps, np.float32(-2) * rounding.steps[np.uint64(member)], terms)


@inline
def fill_for_sum(
    panel: RoundedPanel, members: PackedMembers, rounding: Rounding, listed: np.ndarray, table: np.ndarray
) -> int:
    norms = convert(load(panel.packed.norms, 0), np.float32)
    n_redone = 0
    for place in range(len(listed)):
        both_norms = norms + members.norms[np.uint64(listed[place])]
        squares = less_twice_product(both_norms, load(table, place), panel, rounding, listed[place])
        store(table, place, sqrt(maximum(squares, 0)))
        lanes = bits(squares < both_norms * _CLOSE)
        if lanes:
            n_redone += _redo(panel, rounding, listed[place], lanes, table[place])
    return n_redone


@inline
def fill_for_extreme(
    panel: RoundedPanel,
    members: PackedMembers,
    rounding: Rounding,
    listed: np.ndarray,
    table: np.ndarray,
    sign: int,
    least: Vector,
) -> int:
    """`least` is each lane's least distance times `sign` so far. Members that cannot go below it get infinity."""
    norms = convert(load(panel.packed.norms, 0), np.float32)
    losses = load(panel.packed.losses, 0) * 2
    lengths = sqrt(norms) * 2
    ceilings = least * abs(least)
    n_redone = 0
    for place in range(len(listed)):
        member = np.uint64(listed[place])
        squares = less_twice_product(norms + members.norms[member], load(table, place), panel, rounding, member) * sign
        errors = fma(losses, rounding.lengths[member], lengths * rounding.losses[member])
        store(table, place, squares - errors)
        ceilings = minimum(squares + errors, ceilings)
    for place in range(len(listed)):
        lanes = bits(load(table, place) <= ceilings)
        store(table, place, full(LANES, sign * np.inf, np.float32))
        if lanes:
            n_redone += _redo(panel, rounding, listed[place], lanes, table[place])
    return n_redone


@inline
def _redo(panel: RoundedPanel, rounding: Rounding, member: int, lanes: int, distances: np.ndarray) -> int:
    rows = panel.rows
    n_redone = 0
    while lanes != 0 and first_bit(lanes) < len(panel.lanes):
        lane = first_bit(lanes)
        squares = full(SPAN, 0, np.float64)
        for column in range(0, rows.width, SPAN):
            offsets = read(rows, panel.lanes[lane], column) - load_span(rounding.centers, (panel.group, column))
            offsets -= convert(load_span(rounding.offsets, (member, column)), np.float64)
            differences = head(offsets, rows.width - column)
            squares = fma(differences, differences, squares)
        distances[lane] = np.sqrt(sum_lanes(squares))
        lanes = lanes & (lanes - 1)
        n_redone = n_redone + 1
    return n_redone
