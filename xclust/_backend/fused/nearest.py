"""The nearest-centre primitive on a GPU: a screen on the tensor cores, and a float64 recheck of its close calls."""

import torch

from xclust._backend.block import Block
from xclust._backend.fused.operands import note_screen, operands, review, suits
from xclust._backend.fused.product import layout, split_layout
from xclust._backend.fused.recheck import settle, try_all
from xclust._backend.fused.rows import frame, round_rows, row_tile
from xclust._backend.fused.screen import list_candidates, screen
from xclust._backend.nearest import TILE_ROWS
from xclust._backend.screen import Nearest

_DIRECT = 2**26  # rows * centres * columns up to which trying all centres is quicker than a screen's two more launches
_SETTLE_ROWS = 32


def _assign(
    block: Block,
    centers: torch.Tensor,
    out: Nearest,
    offsets: torch.Tensor | None = None,
    exclude: torch.Tensor | None = None,
    tiles: torch.Tensor | None = None,
    pruning: tuple[torch.Tensor | None, ...] = (None, None, None, None),
) -> bool:
    """Screen and recheck into `out`. False if a first screen showed its precision to be too low to go on with."""
    (x, is_split, error, floor), n, k = operands(block), out.labels.numel(), centers.shape[0]
    centers = centers.contiguous()
    n_close, close = centers.new_zeros(2, dtype=torch.int32), centers.new_empty((2, n), dtype=torch.int32)
    c = round_rows(Block(centers, centers.dtype), is_split)
    terms = c.norms if offsets is None else c.norms + offsets.float()
    factors = (x.values, x.rests, x.scales, x.norms, c.values, c.rests, c.scales, terms)
    shared = (*factors, exclude, tiles, *out, n_close, close, n, k, error, floor)
    width = x.values.shape[1]
    options = (split_layout if is_split else layout)(width, k)
    screen[(-(-n // TILE_ROWS),)](*shared, *pruning, TILE_ROWS, **options)
    # A later screen is reviewed at the next call, so that the GPU has work while the host waits.
    if note_screen(block, k, n_close) == 1 and tiles is None and review(block, centers):
        return False
    grid, exact = (min(-(-n // _SETTLE_ROWS), 2048),), (*frame(block), centers, offsets, block.n_features)
    settle[grid](*shared, *exact, _SETTLE_ROWS, min(width & -width, 128), **options)
    return True


def nearest(
    block: Block, centers: torch.Tensor, offsets: torch.Tensor | None, exclude: torch.Tensor | None
) -> Nearest | None:
    """None if the kernel does not suit these rows and centres."""
    n, k, width = len(block), centers.shape[0], block.n_features
    out = Nearest(centers.new_empty(n, dtype=torch.int64), centers.new_empty(n, dtype=block.dtype))
    offsets, exclude = (None if array is None else array.contiguous() for array in (offsets, exclude))
    tile = row_tile(width)
    if n * k * width <= _DIRECT and k * -(-width // tile["COLUMNS"]) <= 128:  # a program takes these steps in turn
        exact = (*frame(block), centers.contiguous(), offsets, width)
        try_all[(-(-n // tile["ROWS"]),)](*exact, exclude, *out, n, k, **tile)
        return out
    while suits(block, centers):
        if _assign(block, centers, out, offsets, exclude):
            return out
    return None


def nearest_among(
    block: Block,
    centers: torch.Tensor,
    tiles: torch.Tensor,
    candidates: torch.Tensor,
    reference: torch.Tensor,
    known: Nearest,
    minima: torch.Tensor,
) -> bool:
    """Update the last two arguments in place, and return True, if the kernel suits these rows and centres."""
    if not suits(block, centers):
        return False
    n_tiles, k = candidates.shape
    lists, counts = tiles.new_empty((n_tiles, k), dtype=torch.int32), tiles.new_empty(n_tiles, dtype=torch.int32)
    list_candidates[(n_tiles,)](candidates, lists, counts, k, 1024)
    return _assign(block, centers, known, tiles=tiles, pruning=(lists, counts, reference, minima))
