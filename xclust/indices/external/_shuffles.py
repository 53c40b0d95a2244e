"""The mean mutual information of two labelings when one of them is shuffled.

The count c of the cell of a class with a rows and a cluster with b is then hypergeometric, with the mean m = a b / n.
The result is the sum over all cells of E[c log(c / m)] / n, and cells with the same two sizes share a term.
"""

import math

import numpy as np

from xclust._arrays.libraries import HOST, memory_budget
from xclust._arrays.tiles import few_values, map_tiles, row_tiles, similar_batches, tile_bytes
from xclust._runtime.threads import team_size

_PAIR_BYTES = 48  # for a pair of sizes while its term is planned, as a share of a tile
_COUNT_BYTES = 32  # for each count that is summed
_LARGE_MEAN = 2.0**20  # from here on the first term of a series is within 1e-12 of a cell's share, and no sum is needed


def expected_mutual_info(class_sizes: np.ndarray, cluster_sizes: np.ndarray) -> float:
    (a, a_repeats), (b, b_repeats) = (np.unique(sizes, return_counts=True) for sizes in (class_sizes, cluster_sizes))
    n = class_sizes.sum()
    totals = []
    with HOST.active():
        for tile in row_tiles(len(a) * len(b), _PAIR_BYTES, a):
            i, j = np.divmod(np.arange(tile.start, tile.stop), len(b))
            totals.append((a_repeats[i] * b_repeats[j]) @ _cell_terms(a[i], b[j], n))
    return math.fsum(totals) / float(n)


def _cell_terms(a: np.ndarray, b: np.ndarray, n: float) -> np.ndarray:
    """E[c log(c / m)] for each pair of sizes."""
    # The differences come first, since those of integers are exact.
    terms = ((n - a) / n) * ((n - b) / (n - 1)) / 2  # Var[c] / (2 m)
    neither, a, b = (sizes.astype(np.float64) for sizes in (n - a - b, a, b))
    mean = a * b / n
    small = np.flatnonzero(mean < _LARGE_MEAN)
    a = a[small]
    b = b[small]
    neither = neither[small]
    mean = mean[small]
    reach = 9 * np.sqrt(mean) + 24  # by Bernstein's inequality, under 1e-15 of the probability lies beyond
    low = np.maximum(np.floor(mean - reach), np.maximum(-neither, 0))
    widths = (np.minimum(np.ceil(mean + reach), np.minimum(a, b)) - low + 1).astype(np.int64)

    def sum_over_counts(cells: np.ndarray) -> None:
        within = np.arange(widths[cells].max())
        count = low[cells, None] + within
        # Ratios of neighbouring probabilities keep the digits that differences of log-factorials lose.
        steps = (a[cells, None] - count + 1) * (b[cells, None] - count + 1) / (count * (neither[cells, None] + count))
        steps[:, 0] = 1
        logs = np.cumsum(np.log(np.where(within < widths[cells, None], steps, 0)), axis=1)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        information = count * np.log(np.maximum(count, 1) / mean[cells, None])
        terms[small[cells]] = np.vecdot(weights, information) / weights.sum(axis=1)

    if 0 < len(widths) * widths.max(initial=0) <= few_values(mean):  # padding them all costs less than more calls
        sum_over_counts(np.arange(len(widths)))
        return terms
    has_room = 8 * tile_bytes(mean) * team_size() <= memory_budget(mean)  # for every thread's temporaries
    map_tiles(sum_over_counts, similar_batches([widths], _COUNT_BYTES * widths, mean), mean, threaded=has_room)
    return terms
