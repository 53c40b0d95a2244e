"""Primitives that read each row once, in float64: sums by label, and distances to one centre each."""

from itertools import pairwise

import numpy as np

from xclust._backend import fused
from xclust._backend.arrays import Array, to_host
from xclust._backend.block import Block
from xclust._backend.ops import arange, cast, full, sort_labels, squared_norms, take
from xclust._backend.tiles import map_rows, map_tiles, tile_bytes

_LABELS_PER_TILE = 32


def squared_residuals(block: Block, centers: Array | None = None, labels: Array | None = None) -> Array:
    """|x - centers[label]|^2 for every row, by differences; |x|^2 without centres."""
    if block.is_fused:
        return fused.load("rows").squared_residuals(block, centers, labels)

    def measure(tile: slice) -> Array:
        rows = block.read(tile, block.xp.float64)
        if centers is None:
            return squared_norms(rows)
        offsets = take(centers, take(labels, tile))
        offsets -= rows
        return squared_norms(offsets)

    return map_rows(measure, len(block), 16 * block.n_features, block.data)


def sum_by_label(
    block: Block, labels: Array, k: int, weights: Array | None = None, index: Array | None = None
) -> Array:
    """For each label the weighted sum of its rows, with the sum of the weights as a last column.

    With `index`, `labels[i]` and `weights[i]` belong to row `index[i]`, and rows may repeat. The order of the
    additions is fixed, so the same call gives the same bits.
    """
    xp, width = block.xp, block.n_features
    if not labels.shape[0]:
        return full((k, width + 1), 0, labels, xp.float64)
    order = sort_labels(labels, k)
    labels, index = take(labels, order), order if index is None else take(index, order)
    weights = None if weights is None else take(weights, order)
    bounds = xp.searchsorted(labels, arange(k + 1, labels))
    if block.is_fused:
        return fused.load("rows").sum_runs(block, index, weights, bounds)

    # In sorted order a tile holds few labels, so its sums are one thin product.
    starts = to_host(bounds)
    step = max(1, tile_bytes(block.data) // (8 * (width + _LABELS_PER_TILE)))
    cuts = np.unique([*range(0, starts[-1], step), *starts[::_LABELS_PER_TILE], starts[-1]])
    firsts, lasts = np.searchsorted(starts, cuts[:-1], "right") - 1, np.searchsorted(starts, cuts[1:])
    tiles = list(zip(pairwise(cuts.tolist()), firsts.tolist(), lasts.tolist(), strict=True))

    def sum_tile(tile: tuple[tuple[int, int], int, int]) -> Array:
        (start, stop), first, last = tile
        members = cast(labels[start:stop] == first + arange(last - first, labels)[:, None], xp.float64)
        if weights is not None:
            members *= weights[start:stop]
        rows = block.read(index[start:stop], xp.float64)
        return xp.concat([members @ rows, xp.sum(members, axis=1, keepdims=True)], axis=1)

    sums = full((k, width + 1), 0, labels, xp.float64)
    for (_, first, last), part in zip(tiles, map_tiles(sum_tile, tiles, block.data), strict=True):
        sums[first:last, :] += part
    return sums
