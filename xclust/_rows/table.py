"""The distances between all rows of a small clustering, for which bounds and batches would cost more than they save."""

from xclust._backend.arrays import Array, memory_budget
from xclust._backend.block import Block
from xclust._backend.distances import distances
from xclust._backend.tiles import few_rows
from xclust._rows.clustering import Clustering
from xclust._rows.shards import Shards

_FEW = 512  # rows


def fits_a_table(clustering: Clustering) -> bool:
    n, rows = clustering.n, clustering.rows
    is_few = n <= _FEW * few_rows(rows.like) and len(rows.blocks) == 1
    return is_few and 32 * n * (n + rows.n_features) <= memory_budget(rows.like)


def distance_table(clustering: Clustering, p: float = 2) -> Shards:
    """A single shard with the float64 distance from each row to each."""

    def measure(block: Block) -> Array:
        rows = block.read(slice(0, len(block)), block.xp.float64)
        return distances(rows, rows, p)

    return clustering.rows.blocks.map(measure)
