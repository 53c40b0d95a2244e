"""The exact nearest rows of every row. They do not depend on the labels, so all labelings of the rows share them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from xclust._arrays.libraries import from_host, memory_budget, to_host
from xclust._arrays.tiles import slices
from xclust._data.shards import Shards
from xclust._engines.boxes import Boxes, Neighbors, Search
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
        self.block = block
        self.metric = metric
        self.floor = floor
        self.n = len(block)
        self.budget = memory_budget(block.data)
        width = block.n_features
        has_room = width <= _ALWAYS_SORTED or 32 * self.n * width <= self.budget
        has_boxes = metric != "precomputed" and width <= block.engine.thresholds.box_columns and has_room
        self.boxes = Boxes.around(block.unshifted.read_all()) if has_boxes else None
        self.order = np.arange(self.n) if self.boxes is None else to_host(self.boxes.order)
        self._known: Neighbors | None = None

    @property
    def room(self) -> int:
        """How many neighbours of every row fit the memory budget."""
        return self.budget // (_NEIGHBOR_BYTES * self.n)

    def nearest(self, queries: np.ndarray, count: int, labels: np.ndarray, floors: np.ndarray) -> Neighbors:
        """The engine's `nearest_rows`. The queries are best given as they come in `order`."""
        block = self.block
        search = Search(self.metric, from_host(labels, block.data), from_host(floors, block.data), self.boxes)
        return Neighbors(*map(to_host, block.engine.nearest_rows(block, search, from_host(queries, block.data), count)))

    def neighbors(self, count: int) -> Iterator[tuple[np.ndarray, Neighbors]]:
        """Some rows at a time, in their `order`, with the `count` nearest other rows of each."""
        if self._known is not None and count <= self._known.rows.shape[1]:
            yield self.order, Neighbors(*(column[:, :count] for column in self._known))
            return
        parts = slices(self.n, self.budget // (_NEIGHBOR_BYTES * count))
        begin = steps(len(parts))
        for number, part in enumerate(parts):
            begin(number)
            found = self.nearest(self.order[part], count, np.arange(self.n), np.full(self.n, self.floor))
            self._known = found if len(parts) == 1 else None
            yield self.order[part], found


@dataclass
class _Known:
    spaces: dict[str, Shards] = field(default_factory=dict)


def search_metric(metric: str) -> str:
    """One name for the metrics that rank the rows alike."""
    return metric if metric in ("manhattan", "precomputed") else "sqeuclidean"


def space_of(clustering: Clustering, metric: str, index: str) -> Shards:
    """A single shard, with the `Space` of the clustering's rows."""
    spaces = clustering.rows.findings[_Known].spaces
    metric = search_metric(metric)
    if metric not in spaces:
        spaces[metric] = as_one_block(clustering, index).map(Space, metric, clustering.noise_floor)
    return spaces[metric]


def host_codes(clustering: Clustering) -> np.ndarray:
    return np.concatenate(clustering.labels.codes.collect(to_host))
