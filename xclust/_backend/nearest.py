"""The nearest centre of every row, exactly: a fast screen with a proved error bound, then a recheck of close calls.

With both squared norms shrunk by the screen's relative error, a score is a lower bound on a squared distance. A row
is settled if one centre alone scores below the upper bound on its best distance.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._backend import fused
from xclust._backend.arrays import Array, from_host, namespace, on_gpu, to_host
from xclust._backend.block import Block
from xclust._backend.distances import expanded_squares, paired_squares, product_error
from xclust._backend.ops import arange, at_least, cast, full, matmul, nonzero, put, squared_norms, take
from xclust._backend.tiles import join, map_rows, map_tiles, row_tiles, similar_batches, tile_bytes

TILE_ROWS = 128  # rows that share a list of candidates
MARGIN = 1 + 2.0**-14  # leaves room for the rounding of a few hundred additions to a bound
_UNSETTLED = -1


class Nearest(NamedTuple):
    labels: Array
    upper: Array  # at least MARGIN times each row's distance to that centre


def nearest(block: Block, centers: Array, offsets: Array | None = None, exclude: Array | None = None) -> Nearest:
    """For each row the j that minimises |x - centers[j]|^2 + offsets[j], other than `exclude[row]`.

    Centres and offsets are float64, and offsets not negative. A tie goes to the lowest j.
    """
    if _suits_kernel(block, centers):
        return Nearest(*fused.load("nearest").nearest(block, centers, offsets, exclude))
    xp, k = block.xp, centers.shape[0]
    screen = _Screen.of(block, centers, offsets)

    def assign(tile: slice) -> Nearest:
        scores = screen.scores(block.read(tile))
        if exclude is not None:
            columns = arange(scores.shape[1], scores)
            own, barred = exclude[tile] * scores.shape[1] + columns, full(columns.shape, math.inf, scores)
            scores = xp.reshape(put(xp.reshape(scores, (-1,)), own, barred), scores.shape)
        return screen.choose(scores, cast(block.norms[tile], block.dtype))

    row_bytes = min(block.itemsize * (2 * k + block.n_features // 2), tile_bytes(block.data) // 64)
    parts = map_tiles(assign, row_tiles(len(block), row_bytes, block.data), block.data)
    labels, upper = (join(column) for column in zip(*parts, strict=True))
    close = nonzero(labels == _UNSETTLED)
    return Nearest(put(labels, close, _settle(block, close, centers, offsets, exclude)), upper)


def nearest_among(
    block: Block, centers: Array, tiles: Array, candidates: Array, known: Nearest, reference: Array, minima: Array
) -> tuple[Nearest, Array]:
    """`nearest` for tiles of rows, each with a mask of the centres that can be nearest to any of its rows.

    `tiles`, `known` and `reference` have the shape (n_tiles, TILE_ROWS); `candidates` and `minima` (n_tiles, k).
    A tile with a single candidate keeps what is `known`. For the others, and at least their candidates, `minima` is
    refreshed with a lower bound on the least distance less `reference`. `known` and `minima` may be overwritten.
    """
    xp, k, (labels, upper) = block.xp, centers.shape[0], known
    if _suits_kernel(block, centers):
        fused.load("nearest").nearest_among(block, centers, tiles, candidates, reference, labels, upper, minima)
        return known, minima
    screen = _Screen.of(block, centers, None)
    counts = to_host(xp.count_nonzero(candidates, axis=1))
    active = np.flatnonzero(counts > 1)
    counts = np.where(counts > 0.85 * k, k, counts)  # gathering nearly all centres costs more than it saves

    def assign(batch: np.ndarray) -> tuple[Array, ...]:
        which, count = from_host(active[batch], tiles), int(counts[active[batch]].max())
        index = take(tiles, which)
        rows, norms = block.read(index), cast(take(block.norms, index), block.dtype)
        # The lists are padded with centres that cannot win; their minima come free.
        lists = xp.argsort(cast(~take(candidates, which), xp.int8), axis=1, stable=True)[:, :count]
        if count == k:
            lists = xp.broadcast_to(arange(k, tiles), lists.shape)
        scores = (screen if count == k else screen.among(lists)).scores(rows)
        slots, bound = screen.choose(scores, norms)
        scores += (1 - screen.error) * norms[:, None, :]
        scores = xp.sqrt(at_least(scores, 0.0))
        scores -= take(reference, which)[:, None, :]
        found = take(xp.reshape(lists, (-1,)), xp.abs(slots) + count * arange(len(batch), tiles)[:, None])
        cells, least = which[:, None] * k + lists, xp.min(scores, axis=2)
        return which, xp.where(slots < 0, slots, found), bound, xp.reshape(cells, (-1,)), xp.reshape(least, (-1,))

    count = counts[active]
    job_bytes = block.itemsize * (TILE_ROWS * (block.n_features + 2 * count) + (count < k) * count * block.n_features)
    parts = map_tiles(assign, similar_batches([count], job_bytes, block.data), block.data)
    if not parts:
        return known, minima
    which, found, bound, cells, least = (join(column) for column in zip(*parts, strict=True))
    found = xp.reshape(found, (-1,))
    close = nonzero(found == _UNSETTLED)
    rows = take(xp.reshape(tiles, (-1,)), take(which, close // TILE_ROWS) * TILE_ROWS + close % TILE_ROWS)
    found = xp.reshape(put(found, close, _settle(block, rows, centers)), bound.shape)
    minima = xp.reshape(put(xp.reshape(minima, (-1,)), cells, least), minima.shape)
    return Nearest(put(labels, which, found), put(upper, which, bound)), minima


def candidates_pay(block: Block, k: int) -> bool:
    """Whether `nearest_among` can save more than its extra steps cost."""
    work = len(block) * k * (block.n_features + 16)
    if block.is_fused:  # the kernel takes 128 centres at a time, at nearly the speed at which it reads the rows
        return k > 128 and work + 112 * len(block) * k >= 2e11
    return k > 1 and work >= (1e10 if on_gpu(block.data) else 2e7)


class _Screen(NamedTuple):
    """Centres prepared so that a product gives lower bounds on squared distances, less the rows' own terms."""

    directions: Array
    terms: Array
    error: float

    @classmethod
    def of(cls, block: Block, centers: Array, offsets: Array | None) -> "_Screen":
        error = product_error(block.n_features, block.dtype, block.xp)
        terms = squared_norms(centers) if offsets is None else squared_norms(centers) + offsets
        return cls(cast(-2 * centers, block.dtype), cast((1 - error) * terms, block.dtype), error)

    def among(self, lists: Array) -> "_Screen":
        return _Screen(take(self.directions, lists), take(self.terms, lists), self.error)

    def scores(self, rows: Array) -> Array:
        """Of shape (..., centres, rows), so that comparing centres runs along whole vectors."""
        scores = matmul(self.directions, rows.mT)
        scores += self.terms[..., None]
        return scores

    def choose(self, scores: Array, norms: Array) -> Nearest:
        xp, own = namespace(scores), (1 - self.error) * norms
        upper = _upper_bound(xp.min(scores, axis=-2) + own, norms, self.error)
        contenders = cast(scores <= (upper - own)[..., None, :], scores.dtype)
        slots = cast(arange(scores.shape[-2], scores), scores.dtype)
        tally = matmul(xp.stack([xp.ones_like(slots), slots]), contenders)
        labels = cast(xp.where(tally[..., 0, :] == 1, tally[..., 1, :], float(_UNSETTLED)), xp.int64)
        return Nearest(labels, MARGIN * xp.sqrt(upper))


