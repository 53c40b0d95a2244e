"""A sample of the rows that misses no cluster, and the plane in which to draw it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xclust._arrays.axes import principal_axes
from xclust._arrays.libraries import Array, from_host, memory_budget, namespace, to_host
from xclust._arrays.ops import squared_norms, take
from xclust._arrays.sparse import Centered
from xclust._data.rows import Rows
from xclust._data.sampling import as_matrix, draw_distinct
from xclust._data.shards import Shards
from xclust._data.validation import column_names
from xclust._engines.interface import Block
from xclust.indices._shared.clustering import Clustering
from xclust.plot._discriminants import discriminant_axes

_LEAST_DRAWS = 20  # from each cluster, while the budget lasts
_STEPS = 8  # towards the principal axes
_MOST_COMPONENTS = 48  # that discriminants may combine; more add little on text embeddings
_ROWS_PER_COMPONENT = 20  # with fewer, discriminants would fit the sample's accidents and show them as separation
_MOST_SEPARATED = 100  # no plane parts more clusters than this, and the search for one slows with each
_FLAT = 1e-14  # a component with less of the variance than this is rounding error


@dataclass(frozen=True)
class Plane:
    """The columns themselves if there are one or two, and otherwise two principal components or discriminants."""

    index: Shards  # of the sampled rows, in each block
    points: np.ndarray  # (n_sampled, 2); a single column is spread out at random along the second axis
    basis: Array  # (n_features, 2)
    origin: Array  # (n_features,), in the coordinates of the blocks
    titles: list[str]  # of the axes that mean something
    is_projection: bool

    @classmethod
    def of(cls, clustering: Clustering, n_points: int, columns: list[str] | None, *, separate: bool) -> "Plane":
        """Sample about `n_points` rows, the same ones at every call. `columns` are the names of X's, if it has any.

        Discriminants are tried only if the plane is to `separate` the clusters.
        """
        rows = clustering.rows
        sizes = clustering.labels.sizes
        rng = np.random.default_rng(0)
        d = rows.n_features
        draws = _draws(sizes, affordable(n_points, rows))
        index = draw_distinct(clustering.labels.codes, sizes, draws, rng)
        sample = as_matrix(rows.subset(index).blocks.collect(Block.compact))
        if d > 2:
            codes = _gather(clustering.labels.codes, index)
            origin = clustering.mean
            # Small clusters are oversampled, so each row weighs as much as the rows that it stands for.
            weights = (sizes / draws / clustering.n)[codes]
            may_separate = separate and 2 <= clustering.k <= _MOST_SEPARATED
            basis, titles = _choose_axes(sample - origin, weights, codes if may_separate else None, rng)
        else:
            origin = from_host(np.zeros(d), sample) if rows.origin is None else -rows.origin
            basis = from_host(np.eye(d, 2), sample)
            titles = columns or [f"Column {j}" for j in range(d)]
        return cls(index, _scatter(sample - origin, basis), basis, origin, titles, is_projection=d > 2)

    def place(self, rows: Array) -> np.ndarray:
        """Where to draw further rows, which are given in the coordinates of the blocks."""
        return _scatter(rows - self.origin, self.basis)

    def project(self, centers: Array) -> np.ndarray:
        """Where to draw centres that are given in the coordinates of the blocks."""
        spots = to_host((centers - self.origin) @ self.basis)
        if len(self.titles) == 1:  # each at a height of its own, so that their paths do not merge
            return np.column_stack([spots[:, 0], np.linspace(-1, 1, len(spots) + 2)[1:-1]])
        return spots

    def pick(self, values: Shards) -> np.ndarray:
        """From one value for each row, those of `points`."""
        return _gather(values, self.index)


def column_titles(X: Any) -> list[str] | None:
    """The names of the columns, unless they have none or only the numbers that pandas gives by default."""
    names = column_names(X)
    return None if names is None or names.tolist() == list(range(len(names))) else [str(name) for name in names]


def affordable(n_points: int, rows: Rows) -> int:
    """As many of `n_points` as fit the memory budget, in the few float64 copies that a projection takes."""
    return min(n_points, memory_budget(rows.like) // math.ceil(64 * rows.row_entries + 1))


def _choose_axes(
    centered: Array, weights: np.ndarray, codes: np.ndarray | None, rng: np.random.Generator
) -> tuple[Array, list[str]]:
    """The basis of the plane, and the titles of its axes. Without `codes`, they are principal components."""
    weighted = centered * from_host(np.sqrt(weights), centered)[:, None]
    total = _sum_of_squares(weighted) or 1
    n_components = 2 if codes is None else int(np.clip(len(codes) // _ROWS_PER_COMPONENT, 2, _MOST_COMPONENTS))
    components, variances = principal_axes(weighted, n_components, _STEPS, rng)
    rank = int(np.count_nonzero(variances > _FLAT * total))
    if codes is not None and rank > 2:
        standardising = components[:, :rank] / from_host(np.sqrt(variances[:rank]), components)
        scores = to_host(centered @ standardising)
        shares = variances[:rank] / total
        axes, count = discriminant_axes(scores, shares, codes)
        if count:
            kinds = ["Discriminant 1", "Discriminant 2"] if count == 2 else ["Discriminant", "PC 1 of the rest"]
            explained = shares @ axes**2 / (axes**2).sum(axis=0)
            return standardising @ from_host(axes, components), _titles(kinds, explained)
    return components[:, :2], _titles(["PC 1", "PC 2"], variances[:2] / total)


def _sum_of_squares(rows: Array) -> float:
    return rows.sum_of_squares() if isinstance(rows, Centered) else float(namespace(rows).sum(squared_norms(rows)))


def _titles(kinds: list[str], shares: np.ndarray) -> list[str]:
    return [f"{kind} ({share:.0%} of variance)" for kind, share in zip(kinds, shares, strict=True)]


def _scatter(centered: Array, basis: Array) -> np.ndarray:
    points = to_host(centered @ basis)
    if basis.shape[0] == 1:
        return np.column_stack([points[:, 0], np.random.default_rng(0).uniform(-1, 1, len(points))])
    return points


def _draws(sizes: np.ndarray, n_points: int) -> np.ndarray:
    """How many rows to take of each cluster: its share of `n_points`, but enough for a small one to be seen."""
    least = np.clip(n_points // len(sizes), 1, _LEAST_DRAWS)
    return np.clip(sizes * n_points // sizes.sum(), least, None).clip(None, sizes)


def _gather(values: Shards, index: Shards) -> np.ndarray:
    return np.concatenate(values.collect(lambda part, chosen: to_host(take(part, chosen)), index))
