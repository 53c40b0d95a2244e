"""Whole tables of distances from rows to centres, by products: lower bounds on their squares, or the distances."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xclust._arrays.distances import product_error
from xclust._arrays.rounding import FLOAT32_SQUARES, FLOAT32_UNDERFLOW, FLOAT64_CANCELLED
from xclust._engines.cpu.base.compiler import aligned, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel, scratch_bytes
from xclust._engines.cpu.base.vectors import LANES, bits, convert, first_bit, head, load, sqrt, store
from xclust._engines.cpu.nearest.screen import pack_directions, thresholds_of
from xclust._engines.cpu.operands.packing import Packed, pack_panels
from xclust._engines.cpu.operands.product import GROUP, multiply
from xclust._engines.cpu.operands.rows import StoredRows, read_time, squared_distance
from xclust._engines.interface import Block, Centers

_TABLE_ROWS = 16 * GROUP  # centres at a time, whose distances fill whole cache lines of a row of the result


def _visit_panels(
    function: Callable[[Packed, np.ndarray, int, int], None], block: Block, span: slice, k: int, dtype: Any
) -> None:
    """On threads, call `function(panels, table, start, stop)` for stretches of the rows in `span`, packed."""
    rows = StoredRows.of(block)

    def visit(first: int, last: int) -> None:
        start = span.start + first * LANES
        stop = min(span.start + last * LANES, span.stop)
        function(pack_panels(rows, np.arange(start, stop), dtype), aligned((_TABLE_ROWS, LANES), dtype), start, stop)

    most = max(scratch_bytes(block.data) // (LANES * Packed.row_bytes(rows.width, dtype)), 1)
    panel_time = LANES * (2 * read_time(rows.width) + k * (rows.width + 16) / 100)
    in_parallel(visit, -(-(span.stop - span.start) // LANES), panel_time, most=most)


def square_lower_bounds(block: Block, tile: slice, centers: np.ndarray) -> np.ndarray:
    k, width = centers.shape
    span = slice(*tile.indices(len(block))[:2])
    n_rows = span.stop - span.start
    points = pack_directions(centers, block.dtype)
    shrink = 1 - product_error(width, block.dtype, np)
    bounds = np.empty((k, -(-n_rows // LANES) * LANES), block.dtype)

    def fill(panels: Packed, table: np.ndarray, start: int, _: int) -> None:
        _fill_lower_bounds(panels, points, shrink, np.arange(k), table, bounds, start - span.start)

    _visit_panels(fill, block, span, k, block.dtype)
    return bounds[:, :n_rows]


@kernel
def _fill_lower_bounds(
    panels: Packed, points: Packed, shrink: float, listed: np.ndarray, table: np.ndarray, bounds: np.ndarray, first: int
) -> None:
    for panel in range(len(panels.values)):
        own = convert(load(panels.norms, panel * LANES) * shrink, table.dtype)
        for start in range(0, len(listed), len(table)):
            part = listed[start : start + len(table)]
            multiply(panels.values[panel], points.values, points.starts, part, table)
            for place in range(len(part)):
                term = shrink / 4 * points.norms[start + place]
                store(bounds, (start + place, first + panel * LANES), load(table, place) + term + own)


def distances(block: Block, centers: Centers, dtype: Any, squared: bool, n_problems: int) -> np.ndarray:
    n_rows = len(block) // n_problems
    k = len(centers) // n_problems
    precision, cancelled = _precision_for_distances(block, centers)
    points = pack_directions(centers.values, precision)
    stored, unshifted = centers.for_differences(block)
    exact = StoredRows.of(stored), operand(unshifted, np.float64)
    result = np.empty((len(block), k), dtype)

    def fill(panels: Packed, table: np.ndarray, start: int, stop: int) -> None:
        listed = start // n_rows * k + np.arange(k)
        _fill_distances(panels, points, listed, cancelled, *exact, squared, table, result[start:stop], start)

    for first in range(0, len(block), n_rows):
        _visit_panels(fill, block, slice(first, first + n_rows), k, precision)
    return result


def _precision_for_distances(block: Block, centers: Centers) -> tuple[Any, float]:
    """The type of the product, and the share of |x|^2 + |centre|^2 below which a square is redone by differences."""
    is_narrow = block.n_features <= thresholds_of(block).difference_columns  # so that many squares would be redone
    if block.itemsize == 8 or is_narrow or np.vecdot(centers.values, centers.values).max() > FLOAT32_SQUARES[1]:
        return np.float64, FLOAT64_CANCELLED
    # A product's roundings add up like a random walk. This keeps a distance good to 1e-5.
    return np.float32, max(block.n_features, 1024) ** 0.5 / 256


@kernel
def _fill_distances(
    panels: Packed,
    points: Packed,
    listed: np.ndarray,
    cancelled: float,
    rows: StoredRows,
    centers: np.ndarray,
    squared: bool,
    table: np.ndarray,
    result: np.ndarray,
    first_row: int,
) -> None:
    for panel in range(len(panels.values)):
        own = convert(load(panels.norms, panel * LANES), table.dtype)
        cells = result[panel * LANES : (panel + 1) * LANES]
        for start in range(0, len(listed), len(table)):
            part = listed[start : start + len(table)]
            multiply(panels.values[panel], points.values, points.starts, part, table)
            for place in range(len(part)):
                both_norms = own + points.norms[part[place]] / 4
                squares = load(table, place) + both_norms
                store(table, place, squares if squared else sqrt(squares))
                lanes = bits(head(squares < both_norms * cancelled + FLOAT32_UNDERFLOW, len(cells)))
                while lanes:
                    lane = first_bit(lanes)
                    lanes &= lanes - 1
                    square = squared_distance(rows, first_row + panel * LANES + lane, centers, part[place])
                    table[place, lane] = square if squared else np.sqrt(square)
            for lane in range(len(cells)):
                for place in range(len(part)):
                    cells[lane, np.uint64(start + place)] = table[place, lane]
