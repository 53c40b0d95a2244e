"""Hartigan's rule, on a short list of centres for each row.

A row pulls its own centre towards itself. With few rows in a cluster, or very many columns, that pull outweighs the
difference between two clusters, and Lloyd's rule stalls. Hartigan's rule moves a row if that lowers the error once
both centres have followed: if m' / (m' + 1) times its squared distance to a cluster of m' rows is below m / (m - 1)
times that to its own. Where it stops, Lloyd's rule would too.

A step measures each row against its list alone, so its cost does not grow with the number of clusters.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace, to_host
from xclust._arrays.ops import arange, cast, flat, full, sort_labels, squared_norms, take
from xclust._arrays.rounding import SQUARED_MEAN_ROUNDING
from xclust._arrays.tiles import join, map_rows, row_tiles, slices
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.loop import Partition
from xclust.kmeans._lloyd.problems import nearest_labels, ranked_labels
from xclust.kmeans._lloyd.update import Summation, empty_weight, in_row_order

_MOVING_SHARE = 0.7  # of the rows that would gain; if all moved at once, they would swap places for ever
_ENTRY_BYTES = 32  # of the arrays that are alive at once for each entry of a list


class Shortlists(NamedTuple):
    """For the rows of one block in the order of their first labels, which keeps the listed centres in the cache."""

    order: Array  # the row at each position
    listed: Array  # (n_rows, length) int32; a centre may stand twice
    labels: Array  # among those listed

    def row_labels(self) -> Array:
        return in_row_order(self.labels, self.order, self.order.shape[0])


def list_nearest(rows: Rows, centers: Centers, length: int) -> Shards:
    """`Shortlists` of the nearest centres, by an exact pass."""
    return rows.blocks.map(_list_nearest, centers, min(length, len(centers) // rows.n_problems), rows.n_problems)


def _list_nearest(block: Block, centers: Centers, length: int, n_problems: int) -> Shortlists:
    parts = slices(len(block), memory_budget(block.data) // (2 * _ENTRY_BYTES * length))
    pieces: Iterable[Block] = [block]
    if n_problems == 1 and len(parts) > 1:  # a batch has been cut to the budget already
        pieces = (block.subset(part.start + arange(part.stop - part.start, block.norms)) for part in parts)
    listed = join([cast(ranked_labels(piece, centers, n_problems, length), block.xp.int32) for piece in pieces])
    order = sort_labels(listed[:, 0], len(centers))
    listed = take(listed, order)
    return Shortlists(order, listed, cast(listed[:, 0], block.xp.int64))


def carry_lists(rows: Rows, lists: Shards, centers: Array, successors: Array) -> Shards:
    """`Shortlists` for new centres, without a pass. `successors[j]` are those that stand for the old centre j."""
    return rows.blocks.map(_carry, lists, centers, cast(successors, rows.xp.int32))


def _carry(block: Block, old: Shortlists, centers: Array, successors: Array) -> Shortlists:
    xp = block.xp
    length = old.listed.shape[1]

    def nearest_successors(tile: slice) -> Array:
        listed = xp.reshape(take(successors, cast(old.listed[tile, :], xp.int64)), (-1, length * successors.shape[1]))
        listed = xp.sort(listed, axis=1, stable=False)
        squares = _listed_squares(block, old.order[tile], centers, cast(listed, xp.int64))
        squares[:, 1:] = xp.where(listed[:, 1:] == listed[:, :-1], math.inf, squares[:, 1:])
        return xp.take_along_axis(listed, xp.argsort(squares, axis=1, stable=False)[:, :length], axis=1)

    listed = map_rows(nearest_successors, len(block), _ENTRY_BYTES * length * successors.shape[1], centers)
    return Shortlists(old.order, listed, cast(listed[:, 0], xp.int64))


def second_nearest(block: Block, lists: Shortlists, centers: Array) -> Array:
    """For each row the nearest listed centre other than its own."""
    xp = block.xp

    def nearest_other(tile: slice) -> Array:
        listed = cast(lists.listed[tile, :], xp.int64)
        squares = _listed_squares(block, lists.order[tile], centers, listed)
        return _at(listed, xp.argmin(xp.where(listed == lists.labels[tile][:, None], math.inf, squares), axis=1))

    seconds = map_rows(nearest_other, len(block), _ENTRY_BYTES * lists.listed.shape[1], centers)
    return in_row_order(seconds, lists.order, len(block))


@dataclass(eq=False, kw_only=True)
class HartiganPartition(Partition):
    """Each row belongs to the centre of its list with which the error is least."""

    lists: Shards
    tol: float
    rng: np.random.Generator
    gain: float = math.inf  # the share of the error that the last step's rows could have saved, each moving alone

    @classmethod
    def of(cls, rows: Rows, centers: Array, lists: Shards, tol: float, rng: np.random.Generator) -> Self:
        sums = rows.blocks.reduce(_sum_block, lists, rows.weights.values, centers.shape[0])
        return cls(rows=rows, centers=centers, sums=sums, lists=lists, tol=tol, rng=rng)

    def labels(self) -> Shards:
        return self.lists.map(Shortlists.row_labels)

    def refill(self) -> Self:
        """A far row has no empty cluster on its list. Breaths drop those, and `refill_last` takes what is left."""
        return self

    def has_converged(self) -> bool:
        return bool(self.gain <= self.tol)

    def reassign(self) -> Self:
        rows = self.rows
        centers = self.update().centers
        clusters = _WeighedCenters(centers, self._masses(), empty_weight(rows), rows.is_unit)
        summation = Summation.of(rows, centers.shape[0])
        seed = int(self.rng.integers(2**63))
        arguments = self.lists, rows.weights.values, rows.layout.starts, clusters, summation, seed
        lists, (parts, (gain, error)) = rows.blocks.scan(_step_block, *arguments, merge=_add_pairs)
        sums = summation.total(self.sums, parts)
        return replace(self, centers=centers, sums=sums, lists=lists, gain=gain / error if error else 0.0)

    def _masses(self) -> Array:
        """How hard each centre is to pull: its cluster's weight, or for unit rows the length of their sum.

        An empty cluster counts as one row. If it cost nothing to join, rows from all around would join it at once.
        """
        rows = self.rows
        masses = self.sums[:, -1]
        if rows.is_unit:
            sums = self.sums[:, :-1] if rows.origin is None else self.sums[:, :-1] + masses[:, None] * rows.origin
            masses = rows.xp.sqrt(squared_norms(sums))
        return rows.xp.where(masses < empty_weight(rows), rows.weights.total / rows.weights.n_positive, masses)

    def labels_for(self, centers: Centers) -> Shards:
        return self.rows.blocks.map(nearest_labels, centers, self.rows.n_problems)


class _WeighedCenters(NamedTuple):
    centers: Array
    masses: Array
    empty_weight: float
    is_unit: bool

    def costs(self, listed: Array, squares: Array, weights: Array) -> Array:
        """What a unit of a row's weight adds to each cluster's error. For its own cluster, `weights` is negative."""
        xp = namespace(squares)
        masses = take(self.masses, listed)
        after = masses + weights
        if self.is_unit:  # the mean of that and the sum's true new length
            after = (after + xp.sqrt(xp.abs(after * after - masses * weights * squares))) / 2
        return xp.where(xp.abs(after) < self.empty_weight, 0.0, squares * masses / after)


def _sum_block(block: Block, lists: Shortlists, weights: Array | None, k: int) -> Array:
    return block.engine.sum_by_label(block, lists.row_labels(), k, weights)


def _step_block(
    block: Block,
    lists: Shortlists,
    weights: Array | None,
    start: int,
    clusters: _WeighedCenters,
    summation: Summation,
    seed: int,
) -> tuple[Shortlists, tuple[Array, np.ndarray]]:
    """The new lists, with the block's part of the sums, of the gain and of the error before the step."""
    xp = block.xp
    draws = np.random.Generator(np.random.PCG64(seed).advance(start))
    may_move = from_host(draws.random(len(block)) < _MOVING_SHARE, lists.order)
    labels = xp.empty_like(lists.labels)
    totals = full(2, 0, clusters.masses)
    for tile in row_tiles(len(block), _ENTRY_BYTES * lists.listed.shape[1], clusters.centers):
        index = lists.order[tile]
        its_weights = None if weights is None else take(weights, index)
        listed = cast(lists.listed[tile, :], xp.int64)
        squares = _listed_squares(block, index, clusters.centers, listed)
        is_own = listed == lists.labels[tile][:, None]
        signs = 1 - 2 * cast(is_own, xp.float64)
        costs = clusters.costs(listed, squares, signs if its_weights is None else signs * its_weights[:, None])

        own = xp.argmax(cast(is_own, xp.int8), axis=1)
        best = xp.argmin(costs, axis=1)
        gains = _at(costs, own) - _at(costs, best)
        gains = xp.where(gains > SQUARED_MEAN_ROUNDING * take(block.norms, index), gains, 0.0)
        labels[tile] = xp.where((gains > 0) & take(may_move, index), _at(listed, best), lists.labels[tile])
        totals += xp.sum(weigh(xp.stack([gains, _at(squares, own)]), its_weights), axis=1)
    parts = summation.of_block(block, weights, lists.labels, labels, lists.order)
    return lists._replace(labels=labels), (parts, to_host(totals))


def _listed_squares(block: Block, index: Array, centers: Array, listed: Array) -> Array:
    """The squared distance from each row at `index` to each centre of its list."""
    xp = block.xp
    repeated = block.subset(flat(xp.broadcast_to(index[:, None], listed.shape)))
    return xp.reshape(block.engine.squared_residuals(repeated, centers, flat(listed)), listed.shape)


def _at(table: Array, columns: Array) -> Array:
    """One value from each row of a table."""
    return take(flat(table), table.shape[1] * arange(table.shape[0], columns) + columns)


def _add_pairs(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + second[0], first[1] + second[1]
