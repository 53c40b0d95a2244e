"""The heaviest one-to-one matching of the rows and columns of a sparse table, whose cells are all positive.

The table falls apart into connected components. SciPy solves those that are nearly full. Its time for sparse ones grows
with the square of their labels, in a call that ignores Ctrl-C, so those take searches that stay near where they start.
"""

import heapq
import math
from itertools import count
from typing import Any

import numpy as np

from xclust._arrays.libraries import memory_budget

_SMALL_AREA = 2**12  # such a table is solved whole sooner than it is taken apart
_LEAST_DENSE_CELLS = 256  # a component with fewer is not worth a call of its own
_LEAST_DENSE_SHARE = 1 / 32  # of its cells that are filled
_MOST_DENSE_AREA = 2**24  # keeps a call to about a second

_NOBODY = -1


def heaviest_matching(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A mask of the heaviest set of cells of which no two share a row or a column. Every row and column has a cell."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n_rows = rows.max() + 1
    n_columns = columns.max() + 1
    if n_rows * n_columns <= _SMALL_AREA:
        return _match_dense(rows, columns, weights)
    graph = coo_array((np.ones(len(rows), bool), (rows, n_rows + columns)), (n_rows + n_columns,) * 2)
    n_components, components = connected_components(graph, directed=False)
    of_cell = components[rows]
    heights, widths, n_cells = (
        np.bincount(part, minlength=n_components) for part in (components[:n_rows], components[n_rows:], of_cell)
    )
    most_area = np.minimum(n_cells / _LEAST_DENSE_SHARE, min(_MOST_DENSE_AREA, memory_budget(weights) // 32))
    is_dense = (n_cells >= _LEAST_DENSE_CELLS) & (heights * widths <= most_area)

    dense = np.flatnonzero(is_dense[of_cell])
    sparse = np.flatnonzero(~is_dense[of_cell])
    dense = dense[np.argsort(of_cell[dense], kind="stable")]
    parts = [(_match_dense, cells) for cells in np.split(dense, np.cumsum(n_cells[is_dense]))]
    parts.append((_match_sparse, sparse))
    is_matched = np.zeros(len(rows), bool)
    for match, cells in parts:
        if len(cells):
            is_matched[cells] = match(_renumbered(rows[cells]), _renumbered(columns[cells]), weights[cells])
    return is_matched


def _renumbered(positions: np.ndarray) -> np.ndarray:
    return np.unique(positions, return_inverse=True)[1]


def _match_dense(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment

    table = np.zeros((rows.max() + 1, columns.max() + 1), weights.dtype)
    table[rows, columns] = weights
    matched_rows, matched_columns = linear_sum_assignment(table, maximize=True)
    column_of = np.full(len(table), _NOBODY)
    column_of[matched_rows] = matched_columns
    return np.equal(column_of[rows], columns)


def _match_sparse(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if rows.max() > columns.max():  # there is one search for each row at most
        rows, columns = columns, rows
    matching = _Matching(rows, columns, weights)
    waiting = np.flatnonzero(np.array(matching.column_of) == _NOBODY)
    for row in np.random.default_rng(0).permutation(waiting).tolist():  # in order, each could retrace all before it
        matching.add(row)
    return np.equal(np.array(matching.column_of)[rows], columns)


def _most_pairs(rows: np.ndarray, columns: np.ndarray, n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a largest matching, as a flow: SciPy's own matching can take minutes on a large grid.

    Neighbours get close numbers. On chains and grids the first, greedy round then leaves little for the others.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow, reverse_cuthill_mckee

    def graph(tails: np.ndarray, heads: np.ndarray, size: int) -> Any:
        return csr_array(
            (np.ones(len(tails), np.int32), (tails.astype(np.int32), heads.astype(np.int32))), (size, size)
        )

    source = n_rows + n_columns
    sink = n_rows + n_columns + 1
    order = reverse_cuthill_mckee(graph(rows, n_rows + columns, source))
    numbers = np.argsort(order)
    tails = np.concatenate([np.full(n_rows, source), numbers[rows], numbers[n_rows:]])
    heads = np.concatenate([numbers[:n_rows], numbers[n_rows + columns], np.full(n_columns, sink)])
    flow = maximum_flow(graph(tails, heads, sink + 1), source, sink).flow[:source, :source].tocoo()
    return order[flow.row[flow.data > 0]], order[flow.col[flow.data > 0]] - n_rows


class _Matching:
    """The Hungarian method, one row at a time.

    Rows have profits and columns prices, none negative, and a cell's slack is profit + price - weight. No slack is
    negative, matched cells have none, and free columns cost nothing. The matching is best once no free row has a
    profit.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> None:
        """Start with as many rows as can have one of their heaviest cells."""
        shape = rows.max() + 1, columns.max() + 1
        order = np.lexsort((-weights, rows))
        starts = np.searchsorted(rows[order], np.arange(shape[0] + 1))
        # Each row's heaviest first.
        self.columns = columns[order].data
        self.weights = weights[order].data
        profits = weights[order[starts[:-1]]]
        is_top = weights == profits[rows]
        matched_rows, matched_columns = _most_pairs(rows[is_top], columns[is_top], *shape)
        row_of = np.full(shape[1], _NOBODY)
        column_of = np.full(shape[0], _NOBODY)
        row_of[matched_columns] = matched_rows
        column_of[matched_rows] = matched_columns
        self.starts = starts.tolist()
        self.profits = profits.tolist()
        self.prices: list[float] = [0] * shape[1]
        self.row_of = row_of.tolist()
        self.column_of = column_of.tolist()

    def add(self, root: int) -> None:
        """Match a free row, or find that it is best left free."""
        length, row, column, passed, reached_from = self._cheapest_path(root)
        self.profits[root] -= length
        for taken, distance in passed:
            self.prices[taken] += length - distance
            self.profits[self.row_of[taken]] -= length - distance
        while True:  # each row on the path takes the column that the one after it gave up
            if column != _NOBODY:
                self.row_of[column] = row
            self.column_of[row], column = column, self.column_of[row]
            if row == root:
                return
            row = reached_from[column]

    def _cheapest_path(self, root: int) -> tuple[float, int, int, list[tuple[int, float]], dict[int, int]]:
        """Dijkstra's search over slacks, from a row through taken columns and their rows.

        A path ends at a free column, or at a row that gives up its profit and goes free. The result is its length, its
        last row and that row's new column; the columns passed, with their distances; and the row before each.
        """
        starts = self.starts
        prices = self.prices
        row_of = self.row_of
        length = math.inf
        end = (root, _NOBODY)
        distances: dict[int, float] = {}
        reached_from: dict[int, int] = {}
        queue: list[tuple[float, int, int]] = []
        passed: list[tuple[int, float]] = []
        # Ties go by arrival, which keeps paths short.
        row = root
        distance = 0.0
        arrivals = count()
        while True:
            budget = distance + self.profits[row]
            cells = slice(starts[row], starts[row + 1])
            if budget < length:
                length = budget
                end = (row, _NOBODY)
            for column, weight in zip(self.columns[cells], self.weights[cells], strict=True):
                if budget - weight >= length:
                    break
                further = max(budget - weight + prices[column], distance)  # rounding can make a slack negative
                if row_of[column] == _NOBODY:
                    length = further
                    end = (row, column)
                elif further < length and further < distances.get(column, math.inf):
                    distances[column] = further
                    reached_from[column] = row
                    heapq.heappush(queue, (further, next(arrivals), column))
            while queue and queue[0][0] > distances[queue[0][2]]:  # it was reached again by a shorter path
                heapq.heappop(queue)
            if not queue or queue[0][0] >= length:
                return length, *end, passed, reached_from
            distance, _, column = heapq.heappop(queue)
            passed.append((column, distance))
            row = row_of[column]
