"""The nearest centres in a batch of problems, each row among those of its own problem, by one batched product."""

from itertools import product

import numpy as np

from xclust._arrays.libraries import Array, from_host
from xclust._arrays.ops import arange, cast, flat, kth_smallest, nonzero, take
from xclust._arrays.tiles import join, map_tiles, row_tiles
from xclust._engines.interface import Block, Centers
from xclust._engines.portable.screen import paired_residuals, rank_cells, screen_for


def nearest_in_batch(block: Block, centers: Centers, n_problems: int, problems: np.ndarray, count: int) -> Array:
    xp = block.xp
    n = len(block) // n_problems
    k = len(centers) // n_problems
    screen = screen_for(centers, None, block.dtype)
    chosen = from_host(problems, block.data)[:, None]
    stored, points = centers.for_differences(block)

    def rank(tile: tuple[slice, slice]) -> Array:
        some = chosen[tile[0], :]
        span = tile[1]
        index = some * n + span.start + arange(span.stop - span.start, some)
        scores = screen.among(some * k + arange(k, some)).scores(block.read(index))
        norms = cast(take(block.norms, index), block.dtype)
        bar = xp.min(scores, axis=-2) if count == 1 else kth_smallest(scores.mT, count)
        cells = nonzero(screen.contenders(scores, screen.upper_bounds(bar, norms), norms).mT)
        index = flat(index)
        places = cells // k
        labels = take(index, places) // n * k + cells % k
        squares = paired_residuals(stored, index, places, points, labels)
        return take(labels, rank_cells(cells, squares, index.shape[0], k, count, block.tie_gap))

    # A tile holds several whole problems, or a span of one.
    row_bytes = 2 * block.itemsize * k + 12 * block.n_features + 32 * count
    tiles = list(product(row_tiles(len(problems), n * row_bytes, chosen), row_tiles(n, row_bytes, chosen)))
    return xp.reshape(join(map_tiles(rank, tiles, chosen)), (len(problems), n, count))
