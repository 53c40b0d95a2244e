"""The nearest-centre primitive on a GPU: a screen on the tensor cores, and a float64 recheck of its close calls."""

from dataclasses import dataclass, field
from typing import Any

import torch

from xclust._engines.cuda.operands import can_round, operands
from xclust._engines.cuda.precision import Precision
from xclust._engines.cuda.product import layout, split_layout
from xclust._engines.cuda.recheck import settle, try_all
from xclust._engines.cuda.rows import Rounded, frame, round_rows, row_tile, squared_residuals
from xclust._engines.cuda.screen import list_candidates, screen
from xclust._engines.interface import TILE_ROWS, Block, Centers, Nearest
from xclust._engines.thresholds import CudaThresholds

_SETTLE_ROWS = 32


def prepare(block: Block, thresholds: CudaThresholds) -> torch.Tensor:
    """The rows' squared lengths, from the pass that rounds them unless they may need no screen."""
    if 4 * len(block) * block.n_features <= thresholds.unscreened_work or not can_round(block):
        return squared_residuals(block, None, None)
    norms = block.data.new_empty(len(block), dtype=torch.float64)
    operands(block, Precision.of(block, thresholds).is_split, norms)
    return norms


@dataclass
class _RoundedCenters:
    by_split: dict[bool, Rounded] = field(default_factory=dict)


def _rounded_centers(block: Block, centers: Centers, is_split: bool) -> Rounded:
    """Made once for all the blocks that meet these centres."""
    known = centers.copies[_RoundedCenters].by_split
    if is_split not in known:
        known[is_split] = round_rows(Block(block.engine, centers.values.contiguous(), torch.float64), is_split)
    return known[is_split]


def _exact_operands(block: Block, centers: Centers, offsets: torch.Tensor | None) -> tuple[Any, ...]:
    """What the kernels need to take float64 differences."""
    rows, points = centers.for_differences(block)
    return *frame(rows), points.contiguous(), offsets, block.n_features


def _assign(
    block: Block,
    centers: Centers,
    out: Nearest,
    thresholds: CudaThresholds,
    offsets: torch.Tensor | None = None,
    exclude: torch.Tensor | None = None,
    tiles: torch.Tensor | None = None,
    pruning: tuple[torch.Tensor | None, ...] = (None, None, None, None),
) -> bool:
    """Screen and recheck into `out`, and return True, if the kernel suits these rows and centres."""
    precision = Precision.of(block, thresholds)
    n = out.labels.numel()
    k = len(centers)
    points = centers.values
    precision.judge(block, k, precision.due.pop(k, None))
    while precision.suits(block, k):  # again after a failed trial, at a step up
        x, is_split, error, floor = operands(block, precision.is_split)
        c = _rounded_centers(block, centers, is_split)
        width = x.values.shape[1]
        counts = points.new_zeros(3, dtype=torch.int64)
        close = points.new_empty((2, n), dtype=torch.int32)
        terms = c.norms if offsets is None else c.norms + offsets.float()
        factors = (x.values, x.lows, x.scales, x.norms, c.values, c.lows, c.scales, terms)
        shared = (*factors, exclude, tiles, *out, counts, close, n, k, error, floor)
        options = (split_layout if is_split else layout)(width, k)
        screen[(-(-n // TILE_ROWS),)](*shared, *pruning, TILE_ROWS, **options)
        trial = precision.note(block, k, counts, thresholds)
        allowance = trial.allowance if trial else k + 3  # which no row can use up
        grid = (min(-(-n // _SETTLE_ROWS), 2048),)
        exact = _exact_operands(block, centers, offsets)
        settle[grid](*shared, allowance, *exact, _SETTLE_ROWS, min(width & -width, 128), **options)
        if precision.judge(block, k, trial):
            return True
    return False


def nearest(
    block: Block,
    centers: Centers,
    offsets: torch.Tensor | None,
    exclude: torch.Tensor | None,
    thresholds: CudaThresholds,
) -> Nearest | None:
    """None if the kernel does not suit these rows and centres."""
    n = len(block)
    k = len(centers)
    width = block.n_features
    out = Nearest(block.data.new_empty(n, dtype=torch.int64), block.data.new_empty(n, dtype=block.dtype))
    offsets, exclude = (None if array is None else array.contiguous() for array in (offsets, exclude))
    tile = row_tile(width)
    n_steps = k * -(-width // tile["COLUMNS"])
    if n * k * width <= thresholds.unscreened_work and n_steps <= thresholds.unscreened_steps:
        try_all[(-(-n // tile["ROWS"]),)](*_exact_operands(block, centers, offsets), exclude, *out, n, k, **tile)
        return out
    return out if _assign(block, centers, out, thresholds, offsets, exclude) else None


def nearest_among(
    block: Block,
    centers: Centers,
    tiles: torch.Tensor,
    candidates: torch.Tensor,
    known: Nearest,
    reference: torch.Tensor,
    minima: torch.Tensor,
    thresholds: CudaThresholds,
) -> bool:
    """Update `known` and `minima` in place. On False, the tiles with several candidates need redoing."""
    n_tiles, k = candidates.shape
    lists = tiles.new_empty((n_tiles, k), dtype=torch.int32)
    lengths = tiles.new_empty(n_tiles, dtype=torch.int32)
    list_candidates[(n_tiles,)](candidates, lists, lengths, k, 1024)
    return _assign(block, centers, known, thresholds, tiles=tiles, pruning=(lists, lengths, reference, minima))
