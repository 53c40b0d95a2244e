"""Sparse rows in only the columns that are in use, so that hashed features cost no more than a vocabulary would."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array, to_host
from xclust._arrays.sparse import Columns, SparseRows
from xclust._data.labels import count_distinct, positions_in
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.sources.sparse import MOST_DENSE_COLUMNS
from xclust._engines.interface import Block

_MOST_USED = 3 / 4  # of the columns, beyond which leaving out the others saves less than the copies cost


def narrowed(rows: Rows, centers: Array | None = None) -> Rows:
    """Sparse rows without the columns in which they, and any given centres, are all 0. Dense rows stay as they are."""
    if not rows.is_sparse:
        return rows
    return in_columns(rows, columns_in_use(rows.blocks.view(lambda block: block.data), rows.n_features, centers))


def in_used_columns(find: Callable[..., Array], sample: Rows, *args: Any, centers: Array | None = None) -> Array:
    """The centres that `find(sample, [centers,] *args)` returns. A sample of sparse rows uses far fewer columns."""
    few = narrowed(sample, centers)
    given = [] if centers is None else [centers]
    if few.columns is None:
        return find(sample, *given, *args)
    return few.columns.widen(find(few, *map(few.columns.narrow, given), *args))


def columns_in_use(matrices: Shards, width: int, centers: Array | None) -> Columns | None:
    """None if they are few anyway, or most are in use."""
    if width <= MOST_DENSE_COLUMNS:
        return None
    used = np.arange(3)  # with fewer, a plot would take them for the coordinates
    if centers is not None:
        used = _union(used, np.flatnonzero(to_host(centers).any(axis=0)))
    if len(used) <= _MOST_USED * width:
        used = _union(used, matrices.reduce(lambda part: count_distinct(part.csr.indices)[0], merge=_union))
    return Columns(used, width) if len(used) <= _MOST_USED * width else None


def _union(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """By counting, which is many times as fast as the hashing of `np.union1d`."""
    return np.asarray(count_distinct(np.concatenate([some, others]))[0])


def in_columns(rows: Rows, columns: Columns | None) -> Rows:
    if columns is None:
        return rows
    blocks = rows.blocks.view(_renumbered, columns.used)
    return replace(rows, blocks=blocks, n_features=len(columns.used), columns=columns)


def _renumbered(block: Block, used: np.ndarray) -> Block:
    csr = block.data.csr
    return replace(block, data=SparseRows.of(csr.data, positions_in(csr.indices, used), csr.indptr, len(used)))
