"""The nearest rows of each row. A panel of queries walks down the boxes, or screens all rows by a product."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.distances import product_error
from xclust._arrays.rounding import FLOAT32_UNDERFLOW, FLOAT64_UNDERFLOW
from xclust._engines.boxes import Boxes, NearestRows, Search, by_node
from xclust._engines.cpu.base.compiler import aligned, inline, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel, scratch_bytes
from xclust._engines.cpu.base.vectors import (
    LANES,
    Vector,
    bits,
    convert,
    first_bit,
    fma,
    full,
    load,
    maximum,
    min_lanes,
    sqrt,
    store,
    where,
)
from xclust._engines.cpu.operands.packing import BYTES, Packed, in_bytes, in_float64, pack_panels, pack_points
from xclust._engines.cpu.operands.product import GROUP, has_byte_product, multiply
from xclust._engines.cpu.operands.rows import StoredRows, squared_distance
from xclust._engines.interface import Block
from xclust._engines.thresholds import CpuThresholds
from xclust._runtime.progress import steps

_FIRST_PART = 1024  # rows, on which a screen's precision is first judged
_RECHECK_COST = 64  # in cells of the next finer screen
_TABLE_ROWS = 8 * GROUP


class _Lists(NamedTuple):
    """The nearest rows found so far, for each query."""

    labels: np.ndarray  # of all rows, like the floors
    floors: np.ndarray
    query_floors: np.ndarray
    queries: np.ndarray
    rows: np.ndarray
    distances: np.ndarray


class _Lanes(NamedTuple):
    """Scratch with a value for each query of a panel."""

    labels: np.ndarray
    floors: np.ndarray
    last_rows: np.ndarray  # with the next: what a row has to beat
    last_distances: np.ndarray
    found: np.ndarray

    @classmethod
    def empty(cls) -> "_Lanes":
        return cls(*(aligned((LANES,), dtype) for dtype in (np.int64, np.float64, np.int64, np.float64, np.float64)))


class _Tree(NamedTuple):
    points: np.ndarray
    leaves: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    labels: np.ndarray  # that each node's rows share, or -1
    firsts: np.ndarray  # each node's earliest row

    @classmethod
    def of(cls, boxes: Boxes, labels: np.ndarray) -> "_Tree":
        points, lows, highs = (operand(table, np.float64, 2) for table in (boxes.points, boxes.lows, boxes.highs))
        firsts = by_node(np.arange(len(points)), boxes.leaves, "min")
        return cls(points, operand(boxes.leaves, np.int64, 2), lows, highs, boxes.shared_labels(labels), firsts)

    @classmethod
    def of_one_leaf(cls, block: Block, rows: np.ndarray) -> "_Tree":
        """No walk looks at the box of the root."""
        points = pack_points(StoredRows.of(block.unshifted), rows, np.float64).values
        corners = np.empty((0, 0))
        return cls(points, rows[None, :], corners, corners, rows[:0], rows[:0])


class _PackedRows(NamedTuple):
    """Some rows, ready for a screen."""

    points: Packed
    rows: np.ndarray
    places: np.ndarray  # 0, 1, 2, ...
    exact: StoredRows
    shrink: float  # with both squared lengths shrunk so, a product gives a lower bound


def nearest_rows(
    block: Block, search: Search, queries: np.ndarray, count: int, thresholds: CpuThresholds
) -> NearestRows:
    found = NearestRows(np.full((len(queries), count), -1), np.full((len(queries), count), np.inf))
    labels = operand(search.labels, np.int64)
    floors = operand(search.floors, np.float64)
    lists = _Lists(labels, floors, operand(search.query_floors, np.float64), operand(queries, np.int64), *found)
    p = 1 if search.metric == "manhattan" else 2
    if search.boxes is not None:
        _walk_tree(block, _Tree.of(search.boxes, labels), lists, p)
    elif p == 1:
        for rows in _parts(block, np.float64):
            _walk_tree(block, _Tree.of_one_leaf(block, rows), lists, p)
    else:
        takes_bytes = has_byte_product(block.n_features) and block.n_features >= thresholds.byte_columns
        coarse = [BYTES, np.float32] if takes_bytes else [np.float32]
        _screen_all(block, lists, [*coarse, np.float64] if block.fits_float32 else [np.float64])
    return found


def _ranking_time(lists: _Lists) -> float:
    """Roughly the nanoseconds that a panel's insertions take."""
    return LANES * lists.rows.shape[1] * (50 + lists.rows.shape[1])


@inline
def _begin(lists: _Lists, first: int, lanes: _Lanes) -> None:
    """Take up the queries from `first` on. Nothing can enter the lanes beyond the last."""
    for lane in range(LANES):
        query = min(first + lane, len(lists.queries) - 1)
        lanes.labels[lane] = lists.labels[lists.queries[query]]
        lanes.floors[lane] = lists.query_floors[lists.queries[query]]
        lanes.last_rows[lane] = lists.rows[query, -1]
        lanes.last_distances[lane] = lists.distances[query, -1] if query == first + lane else -np.inf


