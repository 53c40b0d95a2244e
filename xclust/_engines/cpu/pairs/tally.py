"""A histogram of the distances of all pairs. Each thread counts in one of its own, and sums are kept by panel."""

from functools import partial, reduce
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import memory_budget
from xclust._arrays.tiles import slices, tile_bytes
from xclust._engines.cpu.base.compiler import aligned, inline, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel
from xclust._engines.cpu.base.vectors import (
    LANES,
    SPAN,
    Vector,
    convert,
    fma,
    full,
    head,
    load,
    load_span,
    maximum,
    minimum,
    store,
    sum_lanes,
    where,
)
from xclust._engines.cpu.operands.packing import Packed, pack_panels, pack_points
from xclust._engines.cpu.operands.product import GROUP, multiply
from xclust._engines.cpu.operands.rows import StoredRows
from xclust._engines.cpu.pairs.distances import fill_by_differences, fill_from_products
from xclust._engines.interface import Block
from xclust._engines.tallies import CELL_BITS, Grid, Marks, Query, Sums, Tally, takes_products
from xclust._runtime.progress import steps
from xclust._runtime.threads import team_size

_TABLE_ROWS = 8 * GROUP
_POINT_OVERHEAD = 512  # bytes: keeps a panel's turn short where the rows are narrow
_CELL_SHIFT = 52 - CELL_BITS  # leaves a float64's exponent and its leading bits
_FIRST_CELL = (1023 << CELL_BITS) - 1  # those of the cell below 1.0, which takes what lies below the grid
_LEAST_T = 1 - 2.0**-53
_LOW_HALF = 2**32 - 1


class _Side(NamedTuple):
    """A panel's rows, or the points that it meets."""

    packed: Packed
    first: int  # the number of the first in its block
    n_rows: int
    codes: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, packed: Packed, span: slice, marks: Marks) -> "_Side":
        index = np.minimum(np.arange(span.start, span.start + len(packed.norms)), span.stop - 1)
        weights = np.ones(len(index)) if marks.weights is None else marks.weights[index]
        return cls(packed, span.start, span.stop - span.start, marks.codes[index], weights)


class _Plan(NamedTuple):
    p: int
    by_product: bool
    is_squared: bool
    is_triangle: bool  # a row is paired only with later points
    n_bins: int
    has_extremes: bool
    edges: np.ndarray
    is_even: bool
    per_unit: float
    greatest_t: float
    cells: np.ndarray  # first bin * 2^32 + number of bins, for a grid's cells and one on either side; else empty
    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, query: Query, width: int, is_triangle: bool) -> "_Plan":
        p = 1 if query.metric == "manhattan" else 2
        per_unit = greatest_t = 0.0
        n_parts = np.empty(0, np.int64)
        if isinstance(query.bins, Grid):
            per_unit = float(1 / query.bins.unit)
            greatest_t = float(1 + Grid.cell_bounds(len(query.bins.n_parts))[-1])
            n_parts = np.pad(query.bins.n_parts, 1, constant_values=1)
        return cls(
            p,
            takes_products(query.metric, width),
            query.metric == "sqeuclidean",
            is_triangle,
            len(query.edges) + 1,
            query.has_extremes,
            operand(query.edges, np.float64),
            isinstance(query.bins, Grid) and query.bins.is_even,
            per_unit,
            greatest_t,
            ((np.cumsum(n_parts) - n_parts) << 32) + n_parts,
            *map(float, (query.low, query.middle, query.high)),
        )


class _Counter(NamedTuple):
    """A thread's histogram, and its scratch. A count's lowest byte is kept apart, so that those fit the cache."""

    low_bytes: np.ndarray  # of the bins within clusters, and then of those between
    counts: np.ndarray  # the rest
    extremes: np.ndarray  # (n_bins, 2)
    table: np.ndarray
    distances: np.ndarray  # of each lane, like the next
    bins: np.ndarray
    floats: np.ndarray  # the memory of `bins`, through which a float's bits are read

    @classmethod
    def empty(cls, plan: _Plan, dtype: Any) -> "_Counter":
        counts = np.zeros(2 * plan.n_bins, np.uint8), np.zeros(2 * plan.n_bins, np.int64)
        bins = aligned((LANES,), np.int64)
        scratch = (
            aligned((_TABLE_ROWS, LANES), dtype),
            aligned((LANES,), np.float64),
            bins,
            bins.view(np.float64),
        )
        return cls(*counts, np.full((plan.n_bins if plan.has_extremes else 0, 2), -np.inf), *scratch)

    def tally(self) -> Tally:
        np.add(self.counts, self.low_bytes, out=self.counts)
        return Tally(Sums(), self.counts.reshape(2, -1), self.extremes.T)


