"""Groups as the kernels take them, in float32, float64 or 8 bits. Each copy is made once, and kept with the groups."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xclust._engines.cpu.base.compiler import aligned, kernel, operand
from xclust._engines.cpu.base.tasks import in_parallel
from xclust._engines.cpu.base.vectors import LANES, SPAN, fma, full, head, load_span, store, sum_lanes
from xclust._engines.cpu.operands.packing import BYTES, Packed, Packer, pack
from xclust._engines.cpu.operands.rows import StoredRows, prefetch, read, read_time
from xclust._engines.cpu.sums import sum_by_label
from xclust._engines.groups import Groups
from xclust._engines.interface import Block, Engine


class PackedMembers(NamedTuple):
    """The vectors have a value for each member."""

    points: np.ndarray  # less their group's origin
    memory: StoredRows  # the same, for `prefetch`
    starts: np.ndarray  # for `multiply`
    numbers: np.ndarray  # 0, 1, 2, ..., for its lists
    norms: np.ndarray
    shares: np.ndarray  # of their group's weight, with LANES zeros at the end
    origins: np.ndarray  # float64, for each group


class Rounding(NamedTuple):
    """What goes with members in 8 bits."""

    steps: np.ndarray
    losses: np.ndarray
    lengths: np.ndarray  # at least those of the rounded points
    offsets: np.ndarray  # these two as in `Groups`
    centers: np.ndarray


@dataclass
class _PackedCopies:
    in_floats: PackedMembers | None = None
    in_bytes: tuple[PackedMembers, Rounding] | None = None


def total_weights(groups: Groups) -> np.ndarray:
    return groups.sizes if groups.weights is None else np.bincount(groups.owners, groups.weights, len(groups.sizes))


def _shares(groups: Groups) -> np.ndarray:
    return (1.0 if groups.weights is None else groups.weights) / np.repeat(total_weights(groups), groups.sizes)


def in_floats(groups: Groups) -> PackedMembers:
    """In the type of the offsets."""
    copies = groups.copies[_PackedCopies]
    dtype = groups.offsets.dtype
    n = len(groups.offsets)
    if copies.in_floats is None:
        shares = np.concatenate([_shares(groups), np.zeros(LANES)], dtype=dtype)
        vectors = np.zeros(n, dtype), np.arange(n), operand(groups.norms, dtype), shares
        points = operand(groups.offsets, dtype)
        copies.in_floats = PackedMembers(
            points, StoredRows.of_matrix(points), *vectors, operand(groups.centers, np.float64)
        )
    return copies.in_floats


def in_bytes(groups: Groups, engine: Engine, for_gaps: bool) -> tuple[PackedMembers, Rounding]:
    """The origins are the groups' exact means, on which the correction of sums relies; but not `for_gaps`."""
    copies = groups.copies[_PackedCopies]
    if copies.in_bytes is None:
        plain = in_floats(groups)
        means = np.zeros_like(plain.origins)
        if not for_gaps:
            offsets = Block(engine, plain.points, np.float32)
            means += sum_by_label(offsets, groups.owners, len(means), _shares(groups))[:, :-1]
        points = _round(plain.points, means, groups)
        norms = points.norms.astype(np.float32)
        lengths = np.sqrt(points.norms).astype(np.float32) + points.losses
        rounded = plain._replace(
            points=points.values,
            memory=StoredRows.of_matrix(points.values),
            starts=points.starts,
            origins=plain.origins + means,
        )
        rounding = Rounding(points.steps, points.losses, lengths, plain.points, plain.origins)
        copies.in_bytes = rounded if for_gaps else rounded._replace(norms=norms), rounding
    return copies.in_bytes


def _round(offsets: np.ndarray, means: np.ndarray, groups: Groups) -> Packed:
    rows = StoredRows.of_matrix(offsets)
    ends = np.cumsum(groups.sizes)
    points = Packed.empty_points(len(offsets), rows.width, BYTES)

    def round_some(start: int, stop: int) -> None:
        packer = Packer.of_points(points, rows.width, is_dithered=True)
        while start < stop:
            group = np.searchsorted(ends, start, "right")
            index = np.arange(start, min(stop, ends[group]))
            pack(rows, index, means[group], packer, start)
            start += len(index)

    in_parallel(round_some, len(offsets), 2 * read_time(rows.width))
    return points._replace(starts=points.starts - np.rint(points.shifts).astype(BYTES))


def gather_offsets(
    block: Block, index: np.ndarray, centers: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows = StoredRows.of(block)
    width = block.n_features
    offsets = aligned((len(index), width), block.dtype)
    norms = np.empty(len(index), block.dtype)
    index = operand(index, np.int64)
    owners = operand(owners, np.int64)
    centers = operand(centers, np.float64)

    def gather(start: int, stop: int) -> None:
        mine = slice(start, stop)
        line = np.empty(SPAN, block.dtype)
        _gather(rows, index[mine], centers, owners[mine], offsets[mine], norms[mine], line)

    in_parallel(gather, len(index), 3 * read_time(width))
    return offsets, norms


@kernel
def _gather(
    rows: StoredRows,
    index: np.ndarray,
    centers: np.ndarray,
    owners: np.ndarray,
    offsets: np.ndarray,
    norms: np.ndarray,
    line: np.ndarray,
) -> None:
    """The last span of a row goes through `line`, since the offsets have no padding."""
    for place in range(len(index)):
        prefetch(rows, index[min(place + rows.ahead, len(index) - 1)])
        squares = full(SPAN, 0, np.float64)
        for column in range(0, rows.width, SPAN):
            n_left = rows.width - column
            values = head(read(rows, index[place], column) - load_span(centers, (owners[place], column)), n_left)
            squares = fma(values, values, squares)
            if n_left >= SPAN:
                store(offsets, (place, column), values)
            else:
                store(line, 0, values)
                for lane in range(n_left):
                    offsets[place, column + lane] = line[lane]
        norms[place] = sum_lanes(squares)
