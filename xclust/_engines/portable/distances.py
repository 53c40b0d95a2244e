"""The table of distances from rows to centres."""

from typing import Any

from xclust._arrays.distances import expanded_squares, squared_distances
from xclust._arrays.libraries import Array, on_gpu
from xclust._arrays.ops import cast, nonzero, put_cells, squared_norms
from xclust._arrays.rounding import FLOAT32_UNDERFLOW
from xclust._arrays.tiles import few_values, map_rows
from xclust._engines.interface import Block, Centers
from xclust._engines.portable.screen import exact_squares

_CELL_BYTES = 32  # a float64 distance and its temporaries, which should stay in the cache together
_CLOSE = 1 / 8  # of |x|^2 + |centre|^2: a greater square loses at most three bits in a product
_MOST_REDONE = 1 / 16  # of a row's distances, beside its nearest: more cost as much as a product in float64


def distances(block: Block, centers: Centers, dtype: Any, squared: bool = False) -> Array:
    xp = block.xp
    norms = squared_norms(centers.values)
    is_large = len(block) * len(centers) * block.n_features > few_values(block.data)
    tries_float32 = is_large and block.itemsize == 4 and on_gpu(block.data)  # most cards are slow in float64

    def finish(squares: Array) -> Array:
        if not squared:
            squares **= 0.5
        return cast(squares, dtype)

    def measure(tile: slice) -> Array:
        if tries_float32:
            table, close = _in_float32(block, tile, centers.values, norms)
            if close.shape[0] <= table.shape[0] * (1 + _MOST_REDONE * len(centers)):
                return put_cells(finish(table), close, finish(exact_squares(block, tile, centers, None, close)))
        return finish(squared_distances(block.read(tile, xp.float64), centers.values, norms))

    return map_rows(measure, len(block), _CELL_BYTES * (len(centers) + block.n_features), norms, tracked=True)


def _in_float32(block: Block, tile: slice, centers: Array, center_norms: Array) -> tuple[Array, Array]:
    """Squares by a float32 product, and the cells that lost too many digits or lie beyond its range."""
    norms = cast(block.norms[tile], block.dtype)
    center_norms = cast(center_norms, block.dtype)
    table = expanded_squares(block.read(tile), cast(centers, block.dtype), norms, center_norms)
    least = _CLOSE * norms[:, None] + (_CLOSE * center_norms + FLOAT32_UNDERFLOW)
    return table, nonzero(~(table > least))
