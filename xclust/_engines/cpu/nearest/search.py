"""The kernel that screens tiles of rows for their nearest centres.

A centre *contends* for a row if its lower bound is no more than the row's upper bound on its nearest centre (or on the
last of its nearest few). A lone contender is the answer. Otherwise the contenders are listed for the recheck, unless
they are so many that the next precision is cheaper: the tile is then left to that.
"""

from typing import NamedTuple

import numpy as np

from xclust._arrays.rounding import MARGIN
from xclust._engines.cpu.base.compiler import inline, kernel
from xclust._engines.cpu.base.vectors import (
    LANES,
    SPAN,
    Vector,
    append_lanes,
    bits,
    convert,
    full,
    head,
    load,
    load_span,
    maximum,
    min_lanes,
    minimum,
    sqrt,
    store,
    where,
)
from xclust._engines.cpu.nearest.narrow import least_two
from xclust._engines.cpu.nearest.recheck import POSITION_BITS
from xclust._engines.cpu.nearest.screen import PackedCenters, byte_bounds, fill_table, own_terms, upper_bounds
from xclust._engines.cpu.operands.packing import Packed, in_bytes, in_float64
from xclust._engines.interface import TILE_ROWS

MOST_CENTERS = 2**23  # float32 counts to twice this
_LEAST_BOUND = 2.0**-126  # keeps a bound from rounding to zero in float32


class Question(NamedTuple):
    """Positions run through the tiles. Arrays by position are padded to whole tiles; those not wanted are empty."""

    n_positions: int
    candidates: np.ndarray  # (n_tiles, k) uint8
    firsts: np.ndarray  # by tile: its candidates are the centres from this one on, as many as the scratch can list
    exclude: np.ndarray  # int32 by position
    reference: np.ndarray  # by position


class Answer(NamedTuple):
    labels: np.ndarray  # by position; empty if every row is to be rechecked
    upper: np.ndarray  # by position
    minima: np.ndarray  # (n_tiles, k)


class SearchScratch(NamedTuple):
    listed: np.ndarray  # (k,): the tile's candidates
    table: np.ndarray  # (any, LANES); longer lists of centres are taken in parts
    lows: np.ndarray  # (n_parts, LANES): each row's least score in each part
    leaders: np.ndarray  # (count - 1, LANES): each row's least upper bounds so far, in order
    contenders: np.ndarray  # for `recheck`


