"""Moving rows among a few clusters each until all sizes are within their limits, at nearly the least cost.

This is a transportation problem, solved on the host by the primal-dual method (Ford and Fulkerson 1957). Each cluster
has a *price*, and a row belongs where its cost plus the price is least. The assignment is optimal once every cluster
with a positive price is full, every one with a negative price is at its least size, and the others are in between.

The network has a node for each cluster, and one for the *pool*, to which each cluster hands its `quota` of rows. A row
is an arc from its cluster to any other that it may choose. Each phase raises the prices along the shortest paths from
the nodes with a surplus, and then moves as many rows as it can along arcs that now cost nothing. Rows may overpay by a
`slack`, which lets one phase move many of them.
"""

from typing import NamedTuple

import numpy as np

CHOICE_BYTES = 128  # that `transport` needs for each choice of each row

_DENSE = 8  # pairs of nodes for each arc, up to which a table of them all costs less than sorting the arcs
_PUSH = 1 / 4  # of the slack, by which a price passes the point at which the first row would leave
# After so many phases the slack grows with each one, so that they stay few.
_PATIENCE = 2
_GROWTH = 2


class Limits(NamedTuple):
    """The sizes that each cluster may have."""

    least: np.ndarray
    most: np.ndarray

    def scaled(self, n_rows: int, n_before: int) -> "Limits":
        """For another number of rows, rounded outwards so that they can still be met."""
        return Limits(self.least * n_rows // n_before, -(-self.most * n_rows // n_before))


class Choices(NamedTuple):
    """For some rows, the clusters that each may join. The first is its present one."""

    clusters: np.ndarray  # (n_rows, n_choices)
    costs: np.ndarray  # the same shape


class _Arcs(NamedTuple):
    tails: np.ndarray
    heads: np.ndarray
    values: np.ndarray  # lengths or capacities

    @classmethod
    def join(cls, *parts: "_Arcs") -> "_Arcs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, index: np.ndarray) -> "_Arcs":
        return _Arcs(*(column[index] for column in self))


def transport(
    choices: Choices, sizes: np.ndarray, limits: Limits, prices: np.ndarray, slack: float
) -> tuple[np.ndarray, np.ndarray]:
    """The choice that each row takes, and the new prices.

    The present `sizes` count other rows too, and are within the limits. So a solution exists, whatever the prices.
    With a `slack` of 0 or more every arc of a shortest path is free, so each phase lowers the surplus.
    """
    clusters, costs = choices
    k = len(sizes)
    rows = np.arange(len(choices.costs))
    others = sizes - np.bincount(clusters[:, 0], minlength=k)
    push = _PUSH * slack
    paid = costs + prices[clusters]
    if prices.any():
        paid[:, 0] -= push  # so that rows do not leave for next to nothing, only to be sent back
    picks = np.argmin(paid, axis=1)
    sizes = others + np.bincount(clusters[rows, picks], minlength=k)
    quotas = np.where(prices > 0, limits.most, np.where(prices < 0, limits.least, np.clip(sizes, *limits)))

    phase = 0
    while (surplus := np.append(sizes - quotas, quotas.sum() - sizes.sum())).any():
        phase += 1
        slack *= _GROWTH if phase > _PATIENCE else 1
        own = clusters[rows, picks]
        paid = costs + prices[clusters]
        lengths = np.maximum(paid - (paid[rows, picks] - push)[:, None], 0)
        pool_arcs, room = _pool_arcs(quotas, limits, prices)
        moves = _Arcs(np.repeat(own, clusters.shape[1]), clusters.ravel(), lengths.ravel())
        reach = _distances(_Arcs.join(moves, pool_arcs), surplus)
        prices = prices + (reach[k] - reach[:k])

        is_free = (reach[own][:, None] + lengths <= reach[clusters] + slack) & (clusters != own[:, None])
        is_open = reach[pool_arcs.tails] + pool_arcs.values <= reach[pool_arcs.heads]
        movers, targets, handed = _most_moves(
            own, clusters, is_free, pool_arcs._replace(values=room).at(is_open), surplus
        )
        picks[movers] = np.argmax(clusters[movers] == targets[:, None], axis=1)
        sizes = others + np.bincount(clusters[rows, picks], minlength=k)
        quotas = quotas + handed

    if np.array_equal(*limits):  # only the differences matter, and small prices cost the fewest digits
        return picks, prices - np.median(prices)
    return picks, np.where((sizes > limits.least) & (sizes < limits.most), 0.0, prices)


def lowest_cost(least_paid: float, prices: np.ndarray, limits: Limits) -> float:
    """A bound under the cost of every assignment within the limits, from the least that all rows could pay."""
    return least_paid - float(prices @ np.where(prices > 0, limits.most, limits.least))


def _pool_arcs(quotas: np.ndarray, limits: Limits, prices: np.ndarray) -> tuple[_Arcs, np.ndarray]:
    """The arcs that raise a quota and those that lower one, with their lengths. With them, their capacities."""
    clusters = np.arange(len(quotas))
    pool = np.full(len(quotas), len(quotas))
    arcs = _Arcs.join(_Arcs(clusters, pool, np.maximum(-prices, 0)), _Arcs(pool, clusters, np.maximum(prices, 0)))
    room = np.concatenate([limits.most - quotas, quotas - limits.least])
    return arcs.at(room > 0), room[room > 0]


def _distances(arcs: _Arcs, surplus: np.ndarray) -> np.ndarray:
    """To each node from the nearest with a surplus, but no more than to the farthest that has a deficit."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    n_nodes = len(surplus)
    pairs = arcs.tails * n_nodes + arcs.heads
    is_dense = n_nodes**2 <= _DENSE * len(pairs)
    listed, cells = (np.arange(n_nodes**2), pairs) if is_dense else np.unique(pairs, return_inverse=True)
    shortest = np.full(len(listed), np.inf)
    np.minimum.at(shortest, cells, arcs.values)
    tails, heads = np.divmod(listed[shortest < np.inf], n_nodes)
    shortest = shortest[shortest < np.inf]
    bounds = np.searchsorted(tails, np.arange(n_nodes + 1))
    graph = csr_array((shortest, heads.astype(np.int32), bounds.astype(np.int32)), shape=(n_nodes, n_nodes))
    reach = dijkstra(graph, indices=np.flatnonzero(surplus > 0), min_only=True)
    return np.asarray(np.minimum(reach, reach[(surplus < 0) & np.isfinite(reach)].max()))


def _most_moves(
    own: np.ndarray, clusters: np.ndarray, is_free: np.ndarray, pool_arcs: _Arcs, surplus: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A maximum flow from surpluses to deficits: the rows that move, their new clusters, and the changes of quotas.

    The rows of a cluster that have the same free arcs pass through one node, so that each moves only once.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    pool = len(surplus) - 1
    source = pool + 1
    sink = pool + 2
    first_group = pool + 3
    movable, starts = _group_alike(own, clusters, is_free)
    samples = movable[starts]
    counts = np.diff(starts, append=len(movable))
    groups, columns = np.nonzero(is_free[samples])
    over = np.flatnonzero(surplus > 0)
    under = np.flatnonzero(surplus < 0)
    tails, heads, capacities = _Arcs.join(
        _Arcs(np.full_like(over, source), over, surplus[over]),
        _Arcs(under, np.full_like(under, sink), -surplus[under]),
        _Arcs(own[samples], first_group + np.arange(len(starts)), counts),
        _Arcs(first_group + groups, clusters[samples[groups], columns], counts[groups]),
        pool_arcs,
    )
    capacities = np.minimum(capacities, np.iinfo(np.int32).max // 2).astype(np.int32)
    shape = (first_group + len(starts),) * 2
    network = csr_array((capacities, (tails.astype(np.int32), heads.astype(np.int32))), shape=shape)
    flow = maximum_flow(network, source, sink).flow

    tails = np.repeat(np.arange(shape[0]), np.diff(flow.indptr))
    is_handed = (tails == pool) & (flow.indices < pool)
    handed = np.zeros(pool, np.int64)
    handed[flow.indices[is_handed]] = -flow.data[is_handed]
    is_move = (tails >= first_group) & (flow.data > 0)
    moved_groups = np.repeat(tails[is_move] - first_group, flow.data[is_move])
    ranks = np.arange(len(moved_groups)) - np.searchsorted(moved_groups, moved_groups)
    return movable[starts[moved_groups] + ranks], np.repeat(flow.indices[is_move], flow.data[is_move]), handed


def _group_alike(own: np.ndarray, clusters: np.ndarray, is_free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows with a free arc, sorted by their cluster and their free arcs, and where each such group begins."""
    cells = np.flatnonzero(is_free)
    rows = cells // clusters.shape[1]
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    movable = rows[firsts]
    hashes = np.add.reduceat(_scrambled(clusters.ravel()[cells]), firsts) + _scrambled(~own[movable])
    order = np.argsort(hashes)
    return movable[order], np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """64 bits each, whose sums tell sets of numbers apart. These are the first steps of SplitMix64."""
    words = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return np.asarray((words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9))
