"""Kernels that take a whole table of squared distances from products: as lower bounds, or summed under caps."""

from typing import Any

import numpy as np

from xclust._arrays.distances import product_error
from xclust._engines.cpu.base.compiler import aligned, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel, scratch_bytes
from xclust._engines.cpu.base.vectors import LANES, convert, load, maximum, minimum, store, sum_lanes
from xclust._engines.cpu.nearest.panels import Tiling
from xclust._engines.cpu.nearest.screen import (
    EXACT,
    Screen,
    byte_estimates,
    empty_table,
    fill_table,
    own_terms,
    pack_directions,
    precisions,
)
from xclust._engines.cpu.operands.packing import BYTES, Packed, in_bytes, pack_panels
from xclust._engines.cpu.operands.product import GROUP, multiply
from xclust._engines.cpu.operands.rows import Rows, read_time
from xclust._engines.interface import TILE_ROWS, Block, Centers

_CAPPED_ERROR = 0.02  # what the errors of single rows may add up to, relative to the caps; they mostly cancel
_BYTE_ERROR = 2.0**-8  # of a square from 8 bits, relative to |x|^2: typical, and far below the bound


def square_floors(block: Block, tile: slice, centers: np.ndarray) -> np.ndarray:
    (k, width) = centers.shape
    dtype = block.dtype
    rows = Rows.of(block)
    index = np.arange(*tile.indices(len(block)))
    points = pack_directions(centers, dtype)
    shrink = 1 - product_error(width, dtype, np)
    n_panels = -(-len(index) // LANES)
    floors = np.empty((k, n_panels * LANES), dtype)

    def work(start: int, stop: int) -> None:
        panels = pack_panels(rows, index[start * LANES : stop * LANES], dtype)
        _fill_floors(panels, points, shrink, np.arange(k), aligned((GROUP, LANES), dtype), floors, start * LANES)

    most = max(scratch_bytes(centers) // (LANES * Packed.row_bytes(width, dtype)), 1)
    in_parallel(work, n_panels, LANES * (2 * read_time(width) + k * (width + 16) / 100), most=most)
    return floors[:, : len(index)]


@kernel
def _fill_floors(
    panels: Packed, points: Packed, shrink: float, listed: np.ndarray, table: np.ndarray, floors: np.ndarray, first: int
) -> None:
    for panel in range(len(panels.values)):
        own = convert(load(panels.norms, panel * LANES) * shrink, table.dtype)
        for start in range(0, len(listed), len(table)):
            part = listed[start : start + len(table)]
            multiply(panels.values[panel], points.values, points.starts, part, table)
            for place in range(len(part)):
                term = shrink / 4 * points.norms[start + place]
                store(floors, (start + place, first + panel * LANES), load(table, place) + term + own)


def sum_capped_squares(block: Block, points: np.ndarray, caps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    tiling = Tiling(block)
    k = len(points)
    precision = _least_precision(block, caps, weights)
    screen = (
        Screen.exact(operand(points, np.float64), None)
        if precision == EXACT
        else Screen.of(Centers(points), None, precision)
    )
    padding = np.zeros(tiling.padded_size - len(block))
    caps = np.concatenate([caps, padding])
    weights = np.concatenate([weights, padding])
    sums = np.zeros((tiling.n_tiles, k))

    def work(panels: Packed, slots: np.ndarray, part: slice) -> None:
        table = empty_table(block, k, precision)
        _add_capped(screen, panels, slots, part.start, len(block), caps, weights, np.arange(k), table, sums)

    tiling.visit(work, np.arange(tiling.n_tiles), precision, k)
    return sums.sum(axis=0)


def _least_precision(block: Block, caps: np.ndarray, weights: np.ndarray) -> Any:
    """A capped square is off by no more than its cap."""
    errors = {BYTES: _BYTE_ERROR, np.float32: product_error(block.n_features, np.float32, np)}
    allowed = _CAPPED_ERROR * np.sum(weights * caps)
    for precision in precisions(block)[:-1]:
        if np.sum(weights * np.minimum(errors[precision] * block.norms, caps)) <= allowed:
            return precision
    return EXACT


@kernel
def _add_capped(
    screen: Screen,
    panels: Packed,
    slots: np.ndarray,
    first_tile: int,
    n_rows: int,
    caps: np.ndarray,
    weights: np.ndarray,
    listed: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The sums for each tile from `first_tile` on."""
    for position in range(first_tile * TILE_ROWS, min((first_tile + len(slots)) * TILE_ROWS, n_rows), LANES):
        tile = position // TILE_ROWS
        kind = table.dtype
        slot = slots[tile - first_tile] * TILE_ROWS + position % TILE_ROWS
        own = own_terms(screen, convert(load(panels.norms, slot), kind))
        steps = convert(load(panels.steps, slot), kind)
        cap = convert(load(caps, position), kind)
        weight = convert(load(weights, position), kind)
        for start in range(0, len(listed), len(table)):
            part = listed[start : start + len(table)]
            fill_table(screen, panels.values[slot // LANES], part, table)
            for place in range(len(part)):
                scores = load(table, place)
                if in_bytes(panels.values):
                    scores = byte_estimates(screen, start + place, scores, steps)
                sums[tile, start + place] += sum_lanes(weight * minimum(maximum(scores + own, 0), cap))
