"""Sums of Manhattan distances by one walk along each sorted column. The portable `columns` has the formula."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from xclust._arrays.tiles import slices
from xclust._engines.cpu.base.compiler import kernel, operand
from xclust._engines.cpu.base.tasks import threads_for
from xclust._engines.cpu.pairs.members import total_weights
from xclust._engines.groups import Groups
from xclust._engines.interface import Block
from xclust._engines.portable.columns import column_slabs
from xclust._runtime.progress import steps
from xclust._runtime.threads import share_out

_SORTING_TIME = 15  # nanoseconds for each value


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

    def sort_members(column: int) -> tuple[np.ndarray, ...]:
        centers = operand(groups.centers[:, column], np.float64)
        own_centers = np.repeat(centers, groups.sizes)
        members = groups.offsets[:, column] + own_centers
        offsets = members - own_centers  # as the kernel will round them
        if column not in orders:
            orders[column] = np.argsort(members).astype(np.int32)
        moments = np.bincount(owners, offsets * weights if weights.size else offsets, len(totals))
        return members, orders[column], centers, moments

    def walk(slab: np.ndarray, columns: list[tuple[np.ndarray, ...]], rows: slice) -> None:
        for place, (members, order, centers, moments) in enumerate(columns):
            values = operand(slab[rows, place], np.float64)
            _walk(values, np.argsort(values), members, order, owners, weights, centers, -totals, -moments, sums[rows])

    begin = steps(block.n_features)
    for columns, slab in column_slabs(block, groups):
        begin(columns.start)
        share_out(partial(walk, slab, share_out(sort_members, range(columns.start, columns.stop))), stretches)
    return np.abs(sums, out=sums).T


@kernel
def _walk(
    values: np.ndarray,
    row_order: np.ndarray,
    members: np.ndarray,
    order: np.ndarray,
    owners: np.ndarray,
    weights: np.ndarray,
    centers: np.ndarray,
    balances: np.ndarray,
    moments: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`balances` and `moments` are each group's two brackets, which start with all members above."""
    n_below = 0
    for row in row_order:
        value = values[row]
        while n_below < len(order) and members[order[n_below]] < value:
            member = order[n_below]
            group = owners[member]
            twice = 2 * weights[member] if weights.size else 2.0
            balances[group] += twice
            moments[group] += twice * (members[member] - centers[group])
            n_below += 1
        for group in range(len(centers)):
            sums[row, group] += (value - centers[group]) * balances[group] - moments[group]
