"""The nearest centres: a `search` and its `recheck` at rising precision, each for the tiles that the one before left.

A step up costs about four times as much, so little is lost by starting low.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xclust._engines.cpu.base.compiler import operand
from xclust._engines.cpu.base.tasks import in_parallel
from xclust._engines.cpu.base.vectors import LANES
from xclust._engines.cpu.nearest.panels import Tiling
from xclust._engines.cpu.nearest.recheck import Exact, recheck
from xclust._engines.cpu.nearest.screen import (
    EXACT,
    PackedCenters,
    empty_table,
    fits_float32,
    precisions,
    thresholds_of,
)
from xclust._engines.cpu.nearest.search import Answer, Question, SearchScratch, search
from xclust._engines.cpu.operands.packing import BYTES, Packed
from xclust._engines.cpu.operands.rows import StoredRows
from xclust._engines.interface import TILE_ROWS, Block, Centers, Nearest, NearestFew, Subproblems

_MOST_RECHECKS = 128  # of a row, beyond those for the centres wanted, which keeps the list of contenders small
_SPARE_CONTENDERS = 2**12  # room in that list beyond one tile's allowance


def nearest(block: Block, centers: Centers, offsets: np.ndarray | None, exclude: np.ndarray | None) -> Nearest:
    n = len(block)
    tiling = Tiling(block)
    if exclude is not None:
        exclude = np.concatenate([exclude, np.zeros(tiling.padded_size - n, np.int32)], dtype=np.int32)
    answer = _CenterSearch(tiling, centers, offsets, exclude=exclude).run()
    return Nearest(answer.labels[:n], answer.upper[:n])


def nearest_few(block: Block, centers: Centers, count: int, offsets: np.ndarray | None) -> NearestFew:
    job = _CenterSearch(Tiling(block), centers, offsets, count, rechecks_all=True)
    job.run()
    return NearestFew(job.labels[: len(block)], job.squares[: len(block)])


def nearest_among(
    block: Block,
    centers: Centers,
    tiles: np.ndarray,
    candidates: np.ndarray,
    known: Nearest,
    reference: np.ndarray,
    minima: np.ndarray,
) -> tuple[Nearest, np.ndarray]:
    job = _CenterSearch(
        Tiling(block, tiles), centers, candidates=candidates, reference=reference, known=known, minima=minima
    )
    answer = job.run()
    return Nearest(answer.labels.reshape(tiles.shape), answer.upper.reshape(tiles.shape)), answer.minima


@dataclass
class _BatchTiles:
    """Kept with the block, since its packed rows are kept for as long as it is searched in the same tiles."""

    n_problems: int = 0
    rows: np.ndarray | None = None


def nearest_in_batch(block: Block, centers: Centers, count: int, problems: Subproblems) -> np.ndarray:
    """The labels of `nearest_few`, from tiles that each hold rows of one problem."""
    n_rows = len(block) // problems.number
    k = len(centers) // problems.number
    tiles_each = -(-n_rows // TILE_ROWS)
    tiles = block.copies[_BatchTiles]
    if tiles.n_problems != problems.number:
        padded = np.minimum(np.arange(tiles_each * TILE_ROWS), n_rows - 1)
        tiles.rows = (n_rows * np.arange(problems.number)[:, None] + padded).reshape(-1, TILE_ROWS)
        tiles.n_problems = problems.number
    wanted = np.arange(problems.number) if problems.wanted is None else problems.wanted
    firsts = np.repeat(k * np.arange(problems.number), tiles_each)
    job = _CenterSearch(
        Tiling(block, tiles.rows), centers, count=count, rechecks_all=count > 1, firsts=firsts, range_size=k
    )
    job.run((tiles_each * wanted[:, None] + np.arange(tiles_each)).ravel())

    found = job.labels.reshape(problems.number, -1, count)[:, :n_rows]
    labels = np.empty((len(wanted), n_rows, count), np.int64)

    def drop_padding(start: int, stop: int) -> None:
        labels[start:stop] = found[slice(start, stop) if problems.wanted is None else wanted[start:stop]]

    in_parallel(drop_padding, len(wanted), n_rows * count)
    return labels.reshape(-1, count)


@dataclass
class _Failures:
    """In 8 bits, for each order of magnitude of k: more centres repay more rechecks."""

    in_a_row: Counter[int] = field(default_factory=Counter)


class _CenterSearch:
    """`labels` and the rechecked `squares` have the shape (positions in whole tiles, count)."""

    def __init__(
        self,
        tiling: Tiling,
        centers: Centers,
        offsets: np.ndarray | None = None,
        count: int = 1,
        *,
        rechecks_all: bool = False,
        exclude: np.ndarray | None = None,
        candidates: np.ndarray | None = None,
        firsts: np.ndarray | None = None,
        range_size: int | None = None,
        reference: np.ndarray | None = None,
        known: Nearest | None = None,
        minima: np.ndarray | None = None,
    ) -> None:
        self.tiling = tiling
        self.centers = centers
        self.offsets = offsets
        self.k = range_size or len(centers)
        stored, points = centers.for_differences(tiling.block)
        self.exact = Exact(
            StoredRows.of(stored),
            operand(points, np.float64),
            operand(offsets, np.float64),
            tiling.order,
            stored.tie_gap,
        )

        bounds = np.float32 if fits_float32(tiling.block) else np.float64
        shape = (tiling.padded_size, count)
        labels, upper = known or (np.empty(shape, np.int64), np.empty(tiling.padded_size, bounds))
        self.labels = operand(labels, np.int64).reshape(shape)
        self.squares = np.empty(shape)
        self.question = Question(
            n_positions=len(tiling.order),
            candidates=operand(candidates, bool, 2).view(np.uint8),
            firsts=operand(firsts, np.int64),
            exclude=operand(exclude, np.int32),
            reference=operand(reference, bounds).ravel(),
        )
        self.answer = Answer(
            labels=self.labels[: 0 if rechecks_all else None].ravel(),
            upper=operand(upper, bounds).ravel(),
            minima=operand(minima, bounds, 2),
        )

    def run(self, wanted: np.ndarray | None = None) -> Answer:
        """For the `wanted` tiles, or all."""
        block = self.tiling.block
        tiles = np.arange(self.tiling.n_tiles) if wanted is None else wanted
        failures = block.findings[_Failures].in_a_row
        magnitude = self.k.bit_length()
        for precision in precisions(block):
            if not len(tiles) or (precision == BYTES and failures[magnitude] >= thresholds_of(block).byte_patience):
                continue
            left = self._search(tiles, precision)
            if precision == BYTES:
                failures[magnitude] = failures[magnitude] + 1 if 2 * len(left) > len(tiles) else 0
            tiles = left
        return self.answer

    def _search(self, tiles: np.ndarray, precision: Any) -> np.ndarray:
        """Returns the tiles that are left."""
        if precision == EXACT:
            screen = PackedCenters.exact(self.exact.centers, self.offsets)
        elif not (screen := PackedCenters.of(self.centers, self.offsets, precision)).is_in_range():
            return tiles
        question = self.question
        answer = self.answer
        k = self.k
        count = self.labels.shape[1]
        thresholds = thresholds_of(self.tiling.block)
        rechecks = {BYTES: thresholds.byte_rechecks, np.float32: thresholds.float32_rechecks, EXACT: (1.0, 0.0)}
        each, share = rechecks[precision]
        allowance = count * (each if answer.labels.size else each + 1), min(share, _MOST_RECHECKS / k)
        room = int(TILE_ROWS * (allowance[0] + allowance[1] * k)) + LANES + _SPARE_CONTENDERS
        is_left = np.zeros(len(tiles), bool)
        is_plain = answer.labels.size and not question.candidates.size
        is_narrow = is_plain and precision == np.float32 and self.tiling.block.n_features <= thresholds.narrow_columns

        def work(panels: Packed, slots: np.ndarray, part: slice) -> None:
            table = empty_table(self.tiling.block, k, precision)
            some = tiles[part]
            flags = is_left[part]
            leaders = np.empty((count - 1, LANES), table.dtype)
            lows = np.empty((-(-k // len(table)), LANES), table.dtype)
            scratch = SearchScratch(np.arange(k), table, lows, leaders, np.empty(room, np.int64))
            while len(some):
                n_done, n_contenders = search(
                    question, screen, panels, some, slots, allowance, answer, scratch, flags, is_narrow or None
                )
                contenders = scratch.contenders[:n_contenders]
                if count > 1:  # by centre, since with so many for each row it is the centres that miss the cache
                    contenders.sort()
                if n_contenders:
                    recheck(self.exact, contenders, self.labels, self.squares)
                some = some[n_done:]
                slots = slots[n_done:]
                flags = flags[n_done:]

        sample = question.candidates[::16]
        n_listed = np.count_nonzero(sample) / len(sample) if sample.size else k
        self.tiling.visit(work, tiles, precision, n_listed, self.exact.rows if precision == EXACT else None)
        return tiles[is_left]
