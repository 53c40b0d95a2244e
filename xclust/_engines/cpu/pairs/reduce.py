"""The pair primitives on the CPU: by differences for narrow rows, and by products for wide ones, in 8 bits if possible.

Rounding to 8 bits changes a squared distance D^2 by some e, and so D by about e / (2 D). Distances to one group are
much alike, so most of that error is the mean e over twice the mean D. It is removed, since the exact mean square is
known: |x - the group's mean|^2 + its variance. What is left is random, thanks to the dither, and its standard deviation
is at most about e's size times the spread of the distances. A sum for which that is large is redone in float32, and so
is every group that fails the `audit`.
"""

from functools import partial

import numpy as np

from xclust._arrays.libraries import memory_budget
from xclust._arrays.ops import Reduction
from xclust._engines.audit import Measure, audit, redo
from xclust._engines.cpu.base.compiler import aligned, operand
from xclust._engines.cpu.base.tasks import in_parallel, scratch_bytes
from xclust._engines.cpu.base.vectors import LANES
from xclust._engines.cpu.operands.product import has_byte_product
from xclust._engines.cpu.operands.rows import StoredRows, read_time
from xclust._engines.cpu.pairs import kernels
from xclust._engines.cpu.pairs.kernels import (
    BY_PRODUCTS,
    MEAN_SQUARE,
    N_RESULTS,
    NOISE,
    NORM,
    SQUARED_GAPS,
    SUM,
    VALUE,
    Scratch,
)
from xclust._engines.cpu.pairs.members import PackedMembers, Rounding, in_bytes, in_floats, total_weights
from xclust._engines.cpu.pairs.mirror import Links
from xclust._engines.cpu.sums import squared_residuals
from xclust._engines.groups import Groups, Pairs, cut_runs
from xclust._engines.interface import Block
from xclust._engines.thresholds import CpuThresholds
from xclust._runtime.progress import stages
from xclust._runtime.threads import team_size

_HOW = {"sum": SUM, "min": kernels.MIN, "max": kernels.MAX}
_AUDITED = 32  # pairs of each group
_TOLERANCE = 1.5e-5  # for the worst of them: the worst of all is then about three times this, and a row may have 1e-4
_MOST_BIAS = 4e-6  # for their mean: a silhouette takes two sums, and the mean silhouette may be off by 1e-5
_MOST_NOISE = 2.5e-5  # the standard deviation of a sum's relative error, if the members' errors did not cancel at all
_TRIAL_PAIRS = 128
_MOST_REDONE = 0.6  # of the pairs: 8 bits take about a third of the time of float32
_LEAST_PANELS = 3  # for each member, below which rounding it and auditing cost more than 8 bits save
_PACKING = 200  # what packing a row costs, in distances
_SCRATCH_SHARE = 8  # the scratch of all threads may take the budget over this
_NOT_MIRRORED = np.empty((0, 0))


def reduce_distances(
    block: Block, pairs: Pairs, groups: Groups, how: Reduction, p: float, thresholds: CpuThresholds
) -> np.ndarray:
    measure = _Reduction(block, groups, _HOW[how], _method(block, p, thresholds), thresholds).measure
    if p == 2 and _suits_bytes(block, pairs, groups, thresholds):
        values = _guarded(_Reduction(block, groups, _HOW[how], None, thresholds).measure, measure, pairs, how)
    else:
        values = measure(pairs)
    return values * np.repeat(total_weights(groups), pairs.counts) if how == "sum" else values


