"""The nearest centres in a batch of problems, on tiles that each hold rows of one problem.

The products of narrow rows are so short that the usual search spends a third of its time on its table. A first kernel
therefore keeps just each row's two least lower bounds, and leaves only the tiles with a close call to that search.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from xclust._engines.cpu.base.compiler import inline, kernel
from xclust._engines.cpu.base.vectors import (
    LANES,
    Vector,
    VectorType,
    bits,
    convert,
    fma,
    full,
    load,
    maximum,
    minimum,
    store,
)
from xclust._engines.cpu.nearest.centers import nearest_in_ranges
from xclust._engines.cpu.nearest.panels import Tiling
from xclust._engines.cpu.nearest.screen import Screen, fits_float32, own_terms, upper_bounds
from xclust._engines.cpu.operands.packing import Packed
from xclust._engines.interface import TILE_ROWS, Block, Centers

_MOST_COLUMNS = 16  # the kernel is compiled for each width
_MOST_CENTERS = 2**10  # whose numbers replace the low bits of a bound; with more, most tiles would have a close call
_FRACTION_BITS = 23  # of a float32
_NOBODY = 0x7F800000  # the bits of infinity


@dataclass
class _Tiles:
    """Kept with the block, since its packed rows are kept for as long as it is searched in the same tiles."""

    n_problems: int = 0
    rows: np.ndarray | None = None


class _Jobs(NamedTuple):
    """For each tile that is wanted."""

    firsts: np.ndarray  # its first centre
    starts: np.ndarray  # where its labels go
    lengths: np.ndarray  # its rows, without padding
    is_left: np.ndarray  # set if it has a close call


def nearest_in_batch(block: Block, centers: Centers, n_problems: int, problems: np.ndarray, count: int) -> np.ndarray:
    n, k = len(block) // n_problems, len(centers) // n_problems
    tiles_each = -(-n // TILE_ROWS)
    tiles = block.copies[_Tiles]
    if tiles.rows is None or tiles.n_problems != n_problems:
        padded = np.minimum(np.arange(tiles_each * TILE_ROWS), n - 1)
        tiles.n_problems = n_problems
        tiles.rows = (n * np.arange(n_problems)[:, None] + padded).reshape(-1, TILE_ROWS)
    firsts = np.repeat(k * np.arange(n_problems), tiles_each)
    wanted = (tiles_each * problems[:, None] + np.arange(tiles_each)).ravel()
    screen = _narrow_screen(block, centers, k) if count == 1 else None
    if screen is None:
        labels = nearest_in_ranges(block, centers, tiles.rows, wanted, firsts, k, count)
        return labels.reshape(n_problems, -1, count)[problems, :n]

    offsets = TILE_ROWS * np.arange(tiles_each)
    starts = (n * np.arange(len(problems))[:, None] + offsets).ravel()
    lengths = np.tile(np.minimum(n - offsets, TILE_ROWS), len(problems))
    jobs = _Jobs(firsts[wanted], starts, lengths, np.zeros(len(wanted), bool))
    labels = np.empty(len(problems) * n, np.int64)
    columns = (0,) * block.n_features
    name_mask = 2 ** (k - 1).bit_length() - 1

    def work(panels: Packed, slots: np.ndarray, part: slice) -> None:
        some = _Jobs(*(field[part] for field in jobs))
        _screen_tiles(screen, panels, columns, slots, some, k, name_mask, labels, np.empty(LANES, np.int64))

    Tiling(block, tiles.rows).visit(work, wanted, np.float32, k)
    if len(left := np.flatnonzero(jobs.is_left)):
        found = nearest_in_ranges(block, centers, tiles.rows, wanted[left], firsts, k, 1).reshape(-1, TILE_ROWS)
        places = np.minimum(np.arange(TILE_ROWS), lengths[left, None] - 1)  # the padding repeats the last row
        labels[starts[left, None] + places] = found[wanted[left]]
    return labels.reshape(-1, n, 1)


def _narrow_screen(block: Block, centers: Centers, k: int) -> Screen | None:
    """The centres for `_screen_tiles`, if that suits them and the rows."""
    if block.n_features > _MOST_COLUMNS or k > _MOST_CENTERS or not fits_float32(block):
        return None
    screen = Screen.of(centers, None, np.float32)
    return screen if screen.is_in_range() else None


@kernel
def _screen_tiles(
    screen: Screen,
    panels: Packed,
    columns: tuple[int, ...],
    slots: np.ndarray,
    jobs: _Jobs,
    k: int,
    name_mask: int,
    labels: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`columns` has an item for each, since a tuple's length is known when the kernel is compiled.

    With its centre's number in the low bits, a bound is compared as an integer, which leaves the floating-point units
    to the products. That keeps the order, except among negative bounds, of which two are a close call anyway.
    """
    points = screen.points
    blur = np.float32((name_mask + 1) / 2**_FRACTION_BITS)
    for number in range(len(slots)):
        first, length = jobs.firsts[number], jobs.lengths[number]
        for start in range(0, length, LANES):
            slot = slots[number] * TILE_ROWS + start
            panel = panels.values[slot // LANES]
            norms = convert(load(panels.norms, slot), np.float32)
            own = own_terms(screen, norms)
            best = second = full(LANES, _NOBODY, np.int32)
            for name in range(0, k, 2):
                one = np.uint64(first + name)
                other = np.uint64(first + min(name + 1, k - 1))
                to_one = own + screen.terms[one]
                to_other = own + screen.terms[other]
                for column in range(len(columns)):
                    values = load(panel, column)
                    to_one = fma(values, points[one, column], to_one)
                    to_other = fma(values, points[other, column], to_other)
                best, second = _least_two(best, second, (_reinterpret(to_one) & ~name_mask) | name)
                if name + 1 < k:
                    best, second = _least_two(best, second, (_reinterpret(to_other) & ~name_mask) | (name + 1))
            if start + LANES <= length:
                store(labels, jobs.starts[number] + start, (best & name_mask) + first)
            else:
                store(scratch, 0, (best & name_mask) + first)
                for lane in range(length - start):
                    labels[jobs.starts[number] + start + lane] = scratch[lane]
            least = _reinterpret(best)
            rival = _reinterpret(second)
            upper = upper_bounds(screen, least + abs(least) * blur - own, norms)
            if bits(rival - abs(rival) * blur <= upper):
                jobs.is_left[number] = True


@inline
def _least_two(best: Vector, second: Vector, new: Vector) -> tuple[Vector, Vector]:
    return minimum(new, best), minimum(maximum(new, best), second)


@intrinsic
def _reinterpret(_: Any, vector: Any) -> Any:
    """The bits of float32 lanes as int32, or the reverse."""
    kind = VectorType(types.int32 if vector.dtype == types.float32 else types.float32, vector.count)
    return kind(vector), lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(kind))
