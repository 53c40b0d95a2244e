"""The pair primitives: for each (row, group) pair, one reduction over the distances to the group's members."""

import math
from collections.abc import Callable

import numpy as np

from xclust._arrays.distances import distances, product_error
from xclust._arrays.libraries import Array, from_host, namespace
from xclust._arrays.ops import (
    COMBINE,
    NEUTRAL,
    Reduction,
    as_float64,
    cast,
    flat,
    full,
    matmul,
    put,
    reduce_runs,
    squared_norms,
    take,
)
from xclust._arrays.tiles import join, map_rows, map_tiles, similar_batches, slices, tile_bytes
from xclust._engines.groups import Groups, Pairs, cut_runs, padded_runs
from xclust._engines.interface import Block

# From stacked tiles of rows, of members, their norms and their weights, to a value for each row.
TileReduction = Callable[[Array, Array, Array, Array], Array]


def gather_offsets(block: Block, index: Array, centers: Array, owners: Array) -> tuple[Array, Array]:
    def read(tile: slice) -> Array:
        return block.read(index[tile], center=take(centers, owners[tile]))

    offsets = map_rows(read, index.shape[0], 16 * block.n_features, index)
    return offsets, map_rows(lambda tile: squared_norms(offsets[tile, :]), index.shape[0], 8 * block.n_features, index)


def reduce_distances(block: Block, pairs: Pairs, groups: Groups, how: Reduction, p: float = 2) -> Array:
    def reduce_tiles(rows: Array, members: Array, norms: Array, weights: Array) -> Array:
        table = distances(rows, members, p, norms)
        if how == "sum":
            return matmul(table, cast(weights, table.dtype)[..., None])[..., 0]
        return getattr(namespace(table), how)(table, axis=-1)  # padding repeats a member

    if not pairs.rows.shape[0]:
        return full(0, 0, groups.centers)
    if are_tiny(block, pairs, groups) or len(block) <= block.engine.thresholds.across_groups_rows:
        row_bytes = 4 * (groups.norms.shape[0] + block.n_features)
        table = map_rows(lambda tile: _tabulate(block, tile, groups, how, p).mT, len(block), row_bytes, groups.centers)
        return take(flat(table), pairs.rows * len(groups.sizes) + pairs.groups)
    return _by_group(block, pairs, groups, reduce_tiles, how)


def tabulate_sums(block: Block, tile: slice, groups: Groups, p: float = 2) -> Array:
    return _tabulate(block, tile, groups, "sum", p)


def sum_squared_forms(block: Block, pairs: Pairs, forms: Groups) -> Array:
    def reduce_tiles(rows: Array, members: Array, norms: Array, _: Array) -> Array:
        halves = matmul(rows, members.mT)
        halves -= norms[:, None, :] / 2
        return 4 * squared_norms(halves)  # forms are all of one size, so there is no padding

    return _by_group(block, pairs, forms, reduce_tiles, "sum", tracked=False)


def extreme_error(block: Block) -> float:
    return 3 * product_error(4 * block.n_features, block.dtype, block.xp)


def are_tiny(block: Block, pairs: Pairs, groups: Groups) -> bool:
    """Whether the listed pairs cost more than twice a table of every row by every member."""
    cost = pairs.counts @ (groups.sizes + block.engine.thresholds.pair_overhead)
    return bool(cost > 2 * len(block) * groups.sizes.sum())


def _tabulate(block: Block, tile: slice, groups: Groups, how: Reduction, p: float) -> Array:
    """Of shape (groups, rows). One table spans the groups, so it cannot be centred on them, and needs float64."""
    members = groups.from_zero
    table = distances(block.read(tile, block.xp.float64), members.offsets, p, members.norms)
    if how == "sum" and groups.weights is not None:
        table *= groups.weights
    return reduce_runs(table.mT, from_host(groups.sizes, table), how)


def _by_group(
    block: Block, pairs: Pairs, groups: Groups, reduce_tiles: TileReduction, how: Reduction, tracked: bool = True
) -> Array:
    """By tiles of one group's pairs against its members, centred on the group. Small tiles are stacked."""
    like = groups.centers
    width = block.n_features
    combine = getattr(block.xp, COMBINE[how])
    cells = tile_bytes(like) // block.itemsize
    edge = max(1, min(math.isqrt(cells // 2), cells // width))  # a tile has `edge` rows and twice the members
    group, start, count = cut_runs(pairs.counts, edge)
    group, start, count = (array[groups.sizes[group] > 0] for array in (group, start, count))
    first, size = groups.starts[group], groups.sizes[group]

    def reduce_stack(jobs: np.ndarray) -> tuple[Array, Array]:
        slots, is_pair = padded_runs(start[jobs], count[jobs], slice(0, int(count[jobs].max())), like)
        center = take(groups.centers, from_host(group[jobs], like))[:, None, :]
        rows = block.read(take(pairs.rows, slots), center=center)
        total = full(slots.shape, NEUTRAL[how], like)
        for span in slices(int(size[jobs].max()), 2 * edge):
            total = combine(
                total, as_float64(reduce_tiles(rows, *_stack_members(groups, first[jobs], size[jobs], span)))
            )
        return slots[is_pair], total[is_pair]

    n_members = np.minimum(size, 2 * edge)
    stacks = similar_batches([size, count], block.itemsize * (count * n_members + (count + n_members) * width), like)
    result = full(pairs.rows.shape[0], NEUTRAL[how], like)
    parts = map_tiles(reduce_stack, stacks, like, tracked=tracked)
    return put(result, *(join(column) for column in zip(*parts, strict=True))) if parts else result


def _stack_members(groups: Groups, firsts: np.ndarray, sizes: np.ndarray, span: slice) -> tuple[Array, Array, Array]:
    """The offsets, norms and weights of the members `span` of some groups. Padding has no weight."""
    if len(firsts) == 1:  # a view will do
        index = slice(int(firsts[0]) + span.start, int(firsts[0]) + span.stop)
        norms = groups.norms[index][None, :]
        weights = full(norms.shape, 1, norms) if groups.weights is None else groups.weights[index][None, :]
        return groups.offsets[index, :][None, ...], norms, weights
    positions, is_member = padded_runs(firsts, sizes, span, groups.centers)
    weights = is_member if groups.weights is None else as_float64(is_member) * take(groups.weights, positions)
    return take(groups.offsets, positions), take(groups.norms, positions), weights
