"""A histogram of the distances of all pairs. Each tile of them is sorted, and then cut at the edges of the bins."""

import math
import operator
from functools import reduce

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace, to_host
from xclust._arrays.ops import arange, at_least, flat, nonzero, take
from xclust._arrays.tiles import each_tile, slices, tile_bytes
from xclust._engines.distance_table import distance_table
from xclust._engines.interface import Block
from xclust._engines.tallies import Marks, Query, Sums, Tally

_AMPLE_CELLS = 2**21  # of a tile: more than there are bins, so that cutting it costs less than sorting it


def tally_distances(block: Block, marks: Marks, others: Block, other_marks: Marks, query: Query) -> Tally:
    xp = block.xp
    edges = from_host(np.r_[-math.inf, query.edges, math.inf], marks.codes)
    n_cells = max(tile_bytes(block.data) // 8, min(_AMPLE_CELLS, memory_budget(block.data) // 128))
    side = max(1, min(math.isqrt(n_cells), 4 * n_cells // block.n_features))

    def tally(tile: tuple[slice, slice]) -> tuple[Array, Array, list[Array]]:
        rows, columns = tile
        table = distance_table(block, rows, others, columns, query.metric)
        is_within = marks.codes[rows, None] == other_marks.codes[columns]
        kinds = [is_within, ~is_within]
        if others is block and rows == columns:
            is_pair = arange(table.shape[0], table)[:, None] < arange(table.shape[1], table)
            kinds = [kind & is_pair for kind in kinds]
        weights = None
        if marks.weights is not None and other_marks.weights is not None:
            weights = flat(marks.weights[rows, None] * other_marks.weights[columns])
        totals = []
        counts = []
        extremes = []
        for cells in map(nonzero, kinds):
            values = take(flat(table), cells)
            totals.append(_totals(values, None if weights is None else take(weights, cells), query))
            values = xp.sort(values, stable=False)
            bounds = xp.searchsorted(values, edges)
            counts.append(bounds[1:] - bounds[:-1])
            if query.has_extremes and values.shape[0]:
                extremes.append(_extremes(values, bounds))
        return xp.stack(totals), xp.stack(counts), extremes

    tiles = [
        (rows, columns)
        for rows in slices(len(block), side)
        for columns in slices(len(others), side)
        if others is not block or rows.start <= columns.start
    ]
    # The histogram has megabytes, so it is added up where the rows are.
    parts = each_tile(tally, tiles, 8 * n_cells, block.data, tracked=True)
    totals, counts, extremes = next(parts)
    for more_totals, more_counts, more_extremes in parts:
        totals += more_totals
        counts += more_counts
        if more_extremes:
            extremes = [reduce(xp.maximum, extremes + more_extremes)]
    within, between = to_host(totals).tolist()
    sums = Sums(within[0], between[0], *map(operator.add, within[1:], between[1:]))
    found = to_host(reduce(xp.maximum, extremes)) if extremes else Tally.empty(query).extremes
    return Tally(sums, to_host(counts), found)


def _totals(values: Array, weights: Array | None, query: Query) -> Array:
    """The sums of the distances, and of the other terms in `Sums`."""
    xp = namespace(values)

    def total(terms: Array) -> Array:
        return xp.sum(terms if weights is None else terms * weights)

    shortfall = total(at_least(query.low - values, 0.0))
    excess = total(at_least(values - query.high, 0.0))
    return xp.stack([total(values), total((values - query.middle) ** 2), shortfall, excess])


def _extremes(ascending: Array, bounds: Array) -> Array:
    xp = namespace(ascending)
    is_filled = bounds[1:] > bounds[:-1]
    least, greatest = (take(ascending, xp.where(is_filled, ends, 0)) for ends in (bounds[:-1], bounds[1:] - 1))
    return xp.where(is_filled, xp.stack([-least, greatest]), -math.inf)
