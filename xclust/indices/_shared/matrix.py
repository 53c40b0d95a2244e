"""Reading a precomputed matrix of distances, and checking it in the same pass. Noise rows and columns are ignored.

A pass sees whole rows but never a whole column. So it multiplies the matrix by a few random vectors, which gives each
row a fingerprint, and its transpose by the first of them. The matrix is symmetric if those two products agree, and rows
at distance 0 are true duplicates if their fingerprints do.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, is_low_precision, namespace, to_host
from xclust._arrays.ops import (
    arange,
    as_float64,
    at_least,
    flat,
    full,
    nonzero,
    put_cells,
    sort_labels,
    squared_norms,
    take,
)
from xclust._arrays.rounding import FLOAT32_ROUNDING, FLOAT64_ROUNDING
from xclust._arrays.tiles import each_tile, join, row_tiles
from xclust._data.shards import Shards
from xclust._engines.interface import Block
from xclust.indices._shared.clustering import Clustering

# A distance that comes from a product is the root of a rounded square. So on the diagonal `torch.cdist` leaves about
# 1e-3 of the row's length, while a similarity has its largest values there.
_DIAGONAL_SHARE = 1 / 32  # of a row's largest value, up to which its diagonal counts as 0
_ROUNDINGS = 32  # by which a zero may be negative: of a row's largest value, or of the 1 in 1 - cosine
_N_PROBES = 4  # random vectors
_SUSPECTS = 8  # rows whose products disagree most, which are compared with their columns cell by cell
_ASYMMETRY = 1e-5  # relative: float32's rounding, since such distances are often stored in float64 afterwards
_DIAGONALS = 4  # times the largest value on the diagonal, by which two cells may differ too
_BFLOAT16_STEP = 2.0**-7
_UNLIKE = 0.6  # of their length: rows that differ by more are no duplicates, however coarsely they were rounded
_MOST_MISSING = 0.05  # the share of zeros between such rows that odd dissimilarities may have, and a graph exceeds
_CELL_BYTES = 16

Reduce = Callable[..., Any]


@dataclass
class _Checked:
    is_done: bool = False


class _RowChecks(NamedTuple):
    """What the checks keep of each row."""

    numbers: Array  # in X
    fingerprints: Array  # (n_rows, _N_PROBES)
    rounding: Array  # of its largest value
    diagonal: Array  # its size, which shows how coarsely the distances were computed
    n_zeros: Array  # off the diagonal
    twins: Array  # the number of a row at distance 0; this and the length are known only if there is one
    lengths: Array


def check_matrix(clustering: Clustering) -> None:
    """X must be square, finite and complete, and up to rounding symmetric, not negative, and 0 on its diagonal."""
    if not clustering.rows.findings[_Checked].is_done:
        reduce_matrix(clustering, lambda *_: None)


def reduce_matrix(clustering: Clustering, reduce: Reduce, *args: Any) -> Shards:
    """Check X, and list for each block what `reduce(table, tile, *args)` gives for each of its tiles.

    The table is float64, of shape (all rows in the order of their clusters, rows of the tile).
    """
    whole = clustering.whole
    rows = clustering.rows
    k = clustering.k
    if rows.n_features != whole.n_rows:
        shape = whole.n_rows, rows.n_features
        raise ValueError(f"With metric='precomputed', X must be a square matrix of distances, got the shape {shape}.")
    kept = clustering.kept or rows.norms.map(lambda norms: arange(norms.shape[0], norms))
    numbers = kept.map(operator.add, whole.starts)
    columns = numbers.pool(join).map(take, clustering.labels.codes.pool(lambda codes: sort_labels(join(codes), k)))
    rng = np.random.default_rng(0)
    shape = (whole.n_rows, _N_PROBES)
    probes = from_host(rng.choice([-1, 1], shape) * rng.uniform(0.5, 1.5, shape), rows.like)  # none is near zero

    results, (summaries, transposed) = rows.blocks.scan(
        _read, numbers, columns, probes, reduce, *args, merge=lambda a, b: (a[0] + b[0], a[1] + b[1])
    )
    summary = _RowChecks(*map(np.concatenate, zip(*summaries, strict=True)))
    disagreements = np.abs(summary.fingerprints[:, 0] - transposed[np.argsort(to_host(columns.only()))])
    _check_symmetry(rows.blocks, numbers, summary, disagreements)
    _check_zeros(summary)
    rows.findings[_Checked].is_done = True
    return results


def _read(
    block: Block, numbers: Array, columns: Array, probes: Array, reduce: Reduce, *args: Any
) -> tuple[list[Any], tuple[list[_RowChecks], np.ndarray]]:
    """The block's results, its rows' summaries, and its part of the transposed matrix times the first probe."""
    xp = block.xp
    n = block.n_features
    rounding = 2 * (FLOAT32_ROUNDING if is_low_precision(block.data) else FLOAT64_ROUNDING)
    column_probes = take(probes, columns)
    order = xp.argsort(columns)
    own_columns = take(order, xp.searchsorted(take(columns, order), numbers))

    def read_tile(tile: slice) -> tuple[Any, _RowChecks, Array]:
        mine = numbers[tile]
        rows = as_float64(xp.take(block.stored(tile), columns, axis=1))
        largest = xp.max(rows, axis=1)
        least = xp.min(rows, axis=1)
        on_diagonal = own_columns[tile] + columns.shape[0] * arange(mine.shape[0], rows)
        diagonal = take(flat(rows), on_diagonal)
        table = put_cells(rows, on_diagonal, xp.zeros_like(diagonal)).mT
        _check_values(mine, diagonal, least, largest, _coarsest_step(block))
        fingerprints = table.mT @ column_probes
        summary = _RowChecks(mine, fingerprints, rounding * largest, xp.abs(diagonal), *_zeros(table, columns, mine))
        result = reduce(at_least(table, 0.0) if xp.any(least < 0) else table, tile, *args)
        return result, _RowChecks(*map(to_host, summary)), table @ take(probes[:, 0], mine)

    results = []
    summaries = []
    transposed = full(columns.shape, 0, probes)
    for result, summary, part in each_tile(read_tile, row_tiles(len(block), _CELL_BYTES * n, probes), 8 * n, probes):
        results.append(result)
        summaries.append(summary)
        transposed += part
    return results, (summaries, to_host(transposed))


def _coarsest_step(block: Block) -> float:
    """The relative rounding of the values. Float32 distances are often stored in float64 afterwards."""
    xp = block.xp
    is_half = xp.isdtype(block.data.dtype, "real floating") and xp.finfo(block.data.dtype).bits == 16
    return _BFLOAT16_STEP if is_half else 2 * FLOAT32_ROUNDING


def _check_values(numbers: Array, diagonal: Array, least: Array, largest: Array, step: float) -> None:
    xp = namespace(least)
    small = _DIAGONAL_SHARE * largest
    below_zero = xp.maximum(xp.minimum(_ROUNDINGS * step * at_least(largest, 1.0), small), -diagonal)
    for is_wrong, values, rule in [
        (~xp.isfinite(largest + least), largest + least, "no NaN or infinity. Fill it in or drop the row"),
        (xp.abs(diagonal) > small, diagonal, "zeros on the diagonal. Is it a similarity? If not, zero the diagonal"),
        (least < -below_zero, least, "no negative distance. Is it a similarity? If not, set such values to 0"),
    ]:
        if (wrong := nonzero(is_wrong)).shape[0]:
            row = int(numbers[int(wrong[0])])
            value = float(values[int(wrong[0])])
            raise ValueError(f"Row {row} of X has {value:g}, but precomputed distances have {rule}")


def _zeros(table: Array, columns: Array, numbers: Array) -> tuple[Array, Array, Array]:
    """A summary's `n_zeros`, `twins` and `lengths`."""
    xp = namespace(table)
    is_zero = table == 0
    if xp.count_nonzero(is_zero) == numbers.shape[0]:
        return xp.zeros_like(numbers), numbers, xp.zeros_like(table[0, :])
    is_zero &= columns[:, None] != numbers
    twins = take(columns, xp.argmax(xp.astype(is_zero, xp.int8), axis=0))
    return xp.count_nonzero(is_zero, axis=0), twins, xp.sqrt(squared_norms(table.mT))


