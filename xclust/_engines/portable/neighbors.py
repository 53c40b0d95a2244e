"""The nearest rows of each row, exactly: a tile of queries meets the others a part at a time, and keeps the best."""

import math
from collections.abc import Iterator
from dataclasses import replace

from xclust._arrays.distances import product_error
from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import arange, as_float64, at_least, flat, full, kth_smallest, nonzero, take
from xclust._arrays.rounding import underflow
from xclust._arrays.tiles import join, map_tiles, slices, tile_bytes
from xclust._engines.boxes import Boxes, NearestRows, Search, by_node
from xclust._engines.distance_table import add_columns, by_differences
from xclust._engines.interface import Block
from xclust._engines.portable.screen import paired_residuals, square_lower_bounds


def nearest_rows(block: Block, search: Search, queries: Array, count: int) -> NearestRows:
    boxes = search.boxes
    cells = tile_bytes(block.data) // 16
    most = max(1, cells // block.n_features)  # rows that are read at once
    height = max(1, min(math.isqrt(cells) // 2, most, cells // (4 * count)))
    if boxes is None:
        width = len(block) if search.metric == "precomputed" else min(cells // height, most)
    else:
        nodes = boxes.shared_labels(search.labels), by_node(arange(len(block), queries), boxes.leaves, "min")

    def rank(tile: slice) -> NearestRows:
        ranking = _Ranking(block, search, queries[tile], count)
        if boxes is None:
            for span in slices(len(block), width):
                ranking.include(span.start + arange(span.stop - span.start, queries))
        else:
            for rows in _rows_in_reach(ranking, boxes, *nodes, cells // height):
                ranking.include(rows)
        return ranking.best

    parts = map_tiles(rank, slices(queries.shape[0], height), block.data, tracked=True)
    return NearestRows(*(join(column) for column in zip(*parts, strict=True)))


class _Ranking:
    """The nearest rows that a tile of queries has met so far."""

    def __init__(self, block: Block, search: Search, queries: Array, count: int) -> None:
        self.block = block
        self.search = search
        self.count = count
        shape = (queries.shape[0], count)
        self.queries = queries
        self.points = block.unshifted.read(queries, block.xp.float64)
        self.labels = take(search.labels, queries)[:, None]
        self.floors = take(search.query_floors, queries)[:, None]
        self.best = NearestRows(full(shape, -1, queries), full(shape, math.inf, self.points))

    @property
    def last(self) -> NearestRows:
        """What a row has to beat, as columns."""
        return NearestRows(self.best.rows[:, -1:], self.best.distances[:, -1:])

    def include(self, rows: Array) -> None:
        block = self.block
        xp = self.block.xp
        width = rows.shape[0]
        floors = xp.maximum(self.floors, take(self.search.floors, rows))
        floors = xp.where(self.labels == take(self.search.labels, rows), math.inf, floors)
        if self.search.boxes is None and self.search.metric == "sqeuclidean":
            cells = self._screen(block, rows, floors)
            affordable = self.count + width / block.engine.thresholds.recheck_cost  # for each query
            if block.itemsize == 4 and cells.shape[0] > self.points.shape[0] * affordable:
                cells = self._screen(replace(block, dtype=xp.float64), rows, floors)
            squares = paired_residuals(block.unshifted, rows, cells % width, self.points, cells // width)
            found = xp.maximum(squares, take(flat(floors), cells))
        else:
            table = xp.maximum(self._measure(rows), floors)
            cells = self._contenders(table, table, rows)
            found = take(flat(table), cells)
        if cells.shape[0]:
            self._merge(cells // width, take(rows, cells % width), found)

    def _measure(self, rows: Array) -> Array:
        """The table of exact distances, for the metrics and widths at which no product pays."""
        block = self.block
        xp = self.block.xp
        if self.search.metric == "precomputed":
            return xp.take(self.points, rows if block.picks is None else take(block.picks, rows), axis=1)
        return by_differences(self.points, block.unshifted.read(rows, xp.float64), self.search.metric)

    def _screen(self, block: Block, rows: Array, floors: Array) -> Array:
        xp = block.xp
        others = block.subset(rows)
        lower = as_float64(square_lower_bounds(others, slice(0, len(others)), block.read(self.queries, xp.float64)))
        error = 3 * product_error(block.n_features, block.dtype, xp)
        lost = underflow(block.dtype, xp)
        upper = lower + (error * take(block.norms, self.queries)[:, None] + (error * others.norms + lost))
        return self._contenders(xp.maximum(lower - lost, floors), xp.maximum(upper, floors), rows)

    def _contenders(self, lower: Array, upper: Array, rows: Array) -> Array:
        """The cells that may earn a place, given tables of bounds on their distances."""
        enters = _beats(lower, rows, self.last)
        cells = nonzero(enters)
        if cells.shape[0] > 2 * self.count * lower.shape[0]:
            cells = nonzero(enters & (lower <= kth_smallest(upper, self.count)[:, None]))
        return cells

    def _merge(self, owners: Array, rows: Array, distances: Array) -> None:
        xp = self.block.xp
        numbers = arange(self.queries.shape[0], owners)
        owners = xp.concat([arange(numbers.shape[0] * self.count, owners) // self.count, owners])
        rows = xp.concat([flat(self.best.rows), rows])
        distances = xp.concat([flat(self.best.distances), distances])
        order = xp.argsort(rows, stable=False)
        for key in distances, owners:
            order = take(order, xp.argsort(take(key, order), stable=True))
        firsts = xp.searchsorted(take(owners, order), numbers)
        best = take(order, firsts[:, None] + arange(self.count, owners))
        self.best = NearestRows(take(rows, best), take(distances, best))


def _beats(distances: Array, rows: Array, rival: NearestRows) -> Array:
    """Of two rows at the same distance, the earlier wins."""
    return (distances < rival.distances) | ((distances == rival.distances) & (rows < rival.rows))


def _gaps(lows: Array, highs: Array, boxes: Boxes, nodes: Array, metric: str) -> Array:
    """The least distance from each of some boxes to each of the nodes."""
    xp = namespace(lows)
    node_lows = take(boxes.lows, nodes)
    node_highs = take(boxes.highs, nodes)
    sides = (
        xp.maximum(node_lows[:, column] - highs[:, column, None], lows[:, column, None] - node_highs[:, column])
        for column in range(lows.shape[1])
    )
    return add_columns((at_least(side, 0.0) for side in sides), metric)


def _rows_in_reach(ranking: _Ranking, boxes: Boxes, labels: Array, firsts: Array, most: int) -> Iterator[Array]:
    """The rows of the leaves that some query still needs, the nearest first, in growing parts of up to `most` rows.

    `labels` are those that each node's rows share, and `firsts` its earliest rows.
    """
    xp = ranking.block.xp
    points = ranking.points
    metric = ranking.search.metric
    n_leaves, size = boxes.leaves.shape
    nodes = n_leaves + arange(n_leaves, labels)
    if xp.all(ranking.labels == ranking.labels[0, 0]):
        nodes = take(nodes, nonzero(labels[n_leaves:] != ranking.labels[0, 0]))
    corners = xp.min(points, axis=0, keepdims=True), xp.max(points, axis=0, keepdims=True)
    gaps = _gaps(*corners, boxes, nodes, metric)[0, :]
    step = max(points.shape[0], ranking.count) // size + 1
    rest = xp.argsort(gaps, stable=False)
    while rest.shape[0]:
        step = min(step, max(1, most // size), rest.shape[0])
        part = take(nodes, rest[:step])
        reach = xp.maximum(_gaps(points, points, boxes, part, metric), ranking.floors)
        is_needed = _beats(reach, take(firsts, part), ranking.last) & (ranking.labels != take(labels, part))
        slots = flat(size * (take(part, nonzero(xp.any(is_needed, axis=0))) - n_leaves)[:, None] + arange(size, part))
        slots = take(slots, nonzero(slots < len(ranking.block)))
        if slots.shape[0]:
            yield take(boxes.order, slots)
        worst = NearestRows(*(xp.max(column) for column in ranking.last))
        is_left = _beats(take(gaps, rest), take(firsts, take(nodes, rest)), worst) & (
            arange(rest.shape[0], rest) >= step
        )
        rest = take(rest, nonzero(is_left))
        step = 2 * step
