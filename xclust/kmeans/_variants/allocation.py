"""Assigning rows to fixed centres so that every cluster's size is within limits, at nearly the least error.

The labels are within the limits from the first on. A *round* measures each row against its own centre and the few that
are cheapest at the present prices, and lets `transport` rearrange the rows that lie near a border. Since they may all
stay where they are, a round can only lower the error. The prices also bound how much lower it could be.

Those rows are also offered one cluster at random. Together they then link every cluster to every other, so the new
prices hold for all centres, even where equal rows or a long tail give everyone the same few cheapest.

A row's *margin* is what it would pay extra in its second cheapest cluster. While the centres creep, rows with wide
margins sit rounds out. That is a guess, so the rounds that settle the labels take all rows.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace, to_host
from xclust._arrays.ops import (
    all_to_host,
    kth_smallest,
    nonzero,
    put,
    take,
)
from xclust._data.rows import Rows
from xclust._data.shards import Local, Shards
from xclust._engines.interface import Block, Centers
from xclust.kmeans._variants.transport import CHOICE_BYTES, Choices, Limits, lowest_cost, transport

_CANDIDATES = 4  # the cheapest centres of each row
_BORDER_ROWS = 3  # that take part in a round, for each row that would rather leave its cluster
_BORDER_ROWS_PER_CLUSTER = 8  # beyond those, so that rows can be passed on through any cluster
_FIRST_BORDER_ROWS = 12  # in the first round, whose rows may have far to go
_DRIFT_QUANTILE = 0.9  # of a round's savings, by which any margin is taken to shrink until the next
_AFFORDABLE_BORDER = 4096  # rows, however small the memory budget
_LEAST_SLACK = 1 / 4  # of the median saving of the rows that would rather leave; it starts at 1, and rounds halve it

# The shares of the error by which an assignment may miss the best: while the centres move on, and at last.
_ROUGH = 2e-3
_FINE = 1e-4
_AMPLE_PROGRESS = 0.2  # of what could be gained at most: after such a round the centres move on, however rough it is
_ROUNDING = 1e-12  # of the error: a smaller gain is none
_MOST_ROUNDS = 8

# A mean cost beyond so many times this quantile is that of a few remote rows, which would hide all the others.
_REMOTE = 4
_USUAL = 0.95


class Allocation(NamedTuple):
    labels: Shards
    sizes: np.ndarray
    prices: np.ndarray
    margins: Shards | None = None  # as last measured, less the drift since
    drift: float = math.inf
    n_rounds: int = 0  # so far, which seeds the next one's random offers


class Outcome(NamedTuple):
    allocation: Allocation
    gain: float  # by which the error fell
    gap: float  # by which it could fall further, at most
    scale: float  # the error, but for that of a few remote rows


def first_allocation(rows: Rows, centers: Centers, limits: Limits, prices: np.ndarray) -> Allocation:
    """Each cluster keeps as many of the rows that choose it as it may. The others fill the vacancies in any order."""
    found = rows.blocks.collect(_measure_cheapest, centers, prices - prices.min())
    labels, squares = map(np.concatenate, zip(*found, strict=True))
    k = len(centers)
    counts = np.bincount(labels, minlength=k)
    sizes = _nearest_sizes(counts, limits)
    order = np.lexsort((squares, labels))
    ranks = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    labels[order[ranks >= np.repeat(sizes, counts)]] = np.repeat(np.arange(k), np.maximum(sizes - counts, 0))
    return Allocation(rows.layout.split(labels, "labels"), sizes, prices)


def _measure_cheapest(block: Block, centers: Centers, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = block.engine.nearest(block, centers, from_host(prices, block.data)).labels
    return to_host(labels), to_host(block.engine.squared_residuals(block, centers.values, labels))


def _nearest_sizes(counts: np.ndarray, limits: Limits) -> np.ndarray:
    """Sizes within the limits that have the same total: the counts, all shifted alike and then clipped."""
    total = int(counts.sum())
    shifts = range(-total, total + 1)
    shift = shifts[bisect_left(shifts, total, key=lambda shift: int(np.clip(counts + shift, *limits).sum()))]
    lower = np.clip(counts + shift - 1, *limits)
    upper = np.clip(counts + shift, *limits)
    return np.where(np.cumsum(upper - lower) <= total - lower.sum(), upper, lower)


def improve(rows: Rows, centers: Centers, limits: Limits, allocation: Allocation, *, is_last: bool = False) -> Outcome:
    """Rounds, until the labels are nearly optimal or, unless they are the last, have come well nearer to that."""
    slack = 1.0
    total_gain = 0.0
    for number in range(_MOST_ROUNDS):
        if number or is_last or not allocation.prices.any():
            allocation = allocation._replace(drift=math.inf)
        has_all_rows = allocation.drift == math.inf
        allocation, gain, gap, scale = _round(rows, centers, limits, allocation, slack)
        total_gain += gain
        has_stalled = number > 0 and gain <= _ROUGH * scale  # among equal rows, long before the prices prove it
        is_enough = gap <= _ROUGH * scale or gain >= _AMPLE_PROGRESS * (gain + gap) or has_stalled
        if (has_all_rows and gap <= _FINE * scale) or (is_enough and total_gain > 0 and not is_last):
            break
        slack = 0.0 if gain <= _FINE * scale else max(slack / 2, _LEAST_SLACK)  # only the proof is missing
    return Outcome(allocation, total_gain, gap, scale)


def _round(rows: Rows, centers: Centers, limits: Limits, allocation: Allocation, slack: float) -> Outcome:
    labels, sizes, prices, margins, drift, n_rounds = allocation
    k = len(centers)
    market = _Market(centers, prices - prices.min(), n_rounds)
    margins, borders = rows.blocks.scan(_visit_block, labels, margins, drift, market)
    choices = Choices(*map(np.concatenate, zip(*(border.choices for border in borders), strict=True)))
    error = sum(border.error for border in borders)
    regret = sum(border.regret for border in borders)
    gap = error - lowest_cost(error - regret + float(prices @ sizes), prices, limits)
    scale = _scale(error, choices.costs[:, 0], len(rows))

    negligible = _FINE * scale / len(rows)
    typical, drift = _typical_savings(choices.costs + prices[choices.clusters], negligible)
    picks, new_prices = transport(choices, sizes, limits, prices, max(slack * typical, _LEAST_SLACK * negligible))
    taken = np.arange(len(picks)), picks
    gain = float((choices.costs[:, 0] - choices.costs[taken]).sum())
    if gain <= _ROUNDING * scale:  # the slack has eaten it up, or equal rows have traded places
        gain = 0.0
    else:
        sources = choices.clusters[:, 0]
        targets = choices.clusters[taken]
        sizes = sizes + np.bincount(targets, minlength=k) - np.bincount(sources, minlength=k)
        parts = np.split(targets, np.cumsum([len(border.rows) for border in borders])[:-1])
        labels = labels.map(_relabel, Local(border.rows for border in borders), Local(parts))
    return Outcome(Allocation(labels, sizes, new_prices, margins, drift, n_rounds + 1), gain, gap - gain, scale)


def _scale(error: float, some_costs: np.ndarray, n_rows: int) -> float:
    positive = some_costs[some_costs > 0]
    return (
        min(error, n_rows * _REMOTE * float(np.quantile(positive, _USUAL, method="lower"))) if len(positive) else error
    )


def _typical_savings(paid: np.ndarray, negligible: float) -> tuple[float, float]:
    """The slack that suits a round, and the drift. `paid` has each row's own cluster first, and then the cheapest."""
    savings = paid[:, 0] - paid[:, 1]
    savings = savings[savings > negligible]
    if not len(savings):
        return negligible, math.inf
    typical, drift = np.quantile(savings, [0.5, _DRIFT_QUANTILE]).tolist()
    margin = float(np.median(paid[:, 2] - paid[:, 1]))
    # Rows that were put anywhere at the start would save far more than it takes to choose well.
    return min(typical, max(margin, negligible)), drift


