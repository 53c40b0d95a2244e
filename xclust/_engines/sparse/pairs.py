"""Sums of distances between sparse rows, by an inverted index of the members.

Two rows that share no column are as far apart as their own lengths say. The index lists the members with an entry in
each column, so only the entries that two rows share are ever multiplied.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._arrays.rounding import FLOAT64_CANCELLED
from xclust._engines.cpu.base.compiler import inline, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel
from xclust._engines.groups import Groups
from xclust._engines.interface import Block
from xclust._engines.sparse.rows import Entries, locate


class _InvertedIndex(NamedTuple):
    by_row: Entries
    by_column: Entries  # the inverted index: a "row" for each column, whose "columns" are members
    sizes: np.ndarray  # the sum of |value|^p of each member
    weights: np.ndarray
    bounds: np.ndarray  # of each group


def sum_distances(block: Block, groups: Groups, p: int) -> np.ndarray:
    """The weighted sums of p-norm distances, of shape (groups, rows)."""
    csr = groups.offsets.csr
    members = _InvertedIndex(
        by_row=Entries.of_matrix(csr),
        by_column=Entries.of_matrix(csr.tocsc()),
        sizes=abs(csr).power(p).sum(axis=1),
        weights=np.ones(csr.shape[0]) if groups.weights is None else operand(groups.weights, np.float64),
        bounds=np.append(0, np.cumsum(groups.sizes)),
    )
    rows = Entries.of(block)
    sums = np.empty((len(groups.sizes), len(block)))

    def add_up(start: int, stop: int) -> None:
        _sum_groups(rows, members, p == 2, np.empty(csr.shape[0]), sums, start, stop)

    in_parallel(add_up, len(block), 2 * csr.shape[0], tracked=True)
    return sums


@inline
def _size(value: float, is_euclidean: bool) -> float:
    return value * value if is_euclidean else abs(value)


@kernel
def _sum_groups(
    rows: Entries,
    members: _InvertedIndex,
    is_euclidean: bool,
    found: np.ndarray,
    sums: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        _measure(rows, row, members, is_euclidean, found)
        for group in range(len(sums)):
            total = 0.0
            for member in range(np.uint64(members.bounds[group]), np.uint64(members.bounds[group + 1])):
                total += members.weights[member] * found[member]
            sums[group, row] = total


@inline
def _measure(rows: Entries, row: int, members: _InvertedIndex, is_euclidean: bool, found: np.ndarray) -> None:
    """Fill in the distances from a row to all members."""
    start, stop, _ = locate(rows, row)
    own = 0.0
    for entry in range(start, stop):
        own += _size(rows.values[entry], is_euclidean)
    for member in range(len(found)):
        found[member] = own + members.sizes[member]
    index = members.by_column
    for entry in range(start, stop):
        x = rows.values[entry]
        begin, end, _ = locate(index, rows.columns[entry])
        for other in range(begin, end):
            y = index.values[other]
            found[np.uint64(index.columns[other])] -= 2 * x * y if is_euclidean else abs(x) + abs(y) - abs(x - y)
    bar = FLOAT64_CANCELLED * own
    for member in range(len(found)):
        if found[member] < bar:
            found[member] = _by_differences(rows, row, members.by_row, member, is_euclidean)
    if is_euclidean:
        for member in range(len(found)):
            found[member] = math.sqrt(found[member])


@inline
def _by_differences(rows: Entries, row: int, others: Entries, other: int, is_euclidean: bool) -> float:
    """The sum of |x - y|^p, by a merge of the two rows' columns."""
    start, stop, _ = locate(rows, row)
    begin, end, _ = locate(others, other)
    columns, values = rows.columns[start:stop], rows.values[start:stop]
    their_columns, their_values = others.columns[begin:end], others.values[begin:end]
    total = 0.0
    i = j = 0
    while i < len(columns) or j < len(their_columns):
        is_ours = j == len(their_columns) or (i < len(columns) and columns[i] <= their_columns[j])
        is_theirs = i == len(columns) or (j < len(their_columns) and their_columns[j] <= columns[i])
        total += _size((values[i] if is_ours else 0.0) - (their_values[j] if is_theirs else 0.0), is_euclidean)
        i += is_ours
        j += is_theirs
    return total