@kernel
def search(
    question: Question,
    screen: PackedCenters,
    panels: Packed,
    tiles: np.ndarray,
    slots: np.ndarray,
    allowance: tuple[float, float],
    answer: Answer,
    scratch: SearchScratch,
    is_left: np.ndarray,
    is_narrow: bool | None,
) -> tuple[int, int]:
    """Screen the `tiles`, which are packed at `slots` among the panels, or mark them in `is_left`.

    The `allowance` of contenders for each row is a constant and a share of the candidates. Returns how many tiles were
    taken before the contenders might overflow their list, and how many that holds. With `is_narrow`, a tile's panels go
    to `least_two` until one has a close call. Numba compiles no branch that asks for an argument that is None.
    """
    n_contenders = 0
    for number in range(len(tiles)):
        tile = tiles[number]
        n_listed = 0 if question.candidates.size else len(scratch.listed)
        for first in range(0, question.candidates.shape[1], SPAN):
            is_candidate = head(load_span(question.candidates, (tile, first)) != 0, len(scratch.listed) - first)
            n_listed = append_lanes(scratch.listed, n_listed, first, is_candidate)
        if question.firsts.size and scratch.listed[0] != question.firsts[tile]:
            for place in range(n_listed):
                scratch.listed[place] = question.firsts[tile] + place
        listed = scratch.listed[:n_listed]
        limit = n_contenders + int(TILE_ROWS * (allowance[0] + allowance[1] * n_listed))
        if limit + LANES > len(scratch.contenders):
            return number, n_contenders
        if answer.minima.size:
            if n_listed < 2:
                continue
            for place in range(n_listed):
                answer.minima[tile, listed[place]] = np.inf
        end = n_contenders
        is_certain = True
        for start in range(0, min(TILE_ROWS, question.n_positions - tile * TILE_ROWS), LANES):
            position = tile * TILE_ROWS + start
            slot = slots[number] * TILE_ROWS + start
            if is_narrow is not None and is_certain:
                norms = convert(load(panels.norms, slot), np.float32)
                panel = panels.values[slot // LANES]
                exclude = question.exclude[position:]
                labels, upper, is_certain = least_two(screen, listed[0], n_listed, panel, norms, exclude)
                if is_certain:
                    _answer(answer, position, labels, upper)
                    continue
            if end <= limit:
                end = _search_panel(question, screen, panels, position, slot, listed, answer, scratch, end, limit)
        is_left[number] = end > limit
        n_contenders = n_contenders if is_left[number] else end
    return len(tiles), n_contenders


@inline
def _answer(answer: Answer, position: int, labels: Vector, squares: Vector) -> None:
    store(answer.labels, position, labels)
    store(answer.upper, position, sqrt(squares) * MARGIN + _LEAST_BOUND)


@inline
def _search_panel(
    question: Question,
    screen: PackedCenters,
    panels: Packed,
    position: int,
    slot: int,
    listed: np.ndarray,
    answer: Answer,
    scratch: SearchScratch,
    end: int,
    limit: int,
) -> int:
    """Returns the new `end` of the list of contenders, and stops once that passes the `limit`."""
    table = scratch.table
    k = len(screen.starts)
    tile = position // TILE_ROWS
    norms = convert(load(panels.norms, slot), table.dtype)
    own = own_terms(screen, norms)
    lowest = highest = upper = bar = full(LANES, np.inf, table.dtype)
    tally = full(LANES, 0, np.float32)  # of k + j over the contenders j, so under 2 k for a lone one
    for leader in range(len(scratch.leaders)):
        store(scratch.leaders, leader, highest)

    n_parts = -(-len(listed) // len(table))
    for number in range(n_parts - 1, -1, -1):
        part = listed[number * len(table) : (number + 1) * len(table)]
        low, high = _score(question, screen, panels, position, slot, part, scratch)
        store(scratch.lows, number, low)
        highest = minimum(high, highest)
        upper = upper_bounds(screen, highest, norms)
        bar = upper - own
        tally = where(lowest <= bar, tally, 0)  # the bar only falls, and may have passed all earlier parts
        lowest = minimum(low, lowest)
        for place in range(len(part) - 1, -1, -1):  # backwards, so that of exact ties the lowest is named last
            named = full(LANES, k + part[place], np.float32)
            tally = where(load(table, place) <= bar, named if in_float64(table) else tally + named, tally)
        if answer.minima.size:
            reference = convert(load(question.reference, position), table.dtype)
            for place in range(len(part)):
                least = min_lanes(sqrt(maximum(load(table, place) + own, 0)) - reference)
                answer.minima[tile, part[place]] = min(answer.minima[tile, part[place]], least)

    if answer.labels.size:
        _answer(answer, position, convert(maximum(tally - k, 0), np.int32), upper)
    is_close = head(tally >= (2 * k if answer.labels.size else 0), min(question.n_positions - position, LANES))
    if not bits(is_close):
        return end

    n_ties = full(LANES, 0, np.int32)
    for number in range(n_parts):
        if not bits(is_close & (load(scratch.lows, number) <= bar)):
            continue
        part = listed[number * len(table) : (number + 1) * len(table)]
        if n_parts > 1:
            _score(question, screen, panels, position, slot, part, scratch)
        for place in range(len(part)):
            contends = is_close & (load(table, place) <= bar)
            if in_float64(table):  # of exact ties at the bar, only the first few can earn a place
                is_tie = load(table, place) == bar
                contends &= ~is_tie | (n_ties <= len(scratch.leaders))
                n_ties = where(is_tie, n_ties + 1, n_ties)
            end = append_lanes(scratch.contenders, end, (part[place] << POSITION_BITS) + position, contends)
            if end > limit:
                return end
    return end


@inline
def _score(
    question: Question,
    screen: PackedCenters,
    panels: Packed,
    position: int,
    slot: int,
    part: np.ndarray,
    scratch: SearchScratch,
) -> tuple[Vector, Vector]:
    """Fill the table. Returns each row's least score, and the least greatest score that is not among its leaders."""
    table = scratch.table
    leaders = scratch.leaders
    least = fill_table(screen, panels.values[slot // LANES], part, table)
    if not (in_bytes(panels.values) or question.exclude.size or leaders.size):
        return least, least
    steps = convert(load(panels.steps, slot), table.dtype)
    losses = convert(load(panels.losses, slot), table.dtype)
    lengths = sqrt(convert(load(panels.norms, slot), table.dtype))
    lowest = highest = full(LANES, np.inf, table.dtype)
    for place in range(len(part)):
        low = high = load(table, place)
        if in_bytes(panels.values):
            low, high = byte_bounds(screen, part[place], low, steps, losses, lengths)
        if question.exclude.size:
            is_excluded = load(question.exclude, position) == part[place]
            low = where(is_excluded, np.inf, low)
            high = where(is_excluded, np.inf, high)
        store(table, place, low)
        for leader in range(len(leaders)):
            held = load(leaders, leader)
            store(leaders, leader, minimum(held, high))
            high = maximum(held, high)
        lowest = minimum(low, lowest)
        highest = minimum(high, highest)
    return lowest, highest
