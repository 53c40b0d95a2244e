"""Mean distances from rows to clusters, where two rows are as far apart as the height at which a dendrogram joins them.

Of two branches that merge, the smaller joins the larger, whose first row goes on leading both. So each row leads a
branch, made of itself and of the branches that join it one after another, and those nest at most log2(n) deep. A row
*enters* a branch around it at the height at which its part joins the leader. Two rows in different parts are as far
apart as the later of them enters. Taking one depth at a time, that needs no table of rows by rows or by clusters.
"""

from typing import NamedTuple

import numpy as np

from xclust._runtime.progress import steps
from xclust.indices.density._spanning_tree import Edges


class Dendrogram(NamedTuple):
    """Rows in an order in which each leader is followed by the branches that join it, the lowest first."""

    rows: np.ndarray
    heights: np.ndarray  # at which the branch that each of them leads joins a larger one
    depths: np.ndarray  # of that branch: 0 for the whole tree

    @classmethod
    def of(cls, edges: Edges, n: int) -> "Dendrogram":
        edges = edges.at(np.argsort(edges.weights))
        leaders, joiners, sizes_before = _merge_in_order(edges, n)
        is_merge = sizes_before > 0
        # Of each branch, in the one that it joins.
        heights = np.zeros(n)
        offsets = np.zeros(n, np.int64)
        heights[joiners[is_merge]] = edges.weights[is_merge]
        offsets[joiners[is_merge]] = sizes_before[is_merge]

        places = np.zeros(n, np.int64)
        depths = np.zeros(n, np.int8)
        above = np.arange(n)
        while (step := offsets[above]).any():
            places += step
            depths += step > 0
            above = leaders[above]
        rows = np.empty(n, np.int64)
        rows[places] = np.arange(n)
        return cls(rows, heights[rows], depths[rows])


