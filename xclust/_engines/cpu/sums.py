"""Kernels that read each row once, in float64: distances to one centre each, and sums by label."""

from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import memory_budget
from xclust._engines.cpu.base.compiler import aligned, inline, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel, threads_for
from xclust._engines.cpu.base.vectors import SPAN, append_lanes, fma, full, head, load_span, store, sum_lanes
from xclust._engines.cpu.operands.rows import StoredRows, prefetch, read, read_time, squared_distance
from xclust._engines.interface import Block, Moves, Runs

# Rows are summed in pieces that depend on the data's shape alone, and the pieces' sums are added in order.
_PIECE_ROWS = 4096
_PIECE_ROWS_PER_LABEL = 64  # so that clearing and adding a piece's sums costs little beside its rows
_MOST_PIECES = 256
_BATCH = 1024  # positions that are listed at a time


def squared_residuals(block: Block, centers: np.ndarray | None, labels: np.ndarray | None) -> np.ndarray:
    rows = StoredRows.of(block)
    squares = np.empty(len(block))
    width = block.n_features
    points = np.zeros((1, width)) if centers is None else operand(centers, np.float64)
    own = operand(None if centers is None else labels, np.int64)
    in_parallel(lambda *span: _measure_residuals(rows, points, own, squares, *span), len(block), read_time(width))
    return squares


@kernel
def _measure_residuals(
    rows: StoredRows, centers: np.ndarray, labels: np.ndarray, squares: np.ndarray, start: int, stop: int
) -> None:
    for row in range(start, stop):
        prefetch(rows, min(row + rows.ahead, stop - 1))
        squares[row] = squared_distance(rows, row, centers, labels[row] if labels.size else 0)


class _Terms(NamedTuple):
    """What to sum: the row at each position joins its target's sum, and leaves its source's. Empty means none."""

    targets: np.ndarray
    sources: np.ndarray
    order: np.ndarray  # the row at each position
    weights: np.ndarray
    is_weighted_by_row: bool  # rather than by position
    centers: np.ndarray  # to subtract from the rows of each target

    @classmethod
    def of(
        cls, targets: Any, weights: Any, by_row: bool, sources: Any = None, index: Any = None, centers: Any = None
    ) -> "_Terms":
        targets, sources, index = (operand(vector, np.int64).ravel() for vector in (targets, sources, index))
        return cls(targets, sources, index, operand(weights, np.float64), by_row, operand(centers, np.float64, 2))

    def share_due(self) -> float:
        """Roughly how many rows there are to add for each position."""
        if not self.sources.size:
            return 1.0
        step = len(self.sources) // 256 + 1
        return 2 * step * np.count_nonzero(self.sources[::step] != self.targets[::step]) / len(self.sources)


class _Pieces(NamedTuple):
    sums: np.ndarray  # (n_pieces, k, padded width)
    masses: np.ndarray  # (n_pieces, k)


def sum_by_label(block: Block, labels: np.ndarray, k: int, weights: np.ndarray | None) -> np.ndarray:
    return _sum(block, _Terms.of(labels, weights, True), len(block), k)


def sum_runs(block: Block, runs: Runs, weights: np.ndarray | None, centers: np.ndarray | None) -> np.ndarray:
    k = len(runs.bounds) - 1
    labels = np.repeat(np.arange(k), np.diff(runs.bounds))
    return _sum(block, _Terms.of(labels, weights, False, index=runs.index, centers=centers), len(labels), k)


def sum_moves(block: Block, moves: Moves, k: int, weights: np.ndarray | None) -> np.ndarray:
    return _sum(block, _Terms.of(moves.targets, weights, True, moves.sources, moves.order), len(block), k)


