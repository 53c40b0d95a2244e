"""Cutting work into tiles that fit the cache on the host and the memory budget on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from xclust._arrays.libraries import Array, memory_budget, namespace, on_gpu
from xclust._runtime.progress import steps
from xclust._runtime.threads import share_out, team_size

T = TypeVar("T")
R = TypeVar("R")

_HOST_TILE = 2**22  # bytes
_GPU_TILE = 2**29
_FEW_VALUES = 2**13


def tile_bytes(like: Array) -> int:
    """The size to aim for in a tile's main arrays. Its temporaries may take three times as much again."""
    return min(_GPU_TILE if on_gpu(like) else _HOST_TILE, memory_budget(like) // 16)


def few_values(like: Array) -> int:
    """The size of a temporary array that takes less time to fill than a few calls do."""
    return min(_FEW_VALUES * (512 if on_gpu(like) else 1), tile_bytes(like) // 8)


def slices(total: int, step: int) -> list[slice]:
    """Consecutive slices that cover `total` items; one empty slice if there are none."""
    step = max(step, 1)
    return [slice(start, min(start + step, total)) for start in range(0, max(total, 1), step)]


def pack(sizes: np.ndarray, capacity: int, most: int | None = None) -> list[slice]:
    """Consecutive items in as few bins as hold them. An item over the capacity gets a bin to itself."""
    ends = np.cumsum(sizes)
    bins = []
    start = 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + capacity, "right"))
        bins.append(slice(start, min(max(stop, start + 1), start + (most or len(sizes)))))
        start = bins[-1].stop
    return bins


def row_tiles(n_rows: int, row_bytes: int, like: Array, *, threaded: bool = False) -> list[slice]:
    """`threaded` tiles shrink until all threads fit the budget, so no result may depend on where they are cut."""
    size = tile_bytes(like)
    if threaded and n_rows * row_bytes > size:
        size = min(size, memory_budget(like) // (8 * team_size()))
    return slices(n_rows, size // max(row_bytes, 1))


def map_tiles(
    function: Callable[[T], R], tiles: Sequence[T], like: Array, *, tracked: bool = False, threaded: bool = False
) -> list[R]:
    """Apply a function to every tile. `tracked` tiles move the progress bar.

    `threaded` tiles of NumPy arrays run on our threads. That suits all work but matrix products, for which BLAS has
    threads of its own.
    """
    if len(tiles) == 1:
        return [function(tiles[0])]
    begin = steps(len(tiles)) if tracked else lambda _: None
    if threaded and isinstance(like, np.ndarray):
        return share_out(function, tiles, begin)
    results = []
    for number, tile in enumerate(tiles):
        begin(number)
        results.append(function(tile))
    return results


def each_tile(
    function: Callable[[T], R],
    tiles: Sequence[T],
    result_bytes: int,
    like: Array,
    *,
    tracked: bool = False,
    threaded: bool = False,
) -> Iterator[R]:
    """`map_tiles` for results that the caller adds up, and that together could outgrow the memory budget."""
    waves = slices(len(tiles), memory_budget(like) // (8 * result_bytes))
    begin = steps(len(waves)) if tracked else lambda _: None
    for number, wave in enumerate(waves):
        begin(number)
        yield from map_tiles(function, tiles[wave], like, tracked=tracked, threaded=threaded)


def join(parts: Sequence[Array]) -> Array:
    """Concatenate along the first axis, without copying a lone part."""
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts)


def map_rows(
    function: Callable[[slice], Array],
    n_rows: int,
    row_bytes: int,
    like: Array,
    axis: int = 0,
    *,
    tracked: bool = False,
    threaded: bool = False,
) -> Array:
    """Build an array from the results for tiles of rows, which run along its `axis`."""
    tiles = row_tiles(n_rows, row_bytes, like, threaded=threaded)
    if len(tiles) == 1:
        return function(tiles[0])
    model = function(slice(0, 1))
    shape = (*model.shape[:axis], n_rows, *model.shape[axis + 1 :])
    whole = namespace(model).empty(shape, dtype=model.dtype, device=model.device)

    def fill(tile: slice) -> None:
        whole[(*[slice(None)] * axis, tile, ...)] = function(tile)

    map_tiles(fill, tiles, like, tracked=tracked, threaded=threaded)
    return whole


def similar_batches(sizes: Sequence[np.ndarray], job_bytes: np.ndarray, like: Array) -> list[np.ndarray]:
    """Group small jobs into tiles, so that padding each to the largest of its tile wastes little.

    `sizes` holds one array for each dimension that will be padded. Returns the jobs' positions, largest jobs first.
    """
    if not job_bytes.size:
        return []
    # Within a fifth of one another; on a GPU, where launches cost more than padding, within a factor of two.
    classes = np.ceil((1 if on_gpu(like) else 4) * np.log2(np.maximum(sizes, 8)))
    order = np.lexsort((-job_bytes, *-classes))
    changes = np.flatnonzero(np.diff(classes[:, order]).any(axis=0)) + 1
    batches = []
    for start, stop in pairwise([0, *changes.tolist(), len(order)]):
        jobs = order[start:stop]
        batches += [jobs[tile] for tile in row_tiles(len(jobs), int(job_bytes[jobs[0]]), like)]
    return batches
