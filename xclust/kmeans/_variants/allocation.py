"""Assigning rows to fixed centres so that every cluster's size is within limits, at nearly the least error.

The labels are within the limits from the first on. A *round* measures each row against its own centre and the few that
are cheapest at the present prices, and lets `transport` rearrange the rows that lie near a border. Since they may all
stay where they are, a round can only lower the error. The prices also bound how much lower it could be.

A row's *margin* is what it would pay extra in its second cheapest cluster. While the centres creep, rows with wide
margins sit rounds out. That is a guess, so the rounds that settle the labels take all rows.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace, to_host
from xclust._arrays.ops import kth_smallest, nonzero, put, take
from xclust._data.rows import Rows
from xclust._data.shards import Local, Shards
from xclust._engines.interface import Block, Centers
from xclust.kmeans._variants.transport import CHOICE_BYTES, Choices, Limits, lowest_cost, transport

# Centres for each row; a round that stalls doubles them.
_LEAST_CANDIDATES = 4
_MOST_CANDIDATES = 32
_BORDER_ROWS = 3  # that take part in a round, for each row that would rather leave its cluster
_BORDER_ROWS_PER_CLUSTER = 8  # beyond those, so that rows can be passed on through any cluster
_DRIFT_QUANTILE = 0.9  # of a round's savings, by which any margin is taken to shrink until the next
_AFFORDABLE_BORDER = 4096  # rows, however small the memory budget
_LEAST_SLACK = (
    1 / 4
)  # of the median saving of the rows that would rather leave. It starts at 1, and each round halves it.

# The shares of the error by which an assignment may miss the best: while the centres move on, and at last.
_ROUGH = 2e-3
_FINE = 1e-4
_AMPLE_PROGRESS = 0.2  # of what could be gained at most: after such a round the centres move on, however rough it is
_MOST_ROUNDS = 8
_MEAN_TO_MEDIAN = 4  # a mean cost beyond so many medians is that of a few remote rows, which would hide all the others


class Allocation(NamedTuple):
    labels: Shards
    sizes: np.ndarray
    prices: np.ndarray
    margins: Shards | None = None  # as last measured, less the drift since
    drift: float = math.inf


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
    affordable = max(memory_budget(rows.like) // (CHOICE_BYTES * len(rows)), _LEAST_CANDIDATES)
    n_candidates = _LEAST_CANDIDATES
    slack = 1.0
    total_gain = 0.0
    for number in range(_MOST_ROUNDS):
        if number or is_last or not allocation.prices.any():
            allocation = allocation._replace(drift=math.inf)
        has_all_rows = allocation.drift == math.inf
        allocation, gain, gap, scale = _round(rows, centers, limits, allocation, min(n_candidates, len(centers)), slack)
        total_gain += gain
        is_enough = gap <= _ROUGH * scale or gain >= _AMPLE_PROGRESS * (gain + gap)
        if (has_all_rows and gap <= _FINE * scale) or (is_enough and total_gain > 0 and not is_last):
            break
        if gap > _ROUGH * scale:
            n_candidates = min(2 * n_candidates, _MOST_CANDIDATES, affordable)
        slack = max(slack / 2, _LEAST_SLACK)
    return Outcome(allocation, total_gain, gap, scale)


def _round(
    rows: Rows, centers: Centers, limits: Limits, allocation: Allocation, n_candidates: int, slack: float
) -> Outcome:
    (labels, sizes, prices, margins, drift) = allocation
    k = len(centers)
    question = centers, prices - prices.min(), n_candidates
    margins, borders = rows.blocks.scan(_visit_block, labels, margins, drift, *question)
    choices = Choices(*map(np.concatenate, zip(*(border.choices for border in borders), strict=True)))
    error = sum(border.error for border in borders)
    regret = sum(border.regret for border in borders)
    gap = error - lowest_cost(error - regret + float(prices @ sizes), prices, limits)

    paid = choices.costs + prices[choices.clusters]
    savings = paid[:, 0] - paid.min(axis=1)
    typical = 0.0
    drift = math.inf
    if savings.any():
        typical, drift = np.quantile(savings[savings > 0], [0.5, _DRIFT_QUANTILE]).tolist()
    margin = float(np.median(paid[:, min(2, n_candidates)] - paid[:, 1]))
    if margin > 0:  # and not a tie, which may round either way
        typical = min(typical, margin)  # rows that were put anywhere at the start would save far more
    picks, new_prices = transport(choices, sizes, limits, prices, slack * typical)
    taken = np.arange(len(picks)), picks
    gain = max(float((choices.costs[:, 0] - choices.costs[taken]).sum()), 0.0)
    if gain:  # which the slack can eat up
        sources = choices.clusters[:, 0]
        targets = choices.clusters[taken]
        sizes = sizes + np.bincount(targets, minlength=k) - np.bincount(sources, minlength=k)
        parts = np.split(targets, np.cumsum([len(border.rows) for border in borders])[:-1])
        labels = labels.map(_relabel, Local(border.rows for border in borders), Local(parts))

    # The new prices know only the candidates. If they went far beyond those, every row's next would be the same few.
    if n_candidates < k:
        reach = (np.median(paid[:, -1] - paid[:, 1]) + np.abs(prices)) / 2
        new_prices = np.clip(new_prices, prices - reach, prices + reach)
    scale = min(error, _MEAN_TO_MEDIAN * len(rows) * float(np.median(choices.costs[:, 0])))
    return Outcome(Allocation(labels, sizes, new_prices, margins, drift), gain, gap - gain, scale)


class _Border(NamedTuple):
    """What a round learns of one block."""

    rows: np.ndarray  # the positions of those that take part
    choices: Choices
    error: float  # of all rows, as they are labelled
    regret: float  # what all rows together pay beyond their cheapest centres


def _visit_block(
    block: Block, labels: Array, margins: Array | None, drift: float, centers: Centers, prices: np.ndarray, count: int
) -> tuple[Array, list[_Border]]:
    """The new margins, and the border among the rows whose margins the drift may have used up."""
    costs = block.engine.squared_residuals(block, centers.values, labels)
    due = None if margins is None or drift == math.inf else nonzero(margins <= drift)
    if margins is None or due is None or not 0 < 2 * due.shape[0] < len(block):  # gathering most would save nothing
        margins, border = _find_border(block, labels, costs, centers, prices, count, block.share)
        return margins, [border]
    found, border = _find_border(
        block.subset(due), take(labels, due), take(costs, due), centers, prices, count, block.share
    )
    border = border._replace(rows=to_host(due)[border.rows], error=float(block.xp.sum(costs)))
    return put(margins - drift, due, found), [border]


def _find_border(
    block: Block, labels: Array, costs: Array, centers: Centers, prices: np.ndarray, n_candidates: int, share: float
) -> tuple[Array, _Border]:
    """The margins; and the rows that would rather leave their clusters, with the others that would mind it least."""
    xp = block.xp
    k = len(centers)
    offsets = from_host(prices, labels)
    clusters, paid = block.engine.nearest_few(block, centers, n_candidates, offsets)
    is_content = clusters[:, 0] == labels
    regrets = xp.where(is_content, 0.0, costs + take(offsets, labels) - paid[:, 0])
    margins = xp.where(is_content, paid[:, min(1, k - 1)] - paid[:, 0], -1.0)

    count = _BORDER_ROWS * int(xp.count_nonzero(~is_content)) + int(_BORDER_ROWS_PER_CLUSTER * k * share) + 1
    index = nonzero(margins <= kth_smallest(margins, min(count, len(block))))
    affordable = memory_budget(block.data) // (2 * CHOICE_BYTES * (n_candidates + 1))
    most = int(share * max(affordable, _AFFORDABLE_BORDER + _BORDER_ROWS_PER_CLUSTER * k)) + 1
    if index.shape[0] > most:
        index = take(index, from_host(np.arange(most) * index.shape[0] // most, index))

    own = to_host(take(labels, index))[:, None]
    others = to_host(take(clusters, index))
    own_costs = to_host(take(costs, index))[:, None]
    other_costs = np.where(others == own, own_costs, to_host(take(paid, index)) - prices[others])
    choices = Choices(np.hstack([own, others]), np.hstack([own_costs, other_costs]))
    return margins, _Border(to_host(index), choices, float(xp.sum(costs)), float(xp.sum(regrets)))


def _relabel(labels: Array, index: np.ndarray, targets: np.ndarray) -> Array:
    return put(namespace(labels).asarray(labels, copy=True), from_host(index, labels), from_host(targets, labels))