@inline
def _would_enter(lanes: _Lanes, distances: Vector, row: int, label: int) -> Vector:
    """Of two rows at the same distance, the earlier wins."""
    distances = maximum(distances, load(lanes.floors, 0))
    last = load(lanes.last_distances, 0)
    beats = (distances < last) | ((distances == last) & (load(lanes.last_rows, 0) > row))
    return beats & (load(lanes.labels, 0) != label)


@inline
def _contenders(lists: _Lists, lanes: _Lanes, lower: Vector, row: int) -> int:
    """As bits, the lanes that a row may enter, given lower bounds on its distances."""
    if not bits(lower <= load(lanes.last_distances, 0)):
        return 0
    return bits(_would_enter(lanes, maximum(lower, lists.floors[row]), row, lists.labels[row]))


@inline
def _insert(lists: _Lists, first: int, lanes: _Lanes, lane: int, row: int, distance: float) -> bool:
    rows = lists.rows
    distances = lists.distances
    query = first + lane
    count = lists.rows.shape[1]
    distance = max(distance, lanes.floors[lane], lists.floors[row])
    place = count
    while place and (distance, row) < (distances[query, place - 1], rows[query, place - 1]):
        place -= 1
        if place + 1 < count:
            rows[query, place + 1] = rows[query, place]
            distances[query, place + 1] = distances[query, place]
    if place < count:
        rows[query, place] = row
        distances[query, place] = distance
        lanes.last_rows[lane] = rows[query, count - 1]
        lanes.last_distances[lane] = distances[query, count - 1]
    return place < count


