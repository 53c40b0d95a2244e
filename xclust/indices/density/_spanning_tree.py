"""The minimum spanning tree under mutual reachability: the greatest of two rows' distance and their core distances.

In each of Boruvka's rounds, every component takes its lightest edge to another. Lists of neighbours hold most of those
edges, and a row searches again only if it could have a lighter one than its component has listed.
"""

from typing import NamedTuple

import numpy as np

from xclust._arrays.tiles import join
from xclust._runtime.progress import steps
from xclust.indices.density._neighbors import Space

_LISTED = 10  # neighbours of each row. Connectivity takes as many by default, so one search serves both.
_LISTED_WITH_BOXES = 4  # where searching again is cheaper than carrying long lists


class Edges(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def at(self, index: np.ndarray) -> "Edges":
        return Edges(*(column[index] for column in self))

    @classmethod
    def join(cls, parts: list["Edges"]) -> "Edges":
        return cls(*(join(column) for column in zip(*parts, strict=True)))


def spanning_tree(space: Space, min_points: int) -> tuple[np.ndarray, Edges]:
    """The core distances, and edges that hold a minimum spanning tree. Ties may add some that close a cycle."""
    begin = steps(2)
    begin(0)
    cores, listed, unlisted = _list_edges(space, min_points)
    begin(1)
    components = np.arange(space.n)
    n_components = space.n
    chosen = []
    begin = steps(space.n.bit_length())
    while n_components > 1:
        begin(space.n.bit_length() - n_components.bit_length())
        listed = listed.at(components[listed.sources] != components[listed.targets])
        listed = Edges.join([listed, _search_again(space, cores, components, listed, unlisted)])
        chosen.append(_lightest_edges(listed, components))
        n_components, components = _merge(components, n_components, chosen[-1])
    return cores, Edges.join(chosen)


def _list_edges(space: Space, min_points: int) -> tuple[np.ndarray, Edges, np.ndarray]:
    """The core distances, the edges to each row's nearest rows, and a lower bound on each row's unlisted edges."""
    n_listed = max(1, min(_LISTED if space.boxes is None else _LISTED_WITH_BOXES, space.room, space.n - 1))
    cores = np.full(space.n, space.floor)
    unlisted = np.empty(space.n)
    parts = []
    for rows, found in space.neighbors(max(n_listed, min_points - 1)):
        if min_points > 1:  # the row itself is the first
            cores[rows] = found.distances[:, min_points - 2]
        unlisted[rows] = found.distances[:, n_listed - 1]
        if space.metric != "precomputed":  # a copy of an earlier row has no edge that the original lacks
            unlisted[rows[(found.distances[:, 0] <= space.floor) & (found.rows[:, 0] < rows)]] = np.inf
        parts.append(Edges(rows.repeat(n_listed), *(column[:, :n_listed].flatten() for column in found)))
    sources, targets, weights = Edges.join(parts)
    for ends in sources, targets:
        np.maximum(weights, cores[ends], out=weights)
    return cores, Edges(sources, targets, weights), np.maximum(unlisted, cores)


def _least_weights(edges: Edges, components: np.ndarray) -> np.ndarray:
    """Of the edges from each component. The largest needs none, since it can wait for the others to reach it."""
    sizes = np.bincount(components)
    least = np.full(len(sizes), np.inf)
    least[np.argmax(sizes)] = -np.inf
    np.minimum.at(least, components[edges.sources], edges.weights)
    return least


def _search_again(
    space: Space, cores: np.ndarray, components: np.ndarray, listed: Edges, unlisted: np.ndarray
) -> Edges:
    """The lightest edge to another component, from each row that could beat those listed. It raises their bounds."""
    is_unsure = unlisted < _least_weights(listed, components)[components]
    rows = space.order[is_unsure[space.order]]
    if not len(rows):
        return listed.at(rows)
    found = space.nearest(rows, 1, components, cores)
    unlisted[rows] = found.distances[:, 0]
    return Edges(rows, found.rows[:, 0], found.distances[:, 0])


def _lightest_edges(edges: Edges, components: np.ndarray) -> Edges:
    least = _least_weights(edges, components)
    owners = components[edges.sources]
    winners = np.flatnonzero(edges.weights == least[owners])
    choices = np.full(len(least), -1)
    choices[owners[winners]] = winners  # one of any that tie
    return edges.at(choices[choices >= 0])


def _merge(components: np.ndarray, n_components: int, edges: Edges) -> tuple[int, np.ndarray]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = components[edges.sources], components[edges.targets]
    graph = coo_array((np.ones(len(edges.sources), bool), ends), shape=(n_components, n_components))
    n_merged, merged = connected_components(graph, directed=False)
    return int(n_merged), merged.astype(np.int64)[components]
