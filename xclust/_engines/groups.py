"""The operands of the pair primitive: rows grouped by cluster, and a list of (row, group) pairs to evaluate."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace, to_host
from xclust._arrays.ops import Reduction, arange, as_float64, nonzero, squared_norms, take
from xclust._engines.memo import Memo
from xclust._runtime.lazy import lazy

PairReduction: TypeAlias = Reduction | Literal["squared gaps"]

_PAIR_BYTES = 256  # three times a listed pair and all that is computed from it


@dataclass(frozen=True, eq=False)
class Groups:
    """Rows sorted by group, each as its offset from a point amid the group, which removes any common offset."""

    offsets: Array  # (n_members, n_features)
    norms: Array  # (n_members,): |offset|^2
    centers: Array  # (n_groups, n_features) float64, from `Block.representable`
    sizes: np.ndarray  # (n_groups,), zeros allowed
    rows: Array | None = None  # where the members lie in the block that will be paired with them, if they do
    weights: Array | None = None  # (n_members,) float64: how often each counts in a sum
    copies: Memo = field(default_factory=Memo, init=False)  # the engines' working copies

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def itemsize(self) -> int:
        return int(namespace(self.offsets).finfo(self.offsets.dtype).bits) // 8

    @property
    def owners(self) -> np.ndarray:
        """The group of each member."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @lazy
    def from_zero(self) -> "Groups":
        """The same members with all centres at zero, and so in float64."""
        points = as_float64(self.offsets) + take(self.centers, from_host(self.owners, self.centers))
        zeros = namespace(points).zeros_like(self.centers)
        return Groups(points, squared_norms(points), zeros, self.sizes, self.rows, self.weights)


class Pairs(NamedTuple):
    """Pairs of a row and a group, sorted by group."""

    rows: Array
    groups: Array
    counts: np.ndarray  # pairs for each group

    @classmethod
    def where(cls, mask: Array, span: slice = slice(0, None)) -> "Pairs":
        """The true cells of a mask of shape (n_groups, n_rows), for the groups in `span`."""
        return cls.of_cells(_shifted(nonzero(mask[span, :]), span.start * mask.shape[1]), mask.shape)

    @classmethod
    def of_cells(cls, cells: Array, shape: tuple[int, int]) -> "Pairs":
        """From ascending positions in a flattened table of shape (n_groups, n_rows)."""
        groups = cells // max(shape[1], 1)
        return cls.of(cells - shape[1] * groups, groups, shape[0])

    @classmethod
    def of(cls, rows: Array, groups: Array, n_groups: int) -> "Pairs":
        return cls(rows, groups, np.diff(to_host(namespace(rows).searchsorted(groups, arange(n_groups + 1, rows)))))

    @classmethod
    def every(cls, n_rows: int, span: slice, n_groups: int, like: Array) -> "Pairs":
        """All rows with each group in `span`. Their values form a table of shape (groups, rows)."""
        counts = np.zeros(n_groups, np.int64)
        counts[span] = n_rows
        cells = arange(int(counts.sum()), like)
        divisor = max(n_rows, 1)
        return cls(cells % divisor, _shifted(cells // divisor, span.start), counts)

    def at(self, index: Array) -> "Pairs":
        """The pairs at ascending positions."""
        return self.of(take(self.rows, index), take(self.groups, index), len(self.counts))


def most_pairs(n_rows: int, like: Array) -> int:
    """The length of a list of pairs that fits the memory budget. Two for each row are always allowed."""
    return max(2 * n_rows, memory_budget(like) // _PAIR_BYTES)


def _shifted(values: Array, amount: int) -> Array:
    return values + amount if amount else values


def cut_runs(lengths: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut consecutive runs into pieces of at most `step` items: each piece's run, start and length."""
    pieces = -(-lengths // step)
    run = np.repeat(np.arange(len(lengths)), pieces)
    within = step * (np.arange(len(run)) - (np.cumsum(pieces) - pieces)[run])
    return run, (np.cumsum(lengths) - lengths)[run] + within, np.minimum(lengths[run] - within, step)


def padded_runs(starts: np.ndarray, lengths: np.ndarray, span: slice, like: Array) -> tuple[Array, Array]:
    """The positions `span` of each run, padded with the run's last one, and a mask that is false on the padding."""
    within = span.start + arange(span.stop - span.start, like)
    last = from_host(lengths - 1, like)[:, None]
    return from_host(starts, like)[:, None] + namespace(like).minimum(within, last), within <= last
