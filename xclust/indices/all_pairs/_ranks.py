"""Ranks among the distances of all pairs, from histograms. Each is refined until its error bound is small."""

import math
from typing import NamedTuple

import numpy as np

from xclust._engines.tallies import Grid, Query, Tally
from xclust.indices.all_pairs._passes import FEW_PAIRS, AllPairs

_TOLERANCE = 1e-5
_LAST_DIGIT = 1e-13
_LEAST_GAP = 1e-3  # of both gaps together: a smaller one needs no more digits than one of this size
_DEEPEST_CUT = 2.0**-30  # of a bin's greatest distance: where its parts begin, if its least is lower still
_OFF_CENTER = (3 - math.sqrt(5)) / 2  # keeps the edges of a bin's parts off round distances


def _tolerance(pairs: AllPairs) -> float:
    return _TOLERANCE if pairs.n_distances > FEW_PAIRS else _LAST_DIGIT


def extreme_gaps(pairs: AllPairs) -> tuple[float, float]:
    """S - S_min and S_max - S, as the C-index has them."""
    gaps = [_gap(pairs, pairs.query, pairs.survey, is_upper) for is_upper in (False, True)]
    while True:
        least = _LEAST_GAP * sum(max(gap.value - gap.error, 0.0) for gap in gaps)
        coarse = [gap for gap in gaps if gap.grid and gap.error > _tolerance(pairs) / 4 * max(gap.value, least)]
        if not coarse:
            return max(gaps[0].value, 0.0), max(gaps[1].value, 0.0)
        is_upper, _, _, grid = max(coarse, key=lambda gap: gap.error)
        assert grid is not None
        query = Query(pairs.metric, grid, grid.low, pairs.query.middle, grid.low)
        gaps[is_upper] = _gap(pairs, query, pairs.tally(query), is_upper)


class _Gap(NamedTuple):
    is_upper: bool
    value: float
    error: float  # a bound
    grid: Grid | None  # a finer one around the distance at which the extreme sum ends, if there can be a finer one


def _gap(pairs: AllPairs, query: Query, tally: Tally, is_upper: bool) -> _Gap:
    """With W pairs within clusters, S_min is the greatest over t of W t - sum of max(t - distance, 0).

    The pass has summed that for one t. Its slope is W less the number of distances below t, which the histogram gives
    at every edge, and so it can be followed to the top. S_max is the mirror image.
    """
    edges = query.edges
    sums = tally.sums
    within, between = tally.counts
    within_bins = np.flatnonzero(within > 0)
    between_bins = np.flatnonzero(between > 0)
    nearer, farther = (between_bins, within_bins) if is_upper else (within_bins, between_bins)
    if nearer[-1] < farther[0]:  # the pairs within clusters are the extreme ones
        return _Gap(is_upper, 0.0, 0.0, None)

    if is_upper:
        rank = pairs.n_between
        pivot = query.high
        value = pairs.n_within * query.high + sums.excess - sums.within
    else:
        rank = pairs.n_within
        pivot = query.low
        value = sums.within - pairs.n_within * query.low + sums.shortfall
    below = np.cumsum(within + between)[:-1]
    start = int(np.searchsorted(edges, pivot))
    end = int(np.searchsorted(below, int(rank)))  # the slope changes its sign between this edge and the one before
    span = slice(min(start, max(end - 1, 0)), max(start, end) + 1)
    slopes = np.maximum(rank - below[span] if start < end else below[span] - rank, 0)
    value -= np.trapezoid(slopes, edges[span])
    error = np.diff(edges[span]) @ np.abs(np.diff(slopes)) / 2
    if end in (0, len(edges)) and rank != below[start]:
        error = math.inf
    ceiling = query.middle + 2 * math.sqrt(sums.squares / (pairs.n_pairs - rank + 1))  # by Chebyshev's inequality
    return _Gap(is_upper, float(value), float(error), _zoom(edges, end, ceiling, pairs.n_bins))


def _zoom(edges: np.ndarray, place: int, ceiling: float, n_bins: int) -> Grid | None:
    """A grid over a bin and its neighbours, as the next pass may round otherwise. The last bin ends at `ceiling`."""
    low = float(edges[max(place - 2, 0)]) if place else 0.0
    high = float(edges[min(place + 1, len(edges) - 1)]) if place < len(edges) else ceiling
    if 0 < place < len(edges) and edges[place] - edges[place - 1] <= 4 * math.ulp(high):
        return None
    step = max((high - low) / (n_bins - 2), 2 * math.ulp(high))
    return Grid.even(low - step, step, n_bins)


