"""A vector from `pdist`, read as the rows of the square matrix whose upper triangle it lists."""

import math
from collections.abc import Iterator

from xclust._arrays.libraries import Array, Place, is_low_precision, namespace
from xclust._arrays.ops import arange, take
from xclust._arrays.tiles import map_rows, slices
from xclust._data.layout import Layout
from xclust._data.shards import Local
from xclust._data.sources.source import Source, fits_whole, rows_in_a_block


def square_rows(distances: Array, n: int, block: slice) -> Array:
    """For i < j, the distance between rows i and j is at position n i - i (i + 1) / 2 + j - i - 1."""
    xp = namespace(distances)
    j = arange(n, distances)
    starts = n * j - j * (j + 1) // 2 - j - 1

    def gather(tile: slice) -> Array:
        rows = slice(block.start + tile.start, block.start + tile.stop)
        i = j[rows][:, None]
        positions = xp.where(j > i, starts[rows][:, None] + j, starts + i)
        positions[:, 0] = xp.maximum(positions[:, 0], xp.zeros_like(j[rows]))  # the first diagonal cell has none
        return xp.where(j == i, xp.zeros_like(distances[:1]), take(distances, positions))

    return map_rows(gather, block.stop - block.start, 8 * n, distances)


def open_condensed(distances: Array, home: Place) -> Source:
    n_pairs = distances.shape[0]
    n = (1 + math.isqrt(1 + 8 * n_pairs)) // 2
    if n_pairs == 0 or n * (n - 1) // 2 != n_pairs:
        raise ValueError(
            "With metric='precomputed', X must be a square matrix of distances, or the n (n - 1) / 2 values that "
            f"pdist gives for n rows. It is a vector of {n_pairs} values, which suits no n."
        )
    in_float32 = is_low_precision(distances)
    row_bytes = n * (4 if in_float32 else 8)
    if fits_whole(n * row_bytes, distances):
        with Place.of(distances).active():
            return Source.of_array(square_rows(distances, n, slice(0, n)), in_float32, home)

    def load(blocks: list[slice]) -> Iterator[Array]:
        return (square_rows(distances, n, block) for block in blocks)

    blocks = slices(n, rows_in_a_block(row_bytes, distances))
    layout = Layout(tuple(block.stop - block.start for block in blocks), distances, home)
    return Source(Local(blocks, load), layout, n, in_float32)
