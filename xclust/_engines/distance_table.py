"""A small table of distances between the rows of two blocks, in any metric."""

from collections.abc import Iterator

from xclust._arrays.distances import distances, squared_distances
from xclust._arrays.libraries import Array
from xclust._arrays.ops import as_float64, at_least
from xclust._engines.interface import Block
from xclust._engines.tallies import takes_products
from xclust._engines.thresholds import DIFFERENCES_COLUMNS


def distance_table(block: Block, rows: slice, others: Block, columns: slice, metric: str) -> Array:
    """In float64, from arithmetic in the blocks' type. For "precomputed", both were picked from one square matrix."""
    if metric == "precomputed":
        stored = block.stored(rows)
        table = stored[:, columns] if others.picks is None else block.xp.take(stored, others.picks[columns], axis=1)
        return at_least(as_float64(table), 0.0)
    if takes_products(metric, block.n_features):
        squares = as_float64(squared_distances(block.read(rows), others.read(columns)))
    else:
        squares = as_float64(by_differences(block.unshifted.read(rows), others.unshifted.read(columns), metric))
    return block.xp.sqrt(squares) if metric == "euclidean" else squares


def by_differences(a: Array, b: Array, metric: str) -> Array:
    """Manhattan distances if that is the metric, and otherwise squared Euclidean ones."""
    if metric == "manhattan" and a.shape[1] > DIFFERENCES_COLUMNS:
        return distances(a, b, 1)
    return add_columns((a[:, column, None] - b[:, column] for column in range(a.shape[1])), metric)


def add_columns(differences: Iterator[Array], metric: str) -> Array:
    """Their sizes or their squares, added from left to right so that every route rounds alike."""
    return sum(abs(column) if metric == "manhattan" else column * column for column in differences)