def tally_distances(block: Block, marks: Marks, others: Block, other_marks: Marks, query: Query) -> Tally:
    dtype = np.dtype(block.dtype)
    plan = _Plan.of(query, block.n_features, others is block)
    rows, other_rows = (StoredRows.of(each if plan.by_product else each.unshifted) for each in (block, others))
    counters = [_Counter.empty(plan, dtype)]
    most = memory_budget(block.data) // (4 * sum(array.nbytes for array in counters[0]))
    counters += [_Counter.empty(plan, dtype) for _ in range(min(team_size(), most) - 1)]
    idle: SimpleQueue[_Counter] = SimpleQueue()
    for counter in counters:
        idle.put(counter)
    panels = slices(len(block), LANES)
    sums = np.zeros((len(panels), len(Sums._fields)))

    def meet(points: _Side, start: int, stop: int) -> None:
        counter = idle.get()
        places = np.arange(points.n_rows)
        try:
            for span, panel_sums in zip(panels[start:stop], sums[start:stop], strict=True):
                panel = _Side.of(pack_panels(rows, np.arange(span.start, span.stop), dtype), span, marks)
                _tally(panel, points, places, plan, counter, panel_sums)
        finally:
            idle.put(counter)

    # Neither the parts nor the order of a panel's additions depend on the threads.
    parts = slices(len(others), 2 * tile_bytes(block.data) // (Packed.row_bytes(rows.width, dtype) + _POINT_OVERHEAD))
    pair_time = 1 + rows.width * dtype.itemsize / 512 + (0 if plan.cells.size else 20)
    begin = steps(len(parts))
    for number, span in enumerate(parts):
        begin(number)
        points = _Side.of(pack_points(other_rows, np.arange(span.start, span.stop), dtype), span, other_marks)
        n_panels = -(-span.stop // LANES) if plan.is_triangle else len(panels)
        in_parallel(partial(meet, points), n_panels, LANES * points.n_rows * pair_time, tracked=True)
    return reduce(Tally.merge, map(_Counter.tally, counters))._replace(sums=Sums(*sums.sum(axis=0).tolist()))


@kernel
def _tally(rows: _Side, points: _Side, places: np.ndarray, plan: _Plan, counter: _Counter, sums: np.ndarray) -> None:
    """Add the pairs of a panel's rows with some points. `places` is 0, 1, 2, ..."""
    panel = rows.packed.values[0]
    packed = points.packed
    table = counter.table
    norms = convert(load(rows.packed.norms, 0), table.dtype)
    for start in range(max(0, rows.first + 1 - points.first) if plan.is_triangle else 0, points.n_rows, _TABLE_ROWS):
        listed = places[start : start + _TABLE_ROWS]
        if plan.by_product:
            multiply(panel, packed.values, packed.starts, listed, table)
            fill_from_products(panel, norms, packed.values, packed.norms, listed, table)
        else:
            fill_by_differences(panel, packed.values, listed, plan.p, table)
        within = between = squares = shortfall = excess = full(SPAN, 0, np.float64)
        for place in range(len(listed)):
            point = start + place
            n_lanes = min(rows.n_rows, points.first + point - rows.first) if plan.is_triangle else rows.n_rows
            for lane in range(0, LANES, SPAN):  # whole panels of these sums would not fit the registers
                distances = convert(load_span(table, (place, lane)), np.float64)
                if plan.is_squared:
                    distances *= distances
                store(counter.distances, lane, distances)
                weights = head(load_span(rows.weights, lane) * points.weights[point], n_lanes - lane)
                is_within = load_span(rows.codes, lane) == points.codes[point]
                within = fma(where(is_within, weights, 0.0), distances, within)
                between = fma(where(is_within, 0.0, weights), distances, between)
                squares = fma(weights * (distances - plan.middle), distances - plan.middle, squares)
                shortfall = fma(weights, maximum(plan.low - distances, 0.0), shortfall)
                excess = fma(weights, maximum(distances - plan.high, 0.0), excess)
            _count(load(rows.codes, 0) == points.codes[point], n_lanes, plan, counter)
        for number, total in enumerate((within, between, squares, shortfall, excess)):
            sums[number] += sum_lanes(total)


@inline
def _count(is_within: Vector, n_lanes: int, plan: _Plan, counter: _Counter) -> None:
    """Add the first of the counter's `distances` to its histogram."""
    if plan.cells.size:
        _place_on_grid(plan, counter)
    else:
        _find_bins(plan.edges, counter.distances, counter.bins)
    if plan.has_extremes:
        for lane in range(n_lanes):
            extremes = counter.extremes[np.uint64(counter.bins[lane])]
            extremes[0] = max(extremes[0], -counter.distances[lane])
            extremes[1] = max(extremes[1], counter.distances[lane])
    bins = load(counter.bins, 0)
    store(counter.bins, 0, where(is_within, bins, bins + plan.n_bins))
    for lane in range(n_lanes):
        place = np.uint64(counter.bins[lane])
        counter.low_bytes[place] += 1
        if not counter.low_bytes[place]:
            counter.counts[place] += 256


@inline
def _place_on_grid(plan: _Plan, counter: _Counter) -> None:
    """An even grid needs no cells. Otherwise the leading bits of t name one, and the next 32 a place within it."""
    units = (load(counter.distances, 0) - plan.edges[0]) * plan.per_unit
    if plan.is_even:
        store(
            counter.bins, 0, convert(minimum(maximum(fma(units, plan.n_bins - 2, 1.0), 0.0), plan.n_bins - 1), np.int64)
        )
        return
    store(counter.floats, 0, minimum(maximum(units + 1.0, _LEAST_T), plan.greatest_t))
    for lane in range(LANES):
        t = counter.bins[lane]
        cell = plan.cells[np.uint64((t >> _CELL_SHIFT) - _FIRST_CELL)]
        along = (t >> (_CELL_SHIFT - 32)) & _LOW_HALF
        counter.bins[lane] = (cell + along * (cell & _LOW_HALF)) >> 32


@inline
def _find_bins(edges: np.ndarray, distances: np.ndarray, bins: np.ndarray) -> None:
    """Bisect for all lanes in step and without branches, so that their waits for memory overlap."""
    store(bins, 0, full(LANES, 0, np.int64))
    n_left = len(edges) + 1
    while n_left > 1:
        half = n_left // 2
        for lane in range(LANES):
            bins[lane] += half * (edges[np.uint64(bins[lane] + half - 1)] <= distances[lane])
        n_left -= half
