"""Bringing the blocks of a stream or a Dask array together, for the indices that pair every row with every other."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, memory_budget
from xclust._arrays.ops import arange, take
from xclust._arrays.tiles import join, pack, slices
from xclust._data.rows import Rows
from xclust._data.shards import Function, Shards
from xclust._engines.interface import Block
from xclust._engines.memo import Memo
from xclust.indices._shared.clustering import Clustering
from xclust.indices._shared.matrix import check_matrix


class Part(NamedTuple):
    """Some whole blocks, or the rows `span` of a single one."""

    blocks: range
    n_rows: int
    span: slice | None = None

    @classmethod
    def whole(cls, rows: Rows) -> "Part":
        return cls(range(len(rows.blocks)), len(rows))

    def of_rows(self, rows: Rows) -> Shards:
        """A single shard with these rows as one block."""
        return self._gather(rows.blocks, _rows_in, _join_distances if rows.metric == "precomputed" else _join_rows)

    def of_vector(self, values: Shards) -> Shards:
        """A single shard with their values."""
        return self._gather(values, take, join)

    def _gather(self, shards: Shards, cut: Function, combine: Function) -> Shards:
        if len(shards) == 1:  # which stays where it is
            return shards
        chosen = shards.select(self.blocks)
        return (chosen if self.span is None else chosen.map(cut, self.span)).pool(combine)


def as_one_block(clustering: Clustering, index: str) -> Shards:
    """A single shard of all rows. Several blocks must fit the memory budget, once apart and once together."""
    rows = clustering.rows
    needed = 2 * (rows.n_features if rows.metric == "precomputed" else len(rows)) * _row_bytes(rows)
    if len(rows.blocks) > 1 and needed > memory_budget(rows.like):
        raise ValueError(
            f"{index} needs all rows at once, but X is read in blocks (as a stream, a Dask array, sparse rows or a "
            f"vector of distances) that together do not fit in working_memory. Set that to {needed // 2**20 + 1} MiB "
            "or more, pass X as one dense matrix or memory map, or score a sample of the rows."
        )
    if rows.metric == "precomputed":
        check_matrix(clustering)
    return Part.whole(rows).of_rows(rows)


def fitting_parts(rows: Rows, n_bytes: int) -> list[Part]:
    """The rows in parts of at most `n_bytes`, unless they lie together in one block."""
    lengths = rows.layout.lengths
    most = max(n_bytes // _row_bytes(rows), 1)
    parts = []
    for run in pack(np.array(lengths), most):
        blocks = range(run.start, run.stop)
        n_rows = sum(lengths[run])
        if n_rows <= most or len(lengths) == 1:
            parts.append(Part(blocks, n_rows))
            continue
        for block in blocks:
            spans = slices(lengths[block], most)
            parts += [Part(range(block, block + 1), span.stop - span.start, span) for span in spans]
    return [part for part in parts if part.n_rows]


def _rows_in(block: Block, span: slice) -> Block:
    return block.subset(span.start + arange(span.stop - span.start, block.norms)).compact()


def _row_bytes(rows: Rows) -> int:
    return rows.n_features * (4 if rows.result_dtype == rows.xp.float32 else 8)


def _join_rows(blocks: list[Block]) -> Block:
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    if len(blocks) == 1:
        return blocks[0]

    def joined(name: str) -> Array | None:
        return None if getattr(blocks[0], name) is None else join([getattr(block, name) for block in blocks])

    data = join([block.stored(slice(0, len(block))) for block in blocks])
    vectors: dict[str, Array] = {name: joined(name) for name in ("row_means", "scale", "norms")}
    return replace(blocks[0], data=data, picks=None, share=1.0, findings=Memo(), **vectors)


def _join_distances(blocks: list[Block]) -> Block:
    """The whole square matrix, of which the block picks the rows that count."""
    if len(blocks) == 1:
        return blocks[0]
    starts = np.cumsum([0, *(block.data.shape[0] for block in blocks)]).tolist()
    picks = [
        start + (arange(len(block), block.norms) if block.picks is None else block.picks)
        for block, start in zip(blocks, starts, strict=False)
    ]
    data = join([block.data for block in blocks])
    norms = join([block.norms for block in blocks])
    return replace(blocks[0], data=data, picks=join(picks), norms=norms, share=1.0, findings=Memo())
