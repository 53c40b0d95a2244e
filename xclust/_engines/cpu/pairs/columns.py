"""Sums of Manhattan distances by one walk along each sorted column. The portable `columns` has the formula."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from xclust._arrays.tiles import slices
from xclust._engines.cpu.base.compiler import kernel, operand
from xclust._engines.cpu.base.tasks import threads_for
from xclust._engines.cpu.operands.rows import StoredRows, prefetch
from xclust._engines.cpu.pairs.members import total_weights
from xclust._engines.groups import Groups
from xclust._engines.interface import Block
from xclust._engines.portable.columns import column_slabs
from xclust._runtime.progress import steps
from xclust._runtime.threads import share_out

_SORTING_TIME = 15  # nanoseconds for each value


class _Column(NamedTuple):
    values: np.ndarray  # of the members, ascending
    owners: np.ndarray  # in that order, like the next
    weights: np.ndarray  # empty if there are none
    centers: np.ndarray  # of each group
    moments: np.ndarray  # each group's weighted sum of values less its centre


@dataclass
class _SortedMembers:
    orders: dict[int, np.ndarray] = field(default_factory=dict)  # by column, for all blocks of a stream


def sum_by_columns(block: Block, groups: Groups) -> np.ndarray:
    """Each thread has a stretch of the rows, and passes all members with it."""
    owners = operand(groups.owners, np.int32)
    weights = operand(groups.weights, np.float64)
    totals = operand(total_weights(groups), np.float64)
    orders = groups.copies[_SortedMembers].orders
    sums = np.zeros((len(block), len(totals)))
    n_threads = threads_for(_SORTING_TIME * len(block) * block.n_features)
    stretches = slices(len(block), -(-len(block) // n_threads))

    def sort_members(column: int) -> _Column:
        centers = operand(groups.centers[:, column], np.float64)
        own_centers = np.repeat(centers, groups.sizes)
        members = groups.offsets[:, column] + own_centers
        offsets = members - own_centers  # as the kernel will round them
        moments = np.add.reduceat(offsets * weights if weights.size else offsets, groups.starts)
        if column not in orders:
            orders[column] = np.argsort(members).astype(np.int32)
        order = orders[column]
        return _Column(
            members.take(order), owners.take(order), weights.take(order) if weights.size else weights, centers, moments
        )

    def walk(slab: np.ndarray, columns: list[_Column], rows: slice) -> None:
        reader = StoredRows.of_matrix(sums[rows])
        for place, column in enumerate(columns):
            values = operand(slab[rows, place], np.float64)
            order = np.argsort(values)
            _walk(values.take(order), order, column, -totals, -column.moments, sums[rows], reader)

    begin = steps(block.n_features)
    for columns, slab in column_slabs(block, groups):
        begin(columns.start)
        share_out(partial(walk, slab, share_out(sort_members, range(columns.start, columns.stop))), stretches)
    return np.abs(sums, out=sums).T


@kernel
def _walk(
    values: np.ndarray,
    rows: np.ndarray,
    column: _Column,
    balances: np.ndarray,
    moments: np.ndarray,
    sums: np.ndarray,
    reader: StoredRows,
) -> None:
    """Pass the rows' ascending values. `balances` and `moments` are each group's two brackets, with all members above.

    The rows of `sums` are met out of order, so their `reader` fetches them ahead.
    """
    n_below = 0
    for place, value in enumerate(values):
        prefetch(reader, rows[min(place + reader.ahead, len(rows) - 1)])
        while n_below < len(column.values) and column.values[n_below] < value:
            group = column.owners[n_below]
            twice = 2 * column.weights[n_below] if column.weights.size else 2.0
            balances[group] += twice
            moments[group] += twice * (column.values[n_below] - column.centers[group])
            n_below += 1
        row = sums[rows[place]]
        for group in range(len(row)):
            row[group] += (value - column.centers[group]) * balances[group] - moments[group]
