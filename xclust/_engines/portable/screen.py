"""The two stages of finding nearest centres, in the standard alone: a screen by products, and an exact recheck.

|x|^2 + |c|^2 - 2 x.c is computed to within `error` * (|x|^2 + |c|^2), so with both squared norms shrunk by that share
it is a lower bound. A centre *contends* for a row if its lower bound does not exceed the upper bound on the row's best.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.distances import paired_squares, product_error
from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import arange, cast, full, matmul, nonzero, put, put_cells, squared_norms, take
from xclust._arrays.rounding import MARGIN, underflow
from xclust._arrays.tiles import map_rows
from xclust._engines.interface import Block, Centers, Nearest

_MOST_TAGS = 2**20  # a float32 product counts to twice this, in TF32 too


class Screen(NamedTuple):
    """Centres, prepared for products. A *score* is a lower bound less the row's own term, which is the same for all."""

    directions: Array  # -2 c
    terms: Array  # (1 - error) (|c|^2 + offset)
    tags: Array  # k + j in float32, so that a sum under 2 k names one centre
    k: int
    error: float

    @classmethod
    def of(cls, centers: Array, offsets: Array | None, dtype: Any) -> "Screen":
        xp = namespace(centers)
        k, width = centers.shape
        error = product_error(width, dtype, xp)
        terms = squared_norms(centers) if offsets is None else squared_norms(centers) + offsets
        tags = xp.arange(k, 2 * k, dtype=xp.float32 if k < _MOST_TAGS else xp.float64, device=centers.device)
        return cls(cast(-2 * centers, dtype), cast((1 - error) * terms, dtype), tags, k, error)

    def among(self, lists: Array | slice) -> "Screen":
        return Screen(take(self.directions, lists), take(self.terms, lists), take(self.tags, lists), self.k, self.error)

    def scores(self, rows: Array, exclude: Array | None = None) -> Array:
        """Of shape (..., centres, rows), so that comparing centres runs along whole vectors."""
        scores = matmul(self.directions, rows.mT)
        scores += self.terms[..., None]
        return _without(scores, exclude)

    def own_terms(self, norms: Array) -> Array:
        return (1 - self.error) * norms

    def upper_bounds(self, scores: Array, norms: Array) -> Array:
        """From d^2 <= lower + 2 error (|x|^2 + |c|^2) and |c|^2 <= 2 |x|^2 + 2 d^2, with a floor for underflow."""
        floor = underflow(scores.dtype, namespace(scores))
        return (scores + (1 + 5 * self.error) * norms) / (1 - 4 * self.error) + floor

    def contenders(self, scores: Array, upper: Array, norms: Array) -> Array:
        return scores <= (upper - self.own_terms(norms))[..., None, :]

    def choose(self, scores: Array, norms: Array) -> Nearest:
        """Each row's only contender, or a negative number. One product counts the contenders and names them."""
        xp = namespace(scores)
        upper = self.upper_bounds(xp.min(scores, axis=-2), norms)
        tally = matmul(self.tags[..., None, :], cast(self.contenders(scores, upper, norms), self.tags.dtype))
        labels = cast(tally[..., 0, :], xp.int64) - self.k
        return Nearest(xp.where(labels < self.k, labels, -1), MARGIN * xp.sqrt(upper))


@dataclass
class _Screens:
    by_error: dict[float, Screen] = field(default_factory=dict)


def screen_for(centers: Centers, offsets: Array | None, dtype: Any) -> Screen:
    """Without offsets it stays with the centres, so that a model's next call finds it ready."""
    screens = centers.copies[_Screens].by_error if offsets is None else {}
    error = product_error(centers.values.shape[1], dtype, namespace(centers.values))  # which TF32 changes
    if error not in screens:
        screens[error] = Screen.of(centers.values, offsets, dtype)
    return screens[error]


def square_lower_bounds(block: Block, tile: slice, centers: Array) -> Array:
    screen = Screen.of(centers, None, block.dtype)
    bounds = screen.scores(block.read(tile))
    bounds += cast(screen.own_terms(block.norms[tile]), block.dtype)
    return bounds


def _without(table: Array, exclude: Array | None) -> Array:
    """A table over (centre, row) in which each row's excluded centre cannot win. The argument may be changed."""
    if exclude is None:
        return table
    n_rows = table.shape[1]
    return put_cells(table, exclude * n_rows + arange(n_rows, table), full(n_rows, math.inf, table))


def settle_exactly(
    block: Block, index: Array, centers: Centers, offsets: Array | None = None, exclude: Array | None = None
) -> Array:
    """The labels of the rows at `index`: narrow the field in float64, and compare what is left by differences."""
    if not index.shape[0]:
        return index
    xp = block.xp
    k = len(centers)
    screen = screen_for(centers, offsets, block.xp.float64)
    stored, points = centers.for_differences(block)

    def settle(tile: slice) -> Array:
        some = index[tile]
        rows = block.read(some, xp.float64)
        scores = screen.scores(rows, None if exclude is None else take(exclude, some))
        norms = squared_norms(rows)
        cells = nonzero(screen.contenders(scores, screen.upper_bounds(xp.min(scores, axis=0), norms), norms).mT)
        labels = cells % k
        exact = paired_residuals(stored, some, cells // k, points, labels)
        if offsets is not None:
            exact = exact + take(offsets, labels)
        table = xp.reshape(put(full(some.shape[0] * k, math.inf, exact), cells, exact), (-1, k))
        return first_least(table, 1, block.tie_gap)[0] if block.tie_gap else xp.argmin(table, axis=1)

    return map_rows(settle, index.shape[0], 8 * (k + block.n_features), block.data)


def paired_residuals(block: Block, index: Array | slice, places: Array, points: Array, labels: Array) -> Array:
    """The exact |x - points[label]|^2, for the x at some `places` among the rows at `index`."""
    if isinstance(block.data, np.ndarray):  # which reads each row once, and rounds its sums as every other route does
        return paired_squares(block.read(index, np.float64), places, points, labels)
    if not isinstance(index, slice):
        places = take(index, places)
    elif index.start:
        places = index.start + places
    return block.engine.squared_residuals(replace(block, norms=None).subset(places), points, labels)


def first_least(squares: Array, axis: int, tie_gap: float) -> tuple[Array, Array]:
    """The position of the first square along the axis that ties with the least, and the root of the least."""
    xp = namespace(squares)
    if not tie_gap:
        return xp.argmin(squares, axis=axis), xp.sqrt(xp.min(squares, axis=axis))
    roots = xp.sqrt(squares)
    least = xp.min(roots, axis=axis, keepdims=True)
    return xp.argmin(xp.maximum(roots, least + tie_gap), axis=axis), xp.squeeze(least, axis=axis)


def rank_cells(cells: Array, squares: Array, n_rows: int, k: int, count: int, tie_gap: float) -> Array:
    """For each row, the positions of its `count` least squares among ascending cells of a table over (row, centre)."""
    xp = namespace(cells)
    order = xp.argsort(squares, stable=True)
    order = take(order, xp.argsort(take(cells // k, order), stable=True))
    if tie_gap:
        distances = xp.sqrt(take(squares, order))
        is_new = (distances[1:] > distances[:-1] + tie_gap) | (cells[1:] // k > cells[:-1] // k)
        ranks = xp.cumulative_sum(cast(is_new, xp.int64), include_initial=True)
        order = take(order, xp.argsort(ranks * order.shape[0] + order))
    firsts = xp.searchsorted(cells, k * arange(n_rows, cells))
    return take(order, firsts[:, None] + arange(count, cells))
