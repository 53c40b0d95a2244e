"""A sparse block as the kernels take it."""

from typing import Any, NamedTuple

import numpy as np

from xclust._engines.cpu.base.compiler import inline, operand
from xclust._engines.interface import Block


class Entries(NamedTuple):
    """The arrays of CSR, with the block's picks and scale. What a block lacks is empty here."""

    values: np.ndarray
    columns: np.ndarray
    bounds: np.ndarray
    picks: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "Entries":
        return cls.of_matrix(block.data.csr, block.picks, block.scale)

    @classmethod
    def of_matrix(cls, csr: Any, picks: np.ndarray | None = None, scale: np.ndarray | None = None) -> "Entries":
        return cls(csr.data, csr.indices, csr.indptr, operand(picks, np.int64), operand(scale, np.float64))


@inline
def locate(rows: Entries, row: int) -> tuple[Any, Any, float]:
    """Where a row's entries start and stop, and the factor on their values. Unsigned positions need no wrapping."""
    stored = rows.picks[row] if len(rows.picks) else row
    scale = rows.scale[row] if len(rows.scale) else 1.0
    return np.uint64(rows.bounds[stored]), np.uint64(rows.bounds[stored + 1]), scale
