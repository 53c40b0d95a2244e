"""The exact nearest rows of every row. They do not depend on the labels, so all labelings of the rows share them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from xclust._arrays.libraries import from_host, memory_budget, to_host
from xclust._arrays.tiles import slices
from xclust._data.shards import Shards
from xclust._engines.boxes import Boxes, NearestRows, Search
from xclust._engines.choice import for_boxes
from xclust._engines.interface import Block
from xclust._runtime.progress import steps
from xclust.indices._shared.clustering import Clustering
from xclust.indices._shared.gathering import as_one_block

_NEIGHBOR_BYTES = 128  # of the budget for each listed neighbour, with all that is computed from it
_ALWAYS_SORTED = 8  # columns up to which a sorted copy of the rows is no larger than a few vectors


class Space:
    """Rows to search among. Distances are squared where they are Euclidean, and results come to the host."""

    def __init__(self, block: Block, metric: str, floor: float) -> None:
        """Distances up to `floor` count as equal to it."""
        self.metric = metric
        self.floor = floor
        self.n = len(block)
        self.budget = memory_budget(block.data)
        width = block.n_features
        has_room = width <= _ALWAYS_SORTED or 32 * self.n * width <= self.budget
        has_boxes = metric != "precomputed" and width <= block.engine.thresholds.box_columns and has_room
        self.block = for_boxes(block) if has_boxes else block
        self.boxes = Boxes.around(self.block.unshifted.read_all()) if has_boxes else None
        self.order = np.arange(self.n) if self.boxes is None else to_host(self.boxes.order)
        self._known: NearestRows | None = None

    @property
    def room(self) -> int:
        """How many neighbours of every row fit the memory budget."""
        return self.budget // (_NEIGHBOR_BYTES * self.n)

    def nearest(
        self,
        queries: np.ndarray,
        count: int,
        labels: np.ndarray,
        floors: np.ndarray,
        query_floors: np.ndarray | None = None,
    ) -> NearestRows:
        """The engine's `nearest_rows`. The queries are best given as they come in `order`."""
        block = self.block
        placed = from_host(floors, block.data)
        own = placed if query_floors is None else from_host(query_floors, block.data)
        search = Search(self.metric, from_host(labels, block.data), placed, self.boxes, own)
        return NearestRows(
            *map(to_host, block.engine.nearest_rows(block, search, from_host(queries, block.data), count))
        )

    def neighbors(self, count: int) -> Iterator[tuple[np.ndarray, NearestRows]]:
        """Some rows at a time, in their `order`, with the `count` nearest other rows of each."""
        if self._known is not None and count <= self._known.rows.shape[1]:
            yield self.order, NearestRows(*(column[:, :count] for column in self._known))
            return
        parts = slices(self.n, self.budget // (_NEIGHBOR_BYTES * count))
        begin = steps(len(parts))
        for number, part in enumerate(parts):
            begin(number)
            found = self.nearest(self.order[part], count, np.arange(self.n), np.full(self.n, self.floor))
            self._known = found if len(parts) == 1 else None
            yield self.order[part], found

    def ranked_rows(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of `neighbors`, of which the earlier comes first also where rounding has parted a tie."""
        if not self.block.tie_gap:
            yield from ((queries, found.rows) for queries, found in self.neighbors(count))
            return
        for queries, found in self.neighbors(min(count + 1, self.n - 1)):
            yield queries, self._break_ties(queries, found, count)

    def _break_ties(self, queries: np.ndarray, found: NearestRows, count: int) -> np.ndarray:
        distances = np.sqrt(found.distances)
        ranks = np.cumsum(np.diff(distances, axis=1, prepend=0) > self.block.tie_gap, axis=1)
        keys = ranks * self.n + found.rows

        # A tie that runs past the last place may have earlier rows that are not listed. Under a floor just above it,
        # all rows up to the tie are equally near, and the engine lists the earliest.
        cut = np.flatnonzero((ranks[:, count:] == ranks[:, count - 1 : count]).any(axis=1))
        if len(cut):
            reach = np.zeros(self.n)
            reach[queries[cut]] = (distances[cut, -1] + self.block.tie_gap) ** 2
            earliest = self.nearest(queries[cut], count, np.arange(self.n), np.zeros(self.n), reach).rows
            is_tied = ranks[cut] == ranks[cut, -1:]
            owners = self.n * np.arange(len(cut))[:, None]
            is_nearer = np.isin(owners + earliest, (owners + found.rows[cut])[~is_tied])
            tied_keys = ranks[cut, -1:] * self.n + earliest
            last = np.iinfo(np.int64).max
            both = np.hstack([np.where(is_tied, last, keys[cut]), np.where(is_nearer, last, tied_keys)])
            keys[cut] = np.sort(both, axis=1)[:, : count + 1]
        return np.asarray(np.sort(keys, axis=1)[:, :count] % self.n)


@dataclass
class _KnownSpaces:
    spaces: dict[str, Shards] = field(default_factory=dict)


def search_metric(metric: str) -> str:
    """One name for the metrics that rank the rows alike."""
    return metric if metric in ("manhattan", "precomputed") else "sqeuclidean"


def space_of(clustering: Clustering, metric: str, index: str) -> Shards:
    """A single shard, with the `Space` of the clustering's rows."""
    spaces = clustering.rows.findings[_KnownSpaces].spaces
    metric = search_metric(metric)
    if metric not in spaces:
        spaces[metric] = as_one_block(clustering, index).map(Space, metric, clustering.noise_floor)
    return spaces[metric]


def host_codes(clustering: Clustering) -> np.ndarray:
    return np.concatenate(clustering.labels.codes.collect(to_host))
