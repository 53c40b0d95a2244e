"""The distances between all rows of a small clustering, for which bounds and batches would cost more than they save."""

from xclust._arrays.distances import distances
from xclust._arrays.libraries import Array, memory_budget, namespace
from xclust._arrays.ops import arange, full, matmul, put_cells, squared_norms, take
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Runs
from xclust.indices._shared.clustering import Clustering

_CELL_BYTES = 32  # a float64 distance, and the three temporaries of its size
_WIDE_SHARE = 1 / 4  # columns for each row, from which copies of the rows cost more than a copy of the table
_CANCELLED = 2.0**-18  # of a squared length: a square below this has lost too many digits in a product


def fits_a_table(clustering: Clustering, p: float = 2) -> bool:
    n = clustering.n
    rows = clustering.rows
    thresholds = rows.engine.thresholds
    is_few = n <= (thresholds.table_rows if p == 2 else thresholds.manhattan_table_rows) and len(rows.blocks) == 1
    return is_few and _CELL_BYTES * n * (n + 2 * rows.n_features) <= memory_budget(rows.like)


def distance_table(clustering: Clustering, queries: Rows, p: float = 2) -> Shards:
    """A single shard of float64 distances, of shape (all rows in the order of their clusters, queries)."""

    def measure(block: Block, runs: Runs, others: Block) -> Array:
        if queries is clustering.rows and p == 2 and block.n_features >= _WIDE_SHARE * len(block):
            return take(_among_themselves(block.read_all()), runs.index)
        return distances(block.read(runs.index, block.xp.float64), others.read_all(), p)

    return clustering.rows.blocks.map(measure, clustering.runs, queries.blocks)


def _among_themselves(rows: Array) -> Array:
    """By one symmetric product and with no copy of the rows, unless two of them are close."""
    xp = namespace(rows)
    n = rows.shape[0]
    norms = squared_norms(rows)
    squares = matmul(rows, rows.mT)
    squares *= -2
    squares += norms[:, None]
    squares += norms
    diagonal = (n + 1) * arange(n, rows)
    squares = put_cells(squares, diagonal, norms)
    if xp.any(squares < _CANCELLED * norms):
        return distances(rows, rows)
    squares **= 0.5
    return put_cells(squares, diagonal, full(n, 0, rows))
