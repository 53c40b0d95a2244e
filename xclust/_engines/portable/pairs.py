"""The pair primitives: for each (row, group) pair, one reduction over the distances to the group's members."""

import math
from collections.abc import Callable

import numpy as np

from xclust._arrays.distances import distances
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
from xclust._engines.groups import Groups, PairReduction, Pairs, cut_runs, most_pairs, padded_runs
from xclust._engines.interface import Block
from xclust._engines.portable.columns import sum_by_columns

# From stacked tiles of rows, of members, their norms and their weights, to a value for each row.
TileReduction = Callable[[Array, Array, Array, Array], Array]


def gather_offsets(block: Block, index: Array, centers: Array, owners: Array) -> tuple[Array, Array]:
    if block.is_sparse:  # whose representable centres are 0
        members = block.subset(index).compact()
        return members.data, members.norms

    def read(tile: slice) -> Array:
        return block.read(index[tile], center=take(centers, owners[tile]))

    offsets = map_rows(read, index.shape[0], 16 * block.n_features, index)
    return offsets, map_rows(lambda tile: squared_norms(offsets[tile, :]), index.shape[0], 8 * block.n_features, index)


def reduce_distances(block: Block, pairs: Pairs | None, groups: Groups, how: PairReduction, p: float = 2) -> Array:
    def reduce_tiles(rows: Array, members: Array, norms: Array, weights: Array) -> Array:
        table = distances(rows, members, p, norms)
        if how == "sum":
            return matmul(table, cast(weights, table.dtype)[..., None])[..., 0]
        return getattr(namespace(table), how)(table, axis=-1)  # padding repeats a member

    thresholds = block.engine.thresholds
    if pairs is None:
        if p == 1 and thresholds.sorts_columns(len(block), groups.sizes):
            return sum_by_columns(block, groups)
        if thresholds.prefers_table(len(block), groups.sizes, len(block)):
            return _tabulate(block, groups, "sum", p).mT
        return list_every_pair(block, groups, p)
    if not pairs.rows.shape[0]:
        return full(0, 0, groups.centers)
    if how == "squared gaps":
        return _by_group(block, pairs, groups, _sum_squared_gaps, "sum", tracked=False)
    if len(block) <= thresholds.across_groups_rows or thresholds.prefers_table(pairs.counts, groups.sizes, len(block)):
        return take(flat(_tabulate(block, groups, how, p)), pairs.rows * len(groups.sizes) + pairs.groups)
    return _by_group(block, pairs, groups, reduce_tiles, how)


def list_every_pair(block: Block, groups: Groups, p: float) -> Array:
    """The table of all sums, from the engine's own sums for lists of pairs."""
    n = len(block)
    k = len(groups.sizes)

    def measure(span: slice) -> Array:
        sums = block.engine.reduce_distances(block, Pairs.every(n, span, k, groups.centers), groups, "sum", p)
        return block.xp.reshape(sums, (span.stop - span.start, n))

    return join(map_tiles(measure, slices(k, most_pairs(n, groups.centers) // max(n, 1)), groups.centers, tracked=True))


def _sum_squared_gaps(rows: Array, members: Array, norms: Array, weights: Array) -> Array:
    halves = matmul(rows, members.mT)
    halves -= norms[:, None, :] / 2
    return 4 * squared_norms(halves)  # such groups are all of one size, so there is no padding


def _tabulate(block: Block, groups: Groups, how: Reduction, p: float) -> Array:
    """Of shape (rows, groups). One table spans the groups, so it cannot be centred on them, and needs float64."""
    members = groups.from_zero
    sizes = from_host(groups.sizes, groups.centers)

    def reduce_tile(tile: slice) -> Array:
        table = distances(block.read(tile, block.xp.float64), members.offsets, p, members.norms)
        if how == "sum" and groups.weights is not None:
            table *= groups.weights
        return reduce_runs(table.mT, sizes, how).mT

    return map_rows(reduce_tile, len(block), 4 * (groups.norms.shape[0] + block.n_features), sizes, tracked=True)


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
    first = groups.starts[group]
    size = groups.sizes[group]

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