def _guarded(rounded: Measure, precise: Measure, pairs: Pairs, how: Reduction) -> np.ndarray:
    """In 8 bits, unless a trial shows that most pairs would have to be redone."""
    begin = stages(1, 90, 9)
    begin(0)
    trial = rounded(pairs.at(np.arange(0, len(pairs.rows), len(pairs.rows) // _TRIAL_PAIRS + 1)))
    begin(1)
    if np.isnan(trial).mean() > _MOST_REDONE:
        return np.asarray(precise(pairs))
    values = rounded(pairs)
    begin(2)
    if how == "sum":
        return np.asarray(audit(values, pairs, precise, _AUDITED, _TOLERANCE, _MOST_BIAS))
    return np.asarray(redo(values, np.isnan(values), pairs, precise))


def sum_squared_gaps(block: Block, pairs: Pairs, groups: Groups, thresholds: CpuThresholds) -> np.ndarray:
    method = None if _suits_bytes(block, pairs, groups, thresholds) else BY_PRODUCTS
    return _Reduction(block, groups, SQUARED_GAPS, method, thresholds).measure(pairs)


def tabulate_sums(block: Block, groups: Groups, p: float, thresholds: CpuThresholds) -> np.ndarray:
    """The sums for all groups and rows. A panel meets all groups in one go, which suits tiny ones."""
    rows = StoredRows.of(block)
    arguments = in_floats(groups.from_zero), np.cumsum(groups.sizes), _method(block, p, thresholds)
    totals = total_weights(groups)[:, None]
    sums = np.empty((len(totals), len(block)))

    def measure(first: int, last: int) -> None:
        index = np.arange(first * LANES, min(last * LANES, len(block)))
        means = aligned((len(totals), (last - first) * LANES), np.float64)
        kernels.tabulate_panels(rows, index, *arguments, Scratch.of(block.n_features, np.float64), means)
        np.multiply(means[:, : len(index)], totals, out=sums[:, first * LANES : last * LANES])

    panel_time = groups.sizes.sum() * (4 + 2 * block.n_features)
    most = max(scratch_bytes(sums) // (8 * LANES * len(totals)), 1)
    in_parallel(measure, -(-len(block) // LANES), panel_time, most=most, tracked=True)
    return sums


def _method(block: Block, p: float, thresholds: CpuThresholds) -> int:
    return BY_PRODUCTS if p == 2 and block.n_features > thresholds.difference_columns else int(p)


def _suits_bytes(block: Block, pairs: Pairs, groups: Groups, thresholds: CpuThresholds) -> bool:
    n_panels = -(-pairs.counts // LANES)
    repays = n_panels @ groups.sizes >= _LEAST_PANELS * groups.sizes.sum()
    is_wide = block.n_features >= thresholds.byte_pair_columns
    return has_byte_product(block.n_features) and block.itemsize == 4 and is_wide and repays


class _Reduction:
    """One kind of reduction by one method, which is None for 8 bits. For SUM it gives means."""

    def __init__(self, block: Block, groups: Groups, how: int, method: int | None, thresholds: CpuThresholds) -> None:
        self.thresholds = thresholds
        self.block = block
        self.rows = StoredRows.of(block)
        self.groups = groups
        self.how = how
        self.method = method
        self.members: PackedMembers = in_floats(groups)
        self.rounding: Rounding | None = None
        if method is None:
            self.members, self.rounding = in_bytes(groups, block.engine, how == SQUARED_GAPS)
            squares = self.members.shares[:-LANES] * self.members.norms.astype(np.float64)
            self.variances = np.bincount(groups.owners, squares, len(groups.sizes))

    @property
    def scratch_bytes(self) -> int:
        return Scratch.size(self.rows.width, self.members.points.dtype, self.how)

    def measure(self, pairs: Pairs) -> np.ndarray:
        thresholds = self.thresholds
        is_symmetric = self.how == SUM and self.block.n_features >= thresholds.mirrored_columns
        links = Links.among(pairs, self.groups, len(self.block), thresholds.mirrored_rows) if is_symmetric else None
        if links is None:
            return self._measure_listed(pairs)
        values = np.empty(len(pairs.rows))
        is_left = np.ones(len(pairs.rows), bool)
        is_left[links.found] = False
        begin = stages(len(links.found) / 2, len(values) - len(links.found))
        begin(0)
        values[links.found] = self._measure_links(links)[links.places]
        begin(1)
        values[is_left] = self._measure_listed(pairs.at(np.flatnonzero(is_left)))
        return values

    def _measure_listed(self, pairs: Pairs) -> np.ndarray:
        group, start, count = cut_runs(pairs.counts, LANES)
        first = self.groups.starts[group]
        size = self.groups.sizes[group]
        jobs = np.stack([start, count, first, first + size, group], axis=1)
        ends = np.cumsum(size + _PACKING)
        index = operand(pairs.rows, np.int64)
        values = np.empty(len(pairs.rows))
        if not len(jobs):
            return values
        # Each task has its own scratch, so a small budget allows few tasks.
        affordable = max(memory_budget(values) // (_SCRATCH_SHARE * self.scratch_bytes), 1)
        unit = 1 if affordable >= team_size() else -(-int(ends[-1]) // affordable)

        def measure(low: int, high: int) -> None:
            """The jobs that end within this stretch of all their work."""
            mine = jobs[slice(*np.searchsorted(ends, [low * unit, high * unit], "right"))]
            if len(mine):
                span = slice(mine[0, 0], mine[-1, 0] + mine[-1, 1])
                values[span] = self._finish(self._run(index, mine, _NOT_MIRRORED), pairs.groups[span])

        member_time = 4 + self.members.points[:1].nbytes / (4 if self.method else 8)  # nanoseconds, for a panel
        in_parallel(measure, -(-int(ends[-1]) // unit), unit * member_time, tracked=self.how != SQUARED_GAPS)
        return values

    def _measure_links(self, links: Links) -> np.ndarray:
        results = links.measure(
            self.groups, partial(self._run, operand(self.groups.rows, np.int64)), self.scratch_bytes
        )
        values = np.empty(len(links.rows))

        def finish(start: int, stop: int) -> None:
            some = results[:, start:stop]
            targets = links.targets[start:stop]
            if self.rounding is not None and len(unknown := np.flatnonzero(np.isnan(some[NORM]))):
                rows = self.block.subset(links.rows[start + unknown])
                some[NORM, unknown] = squared_residuals(rows, self.members.origins, targets[unknown])
            values[start:stop] = self._finish(some, targets)

        in_parallel(finish, len(values), read_time(self.rows.width))
        return values

    def _run(self, index: np.ndarray, jobs: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
        n_rows = jobs[:, 1].sum()
        scratch = Scratch.of(self.rows.width, self.members.points.dtype, self.how)
        results = np.empty((N_RESULTS, n_rows + LANES))
        operands = (self.members, self.rounding, self.method)
        kernels.reduce_panels(self.rows, index, jobs, *operands, self.how, scratch, results, mirrored)
        return results[:, :n_rows]

    def _finish(self, results: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The values, from the kernel's results for pairs with these groups."""
        if self.rounding is not None and self.how == SUM:
            return _corrected_means(results, self.variances[targets], self.rows.width)
        if self.rounding is not None and self.how == SQUARED_GAPS:
            return _most_squared_gaps(results, self.groups.sizes[targets])
        return np.asarray(results[VALUE])


def _corrected_means(results: np.ndarray, variances: np.ndarray, width: int) -> np.ndarray:
    """NaN where too much noise is left."""
    means = results[VALUE]
    mean_squares = results[MEAN_SQUARE]
    exact_squares = results[NORM] + variances
    # With the dither a row's loss points in a random direction, so its products are 1 / sqrt(width) of their bound.
    noise = np.sqrt(results[NOISE] / width) / exact_squares
    spread = np.sqrt(np.abs(mean_squares / means**2 - 1))
    return np.where(noise * spread <= _MOST_NOISE, means + (exact_squares - mean_squares) / (2 * means), np.nan)


def _most_squared_gaps(results: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each gap is off by at most 2 (loss_x |rounded y| + |x| loss_y), and the root of their squares' sum is a norm."""
    return (np.sqrt(results[VALUE]) + 2 * np.sqrt(2 * sizes * results[NOISE])) ** 2