class _Market(NamedTuple):
    centers: Centers
    prices: np.ndarray  # none negative
    round_number: int


class _Border(NamedTuple):
    """What a round learns of one block."""

    rows: np.ndarray  # the positions of those that take part
    choices: Choices
    error: float  # of all rows, as they are labelled
    regret: float  # what all rows together pay beyond their cheapest centres


def _visit_block(
    block: Block, labels: Array, margins: Array | None, drift: float, market: _Market
) -> tuple[Array, list[_Border]]:
    """The new margins, and the border among the rows whose margins the drift may have used up."""
    costs = block.engine.squared_residuals(block, market.centers.values, labels)
    due = None if margins is None or drift == math.inf else nonzero(margins <= drift)
    if margins is None or due is None or not 0 < 2 * due.shape[0] < len(block):  # gathering most would save nothing
        margins, border = _find_border(block, labels, costs, market, block.share)
        return margins, [border]
    found, border = _find_border(block.subset(due), take(labels, due), take(costs, due), market, block.share)
    border = border._replace(rows=to_host(due)[border.rows], error=float(block.xp.sum(costs)))
    return put(margins - drift, due, found), [border]


def _find_border(block: Block, labels: Array, costs: Array, market: _Market, share: float) -> tuple[Array, _Border]:
    """The margins; and the rows that would rather leave their clusters, with the others that would mind it least."""
    xp = block.xp
    centers, prices, round_number = market
    k = len(centers)
    offsets = from_host(prices, labels)
    clusters, paid = block.engine.nearest_few(block, centers, min(_CANDIDATES, k), offsets)
    is_content = clusters[:, 0] == labels
    regrets = xp.where(is_content, 0.0, costs + take(offsets, labels) - paid[:, 0])
    margins = xp.where(is_content, paid[:, min(1, k - 1)] - paid[:, 0], -1.0)

    # Relative to a row's own distances, or the wide clusters of a tail would have no rows on the border.
    keys = xp.where(margins > 0, margins / (paid[:, -1] - paid[:, 0] + costs), margins)
    count = (_BORDER_ROWS if round_number else _FIRST_BORDER_ROWS) * int(xp.count_nonzero(~is_content))
    count += int(_BORDER_ROWS_PER_CLUSTER * k * share) + 1
    index = nonzero(keys <= kth_smallest(keys, min(count, len(block))))
    affordable = memory_budget(block.data) // (2 * CHOICE_BYTES * (_CANDIDATES + 2))
    most = int(share * max(affordable, _AFFORDABLE_BORDER + _BORDER_ROWS_PER_CLUSTER * k)) + 1
    if index.shape[0] > most:
        index = take(index, from_host(np.arange(most) * index.shape[0] // most, index))

    offered = from_host(np.random.default_rng(round_number).integers(k, size=index.shape[0]), labels)
    offered_costs = block.engine.squared_residuals(block.subset(index), centers.values, offered)
    own = take(labels, index)[:, None]
    own_costs = take(costs, index)[:, None]
    cheapest = take(clusters, index)
    cheapest_costs = xp.where(cheapest == own, own_costs, take(paid, index) - take(offsets, cheapest))
    *choices, positions, error, regret = all_to_host(
        xp.concat([own, cheapest, offered[:, None]], axis=1),
        xp.concat([own_costs, cheapest_costs, offered_costs[:, None]], axis=1),
        index,
        xp.sum(costs),
        xp.sum(regrets),
    )
    return margins, _Border(positions, Choices(*choices), float(error), float(regret))


def _relabel(labels: Array, index: np.ndarray, targets: np.ndarray) -> Array:
    return put(namespace(labels).asarray(labels, copy=True), from_host(index, labels), from_host(targets, labels))
