"""Visiting the members of every cluster within the memory budget, for the indices that need pairs of rows."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar, cast

import numpy as np

from xclust._arrays.distances import distances
from xclust._arrays.libraries import Array, from_host, memory_budget, namespace, to_host
from xclust._arrays.ops import COMBINE, Reduction, arange, put, take
from xclust._arrays.sparse import SparseRows, join_rows, take_rows
from xclust._arrays.tiles import pack, tile_bytes
from xclust._data.rows import Rows
from xclust._data.shards import Local, Shards
from xclust._engines.groups import Groups, Pairs, most_pairs
from xclust._engines.interface import Block, Runs
from xclust._runtime.lazy import lazy
from xclust._runtime.progress import steps
from xclust.indices._shared.clustering import Clustering
from xclust.indices._shared.repeats import reduce_distances

Item = TypeVar("Item")

# Members and listed pairs each take about a third of the budget, which leaves the rest to tiles and a stream's blocks.
_MEMBER_COPIES = 6  # three times a member's own values and the engine's working copy of them
_MEMBER_OVERHEAD = 256  # bytes, for its position, norm and weight
_CLUSTER_OVERHEAD = 2  # in members, for a cluster's centre and moments
_CELL_BYTES = 32  # of a table of all distances: a float64, and three temporaries of its size
_TILE_ROWS = 256  # enough to repay reading the centroids, which every tile does
_LEAST_CLUSTERS = 4  # in a batch, whose masks are then a few vectors of n values
_FEW_MEMBERS = 1 / 4  # of a batch: if pairs need no more, just those are gathered, and not kept


def fits_a_table(clustering: Clustering, p: float = 2) -> bool:
    """Whether the rows are so few that bounds and batches would cost more than they save."""
    n = clustering.n
    rows = clustering.rows
    is_few = n <= rows.engine.thresholds.most_table_rows(p) and len(rows.blocks) == 1
    return is_few and _CELL_BYTES * n * (n + 2 * rows.n_features) <= memory_budget(rows.like)


def all_distances(clustering: Clustering, queries: Rows, p: float = 2) -> Shards:
    """A single shard of float64 distances, of shape (all rows in the order of their clusters, queries)."""

    def measure(block: Block, runs: Runs, others: Block) -> Array:
        return distances(block.read(runs.index, block.xp.float64), others.read_all(), p)

    return clustering.rows.blocks.map(measure, clustering.runs, queries.blocks)


class Queries(NamedTuple):
    """The rows to pair with clusters: all those of the clustering, or those at some positions of each block."""

    rows: Rows
    codes: Shards
    positions: Shards | None

    @classmethod
    def among(cls, clustering: Clustering, positions: Shards | None) -> "Queries":
        if positions is None:
            return cls(clustering.rows, clustering.labels.codes, None)
        return cls(clustering.rows.subset(positions), clustering.labels.codes.map(take, positions), positions)


class Members:
    """The rows of a clustering, sorted by cluster within each block, to be paired with the rows `queries`."""

    def __init__(self, clustering: Clustering, queries: Rows | None = None, rows: Rows | None = None) -> None:
        self.clustering = clustering
        self.rows = clustering.rows if rows is None else rows
        self.queries = self.rows if queries is None else queries
        self.budget = memory_budget(self.rows.like)
        self.orders = clustering.runs.map(lambda runs: runs.index)
        self.are_queries = self.queries is self.rows and len(self.orders) == 1  # and lie in one block
        self.kept: dict[tuple[int, int], Shards] = {}  # the last batch that was gathered whole

    @lazy
    def _of_blocks(self) -> tuple[Array, int]:
        [found] = self.rows.blocks.select([0]).collect(_representable, self.clustering.centroids)
        return cast(tuple[Array, int], found)

    @property
    def centers(self) -> Array:
        """The points next to the centroids from which the members' offsets are taken."""
        return self._of_blocks[0]

    @property
    def capacity(self) -> int:
        """The rows in one part."""
        return max(
            1, self.budget // int(_MEMBER_COPIES * self._of_blocks[1] * self.rows.row_entries + _MEMBER_OVERHEAD)
        )

    @lazy
    def bounds(self) -> np.ndarray:
        """Where each cluster begins in each block's order, of shape (n_blocks, k + 1)."""
        if len(self.orders) == 1:
            return np.append(0, np.cumsum(self.clustering.labels.sizes))[None, :]
        return np.stack(self.clustering.runs.collect(lambda runs: to_host(runs.bounds)))

    def room(self, cell_bytes: int) -> int:
        """The clusters in a batch whose caller keeps `cell_bytes` for every (cluster, query)."""
        return max(_LEAST_CLUSTERS, self.budget // (cell_bytes * len(self.queries)))

    def at_once(self, cell_bytes: int) -> int:
        """`room`, or fewer if a tile of rows by those clusters would be so thin that time grew as their square."""
        return min(self.room(cell_bytes), max(tile_bytes(self.rows.like) // (_CELL_BYTES * _TILE_ROWS), _TILE_ROWS))

    def batches(self, most: int | None = None, clusters: slice = slice(0, None)) -> Iterator["ClusterBatch"]:
        """The clusters, at `most` so many at a time."""
        sizes = self.clustering.labels.sizes[clusters]
        for span in _tracked(pack(sizes + _CLUSTER_OVERHEAD, self.capacity, most)):
            yield ClusterBatch(self, slice(clusters.start + span.start, clusters.start + span.stop))


class ClusterBatch:
    """Consecutive clusters whose members fit in memory together, or one cluster that comes in several parts."""

    def __init__(self, members: Members, clusters: slice) -> None:
        self.members = members
        self.clusters = clusters
        self.sizes = members.clustering.labels.sizes[clusters]
        self.centroids = members.clustering.centroids[clusters, :]
        self.n_parts = -(-int(self.sizes.sum()) // members.capacity)

    def own(self, codes: Shards) -> Shards:
        """Masks over (cluster of the batch, row) that are true for each cluster's own rows."""
        first = self.clusters.start
        k = len(self.sizes)
        return codes.map(lambda part: part == first + arange(k, part)[:, None])

    def own_pairs(self) -> Shards:
        """Each member, paired with its own cluster."""
        clustering = self.members.clustering
        span = self.clusters

        def pair(runs: Runs, codes: Array, bounds: np.ndarray) -> Pairs:
            rows = runs.index[int(bounds[0]) : int(bounds[-1])]
            return Pairs(rows, take(codes, rows) - span.start, np.diff(bounds))

        bounds = Local(self.members.bounds[:, span.start : span.stop + 1])
        return clustering.runs.map(pair, clustering.labels.codes, bounds)

    @staticmethod
    def count(masks: Shards) -> np.ndarray:
        """For each cluster, the true cells of masks over (cluster of the batch, query)."""
        return np.asarray(masks.reduce(lambda mask: to_host(namespace(mask).count_nonzero(mask, axis=1))))

    def portions(self, masks: Shards, counts: np.ndarray) -> Iterator[Shards]:
        """Those cells as `Pairs`, as many at a time as fit."""
        for span in _tracked(pack(counts, most_pairs(len(self.members.queries), self.centroids))):
            yield masks.map(Pairs.where, span)

    def reduce(self, pairs: Shards | None, how: Reduction, p: float = 2) -> Shards:
        """The engine's `reduce_distances` over all parts."""
        queries = self.members.queries
        wanted = None
        if pairs is not None:
            is_listed = pairs.reduce(lambda listed: listed.counts) > 0
            wanted = is_listed if self.sizes @ is_listed <= _FEW_MEMBERS * self.sizes.sum() else None
        parts = self.parts(wanted)
        values = (
            queries.blocks.map(reduce_distances, pairs, next(parts), how, p) for _ in _tracked(range(self.n_parts))
        )
        combine = getattr(queries.xp, COMBINE[how])
        return reduce(lambda total, more: total.map(combine, more), values)

    def parts(self, wanted: np.ndarray | None = None) -> Iterator[Shards]:
        """The members as `Groups`, one group for each cluster, in single shards. Those not `wanted` may be empty."""
        kept = self.members.kept
        key = (self.clusters.start, self.clusters.stop)
        if key not in kept:
            kept.clear()
            if self.n_parts > 1 or wanted is not None:
                return (self._gather(number, True if wanted is None else wanted) for number in range(self.n_parts))
            kept[key] = self._gather(0, True)
        return iter([kept[key]])

    def _gather(self, number: int, wanted: np.ndarray | bool) -> Shards:
        members = self.members
        clusters = self.clusters
        bounds = members.bounds[:, clusters.start : clusters.stop + 1]
        first = bounds[:, :1]
        last = bounds[:, -1:]
        before = np.cumsum(last - first, axis=0) - (last - first)  # members in earlier blocks
        low, high = (np.clip(first + part * members.capacity - before, first, last) for part in (number, number + 1))
        bounds = np.clip(bounds, low, high)
        sizes = np.diff(bounds) * wanted
        blocks = np.flatnonzero(sizes.any(axis=1)).tolist() or [0]
        weights = members.rows.weights.values
        centers = members.centers[clusters, :]
        per_block = weights and weights.select(blocks), members.orders.select(blocks)
        pieces = members.rows.blocks.select(blocks).map(
            _extract, *per_block, Local(bounds[blocks, :-1]), Local(sizes[blocks]), centers
        )
        return pieces.pool(_combine, sizes[blocks], centers, members.are_queries)


def _tracked(items: Sequence[Item]) -> Iterator[Item]:
    """The items, each a step of the progress bar."""
    begin = steps(len(items))
    for number, item in enumerate(items):
        begin(number)
        yield item


def _representable(block: Block, centroids: Array) -> tuple[Array, int]:
    return block.representable(centroids), block.itemsize


class _Piece(NamedTuple):
    """One block's members."""

    offsets: Array
    norms: Array
    rows: Array
    weights: Array | None


def _extract(
    block: Block, weights: Array | None, order: Array, starts: np.ndarray, sizes: np.ndarray, centers: Array
) -> _Piece:
    """The members at `sizes` positions of the order from each of the `starts`."""
    owners = from_host(np.repeat(np.arange(len(sizes)), sizes), order)
    index = take(order, _runs(starts, sizes, order))
    offsets, norms = block.engine.gather_offsets(block, index, centers, owners)
    return _Piece(offsets, norms, index, None if weights is None else take(weights, index))


def _runs(starts: np.ndarray, lengths: np.ndarray, like: Array) -> Array | slice:
    """The positions in consecutive runs."""
    gaps = starts - (np.cumsum(lengths) - lengths)
    total = int(lengths.sum())
    if np.all(gaps == gaps[0]):
        return slice(int(gaps[0]), int(gaps[0]) + total)
    return from_host(np.repeat(gaps, lengths) + np.arange(total), like)


def _combine(pieces: list[_Piece], sizes: np.ndarray, centers: Array, in_queries: bool) -> Groups:
    """The pieces as one, sorted by cluster. `sizes` has the shape (n_pieces, n_clusters)."""
    offsets, norms, rows, weights = pieces[0]
    totals = sizes.sum(axis=0)
    if len(pieces) > 1:
        starts = np.cumsum(totals) - totals + np.cumsum(sizes, axis=0) - sizes
        offsets = _interleave([piece.offsets for piece in pieces], starts, sizes)
        norms = _interleave([piece.norms for piece in pieces], starts, sizes)
        weights = None if weights is None else _interleave([piece.weights for piece in pieces], starts, sizes)
    return Groups(offsets, norms, centers, totals, rows if in_queries else None, weights)


def _interleave(parts: list[Array], starts: np.ndarray, sizes: np.ndarray) -> Array:
    """Filled part by part, since joining and sorting them would take a third copy."""
    if isinstance(parts[0], SparseRows):
        positions = np.arange(sizes.sum())
        places = np.concatenate([positions[_runs(*runs, positions)] for runs in zip(starts, sizes, strict=True)])
        return take_rows(join_rows(parts), np.argsort(places))
    like = parts[0]
    positions = arange(int(sizes.sum()), parts[0])
    whole = namespace(like).empty((positions.shape[0], *like.shape[1:]), dtype=like.dtype, device=like.device)
    for part, its_starts, its_sizes in zip(parts, starts, sizes, strict=True):
        whole = put(whole, take(positions, _runs(its_starts, its_sizes, like)), part)
    return whole