class Orders(NamedTuple):
    """Of all combinations of a distance within a cluster and one between clusters, those that do not tie."""

    concordant: float  # the one within is the smaller
    discordant: float
    unknown: float  # too few to matter, and left in no order

    @property
    def known(self) -> float:
        return self.concordant + self.discordant


class _Bins(NamedTuple):
    least: np.ndarray
    greatest: np.ndarray
    within: np.ndarray  # float64 counts
    between: np.ndarray

    def at(self, index: np.ndarray) -> "_Bins":
        return _Bins(*(column[index] for column in self))


def count_orders(pairs: AllPairs) -> Orders:
    """Distances in different bins have a known order, and those in a bin with a single value tie.

    The other bins are cut finer in further passes, until they hold too few of the combinations to matter.
    """
    tolerance = _tolerance(pairs)
    within, between = pairs.survey.counts.astype(np.float64)
    concordant = float(np.cumsum(within)[:-1] @ between[1:])
    unknown = float(within @ between)
    orders = Orders(concordant, max(pairs.n_within * pairs.n_between - concordant - unknown, 0.0), unknown)
    if orders.unknown <= tolerance * orders.known:
        return orders

    # Start afresh, in float64, and with the extremes that reveal ties.
    grid = pairs.fitted_grid
    orders, waiting = _sort_further(pairs, grid, np.zeros(len(grid.edges) + 1, np.int64), Orders(0.0, 0.0, 0.0))
    while orders.unknown + waiting.within @ waiting.between > tolerance * orders.known:
        is_cut = np.zeros(len(waiting.least), bool)
        is_cut[np.argsort(waiting.within * waiting.between)[-(pairs.n_bins // 8) :]] = True
        orders, parts = _sort_further(pairs, *_cut(waiting.at(is_cut), pairs), orders)
        waiting = _Bins(*map(np.append, waiting.at(~is_cut), parts))
        waiting = waiting.at(np.argsort(waiting.least))
    return orders._replace(unknown=orders.unknown + float(waiting.within @ waiting.between))


def _cut(bins: _Bins, pairs: AllPairs) -> tuple[np.ndarray, np.ndarray]:
    """Edges that cut the bins in geometric steps, the fuller ones finer. With them each new bin's old one, or -1."""
    needs = np.sqrt(bins.within * bins.between)
    n_edges = 3 + (needs / needs.sum() * (pairs.n_bins - 3 * len(needs))).astype(np.int64)
    owners = np.repeat(np.arange(len(needs)), n_edges)
    starts = np.cumsum(n_edges) - n_edges
    lows = np.maximum(bins.least, np.maximum(_DEEPEST_CUT * bins.greatest, pairs.floor))
    shares = (np.arange(len(owners)) - starts[owners] - _OFF_CENTER) / (n_edges - 2)[owners]
    edges = lows[owners] + lows[owners] * np.expm1(shares * np.log1p((bins.greatest - lows) / lows)[owners])
    edges = np.minimum(edges, bins.greatest[owners])
    edges[starts] = bins.least
    edges[starts + n_edges - 1] = np.nextafter(bins.greatest, np.inf)
    owners[starts] = -1  # the bin below a first edge
    return edges, np.append(owners, -1)


def _sort_further(
    pairs: AllPairs, edges: Grid | np.ndarray, owners: np.ndarray, orders: Orders
) -> tuple[Orders, _Bins]:
    """A pass that orders the bins which have the same owner. Returns those of them that may need another."""
    tally = pairs.tally(Query(pairs.metric, edges, has_extremes=True))
    filled = np.flatnonzero((owners >= 0) & (tally.extremes[1] >= 0))
    owners = owners[filled]
    within, between = tally.counts[:, filled]
    negated, greatest = tally.extremes[:, filled]
    bins = _Bins(-negated, greatest, within.astype(float), between.astype(float))

    before = np.concatenate([[0], np.cumsum(between)])
    first = np.searchsorted(owners, owners)
    stop = np.searchsorted(owners, owners, side="right")
    concordant = orders.concordant + float(bins.within @ (before[stop] - before[1:]))
    discordant = orders.discordant + float(bins.within @ (before[:-1] - before[first]))

    mixed = np.where(pairs.tie(bins.least, bins.greatest), 0.0, bins.within * bins.between)
    # Half of the tolerance is shared out among the bins by their size. Those within their share are left as they are.
    shares = (bins.within / pairs.n_within + bins.between / pairs.n_between) / 2
    is_left = mixed <= shares * _tolerance(pairs) / 2 * (concordant + discordant)
    return Orders(concordant, discordant, orders.unknown + float(mixed[is_left].sum())), bins.at(~is_left)
