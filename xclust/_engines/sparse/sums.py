"""Dense sums of sparse rows by label."""

import numpy as np

from xclust._arrays.libraries import Array
from xclust._engines.cpu.base.compiler import kernel, operand
from xclust._engines.interface import Block
from xclust._engines.sparse.rows import Entries, locate


def sum_rows(
    block: Block, index: Array, labels: Array, k: int, weights: Array | None, centers: Array | None = None
) -> np.ndarray:
    """For each label the weighted sum of its rows among those at `index`, less its centre; then that of the weights."""
    sums = np.zeros((k, block.n_features + 1))
    covered = np.zeros((0, 0) if centers is None else centers.shape)
    weights = np.ones(len(index)) if weights is None else operand(weights, np.float64)
    listed = operand(index, np.int64), operand(labels, np.int64), weights
    _add_rows(Entries.of(block), *listed, operand(centers, np.float64, 2), sums, covered)
    if centers is not None:  # the rows without an entry in a column, whose weight is exactly 0 if there are none
        sums[:, :-1] -= (sums[:, -1:] - covered) * centers
    return sums


@kernel
def _add_rows(
    rows: Entries,
    index: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    centers: np.ndarray,
    sums: np.ndarray,
    covered: np.ndarray,
) -> None:
    """With centres, `covered` gets the weight of the rows that have an entry in each column."""
    for position in range(len(index)):
        start, stop, scale = locate(rows, index[position])
        label = np.uint64(labels[position])
        weight = weights[position]
        for entry in range(start, stop):
            column = np.uint64(rows.columns[entry])
            value = rows.values[entry] * scale
            if len(centers):
                value -= centers[label, column]
                covered[label, column] += weight
            sums[label, column] += weight * value
        sums[label, -1] += weight
