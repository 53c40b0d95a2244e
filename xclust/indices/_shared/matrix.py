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
from xclust._arrays.ops import arange, as_float64, flat, full, nonzero, sort_labels, squared_norms, take
from xclust._arrays.tiles import each_tile, join, row_tiles
from xclust._data.shards import Shards
from xclust._engines.interface import Block
from xclust.indices._shared.clustering import Clustering

_ROUNDINGS = 100  # of a row's largest value, by which a zero may be off
_N_PROBES = 4  # random vectors
_SUSPECTS = 8  # rows whose products disagree most, which are compared with their columns cell by cell
_ASYMMETRY = 1e-5  # relative: float32's rounding, since such distances are often stored in float64 afterwards
_HALF_ASYMMETRY = 2.0**-7  # one step of bfloat16
_UNLIKE = 0.6  # of their length: rows that differ by more are no duplicates, however coarsely they were rounded
_MOST_MISSING = 0.05  # the share of zeros between such rows that odd dissimilarities may have, and a graph exceeds
_CELL_BYTES = 16

Reduce = Callable[..., Array]


@dataclass
class _Checked:
    is_done: bool = False


class _Summary(NamedTuple):
    """What the checks keep of each row."""

    numbers: Array  # in X
    fingerprints: Array  # (n_rows, _N_PROBES)
    rounding: Array  # of its largest value
    n_zeros: Array  # off the diagonal
    twins: Array  # the number of a row at distance 0; this and the length are known only if there is one
    lengths: Array


def check_matrix(clustering: Clustering) -> None:
    """Raise unless X is square, finite, not negative, symmetric and complete, with zeros on its diagonal."""
    if not clustering.rows.findings[_Checked].is_done:
        reduce_matrix(clustering, lambda table, _: table[0, :][:, None])


def reduce_matrix(clustering: Clustering, reduce: Reduce, *args: Any) -> Shards:
    """Check X, and join the rows that `reduce(table, tile, *args)` gives for each tile of each block.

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
    summary = _Summary(*map(np.concatenate, zip(*summaries, strict=True)))
    disagreements = np.abs(summary.fingerprints[:, 0] - transposed[np.argsort(to_host(columns.only()))])
    _check_symmetry(rows.blocks, numbers, summary, disagreements)
    _check_zeros(summary)
    rows.findings[_Checked].is_done = True
    return results


def _read(
    block: Block, numbers: Array, columns: Array, probes: Array, reduce: Reduce, *args: Any
) -> tuple[Array, tuple[list[_Summary], np.ndarray]]:
    """The block's results, its rows' summaries, and its part of the transposed matrix times the first probe."""
    xp = block.xp
    n = block.n_features
    rounding = 2.0**-23 if is_low_precision(block.data) else 2.0**-52
    column_probes = take(probes, columns)

    def read_tile(tile: slice) -> tuple[Array, _Summary, Array]:
        rows = block.stored(tile)
        mine = numbers[tile]
        table = as_float64(xp.take(rows, columns, axis=1)).mT
        diagonal = as_float64(take(flat(rows), mine + n * arange(mine.shape[0], rows)))
        largest = xp.max(table, axis=0)
        least = xp.min(table, axis=0)
        _check_values(mine, diagonal, least, largest, _ROUNDINGS * rounding * largest)
        summary = _Summary(mine, table.mT @ column_probes, rounding * largest, *_zeros(table, diagonal, columns, mine))
        return reduce(table, tile, *args), _Summary(*map(to_host, summary)), table @ take(probes[:, 0], mine)

    results = []
    summaries = []
    transposed = full(columns.shape, 0, probes)
    for result, summary, part in each_tile(read_tile, row_tiles(len(block), _CELL_BYTES * n, probes), 8 * n, probes):
        results.append(result)
        summaries.append(summary)
        transposed += part
    return join(results), (summaries, to_host(transposed))


def _check_values(numbers: Array, diagonal: Array, least: Array, largest: Array, noise: Array) -> None:
    xp = namespace(least)
    for is_wrong, values, rule in [
        (~xp.isfinite(largest + least), largest + least, "no NaN or infinity. Fill it in or drop the row"),
        (xp.abs(diagonal) > noise, diagonal, "zeros on the diagonal. Is it a similarity? If not, zero the diagonal"),
        (least < -noise, least, "no negative distance. Is it a similarity?"),
    ]:
        if (wrong := nonzero(is_wrong)).shape[0]:
            row = int(numbers[int(wrong[0])])
            value = float(values[int(wrong[0])])
            raise ValueError(f"Row {row} of X has {value:g}, but precomputed distances have {rule}")


def _zeros(table: Array, diagonal: Array, columns: Array, numbers: Array) -> tuple[Array, Array, Array]:
    """A summary's `n_zeros`, `twins` and `lengths`."""
    xp = namespace(table)
    is_zero = table == 0
    if xp.count_nonzero(is_zero) == xp.count_nonzero(diagonal == 0):
        return xp.zeros_like(numbers), numbers, xp.zeros_like(diagonal)
    is_zero &= columns[:, None] != numbers
    twins = take(columns, xp.argmax(xp.astype(is_zero, xp.int8), axis=0))
    return xp.count_nonzero(is_zero, axis=0), twins, xp.sqrt(squared_norms(table.mT))


def _check_symmetry(blocks: Shards, numbers: Shards, summary: _Summary, disagreements: np.ndarray) -> None:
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
        is_half = xp.isdtype(block.data.dtype, "real floating") and xp.finfo(block.data.dtype).bits == 16
        in_block = columns if block.picks is None else take(columns, block.picks)
        return to_host(as_float64(block.stored(here))), to_host(in_block), _HALF_ASYMMETRY if is_half else _ASYMMETRY

    in_rows, in_columns, tolerances = zip(*blocks.collect(cross, numbers), strict=True)
    there = np.concatenate(in_rows)[:, summary.numbers]
    back = np.concatenate(in_columns).T
    tolerance = max(tolerances)
    # Distances that came from products were rounded as squares, so small ones may differ by more.
    larger = np.maximum(there, back)
    usual = np.median(there, axis=1, keepdims=True)
    allowed = tolerance * larger + _ASYMMETRY * usual * (usual / larger)
    for suspect, other in np.argwhere(np.abs(there - back) > np.nan_to_num(allowed))[:1]:
        i = suspects[suspect]
        j = summary.numbers[other]
        raise ValueError(
            f"Precomputed distances must be symmetric, but X[{i}, {j}] is {there[suspect, other]:.7g} and "
            f"X[{j}, {i}] is {back[suspect, other]:.7g}. If X is half a matrix, pass X + X.T. If it is a neighbour "
            "graph, it lacks distances that are needed: pass the rows themselves."
        )


def _check_zeros(summary: _Summary) -> None:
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
