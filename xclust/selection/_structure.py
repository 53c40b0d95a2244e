"""What the rows look like, whatever the estimator and the range of k."""

from dataclasses import dataclass

import numpy as np

from xclust._runtime.config import config_context
from xclust._runtime.lazy import lazy
from xclust.kmeans.estimator import KMeans
from xclust.selection._points import MOST_IDLE_PROBE, N_NEIGHBORS, Points, nearest, unit_length
from xclust.selection._valleys import Separation, most_clusters, separation

_PROBES = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450)  # any number of groups is most of the next one
_PROBE_ROWS = 5  # for each cluster, at the least
_PROBE_STEPS = 10  # iterations: a probe with clusters to spare need not be good
_COARSE_PROBES = 6  # finer ones show too many valleys by chance
_LASTING = 3  # of those must show a valley, since a cloud has a chance one in one or two
_PROBE_WORK = 1 << 25  # a limit on points * columns * k, for probes far beyond the user's range
_TEST_POINTS = 1024  # on which a cloud is tested
_TEST_COLUMNS = 128  # and at most so many of their columns
_TRIALS = 500  # of those points look for their neighbours
_HOLE_NEIGHBORS = 4  # a midpoint lies in a hole if it is farther from any point than its ends are from so many
_HOLLOW = 0.06  # the share of midpoints in holes; a uniform cloud has 2 or 3%
_MIRROR_NEIGHBORS = 6  # of each point, among the points and their mirror images
_LOPSIDED = 0.6  # the share of those that are no images; a symmetric cloud has 0.5
_GOOD_PART = 0.2  # of a group: more than a boundary that is slightly off takes from it
_THIN = 4  # dimensions, up to which rows trace curves and surfaces. Embeddings spread over ten or more.
_UNEVEN = 4  # a ratio of two columns' standard deviations


@dataclass(eq=False)
class Structure:
    """K-Means at ever more clusters, which when joined follow any shape, and tests of the points as a whole."""

    points: Points
    largest_k: int  # of the sweep
    rng: np.random.Generator

    @lazy
    def groups(self) -> np.ndarray:
        """For each point, its group of any shape between deep valleys, or -1 on a slope.

        One probe may find too many by chance, so these are the groups of the runner-up.
        """
        found = sorted((probe.deep_groups for probe in self._probes), key=np.max)
        return found[-2] if len(found) > 1 else np.zeros(len(self.points), int)

    @property
    def n_groups(self) -> int:
        return max(int(self.groups.max()) + 1, 1)

    def are_mixed(self, labels: np.ndarray) -> bool:
        """Whether some cluster holds a good part of two groups."""
        is_grouped = self.groups >= 0
        counts = np.zeros((labels.max() + 1, self.n_groups))
        np.add.at(counts, (labels[is_grouped], self.groups[is_grouped]), 1)
        return bool(np.any(np.sum(counts > _GOOD_PART * counts.sum(axis=0), axis=1) > 1))

    @lazy
    def n_compact_groups(self) -> int:
        """The most groups, overlapping or not, that K-Means finds without many clusters to spare."""
        runner_up = sorted([1, 1, *(probe.n_groups for probe in self._probes)])[-2]
        return min(runner_up, max((probe.n_groups for probe in self._probes if probe.is_mostly_complete), default=1))

    @lazy
    def n_lasting_groups(self) -> int:
        """The groups that several coarse probes find. A handful of rows can make no valley deep, but one that lasts."""
        counts = [1] * _LASTING + [probe.n_groups for probe in self._probes[:_COARSE_PROBES]]
        return sorted(counts)[-_LASTING]

    @lazy
    def is_cloud(self) -> bool:
        """Whether the points are one symmetric group without holes, like a Gaussian or a box with any tails."""
        return self.n_groups == 1 and not self._is_lopsided() and not self._is_hollow

    @property
    def has_shapes(self) -> bool:
        """Whether the points lie along curves or surfaces with empty space between them."""
        return self.is_thin and (self.n_groups > 1 or self._is_hollow)

    @property
    def is_thin(self) -> bool:
        """Whether the points spread in only a few directions, wherever one looks."""
        radii, _ = self.points.neighbors
        # In m dimensions, the distance to the j-th neighbour grows as j ** (1 / m).
        return bool(np.median(radii[:, -1]) > (N_NEIGHBORS / 3) ** (1 / _THIN) * np.median(radii[:, 2]))

    @lazy
    def _probes(self) -> list[Separation]:
        points = self.points
        wanted = max(2 * self.largest_k, min(_PROBE_WORK // points.rows.size, MOST_IDLE_PROBE))
        most = min(wanted, len(points) // _PROBE_ROWS, most_clusters(points))
        models = (KMeans(k, max_iter=_PROBE_STEPS, refine=False, random_state=self.rng) for k in _PROBES if k <= most)
        with config_context(progress=False):
            return [separation(points, model.fit_predict(points.X, sample_weight=points.weights)) for model in models]

    @lazy
    def _typical(self) -> np.ndarray:
        """The numbers of some points drawn by weight, in random order."""
        return np.argsort(self.rng.exponential(size=len(self.points)) / self.points.weights)[:_TEST_POINTS]

    @lazy
    def _columns(self) -> np.ndarray:
        """Those points in some of their own columns, none of them constant."""
        rows = self.points.rows[self._typical]
        return rows[:, self.rng.permutation(np.flatnonzero(np.ptp(rows, axis=0)))[:_TEST_COLUMNS]]

    def _is_lopsided(self) -> bool:
        """Whether the points differ from their mirror image, though ranks make each column symmetric on its own."""
        ties = self.rng.random(self._columns.shape)
        ranks = np.argsort(np.lexsort([ties, self._columns], axis=0), axis=0) - (len(ties) - 1) / 2
        if not _are_unlike(ranks, -ranks):
            return False
        if self.points.sphere_center is None:
            return True
        units = self.points.rows[self._typical] - self.points.sphere_center  # a cap mirrors through its axis instead
        axis = unit_length(units.mean(axis=0))
        return _are_unlike(units, 2 * np.outer(units @ axis, axis) - units)

    @lazy
    def _is_hollow(self) -> bool:
        """Whether there is often empty space midway between two points, also if columns in large units hide it."""
        points = self.points
        deviations = self._columns.std(axis=0)
        if points.sphere_center is not None:
            return self._has_holes(points.rows[self._typical], points.sphere_center)
        is_uneven = deviations.max() > _UNEVEN * deviations.min()
        return self._has_holes(points.X[self._typical]) or (is_uneven and self._has_holes(self._columns / deviations))

    def _has_holes(self, X: np.ndarray, center: np.ndarray | None = None) -> bool:
        ends = X[:_TRIALS]
        radii = nearest(ends, X, _HOLE_NEIGHBORS + 1)[0][:, -1]
        first, second = self.rng.integers(len(ends), size=(2, 2 * _TRIALS))
        midpoints = (ends[first] + ends[second]) / 2
        if center is not None:  # the inside of the sphere is no hole
            midpoints = center + unit_length(midpoints - center)
        gaps = nearest(midpoints, X, 1)[0][:, 0]
        return bool(np.mean(gaps > np.maximum(radii[first], radii[second])) > _HOLLOW)


def _are_unlike(X: np.ndarray, images: np.ndarray) -> bool:
    """Whether the rows' neighbours are mostly other rows, rather than the images of other rows."""
    _, found = nearest(X[:_TRIALS], np.vstack([X, images]), _MIRROR_NEIGHBORS + 1)
    others = found[found % len(X) != np.arange(len(found))[:, None]]
    return bool(np.mean(others < len(X)) > _LOPSIDED)
