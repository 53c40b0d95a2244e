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

_PUSH = 1 / 4  # of the slack, by which a price passes the point at which the first row would leave
# After so many phases the slack grows with each one, so that they stay few.
_PATIENCE = 2
_GROWTH = 2


class Limits(NamedTuple):
    least: int
    most: int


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
    (clusters, costs) = choices
    k = len(sizes)
    rows = np.arange(len(choices.costs))
    others = sizes - np.bincount(clusters[:, 0], minlength=k)
    picks = np.argmin(costs + prices[clusters], axis=1)
    sizes = others + np.bincount(clusters[rows, picks], minlength=k)
    quotas = np.where(prices > 0, limits.most, np.where(prices < 0, limits.least, np.clip(sizes, *limits)))

    phase = 0
    push = _PUSH * slack
    while (surplus := np.append(sizes - quotas, quotas.sum() - sizes.sum())).any():
        phase += 1
        slack *= _GROWTH if phase > _PATIENCE else 1
        own = clusters[rows, picks]
        paid = costs + prices[clusters]
        lengths = np.maximum(paid - paid[rows, picks][:, None] + push, 0)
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

    if limits.least == limits.most:  # only the differences matter, and small prices cost the fewest digits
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
    order = np.argsort(pairs)
    pairs = pairs[order]
    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    shortest = np.minimum.reduceat(arcs.values[order], firsts)
    (tails, heads) = np.divmod(pairs[firsts], n_nodes)
    bounds = np.searchsorted(tails, np.arange(n_nodes + 1))
    graph = csr_array((shortest, heads.astype(np.int32), bounds.astype(np.int32)), shape=(n_nodes, n_nodes))
    reach = dijkstra(graph, indices=np.flatnonzero(surplus > 0), min_only=True)
    return np.asarray(np.minimum(reach, reach[(surplus < 0) & np.isfinite(reach)].max()))


def _most_moves(
    own: np.ndarray, clusters: np.ndarray, is_free: np.ndarray, pool_arcs: _Arcs, surplus: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A maximum flow from surpluses to deficits: the rows that move, their new clusters, and the changes of quotas."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    pool = len(surplus) - 1
    source = pool + 1
    sink = pool + 2
    first_row = pool + 3
    rows, columns = np.nonzero(is_free)
    is_first = np.diff(rows, prepend=-1) > 0
    # A node for each row, so that it moves once.
    movable = rows[is_first]
    nodes = first_row - 1 + np.cumsum(is_first)
    over = np.flatnonzero(surplus > 0)
    under = np.flatnonzero(surplus < 0)
    tails, heads, capacities = _Arcs.join(
        _Arcs(np.full_like(over, source), over, surplus[over]),
        _Arcs(under, np.full_like(under, sink), -surplus[under]),
        _Arcs(own[movable], nodes[is_first], np.ones_like(movable)),
        _Arcs(nodes, clusters[rows, columns], np.ones_like(nodes)),
        pool_arcs,
    )
    capacities = np.minimum(capacities, np.iinfo(np.int32).max // 2).astype(np.int32)
    shape = (first_row + len(movable),) * 2
    network = csr_array((capacities, (tails.astype(np.int32), heads.astype(np.int32))), shape=shape)
    flow = maximum_flow(network, source, sink).flow

    tails = np.repeat(np.arange(shape[0]), np.diff(flow.indptr))
    is_move = (tails >= first_row) & (flow.data > 0)
    is_handed = (tails == pool) & (flow.indices < pool)
    handed = np.zeros(pool, np.int64)
    handed[flow.indices[is_handed]] = -flow.data[is_handed]
    return movable[tails[is_move] - first_row], flow.indices[is_move], handed
