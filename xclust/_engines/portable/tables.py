"""Tables over rows and the centres of their problem: all distances, or each row's nearest few.

A tile of several problems is a stack of tables, from one batched product.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.distances import expanded_squares, squared_distances
from xclust._arrays.libraries import Array, from_host, on_gpu
from xclust._arrays.ops import arange, cast, flat, kth_smallest, nonzero, put_cells, squared_norms, take
from xclust._arrays.rounding import FLOAT32_UNDERFLOW
from xclust._arrays.tiles import few_values, join, map_tiles, row_tiles
from xclust._engines.interface import ONE_PROBLEM, Block, Centers, NearestFew, Subproblems
from xclust._engines.portable.screen import paired_residuals, rank_cells, screen_for

_CELL_BYTES = 32  # a float64 distance and its temporaries, which should stay in the cache together
_CLOSE = 1 / 8  # of |x|^2 + |centre|^2: a greater square loses at most three bits in a product


class _Tile(NamedTuple):
    """Several whole problems, or some rows of one."""

    rows: Array | slice  # (problems, rows each), or a slice if there is only one problem
    centers: Array | slice  # (problems, k), likewise
    span: slice  # of the result's rows


class _TableTiles:
    def __init__(self, block: Block, centers: Centers, problems: Subproblems, cell_bytes: int) -> None:
        self.block = block
        self.centers = centers
        self.n = len(block) // problems.number
        self.k = len(centers) // problems.number
        wanted = np.arange(problems.number) if problems.wanted is None else problems.wanted
        self.wanted = from_host(wanted, block.data) if problems.number > 1 else None
        row_bytes = cell_bytes * (self.k + block.n_features)
        by_problem = row_tiles(len(wanted), self.n * row_bytes, block.data)
        self.cuts = list(product(by_problem, row_tiles(self.n, row_bytes, block.data)))

    def tile(self, problems: slice, rows: slice) -> _Tile:
        span = slice(problems.start * self.n + rows.start, (problems.stop - 1) * self.n + rows.stop)
        if self.wanted is None:
            return _Tile(rows, slice(0, self.k), span)
        numbers = self.wanted[problems][:, None]
        index = numbers * self.n + rows.start + arange(rows.stop - rows.start, numbers)
        return _Tile(index, numbers * self.k + arange(self.k, numbers), span)

    def exact(self, tile: _Tile, cells: Array) -> tuple[Array, Array]:
        """The centres of some cells of a tile's table, and their squared distances by float64 differences."""
        places = cells // self.k
        labels = cells % self.k
        index = tile.rows
        if not isinstance(index, slice):
            index = flat(index)
            labels += take(index, places) // self.n * self.k
        stored, points = self.centers.for_differences(self.block)
        return labels, paired_residuals(stored, index, places, points, labels)


def nearest_few(
    block: Block, centers: Centers, count: int, offsets: Array | None = None, problems: Subproblems = ONE_PROBLEM
) -> NearestFew:
    """A centre contends if its lower bound does not exceed the `count`-th least upper bound."""
    xp = block.xp
    tiling = _TableTiles(block, centers, problems, 16)
    screen = screen_for(centers, offsets, block.dtype)

    def rank(cut: tuple[slice, slice]) -> NearestFew:
        tile = tiling.tile(*cut)
        scores = screen.among(tile.centers).scores(block.read(tile.rows))
        norms = cast(take(block.norms, tile.rows), block.dtype)
        last = xp.min(scores, axis=-2) if count == 1 else kth_smallest(scores.mT, count)
        cells = nonzero(screen.contenders(scores, screen.upper_bounds(last, norms), norms).mT)
        labels, squares = tiling.exact(tile, cells)
        if offsets is not None:
            squares = squares + take(offsets, labels)
        best = rank_cells(cells, squares, tile.span.stop - tile.span.start, tiling.k, count, block.tie_gap)
        squares = take(squares, best)
        return NearestFew(take(labels, best), xp.sort(squares, axis=1) if block.tie_gap else squares)

    parts = map_tiles(rank, tiling.cuts, block.data, tracked=problems.number == 1)
    return NearestFew(*(join(column) for column in zip(*parts, strict=True)))


def distances(block: Block, centers: Centers, dtype: Any, squared: bool = False, n_problems: int = 1) -> Array:
    xp = block.xp
    tiling = _TableTiles(block, centers, Subproblems(n_problems), _CELL_BYTES)
    norms = squared_norms(centers.values)
    is_large = len(block) * tiling.k * block.n_features > few_values(block.data)
    tries_float32 = is_large and block.itemsize == 4 and on_gpu(block.data)  # most cards are slow in float64
    affordable = 1 + tiling.k / block.engine.thresholds.recheck_cost  # of a row's distances, its nearest included

    def finish(squares: Array) -> Array:
        if not squared:
            squares **= 0.5
        return cast(squares, dtype)

    def measure(tile: _Tile) -> Array:
        points = take(centers.values, tile.centers)
        point_norms = take(norms, tile.centers)
        if tries_float32:
            table, close = _in_float32(block, tile.rows, points, point_norms)
            if close.shape[0] <= (tile.span.stop - tile.span.start) * affordable:
                return put_cells(finish(table), close, finish(tiling.exact(tile, close)[1]))
        return finish(squared_distances(block.read(tile.rows, xp.float64), points, point_norms))

    if len(tiling.cuts) == 1:
        return xp.reshape(measure(tiling.tile(*tiling.cuts[0])), (len(block), tiling.k))
    whole = xp.empty((len(block), tiling.k), dtype=dtype, device=norms.device)

    def fill(cut: tuple[slice, slice]) -> None:
        tile = tiling.tile(*cut)
        whole[tile.span, :] = xp.reshape(measure(tile), (-1, tiling.k))

    map_tiles(fill, tiling.cuts, norms, tracked=True)
    return whole


def _in_float32(block: Block, rows: Array | slice, points: Array, point_norms: Array) -> tuple[Array, Array]:
    """Squares by a float32 product, and the cells that lost too many digits or lie beyond its range."""
    norms = cast(take(block.norms, rows), block.dtype)
    point_norms = cast(point_norms, block.dtype)
    table = expanded_squares(block.read(rows), cast(points, block.dtype), norms, point_norms)
    least = _CLOSE * norms[..., :, None] + (_CLOSE * point_norms[..., None, :] + FLOAT32_UNDERFLOW)
    return table, nonzero(~(table > least))
