"""The rows that the rule looks at: a bounded number, distinct, on the host, and linked to their neighbours."""

from dataclasses import dataclass

import numpy as np

from xclust._arrays.axes import principal_axes
from xclust._arrays.libraries import memory_budget
from xclust._engines.choice import Job, choose_engine
from xclust._engines.interface import Block
from xclust._runtime.lazy import lazy
from xclust.indices.density._neighbors import Space

N_NEIGHBORS = 10  # chance leaves no gap this wide in even a thin ring
FEWEST_POINTS = 12  # that can tell groups from chance
CLUSTER_POINTS = 32  # enough to show a valley beside a cluster
MOST_IDLE_PROBE = 135  # clusters that the probes try on the points, however short the user's range
_FEW_POINTS = 2048  # of wide rows, whose neighbours are dear to find
_MANY_POINTS = 8192  # of narrow rows, or for many clusters
_MOST_VALUES = 1 << 22  # in a sample of very wide rows
_VALUE_BYTES = 56  # the points, and their distances to centroids, are held in up to seven float64 copies
_LEAST_POINTS = 512  # however wide the rows or small the memory budget
_LEAST_AXES = 64  # principal axes to keep
_AXIS_STEPS = 3  # iterations towards them
_NARROW_COLUMNS = 8  # up to which neighbours are cheap to find, so that more points are affordable
_CENTERING_POINTS = 101  # whose median lies amid the others
_FEW_STEPS = 3  # a column with fewer between its values holds categories, if another is continuous
_MANY_STEPS = 11  # and one with so many never does
_COARSE = 4  # a step, in standard deviations of the widest other column


@dataclass(frozen=True, eq=False)
class Points:
    """A sample of the rows, in random order."""

    rows: np.ndarray  # float64, near zero
    X: np.ndarray  # the same, or if they have many columns their coordinates on the leading principal axes
    weights: np.ndarray  # the median is 1, so that repeating every row adds no evidence
    positions: np.ndarray  # of each point among the rows that were drawn
    sphere_center: np.ndarray | None  # if the points are directions, of unit length about this

    @classmethod
    def of(
        cls, rows: np.ndarray, weights: np.ndarray, center: np.ndarray | None, k: int, rng: np.random.Generator
    ) -> "Points":
        """From rows that were drawn for judging up to k clusters. If they are directions, `center` is their sphere's.

        Equal rows are merged, and rounded values spread over their intervals, or each would be a group of its own.
        """
        records = np.ascontiguousarray(rows + 0.0).view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]  # -0.0 becomes 0.0
        _, positions, copies = np.unique(records, return_index=True, return_inverse=True)
        weights = np.bincount(copies, weights)
        steps = rounding_steps(rows[positions])
        if steps.any() and not np.ptp(rows, axis=0)[steps == 0].any():  # only by rounding are the copies equal
            total = max(min(weights.sum(), sample_size(rows.shape[1], k)), len(weights))
            counts = np.diff(np.round(np.cumsum(weights) * (total / weights.sum())), prepend=0).astype(int)
            positions = np.repeat(positions, counts)
            weights = np.ones(counts.sum())
        order = rng.permutation(len(positions))
        positions, weights = positions[order], weights[order]

        origin = np.median(rows[positions[:_CENTERING_POINTS]], axis=0)
        rows = rows[positions] - origin
        rows[:, steps > 0] += steps[steps > 0] * rng.uniform(-0.5, 0.5, (len(rows), np.count_nonzero(steps)))
        X = _on_leading_axes(rows, max(_LEAST_AXES, 2 * k), rng)
        return cls(rows, X, weights / np.median(weights), positions, None if center is None else center - origin)

    def __len__(self) -> int:
        return len(self.X)

    @lazy
    def neighbors(self) -> tuple[np.ndarray, np.ndarray]:
        """For each point, the distances to its nearest others, and their numbers."""
        distances, numbers = nearest(self.X, self.X, min(N_NEIGHBORS + 1, len(self)))
        return distances[:, 1:], numbers[:, 1:]


def sample_size(n_features: int, k: int) -> int:
    """The rows to draw for judging up to k clusters."""
    wanted = _MANY_POINTS if n_features <= _NARROW_COLUMNS else CLUSTER_POINTS * k
    n_values = memory_budget(np.empty(0)) // _VALUE_BYTES
    affordable = min(_MOST_VALUES // n_features, n_values // max(n_features, 2 * k, MOST_IDLE_PROBE))
    return min(max(wanted, _FEW_POINTS), _MANY_POINTS, max(affordable, _LEAST_POINTS))


def nearest(queries: np.ndarray, X: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the distances to the n nearest rows of X and their numbers, nearest first."""
    both = np.vstack([X, queries])
    both -= np.median(X[:_CENTERING_POINTS], axis=0)  # the engine's products are sharpest near zero
    engine = choose_engine(X, len(queries), X.shape[1], Job(n_centers=len(X), n_ranked=n))
    space = Space(Block.of_points(engine, both), "sqeuclidean", 0.0)
    is_query = np.arange(len(both)) >= len(X)
    order = space.order[is_query[space.order]]
    found = space.nearest(order, n, is_query.astype(np.int64), np.zeros(len(both)))
    back = np.argsort(order)
    return np.sqrt(found.distances[back]), found.rows[back]


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """A zero vector stays as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def _on_leading_axes(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows in `count` dimensions, which hold the groups and shed most of the noise and of the cost."""
    if rows.shape[1] <= count:
        return rows
    directions = unit_length(rows)  # so that no outlier takes all the axes' precision
    return rows @ principal_axes(directions, count, _AXIS_STEPS, rng)[0]


def rounding_steps(rows: np.ndarray) -> np.ndarray:
    """For each column of distinct rows, the step between its values if they look rounded, and otherwise 0.

    A few evenly spaced values may also be categories, whose gaps are real. They are taken so if the step dwarfs the
    other columns, or if there are only two or three of them beside a column that is continuous.
    """
    gaps = np.diff(np.sort(rows, axis=0), axis=0)
    is_gap = gaps > 0
    steps = gaps.min(axis=0, where=is_gap, initial=np.inf)
    n_gaps = is_gap.sum(axis=0)
    n_steps = (is_gap & (gaps < 1.5 * steps)).sum(axis=0)
    is_even = 2 * n_steps > n_gaps
    if len(rows) < FEWEST_POINTS or not is_even.any():
        return np.zeros(rows.shape[1])
    deviations = rows.std(axis=0)
    second, largest = np.sort([0, *deviations])[-2:]
    is_coarse = (steps > _COARSE * np.where(deviations == largest, second, largest)) & (n_steps < _MANY_STEPS)
    is_category = (n_steps < _FEW_STEPS) & np.any(~is_even & (n_gaps > 0))
    return np.where(is_even & ~is_coarse & ~is_category, steps, 0)