def _merge_in_order(edges: Edges, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Kruskal's merges: for each row, the leader that it joins.

    With that, for each edge, the row that joins a branch and that branch's size until then (0 if it closes a cycle).
    """
    links = np.full(n, -1, np.int32)
    joiners, sizes = np.zeros((2, len(edges.weights)), np.int64)
    # Python indexes these views faster than arrays.
    link = links.data
    joiner = joiners.data
    size = sizes.data
    for edge, (a, b) in enumerate(zip(edges.sources.data, edges.targets.data, strict=True)):
        while link[a] >= 0:  # until a row joins another, its link is minus the size of its branch
            a = link[a]
        while link[b] >= 0:
            b = link[b]
        if a != b:
            if link[a] > link[b]:
                a, b = b, a
            joiner[edge] = b
            size[edge] = -link[a]
            link[a] += link[b]
            link[b] = a
    return np.where(links < 0, np.arange(n), links), joiners, sizes


def mean_distances(tree: Dendrogram, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean distance to its own cluster, itself included, and the least to another. Code -1 is no cluster."""
    own = np.zeros(len(codes))
    other = np.full(len(codes), np.inf)
    places = np.argsort(codes[tree.rows], kind="stable")[np.count_nonzero(codes < 0) :]
    sizes = np.bincount(codes[codes >= 0])
    outside = np.zeros(len(places))

    def descend(depth: int, places: np.ndarray, outside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measure within the branches at one depth. Returns the members that lie deeper, with their new sums."""
        level = _Level(tree, depth, places, codes[tree.rows[places]], sizes, outside)
        nearest, least, second = _two_nearest(level)
        rows = tree.rows[places]
        parts = level.parts
        other[rows] = np.minimum(other[rows], np.where(nearest[parts] == codes[rows], second[parts], least[parts]))
        outside = level.sums_outside_parts()
        leads = tree.depths[places] == depth
        own[rows[leads]] = outside[leads] / sizes[codes[rows[leads]]]
        return places[~leads], outside[~leads]

    n_depths = int(tree.depths[places].max()) + 1
    begin = steps(n_depths)
    for depth in range(n_depths):
        begin(depth)
        places, outside = descend(depth, places, outside)
    return own, other


class _Level:
    """The branches at one depth, each cut into parts: its leader, and the branches that join it.

    The *members* are the clusters' rows in those branches, sorted by cluster and then by their `places` in the tree. A
    *group* is the members of one cluster in one branch. `outside` has each member's sum of distances to the rows of its
    cluster that lie outside its branch.
    """

    def __init__(
        self,
        tree: Dendrogram,
        depth: int,
        places: np.ndarray,
        codes: np.ndarray,
        sizes: np.ndarray,
        outside: np.ndarray,
    ) -> None:
        starts_part = (tree.depths == depth) | (tree.depths == depth + 1)
        is_leader = tree.depths[starts_part] == depth
        self.heights = np.where(is_leader, 0.0, tree.heights[starts_part])  # at which each part enters
        self.parts = (np.cumsum(starts_part) - 1)[places]  # of the members
        self.keys = codes * len(self.heights) + self.parts  # ascending

        leaders = _run_bounds(np.cumsum(is_leader))
        branches = (np.cumsum(is_leader) - 1)[self.parts]
        bounds = _run_bounds(codes * len(self.heights) + branches)
        self.groups = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))  # of the members
        self.later_sums = np.append(_sums_to_the_end(self.heights[self.parts], self.groups), 0.0)

        # Of the groups, like all that follows.
        self.starts = bounds[:-1]
        self.stops = bounds[1:]
        self.codes = codes[self.starts]
        self.outside = outside[self.starts]
        self.sizes = sizes[self.codes]
        self.first_parts = leaders[branches[self.starts]]
        self.last_parts = leaders[branches[self.starts] + 1] - 1

    def _sums_from(self, members: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The heights at which a group's members enter, from one of them on, plus the distances to those outside."""
        return np.where(members < self.stops[groups], self.later_sums[members], 0.0) + self.outside[groups]

    def line(self, groups: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean distance from a part to a group's cluster is slope * (the part's height) + intercept.

        Members in the part itself are put at that height, which is too far. The next depth has their true distances.
        """
        later = np.searchsorted(self.keys, self.codes[groups] * len(self.heights) + parts)
        return (later - self.starts[groups]) / self.sizes[groups], self._sums_from(later, groups) / self.sizes[groups]

    def sums_outside_parts(self) -> np.ndarray:
        """Each member's sum of distances to the rows of its cluster that lie outside its part."""
        bounds = _run_bounds(self.keys)
        starts = bounds[:-1]
        groups = self.groups[bounds[:-1]]
        sums = (starts - self.starts[groups]) * self.heights[self.parts[starts]] + self._sums_from(bounds[1:], groups)
        return np.repeat(sums, np.diff(bounds))


def _two_nearest(level: _Level) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each part, among the clusters in its branch: the nearest, the mean distance to it, and that to the second.

    The first part of a stretch tries all contenders, and the rest is halved. A mean distance is convex in the height,
    so a cluster drops out if its tangent there is no lower than the two nearest at the end of the stretch either.
    """
    nearest = np.full(len(level.heights), -1)
    least, second = np.full((2, len(level.heights)), np.inf)
    groups = np.argsort(level.first_parts, kind="stable")
    first = level.first_parts[groups]
    last = level.last_parts[groups]
    while len(groups):
        bounds = _run_bounds(first)
        parts = first[bounds[:-1]]
        counts = np.diff(bounds)
        slopes, intercepts = level.line(groups, first)
        means = slopes * level.heights[first] + intercepts
        winners, least[parts] = _least_of_runs(means, bounds)
        means[winners] = np.inf
        runners_up, second[parts] = _least_of_runs(means, bounds)
        nearest[parts] = level.codes[groups[winners]]

        stays = np.zeros(len(groups), bool)
        if (crowded := np.flatnonzero(counts > 2)).size:
            ceilings = np.zeros(len(parts))
            ends = last[bounds[crowded]]
            for best in winners, runners_up:
                slope, intercept = level.line(groups[best[crowded]], ends)
                ceilings[crowded] = np.maximum(ceilings[crowded], slope * level.heights[ends] + intercept)
            stays = slopes * level.heights[last] + intercepts < np.repeat(ceilings, counts)
        stays[winners] = stays[runners_up] = True

        middle = (first + last + 1) // 2
        lower = np.flatnonzero(stays & (first < middle))
        upper = np.flatnonzero(stays & (middle < last))
        groups = np.append(groups[lower], groups[upper])
        first = np.append(first[lower], middle[upper]) + 1
        last = np.append(middle[lower], last[upper])
    return nearest, least, second


def _run_bounds(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts, and where the last one stops."""
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))


def _least_of_runs(values: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position and the value of the least in each run."""
    least = np.minimum.reduceat(values, bounds[:-1])
    positions = np.flatnonzero(values == np.repeat(least, np.diff(bounds)))
    return positions[np.searchsorted(positions, bounds[:-1])], least


def _sums_to_the_end(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """From each value to the last of its run. In one cumulative sum, large runs would drown small ones."""
    sums = values.copy()
    reach = 1
    while (is_inside := runs[reach:] == runs[:-reach]).any():
        sums[:-reach] += sums[reach:] * is_inside
        reach *= 2
    return sums
