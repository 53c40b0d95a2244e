"""From a table of 8-bit products to distances. Those that rounding could spoil are redone from the stored values.

In a sum they are the ones near zero, and for an extreme the contenders. Each function returns how many it redid.
"""

from typing import Any, NamedTuple

import numpy as np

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
from xclust._engines.cpu.operands.packing import Packed
from xclust._engines.cpu.operands.rows import StoredRows, read
from xclust._engines.cpu.pairs.members import PackedMembers, Rounding

_CLOSE = 0.2  # squares below this share of |x|^2 + |y|^2 are too rough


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