def _parts(block: Block, dtype: Any) -> Iterator[np.ndarray]:
    """All rows, in growing parts that fit the cache. Were they not shuffled, each might be nearer than all before."""
    shuffled = np.random.default_rng(0).permutation(len(block))
    most = max(_TABLE_ROWS, 2 * scratch_bytes(block.data) // Packed.row_bytes(block.n_features, dtype))
    begin = steps(len(block))
    done = 0
    while done < len(block):
        part = shuffled[done : done + min(most, max(_FIRST_PART, 4 * done))]
        begin(done)
        yield part
        done += len(part)


def _walk_tree(block: Block, tree: _Tree, lists: _Lists, p: int) -> None:
    rows = StoredRows.of(block.unshifted)
    width = block.n_features

    def walk(start: int, stop: int) -> None:
        panels = pack_panels(rows, lists.queries[start * LANES : stop * LANES], np.float64)
        _walk(panels.values, start * LANES, tree, p, lists, _Lanes.empty(), np.empty(64, np.int64))

    rows_met = min(len(tree.points), 500 * 2**width)
    most = max(1, scratch_bytes(block.data) // (LANES * Packed.row_bytes(width, np.float64)))
    in_parallel(
        walk,
        -(-len(lists.queries) // LANES),
        rows_met * 4 * (width + 8) + _ranking_time(lists),
        most=most,
        tracked=True,
    )


@inline
def _term(differences: Vector, p: int) -> Vector:
    return abs(differences) if p == 1 else differences * differences


@inline
def _gaps(panel: np.ndarray, tree: _Tree, node: int, p: int) -> Vector:
    gaps = full(LANES, 0, np.float64)
    for column in range(len(panel)):
        values = load(panel, column)
        sides = maximum(maximum(tree.lows[node, column] - values, values - tree.highs[node, column]), 0.0)
        gaps += _term(sides, p)
    return gaps


@inline
def _least_gap(panel: np.ndarray, tree: _Tree, node: int, p: int, lanes: _Lanes) -> float:
    """From a node to the queries that one of its rows could still enter for; infinite if there are none."""
    gaps = _gaps(panel, tree, node, p)
    return min_lanes(where(_would_enter(lanes, gaps, tree.firsts[node], tree.labels[node]), gaps, np.inf))


@kernel
def _walk(panels: np.ndarray, start: int, tree: _Tree, p: int, lists: _Lists, lanes: _Lanes, stack: np.ndarray) -> None:
    """Depth first, and the nearer half first. Columns are added from left to right, as in every engine."""
    n_leaves, size = tree.leaves.shape
    for number in range(len(panels)):
        panel = panels[number]
        first = start + number * LANES
        _begin(lists, first, lanes)
        stack[0] = 1
        n_waiting = 1
        while n_waiting:
            n_waiting -= 1
            node = stack[n_waiting]
            if node < n_leaves:
                near = 2 * node
                far = 2 * node + 1
                near_gap = _least_gap(panel, tree, near, p, lanes)
                far_gap = _least_gap(panel, tree, far, p, lanes)
                if (far_gap, tree.firsts[far]) < (near_gap, tree.firsts[near]):
                    near, far, near_gap, far_gap = far, near, far_gap, near_gap
                stack[n_waiting] = far
                n_waiting += far_gap < np.inf
                stack[n_waiting] = near
                n_waiting += near_gap < np.inf
                continue
            leaf = node - n_leaves
            for slot in range(min(size, len(tree.points) - leaf * size)):
                row = tree.leaves[leaf, slot]
                distances = full(LANES, 0, np.float64)
                for column in range(len(panel)):
                    differences = load(panel, column) - tree.points[leaf * size + slot, column]
                    distances += _term(differences, p)
                contenders = _contenders(lists, lanes, distances, row)
                if contenders:
                    store(lanes.found, 0, distances)
                while contenders:
                    lane = first_bit(contenders)
                    contenders = contenders & (contenders - 1)
                    _insert(lists, first, lanes, lane, row, lanes.found[lane])


def _screen_all(block: Block, lists: _Lists, dtypes: list[Any]) -> None:
    """In the first of the `dtypes`, until it causes too many rechecks in vain, and then in the next."""
    for rows in _parts(block, np.float32):
        n_entered, n_in_vain = _screen_part(
            StoredRows.of(block), StoredRows.of(block.unshifted), rows, lists, dtypes[0]
        )
        if len(dtypes) > 1 and n_in_vain > 4 * n_entered + len(rows) * len(lists.queries) / _RECHECK_COST:
            dtypes = dtypes[1:]


def _screen_part(screened: StoredRows, exact: StoredRows, rows: np.ndarray, lists: _Lists, dtype: Any) -> np.ndarray:
    width = screened.width
    table_type = np.float64 if dtype == np.float64 else np.float32
    shrink = 1 - product_error(0 if dtype == BYTES else width, table_type, np)
    part = _PackedRows(pack_points(screened, rows, dtype), rows, np.arange(len(rows)), exact, shrink)

    def scan(start: int, stop: int) -> np.ndarray:
        lanes = _Lanes.empty()
        table = aligned((_TABLE_ROWS, LANES), table_type)
        counts = np.zeros(2, np.int64)
        for first in range(start * LANES, stop * LANES, LANES):
            queries = lists.queries[first : first + LANES]
            panel = pack_panels(screened, queries, dtype)
            unrounded = pack_points(exact, queries, np.float64).values
            counts += _scan(panel, unrounded, first, part, lists, lanes, table)
        return counts

    panel_time = len(rows) * (20 + Packed.row_bytes(width, dtype) / 8) + LANES * width + _ranking_time(lists)
    return np.sum(in_parallel(scan, -(-len(lists.queries) // LANES), panel_time), axis=0)


@inline
def _lower_bounds(
    panel: Packed, lengths: Vector, points: Packed, place: int, products: Vector, shrink: float
) -> Vector:
    """Lower bounds on the squared distances to a point. `lengths` are those of the panel's rows."""
    if in_bytes(panel.values):
        loss = points.losses[place]
        reach = np.sqrt(points.norms[place]) + points.losses[place]
        rounded = convert(products, np.float32) * load(panel.steps, 0) * points.steps[place]
        ceilings = convert(rounded + fma(load(panel.losses, 0), reach, lengths * loss), np.float64)
    else:
        ceilings = convert(products, np.float64)
    underflow = FLOAT64_UNDERFLOW if in_float64(panel.values) else FLOAT32_UNDERFLOW
    return fma(ceilings, -2, fma(load(panel.norms, 0), shrink, shrink * points.norms[place] - underflow))


@kernel
def _scan(
    panel: Packed, unrounded: np.ndarray, first: int, part: _PackedRows, lists: _Lists, lanes: _Lanes, table: np.ndarray
) -> tuple[int, int]:
    """Let a panel of queries meet a part of the rows. Returns how many rechecked rows entered, and how many did not."""
    _begin(lists, first, lanes)
    points = part.points
    n_entered = 0
    n_rechecked = 0
    lengths = convert(sqrt(load(panel.norms, 0)), np.float32)
    for start in range(0, len(part.rows), _TABLE_ROWS):
        listed = part.places[start : start + _TABLE_ROWS]
        multiply(panel.values[0], points.values, points.starts, listed, table)
        for place in range(len(listed)):
            row = part.rows[start + place]
            lower = _lower_bounds(panel, lengths, points, start + place, load(table, place), part.shrink)
            contenders = _contenders(lists, lanes, lower, row)
            while contenders:
                lane = first_bit(contenders)
                contenders = contenders & (contenders - 1)
                distance = squared_distance(part.exact, row, unrounded, lane)
                n_entered += _insert(lists, first, lanes, lane, row, distance)
                n_rechecked += 1
    return n_entered, n_rechecked - n_entered
