"""The nearest centre of every row, exactly: a fast screen with a proved error bound, then a recheck of close calls.

With both squared norms shrunk by the screen's relative error, a score is a lower bound on a squared distance. A row
is settled if one centre alone scores below the upper bound on its best distance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xclust._backend import fused
from xclust._backend.arrays import Array, from_host, namespace, on_gpu, to_host
from xclust._backend.block import Block
from xclust._backend.distances import expanded_squares, paired_squares, product_error
from xclust._backend.ops import arange, cast, extreme, flat, full, matmul, nonzero, put, squared_norms, take
from xclust._backend.sums import squared_residuals
from xclust._backend.tiles import join, map_rows, map_tiles, row_tiles, similar_batches, tile_bytes

TILE_ROWS = 128  # rows that share a list of candidates
MARGIN = 1 + 2.0**-14  # leaves room for the rounding of a few hundred additions to a bound
_UNSETTLED = -1


class Nearest(NamedTuple):
    labels: Array
    upper: Array  # at least MARGIN times each row's distance to that centre


def prepare_nearest(block: Block) -> Array:
    """The rows' squared lengths, from the pass that gets the block ready for `nearest` if it needs one."""
    if not block.is_fused:
        return squared_residuals(block)
    norms = block.xp.empty(len(block), dtype=block.xp.float64, device=block.data.device)
    fused.load("nearest").operands(block, norms)
    return norms


def nearest(block: Block, centers: Array, offsets: Array | None = None, exclude: Array | None = None) -> Nearest:
    """For each row the j that minimises |x - centers[j]|^2 + offsets[j], other than `exclude[row]`.

    Centres and offsets are float64, and offsets not negative. A tie goes to the lowest j.
    """
    if _suits_kernel(block, centers):
        return Nearest(*fused.load("nearest").nearest(block, centers, offsets, exclude))
    xp, k = block.xp, centers.shape[0]
    screen, names = _Screen.of(block, centers, offsets), arange(k, centers)

    def assign(tile: slice) -> Nearest:
        scores = screen.scores(block.read(tile).mT)
        if exclude is not None:
            columns = arange(scores.shape[1], scores)
            own, barred = exclude[tile] * scores.shape[1] + columns, full(columns.shape, math.inf, scores)
            scores = xp.reshape(put(xp.reshape(scores, (-1,)), own, barred), scores.shape)
        return screen.choose(scores, cast(block.norms[tile], block.dtype), names)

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
    screen, read = _Screen.of(block, centers, None), _tile_reader(block, tiles)
    counts = to_host(xp.count_nonzero(candidates, axis=1))
    active = np.flatnonzero(counts > 1)
    counts = np.where(counts > 0.85 * k, k, counts)[active]  # gathering nearly all centres costs more than it saves

    def assign(batch: np.ndarray) -> tuple[Array, ...]:
        which, count = from_host(active[batch], tiles), int(counts[batch].max())
        (columns, norms), lists = read(which), arange(k, tiles)[None, :]
        if count < k:  # the lists are padded with centres that cannot win; their minima come free
            lists = xp.argsort(cast(~take(candidates, which), xp.int8), axis=1, stable=True)[:, :count]
        scores = screen.among(lists).scores(columns) if count < k else screen.scores(columns)
        found, bound = screen.choose(scores, norms, lists)
        scores += (1 - screen.error) * norms[:, None, :]
        scores **= 0.5  # NaN where a row sits on a centre
        scores -= take(reference, which)[:, None, :]
        least = extreme(scores, -1)
        return which, found, bound, flat(which[:, None] * k + lists), flat(xp.where(xp.isnan(least), -math.inf, least))

    job_bytes = block.itemsize * ((TILE_ROWS + (counts < k) * counts) * block.n_features + 2 * TILE_ROWS * (counts + 4))
    parts = map_tiles(assign, similar_batches([counts], job_bytes, block.data), block.data)
    for which, found, bound, cells, least in parts:
        labels, upper = put(labels, which, found), put(upper, which, bound)
        minima = xp.reshape(put(flat(minima), cells, least), minima.shape)
    close = nonzero(labels == _UNSETTLED)
    labels = put(flat(labels), close, _settle(block, take(flat(tiles), close), centers))
    return Nearest(xp.reshape(labels, tiles.shape), upper), minima


def _tile_reader(block: Block, tiles: Array) -> Callable[[Array], tuple[Array, Array]]:
    """A function from tile numbers to their transposed rows and their norms."""

    def gather(which: Array | slice) -> tuple[Array, Array]:
        index = take(tiles, which)
        return block.read(index).mT, cast(take(block.norms, index), block.dtype)

    if block.n_features > 8:
        return gather
    # Gathering a narrow row costs more than screening it, and a sorted copy is no larger than a few vectors.
    if block.cache.get("tiled", [None])[0] is not tiles:
        columns, norms = gather(slice(0, tiles.shape[0]))
        block.cache["tiled"] = tiles, block.xp.reshape(flat(columns), columns.shape), norms
    _, columns, norms = block.cache["tiled"]
    return lambda which: (take(columns, which), take(norms, which))


def candidates_pay(block: Block, k: int) -> bool:
    """Whether `nearest_among` can save more than its extra steps cost."""
    work = len(block) * k * (block.n_features + 16)
    if block.is_fused:  # the kernel takes 128 centres at a time, at nearly the speed at which it reads the rows
        return k > 128 and work + 112 * len(block) * k >= 2e11
    # The bounds weaken as columns are added, and gathering a wide row costs as much as 40 centres.
    return k >= min(12 * block.n_features, 80) and work >= (1e10 if on_gpu(block.data) else 5e7)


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

    def scores(self, columns: Array) -> Array:
        """Of shape (..., centres, rows), so that comparing centres runs along whole vectors."""
        scores = matmul(self.directions, columns)
        scores += self.terms[..., None]
        return scores

    def choose(self, scores: Array, norms: Array, names: Array) -> Nearest:
        """The name of each row's only contender, or _UNSETTLED."""
        xp, own = namespace(scores), (1 - self.error) * norms
        upper = _upper_bound(extreme(scores, -2) + own, norms, self.error)
        contenders = cast(scores <= (upper - own)[..., None, :], scores.dtype)
        # One product counts the contenders and adds up their names.
        tally = matmul(cast(xp.stack([xp.ones_like(names), names + 1], axis=-2), scores.dtype), contenders)
        labels = cast(tally[..., 1, :] * cast(tally[..., 0, :] == 1, scores.dtype), xp.int64) - 1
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
        error = fused.load("nearest").screen_error(block)
        contenders = int(block.xp.count_nonzero(_contenders(rows, centers, squared_norms(centers), error)))
        block.cache["resolved", k] = contenders <= rows.shape[0] * (4 + k / 64)
    return bool(block.cache["resolved", k])
