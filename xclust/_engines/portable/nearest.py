"""The nearest centre of every row, exactly: among all centres, or among the candidates of its tile."""

import math

import numpy as np

from xclust._arrays.libraries import Array, from_host, to_host
from xclust._arrays.ops import arange, cast, flat, nonzero, ordered_squared_norms, put, put_cells, take
from xclust._arrays.rounding import MARGIN
from xclust._arrays.tiles import join, map_tiles, row_tiles, similar_batches, tile_bytes
from xclust._engines.interface import TILE_ROWS, Block, Centers, Nearest
from xclust._engines.portable.screen import first_least, screen_for, settle_exactly


def nearest(block: Block, centers: Centers, offsets: Array | None = None, exclude: Array | None = None) -> Nearest:
    k = len(centers)
    few_values = min(block.engine.thresholds.direct_values, tile_bytes(block.data) // 8)
    if len(block) * k * (block.n_features + 4) <= few_values:
        return _try_all(block, centers, offsets, exclude)
    screen = screen_for(centers, offsets, block.dtype)

    def assign(tile: slice) -> Nearest:
        scores = screen.scores(block.read(tile), None if exclude is None else exclude[tile])
        return screen.choose(scores, cast(block.norms[tile], block.dtype))

    row_bytes = min(block.itemsize * (2 * k + block.n_features // 2), tile_bytes(block.data) // 64)
    parts = map_tiles(assign, row_tiles(len(block), row_bytes, block.data), block.data, tracked=True)
    labels, upper = (join(column) for column in zip(*parts, strict=True))
    close = nonzero(labels < 0)
    return Nearest(put(labels, close, settle_exactly(block, close, centers, offsets, exclude)), upper)


def _try_all(block: Block, centers: Centers, offsets: Array | None, exclude: Array | None) -> Nearest:
    """By differences to every centre, for so few that a screen would take more steps."""
    xp = block.xp
    rows, points = centers.for_differences(block)
    table = ordered_squared_norms(rows.read_all() - points[:, None, :])
    if offsets is not None:
        table += offsets[:, None]
    if exclude is not None:
        table = xp.where(arange(len(centers), table)[:, None] == exclude, math.inf, table)
    labels, least = first_least(table, 0, block.tie_gap)
    return Nearest(labels, cast(MARGIN * least, block.dtype))


def nearest_among(
    block: Block, centers: Centers, tiles: Array, candidates: Array, known: Nearest, reference: Array, minima: Array
) -> tuple[Nearest, Array]:
    xp = block.xp
    k = len(centers)
    labels, upper = known
    screen = screen_for(centers, None, block.dtype)
    counts = to_host(xp.count_nonzero(candidates, axis=1))
    active = np.flatnonzero(counts > 1)
    counts = counts[active]

    def assign(batch: np.ndarray) -> tuple[Array, ...]:
        which = from_host(active[batch], tiles)
        count = int(counts[batch].max())
        lists = arange(k, tiles)[None, :]
        if count < k:  # the lists are padded with centres that cannot win; their minima come free
            lists = xp.argsort(cast(~take(candidates, which), xp.int8), axis=1, stable=True)[:, :count]
        index = take(tiles, which)
        norms = cast(take(block.norms, index), block.dtype)
        listed = screen.among(lists) if count < k else screen
        scores = listed.scores(block.read(index))
        found, bound = listed.choose(scores, norms)
        scores += screen.own_terms(norms)[:, None, :]
        scores **= 0.5  # NaN where a row sits on a centre
        scores -= take(reference, which)[:, None, :]
        least = xp.min(scores, axis=-1)
        return which, found, bound, flat(which[:, None] * k + lists), flat(xp.where(xp.isnan(least), -math.inf, least))

    job_bytes = block.itemsize * ((TILE_ROWS + (counts < k) * counts) * block.n_features + 2 * TILE_ROWS * (counts + 4))
    parts = map_tiles(assign, similar_batches([counts], job_bytes, block.data), block.data)
    for which, found, bound, cells, least in parts:
        labels = put(labels, which, found)
        upper = put(upper, which, bound)
        minima = put_cells(minima, cells, least)
    close = nonzero(labels < 0)
    labels = put_cells(labels, close, settle_exactly(block, take(flat(tiles), close), centers))
    return Nearest(labels, upper), minima