def _check_symmetry(blocks: Shards, numbers: Shards, summary: _RowChecks, disagreements: np.ndarray) -> None:
    """Only a matrix whose products disagree by more than their rounding is read again, to find the cell."""
    excess = disagreements / (np.sqrt(len(disagreements)) * summary.rounding)
    suspects = np.sort(summary.numbers[[row for row in np.argsort(-excess)[:_SUSPECTS] if excess[row] > 1]])
    if not len(suspects):
        return

    def cross(block: Block, mine: Array) -> tuple[np.ndarray, np.ndarray, float]:
        """The block's part of the suspects' rows and of their columns, and the asymmetry that its type explains."""
        xp = block.xp
        here = from_host(np.flatnonzero(np.isin(to_host(mine), suspects)), mine)
        columns = as_float64(xp.take(block.data, from_host(suspects, mine), axis=1))
        in_block = columns if block.picks is None else take(columns, block.picks)
        return to_host(as_float64(block.stored(here))), to_host(in_block), max(_coarsest_step(block), _ASYMMETRY)

    in_rows, in_columns, tolerances = zip(*blocks.collect(cross, numbers), strict=True)
    there = np.concatenate(in_rows)[:, summary.numbers]
    back = np.concatenate(in_columns).T
    tolerance = max(tolerances)
    # Distances that came from products were rounded as squares, so small ones may differ by more.
    larger = np.maximum(np.abs(there), np.abs(back))
    usual = np.median(there, axis=1, keepdims=True)
    allowed = tolerance * larger + _ASYMMETRY * usual * (usual / larger) + _DIAGONALS * summary.diagonal.max()
    for suspect, other in np.argwhere(np.abs(there - back) > np.nan_to_num(allowed))[:1]:
        i = suspects[suspect]
        j = summary.numbers[other]
        raise ValueError(
            f"Precomputed distances must be symmetric, but X[{i}, {j}] is {there[suspect, other]:.7g} and "
            f"X[{j}, {i}] is {back[suspect, other]:.7g}. If X is half a matrix, pass X + X.T. If it is a neighbour "
            "graph, it lacks distances that are needed: pass the rows themselves."
        )


def _check_zeros(summary: _RowChecks) -> None:
    """In a neighbour graph that was made dense, 0 stands for a distance that is unknown."""
    n = len(summary.numbers)
    twins = np.searchsorted(summary.numbers, summary.twins)
    differences = np.sqrt(np.mean((summary.fingerprints - summary.fingerprints[twins]) ** 2, axis=1))
    is_unlike = differences > _UNLIKE * np.maximum(summary.lengths, summary.lengths[twins])
    missing = summary.n_zeros * is_unlike / n
    if missing.mean() > _MOST_MISSING or missing.max() > 1 / 2:
        row = np.argmax(missing)
        i, j = summary.numbers[row], summary.twins[row]
        raise ValueError(
            f"X[{i}, {j}] is 0, but rows {i} and {j} differ in their other distances, and row {i} has "
            f"{summary.n_zeros[row]} such zeros. Is X a neighbour graph? All distances are needed: "
            "pass the rows themselves."
        )