def _upper_bound(lower: Array, norms: Array, error: float) -> Array:
    """From d^2 <= lower + 2 error (|x|^2 + |c|^2) and |c|^2 <= 2 |x|^2 + 2 d^2, with a floor for underflow."""
    floor = 2**20 * float(namespace(lower).finfo(lower.dtype).smallest_normal)
    return (lower + 6 * error * norms) / (1 - 4 * error) + floor


def _contenders(rows: Array, centers: Array, terms: Array, error: float, exclude: Array | None = None) -> Array:
    """Which centres a screen with this error could not rule out for each row, evaluated in float64."""
    xp, norms = namespace(rows), squared_norms(rows)
    lower = expanded_squares(rows, centers, (1 - error) * norms, (1 - error) * terms)
    if exclude is not None:
        lower = xp.where(exclude[:, None] == arange(centers.shape[0], rows), math.inf, lower)
    return lower <= _upper_bound(xp.min(lower, axis=1), norms, error)[:, None]


def _settle(
    block: Block, index: Array, centers: Array, offsets: Array | None = None, exclude: Array | None = None
) -> Array:
    """The labels of the rows at `index`: narrow the field in float64, and compare what is left by differences."""
    if not index.shape[0]:
        return index
    xp, k = block.xp, centers.shape[0]
    error = product_error(block.n_features, xp.float64, xp)
    terms = squared_norms(centers) if offsets is None else squared_norms(centers) + offsets

    def settle(tile: slice) -> Array:
        rows = block.read(index[tile], xp.float64)
        cells = nonzero(
            _contenders(rows, centers, terms, error, None if exclude is None else take(exclude, index[tile]))
        )
        exact = paired_squares(rows, cells // k, centers, cells % k)
        if offsets is not None:
            exact += take(offsets, cells % k)
        table = put(full(rows.shape[0] * k, math.inf, exact), cells, exact)
        return xp.argmin(xp.reshape(table, (-1, k)), axis=1)

    return map_rows(settle, index.shape[0], 8 * (k + block.n_features), block.data)


def _suits_kernel(block: Block, centers: Array) -> bool:
    """Whether to screen in the kernel: not where its precision leaves rows many contenders, judged once on a sample."""
    if not block.is_fused:
        return False
    k = centers.shape[0]
    if k <= 64 or len(block) * k <= 2**22:  # even a recheck of everything is quick
        return True
    if ("resolved", k) not in block.cache:
        rows = block.read(slice(0, len(block), len(block) // 128 + 1), block.xp.float64)
        error = fused.load("nearest").screen_error(block.n_features)
        contenders = int(block.xp.count_nonzero(_contenders(rows, centers, squared_norms(centers), error)))
        block.cache["resolved", k] = contenders <= rows.shape[0] * (4 + k / 64)
    return bool(block.cache["resolved", k])
