"""Sums of Manhattan distances without pairs of rows. They split by column, and a column can be sorted.

With the members y below a value v and the members above it, the sum of w |v - y| is

    v * (weight below - weight above) - (sum of w y below - sum of w y above)

Both brackets are running sums along the sorted column. Values are taken from their group's centre, so little cancels.
"""

from collections.abc import Iterator
from dataclasses import replace

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace
from xclust._arrays.ops import arange, as_float64, cast, full, take
from xclust._arrays.tiles import join, slices, tile_bytes
from xclust._engines.groups import Groups
from xclust._engines.interface import Block

_CELL_BYTES = 32  # of a tile, for a row or a member against a group
_VALUE_BYTES = 128  # of the budget, for a row's or a member's value in one column, with its copies and its order
_FIXED_POINT = 2.0**61  # units in the total of a running sum. Integers add up alike in any order, as a GPU needs.


def column_slabs(block: Block, groups: Groups) -> Iterator[tuple[slice, Array]]:
    """A few columns at a time, with the rows' float64 values in them."""
    n_values = len(block) + int(groups.sizes.sum())
    for columns in slices(block.n_features, memory_budget(block.data) // (_VALUE_BYTES * n_values)):
        origin = None if block.origin is None else block.origin[columns]
        yield columns, replace(block, data=block.data[:, columns], origin=origin).read_all()


def sum_by_columns(block: Block, groups: Groups) -> Array:
    """The sums for every group and row, of shape (groups, rows)."""
    xp = block.xp
    owners = from_host(groups.owners, groups.centers)
    weights = full(owners.shape[0], 1, groups.centers) if groups.weights is None else groups.weights
    numbers = arange(len(groups.sizes), owners)[:, None]
    spans = slices(len(groups.sizes), tile_bytes(owners) // (_CELL_BYTES * (len(block) + owners.shape[0])))
    totals = [full((span.stop - span.start, len(block)), 0, weights) for span in spans]
    for columns, slab in column_slabs(block, groups):
        for column in range(columns.start, columns.stop):
            values = slab[:, column - columns.start] + 0.0  # torch searches for contiguous values
            centers = groups.centers[:, column]
            offsets = as_float64(groups.offsets[:, column])
            members = offsets + take(centers, owners)
            order = xp.argsort(members, stable=False)
            n_below = xp.searchsorted(take(members, order), values)
            terms = xp.stack([take(weights, order), take(weights * offsets, order)])[:, None, :]
            sorted_owners = take(owners, order)
            for span, total in zip(spans, totals, strict=True):
                brackets = _below_less_above(xp.where(sorted_owners == numbers[span, :], terms, 0.0), n_below)
                total += (values - centers[span][:, None]) * brackets[0, ...] - brackets[1, ...]
    return xp.abs(join(totals))


def _below_less_above(terms: Array, places: Array) -> Array:
    """Along the last axis, the sum of the terms before each place less the sum of the others."""
    xp = namespace(terms)
    scale = xp.sum(xp.abs(terms), axis=-1, keepdims=True)
    scale = xp.where(scale > 0, scale, 1.0)
    below = xp.cumulative_sum(cast(terms / scale * _FIXED_POINT, xp.int64), axis=-1, include_initial=True)
    return as_float64(2 * xp.take(below, places, axis=-1) - below[..., -1:]) * (scale / _FIXED_POINT)
