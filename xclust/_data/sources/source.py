"""What every kind of X becomes."""

import logging
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import HOST, Array, Place, memory_budget
from xclust._arrays.sparse import SparseRows
from xclust._arrays.tiles import slices
from xclust._data.layout import Layout
from xclust._data.shards import Local, Shards

# Shares of the memory budget. Tiles take up to half of it, and a streamed block is read while the last is still held.
_BLOCK_SHARE = 8
_WHOLE_SHARE = 4

LONGEST_BLOCK = 2**30  # rows. The kernels and PyTorch's sort count them in signed 32 bits, and add two such counts.


class Source(NamedTuple):
    """Rows as stored, in blocks."""

    arrays: Shards
    layout: Layout
    n_features: int
    is_low_precision: bool  # float32 or less
    n_entries: int | None = None  # of all blocks, if they are `SparseRows`

    @classmethod
    def of_array(cls, array: Array, is_low_precision: bool, home: Place | None = None) -> "Source":
        """An array that is ready to be computed with, as one block unless it is too long for that."""
        if isinstance(array, SparseRows):
            layout = Layout((array.shape[0],), np.empty(0), HOST)
            return cls(Local([array]), layout, array.shape[1], is_low_precision, array.csr.nnz)
        blocks = [array]
        if array.shape[0] > LONGEST_BLOCK:
            blocks = [array[part, :] for part in slices(array.shape[0], LONGEST_BLOCK)]
            logging.getLogger("xclust").info("X is read as %d blocks, to number their rows in 32 bits.", len(blocks))
        layout = Layout(tuple(block.shape[0] for block in blocks), array, home or Place.of(array))
        return cls(Local(blocks), layout, array.shape[1], is_low_precision)

    @property
    def is_sparse(self) -> bool:
        return self.n_entries is not None

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.layout.lengths

    @property
    def like(self) -> Array:
        return self.layout.like

    @property
    def home(self) -> Place:
        return self.layout.home


def rows_in_a_block(row_bytes: int, like: Array) -> int:
    """How many rows to read at a time."""
    return min(max(1, memory_budget(like) // _BLOCK_SHARE // row_bytes), LONGEST_BLOCK)


def fits_whole(n_bytes: int, like: Array) -> bool:
    """Whether rows that have to be converted are few enough to convert once, and not at every pass."""
    return n_bytes <= memory_budget(like) // _WHOLE_SHARE
