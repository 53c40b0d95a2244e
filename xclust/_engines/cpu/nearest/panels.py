"""A block's rows as tiles of panels: packed once and kept if the memory allows, and otherwise as they are needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import memory_budget
from xclust._engines.cpu.base.compiler import operand
from xclust._engines.cpu.base.tasks import in_parallel, scratch_bytes
from xclust._engines.cpu.base.vectors import LANES
from xclust._engines.cpu.nearest.screen import EXACT, precisions
from xclust._engines.cpu.operands.packing import BYTES, Packed, pack_panels
from xclust._engines.cpu.operands.rows import StoredRows, read_time
from xclust._engines.interface import TILE_ROWS, Block
from xclust._runtime.config import get_config

_COLUMN_TIME = {BYTES: 0.002, np.float32: 0.008, EXACT: 0.04}  # nanoseconds for one row and one centre
_KEPT_SHARE = 1 / 4  # of the memory budget, for each of a block's two copies
_COPY_SHARE = 1 / 3  # of the rows' own size, which float32 rows packed in 8 bits keep to


class _Copy(NamedTuple):
    tiles: np.ndarray | None
    order: np.ndarray
    panels: Packed | None = None


@dataclass
class _Copies:
    """One in the order of the rows and one in that of the last tiles, by whether there are tiles."""

    by_kind: dict[bool, _Copy] = field(default_factory=dict)


class Tiling:
    """The rows in their own order, or in that of `tiles` of row numbers."""

    def __init__(self, block: Block, tiles: np.ndarray | None = None) -> None:
        self.block = block
        self._copies = block.copies[_Copies].by_kind
        self._kind = tiles is not None
        copy = self._copies.get(self._kind)
        if copy is None or copy.tiles is not tiles:
            self._copies.pop(self._kind, None)
            copy = _Copy(tiles, np.arange(len(block)) if tiles is None else operand(tiles, np.int64).ravel())
        self._copy = copy
        self.order = copy.order
        self.n_tiles = -(-len(copy.order) // TILE_ROWS)
        self.padded_size = self.n_tiles * TILE_ROWS

    def can_keep(self, precision: Any) -> bool:
        """Within the budget; or, if the user set none, as the one working copy of a whole array that is far larger."""
        block = self.block
        size = self._size(precision)
        is_small_copy = block.share == 1 and size <= _COPY_SHARE * len(block) * block.n_features * block.data.itemsize
        return precision != EXACT and (size <= self._room() or (is_small_copy and get_config().working_memory is None))

    def _size(self, precision: Any) -> int:
        return len(self.order) * Packed.row_bytes(self.block.n_features, precision)

    def _room(self) -> float:
        return _KEPT_SHARE * self.block.share * memory_budget(self.block.data)

    def keep(self, precision: Any) -> Packed:
        """All panels, which are packed unless they have been."""
        if self._copy.panels is not None and self._copy.panels.values.dtype == precision:
            return self._copy.panels
        if self._size(precision) > self._room():
            self._copies.clear()
        rows = StoredRows.of(self.block)
        panels = Packed.empty_panels(len(self.order), self.block.n_features, precision)

        def pack(start: int, stop: int) -> None:
            pack_panels(rows, self.order[start * LANES : stop * LANES], precision, out=panels, first=start * LANES)

        in_parallel(pack, len(panels.values), LANES * 2 * read_time(rows.width))
        self._copy = self._copies[self._kind] = self._copy._replace(panels=panels)
        return panels

    def visit(
        self,
        function: Callable[[Packed, np.ndarray, slice], None],
        tiles: np.ndarray,
        precision: Any,
        n_centers: float,
        rows: StoredRows | None = None,
    ) -> None:
        """On threads, call `function(panels, slots, part)`, where `tiles[part]` lie at `slots` among the panels.

        For exact squares, `rows` may stand in for the block's.
        """
        width = self.block.n_features
        kept = self._copy.panels
        tile_time = TILE_ROWS * (n_centers + 16) * (width + 4) * _COLUMN_TIME[precision]
        is_kept = kept is not None and kept.values.dtype == precision
        if is_kept or (2 * len(tiles) > self.n_tiles and self.can_keep(precision)):
            panels = self.keep(precision)

            def visit_kept(start: int, stop: int) -> None:
                function(panels, tiles[start:stop], slice(start, stop))

            in_parallel(visit_kept, len(tiles), tile_time, tracked=True)
            return

        source = StoredRows.of(self.block) if rows is None else rows

        def pack_and_visit(start: int, stop: int) -> None:
            positions = (tiles[start:stop, None] * TILE_ROWS + np.arange(TILE_ROWS)).ravel()
            index = self.order[positions[positions < len(self.order)]]
            function(pack_panels(source, index, precision), np.arange(stop - start), slice(start, stop))

        most = max(scratch_bytes(self.block.data) // (TILE_ROWS * Packed.row_bytes(width, precision)), 1)
        in_parallel(pack_and_visit, len(tiles), tile_time + TILE_ROWS * 2 * read_time(width), most=most, tracked=True)


def prepare(block: Block) -> np.ndarray | None:
    """The squared lengths that come with packing the rows, if their panels can be kept."""
    tiling = Tiling(block)
    precision = precisions(block)[0]
    return tiling.keep(precision).norms[: len(block)] if tiling.can_keep(precision) else None
