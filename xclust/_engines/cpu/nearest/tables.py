"""Kernels that take a whole table of squared distances from products."""

import numpy as np

from xclust._arrays.distances import product_error
from xclust._engines.cpu.base.compiler import aligned, kernel
from xclust._engines.cpu.base.tasks import in_parallel, scratch_bytes
from xclust._engines.cpu.base.vectors import LANES, convert, load, store
from xclust._engines.cpu.nearest.screen import (
    pack_directions,
)
from xclust._engines.cpu.operands.packing import Packed, pack_panels
from xclust._engines.cpu.operands.product import GROUP, multiply
from xclust._engines.cpu.operands.rows import Rows, read_time
from xclust._engines.interface import Block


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