def _sum(block: Block, terms: _Terms, n_terms: int, k: int) -> np.ndarray:
    """Threads take pieces of the rows, and ranges of the labels where the pieces are too few for them."""
    rows = StoredRows.of(block)
    width = block.n_features
    padded = -(-width // SPAN) * SPAN
    affordable = memory_budget(block.data) // 4 // (8 * k * padded)
    n_pieces = max(min(n_terms // max(_PIECE_ROWS, _PIECE_ROWS_PER_LABEL * k), _MOST_PIECES, affordable), 1)
    pieces = _Pieces(aligned((n_pieces, k, padded), np.float64), np.empty((n_pieces, k)))
    time = n_terms * (0.5 + 2 * read_time(width) * terms.share_due()) + pieces.sums.size / 8
    n_ranges = min(-(-threads_for(time) // n_pieces), k)

    def add(start: int, stop: int) -> None:
        _add_terms(rows, terms, n_terms, n_ranges, pieces, np.empty(_BATCH, np.int64), start, stop)

    in_parallel(add, n_pieces * n_ranges, time / (n_pieces * n_ranges))
    sums = np.empty((k, width + 1))
    in_parallel(lambda *span: _add_pieces(*pieces, sums, *span), k, n_pieces * padded / 4)
    return sums


@kernel
def _add_terms(
    rows: StoredRows,
    terms: _Terms,
    n_terms: int,
    n_ranges: int,
    pieces: _Pieces,
    due: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The sums for some pairs of a piece and a range of labels. `due` is scratch for a batch of positions."""
    n_pieces, k, padded = pieces.sums.shape
    for job in range(start, stop):
        piece = job // n_ranges
        part = job % n_ranges
        sums = pieces.sums[piece]
        masses = pieces.masses[piece]
        low = part * k // n_ranges
        high = (part + 1) * k // n_ranges
        for label in range(low, high):
            masses[label] = 0
            for column in range(0, padded, SPAN):
                store(sums, (label, column), full(SPAN, 0, np.float64))
        first = piece * n_terms // n_pieces
        end = (piece + 1) * n_terms // n_pieces
        while first < end:
            first, count = _list_due(terms, first, end, low, high, due)
            for place in range(count):
                position = due[place]
                later = due[min(place + rows.ahead, count - 1)]
                prefetch(rows, terms.order[later] if terms.order.size else later)
                row = terms.order[position] if terms.order.size else position
                weight = terms.weights[row if terms.is_weighted_by_row else position] if terms.weights.size else 1.0
                for label in terms.targets[position], terms.sources[position] if terms.sources.size else -1:
                    if low <= label < high:
                        masses[label] += weight
                        for column in range(0, padded, SPAN):
                            values = read(rows, row, column)
                            if terms.centers.size:
                                values -= load_span(terms.centers, (label, column))
                            values = head(values, rows.width - column)
                            store(sums, (label, column), fma(values, weight, load_span(sums, (label, column))))
                    weight = -weight


@inline
def _list_due(terms: _Terms, start: int, stop: int, low: int, high: int, due: np.ndarray) -> tuple[int, int]:
    """List the positions whose rows join or leave a label in the range. Returns where to go on, and their number."""
    count = 0
    for first in range(start, stop, SPAN):
        if count + SPAN > len(due):
            return first, count
        targets = load_span(terms.targets, first)
        sources = load_span(terms.sources, first) if terms.sources.size else full(SPAN, -1, np.int64)
        is_in_range = ((targets >= low) & (targets < high)) | ((sources >= low) & (sources < high))
        count = append_lanes(due, count, first, head(is_in_range & (targets != sources), stop - first))
    return stop, count


@kernel
def _add_pieces(partial: np.ndarray, masses: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    """Overwrites the first piece."""
    width = sums.shape[1] - 1
    for label in range(start, stop):
        for piece in range(1, len(partial)):
            masses[0, label] += masses[piece, label]
            for column in range(0, width, SPAN):
                cell = 0, label, column
                store(partial, cell, load_span(partial, cell) + load_span(partial, (piece, label, column)))
        for column in range(width):
            sums[label, column] = partial[0, label, column]
        sums[label, width] = masses[0, label]


def divide_sums(sums: np.ndarray, fallback: np.ndarray, least_weight: float) -> tuple[np.ndarray, np.ndarray]:
    (k, width) = fallback.shape
    operands = (operand(sums, np.float64), operand(fallback, np.float64))
    means = np.empty((k, width))
    report = np.empty((2, k))
    in_parallel(lambda *span: _divide(*operands, float(least_weight), means, report, *span), k, width / 2)
    return means, report


@kernel
def _divide(
    sums: np.ndarray, fallback: np.ndarray, least: float, means: np.ndarray, report: np.ndarray, start: int, stop: int
) -> None:
    width = means.shape[1]
    for label in range(start, stop):
        weight = sums[label, width]
        squares = full(SPAN, 0, np.float64)
        for column in range(width):
            mean = sums[label, column] / weight
            means[label, column] = fallback[label, column] if weight < least or mean != mean else mean
        for column in range(0, width, SPAN):
            shifts = head(load_span(means, (label, column)) - load_span(fallback, (label, column)), width - column)
            squares = fma(shifts, shifts, squares)
        report[0, label] = sum_lanes(squares)
        report[1, label] = weight
