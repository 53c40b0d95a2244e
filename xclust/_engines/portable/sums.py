"""Primitives that add up: the rows of each label, and squared distances."""

from itertools import pairwise

import numpy as np

from xclust._arrays.libraries import Array, namespace, to_host
from xclust._arrays.ops import arange, as_float64, cast, flat, full, nonzero, squared_norms, take
from xclust._arrays.tiles import each_tile, map_rows, tile_bytes
from xclust._engines.interface import AnyLabels, Block, Moves, Runs


def squared_residuals(block: Block, centers: Array | None = None, labels: Array | None = None) -> Array:
    is_as_stored = block.origin is None and block.scale is None and block.row_means is None
    exact_type = block.data.dtype if is_as_stored and block.data.dtype == block.xp.float32 else block.xp.float64

    def measure(tile: slice) -> Array:
        if centers is None:
            return squared_norms(block.read(tile, block.xp.float64))
        offsets = take(centers, take(labels, tile))
        offsets -= block.read(tile, exact_type)
        return squared_norms(offsets)

    return map_rows(measure, len(block), 16 * block.n_features, block.data, threaded=True)


def sum_by_label(
    block: Block, labels: AnyLabels, k: int, weights: Array | None = None, centers: Array | None = None
) -> Array:
    if isinstance(labels, Moves):
        return _sum_moves(block, labels, k, weights)
    if not isinstance(labels, Runs) and centers is None and _are_few(block, len(block), k):
        return _sum_members(block.read_all(), as_float64(arange(k, labels)[:, None] == labels), weights)
    return _sum_runs(block, *Runs.with_weights(labels, k, weights), centers)


def _sum_moves(block: Block, moves: Moves, k: int, weights: Array | None) -> Array:
    xp = block.xp
    sources = flat(moves.sources)
    targets = flat(moves.targets)
    moved = nonzero(sources[: len(block)] != targets[: len(block)])
    rows = moved if moves.order is None else take(flat(moves.order), moved)
    sources = take(sources, moved)
    targets = take(targets, moved)
    masses = None if weights is None else take(weights, rows)
    if _are_few(block, rows.shape[0], k):
        labels = arange(k, rows)[:, None]
        members = as_float64(labels == targets) - as_float64(labels == sources)
        return _sum_members(block.read(rows, xp.float64), members, masses)
    if masses is None:
        masses = full(rows.shape, 1, rows, xp.float64)
    order, bounds = Runs.of(xp.concat([targets, sources]), k)
    runs = Runs(take(xp.concat([rows, rows]), order), bounds)
    return block.engine.sum_by_label(block, runs, k, take(xp.concat([masses, -masses]), order))


def divide_sums(sums: Array, fallback: Array, least_weight: float) -> tuple[Array, Array]:
    xp = namespace(sums)
    weights = sums[:, -1:]
    quotients = sums[:, :-1] / weights
    quotients = xp.where((weights < least_weight) | xp.isnan(quotients), fallback, quotients)
    return quotients, xp.concat([squared_norms(quotients - fallback)[None, :], weights.mT])


def _are_few(block: Block, n_rows: int, k: int) -> bool:
    """Whether one product over all labels is quicker than sorting the rows."""
    most = min(8 * block.engine.thresholds.direct_values, tile_bytes(block.data) // 16)
    return not block.is_sparse and n_rows * max(k, block.n_features, k * block.n_features // 32) <= most


def _sum_members(rows: Array, members: Array, weights: Array | None) -> Array:
    """The sums for a table over (label, row) of how often the row counts."""
    xp = namespace(rows)
    members = members if weights is None else members * weights
    return xp.concat([members @ rows, xp.sum(members, axis=1, keepdims=True)], axis=1)


def _sum_runs(block: Block, runs: Runs, weights: Array | None, centers: Array | None) -> Array:
    xp = block.xp
    width = block.n_features
    index, bounds = runs

    # In sorted order a tile holds few labels, so its sums are one thin product.
    starts = to_host(bounds)
    most_labels = block.engine.thresholds.labels_per_tile
    step = max(1, tile_bytes(block.data) // (16 * (width + most_labels)))
    cuts = np.unique([*range(0, starts[-1], step), *starts[::most_labels], starts[-1]])
    firsts = np.searchsorted(starts, cuts[:-1], "right") - 1
    lasts = np.searchsorted(starts, cuts[1:])
    tiles = list(zip(pairwise(cuts.tolist()), firsts.tolist(), lasts.tolist(), strict=True))

    def sum_tile(tile: tuple[tuple[int, int], int, int]) -> Array:
        (start, stop), first, last = tile
        before = cast(start + arange(stop - start, index) < bounds[first : last + 1][:, None], xp.float64)
        members = before[1:, :] - before[:-1, :]
        rows = block.read(index[start:stop], xp.float64)
        if centers is not None:
            rows = rows - members.mT @ centers[first:last, :]
        return _sum_members(rows, members, None if weights is None else weights[start:stop])

    sums = full((len(starts) - 1, width + 1), 0, index, xp.float64)
    parts = each_tile(sum_tile, tiles, 8 * (width + 1), index)  # beyond one row each, they are no larger than `sums`
    for (_, first, last), part in zip(tiles, parts, strict=True):
        sums[first:last, :] += part
    return sums
