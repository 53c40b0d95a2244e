"""Whether the rows thin out between neighbouring clusters, and how many groups that leaves."""

from typing import NamedTuple

import numpy as np

from xclust.selection._points import FEWEST_POINTS, N_NEIGHBORS, Points

# A valley has fewer rows than this share of those at either side, by some number of standard errors.
_SHALLOW = 0.85  # two Gaussians reach it at 2.7 deviations apart, and the halves of a ring hardly
_DEEP = 0.5  # more than the ends of an arc can feign
FAINT = 1.3  # standard errors that count only where an index agrees
PLAIN = 2.0  # that part two clusters
SURE = 2.6  # that add a cluster for which no index asks
_WIDE = 1.3  # evidence counts this much less with more columns than points, when any cut can dodge the rows

_NARROW = 0.7  # a factor on the depth for narrow windows, since among many some are low by chance
_STRAY_ROWS = 3, 5  # a cluster needs a tenth of the points to be judged, but within these limits
_LEAST_NEAR = 3  # points that have their centroid among their neighbours; in a solid cluster about ten do
_MOST_CLUSTERS = 512  # beyond which the points' distances to them all are no small table

_BINS = 32  # from one centroid to the other
_MARGIN = 4  # bins beyond each centroid. Further out, the ends of a curved cluster would pile up.
_MOST_COPIES = 100  # of a row that count as one draw. Beyond that, a spike is a group in its own right.
_RIVALS = 8  # other centroids that can narrow the border between two clusters
_FACING_POINTS = 80  # that suffice to show a valley. Two clusters with fewer hardly show a false one.


class Separation(NamedTuple):
    """What lies between the clusters of one labeling."""

    n_clusters: int  # without those of a few stray rows
    n_groups: int  # that are left when clusters without a plain valley between them are joined
    evidence: float  # for the weakest valley, in standard errors
    deep_groups: np.ndarray  # each point's group if only deep and sure valleys count, or -1 on a slope

    @property
    def is_complete(self) -> bool:
        return 1 < self.n_groups == self.n_clusters

    @property
    def is_mostly_complete(self) -> bool:
        """Groups that overlap stay well above a half, and cuts through a shape well below."""
        return self.n_groups > max(1, self.n_clusters / 2)


def separation(points: Points, labels: np.ndarray) -> Separation:
    """Look for a valley between each two clusters that hold neighbouring points. Others are apart in any case."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    k = len(sizes)
    n, n_features = points.rows.shape
    if not 1 < k <= most_clusters(points):
        return Separation(k, 1, 0, np.zeros(n, np.int16))
    is_judged = np.maximum(sizes, np.bincount(labels, points.weights)) >= np.clip(n // 10, *_STRAY_ROWS)
    radii, neighbors = points.neighbors
    reaches = np.zeros((k, k), bool)
    reaches[labels[:, None], labels[neighbors]] = True
    a, b = np.nonzero(np.triu(reaches | reaches.T, 1))

    squares = _squares_to_centroids(points, labels)
    counts = _counts_along_lines(points, labels, squares, a, b)
    # The line from a centroid that lies off its own rows, as that of an arc does, says nothing about them.
    n_near = np.bincount(labels, squares[np.arange(n), labels] <= radii[:, -1] ** 2)
    is_bent = n_near < np.minimum(_LEAST_NEAR, sizes / N_NEIGHBORS)
    is_joined = (is_bent[a] | is_bent[b]) & reaches[a, b] & reaches[b, a]
    shallow, deep = np.where(is_joined, 0, _dips(counts)) / (_WIDE if n_features > n else 1)

    def groups(is_open: np.ndarray, depth: float, sigmas: float) -> np.ndarray:
        fall_a, fall_b = np.where(is_joined, 0, _falls(counts, depth))
        flows = np.zeros((k, k), bool)
        flows[a, b] = is_open & (fall_a <= np.maximum(fall_b, sigmas))
        flows[b, a] = is_open & (fall_b <= np.maximum(fall_a, sigmas))
        return _peaks(flows, is_judged)

    return Separation(
        n_clusters=int(is_judged.sum()),
        n_groups=int(groups(shallow < PLAIN, _SHALLOW, PLAIN).max()) + 1,
        evidence=float(shallow.min(where=is_judged[a] & is_judged[b], initial=np.inf)),
        deep_groups=groups(deep < SURE, _DEEP, SURE)[labels],
    )


def most_clusters(points: Points) -> int:
    """The most that the points suffice to judge."""
    return 1 if len(points) < FEWEST_POINTS else min(len(points) // _STRAY_ROWS[0], _MOST_CLUSTERS)


def _peaks(flows: np.ndarray, is_judged: np.ndarray) -> np.ndarray:
    """Number the sets of clusters that flow into each other and nowhere else. Other clusters get -1.

    A cluster flows into a neighbour unless the rows thin out on the way. So one of noise flows into the groups on
    either side of it, and does not join them.
    """
    reaches = flows | np.eye(len(flows), dtype=bool)
    for _ in range(len(flows).bit_length()):  # each product doubles the length of the paths
        paths = reaches.astype(np.float32)
        reaches = paths @ paths > 0
    is_peak = ~(reaches & ~reaches.T).any(axis=1) & (reaches & is_judged).any(axis=1)
    numbers = np.full(len(flows), -1, np.int16)
    numbers[is_peak] = np.unique(reaches[is_peak].argmax(axis=1), return_inverse=True)[1]
    return numbers


def _dips(counts: np.ndarray) -> np.ndarray:
    """For each line, the evidence of a shallow and of a deep valley: a window with fuller ones on both sides."""
    depths = np.array([_SHALLOW, _DEEP])[:, None, None]
    evidence = []
    for width, factor in (_BINS // 2, 1), (_BINS // 4, 1), (_BINS // 8, _NARROW):
        windows = _windows(counts, width)
        left = np.maximum.accumulate(windows, axis=1)
        right = np.maximum.accumulate(windows[:, ::-1], axis=1)[:, ::-1]
        evidence.append(_sigmas(factor * depths * np.minimum(left, right), windows))
    # A group of a few rows can show only by being tight: a narrow window at each centroid, and a long one between.
    width = _BINS // 8
    ends = [counts[:, at - width // 2 : at + width // 2].sum(axis=1) for at in (_MARGIN, _MARGIN + _BINS)]
    middle = counts[:, _MARGIN + width : -_MARGIN - width]
    highs = np.minimum(*ends)[:, None]
    lows = middle.sum(axis=1)[:, None]
    evidence.append(_sigmas(_NARROW * depths * highs, lows, stretch=middle.shape[1] / width))
    return np.concatenate(evidence, axis=2).max(axis=2)


def _falls(counts: np.ndarray, depth: float) -> np.ndarray:
    """For each end of each line, the evidence that there are fewer rows midway than somewhere towards that end."""
    windows = _windows(counts, _BINS // 4)
    midway = windows.shape[1] // 2
    highs = np.array([windows[:, :midway].max(axis=1), windows[:, midway + 1 :].max(axis=1)])
    return _sigmas(depth * highs, windows[:, midway])


def _sigmas(high: np.ndarray, low: np.ndarray, stretch: float = 1) -> np.ndarray:
    """By how many standard errors one Poisson count is denser than another, whose window is `stretch` times as wide.

    The root of such a count plus 3/8 has a variance of 1/4 (Anscombe's transform).
    """
    return 2 * (np.sqrt(high + 3 / 8) - np.sqrt((low + 3 / 8) / stretch)) / np.sqrt(1 + 1 / stretch)


def _windows(counts: np.ndarray, width: int) -> np.ndarray:
    """The sums of `width` bins in a row, reaching a quarter of that beyond the centroids."""
    skipped = _MARGIN - width // 4
    sums = np.zeros((len(counts), counts.shape[1] - 2 * skipped + 1))
    sums[:, 1:] = counts[:, skipped : counts.shape[1] - skipped].cumsum(axis=1)
    return sums[:, width:] - sums[:, :-width]


def _squares_to_centroids(points: Points, labels: np.ndarray) -> np.ndarray:
    """The squared distances from each half of the points to the centroids of the other half.

    With many columns, the rows that placed two centroids show a valley between them even within one cloud.
    """
    sizes = np.bincount(labels)
    is_odd = np.empty(len(labels), bool)
    is_odd[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % 2  # this halves every cluster
    members = (labels == np.arange(len(sizes))[:, None]) * points.weights
    squares = np.empty((len(labels), len(sizes)))
    for half in is_odd, ~is_odd:
        shares = members * (~half | (sizes[labels] == 1))
        centroids = shares @ points.X / shares.sum(axis=1, keepdims=True)
        squares[half] = np.vecdot(centroids, centroids) - 2 * points.X[half] @ centroids.T
    return squares + np.vecdot(points.X, points.X)[:, None]


def _counts_along_lines(
    points: Points, labels: np.ndarray, squares: np.ndarray, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    """For each pair of clusters a < b, a histogram of their points along the line from one centroid to the other."""
    k = squares.shape[1]
    n_pairs = len(a)
    n_bins = _BINS + 2 * _MARGIN
    pair_of = np.full((k, k), -1)
    pair_of[a, b] = pair_of[b, a] = np.arange(n_pairs)
    rows, others = np.nonzero((pair_of >= 0)[labels])  # each point, once for each neighbour of its cluster
    pairs = pair_of[labels[rows], others]
    weights = points.weights[rows]

    def mean(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return (np.bincount(pairs, shares * values) / np.bincount(pairs, shares))[pairs]

    along = squares[rows, a[pairs]] - squares[rows, b[pairs]]
    is_first = labels[rows] < others
    start = mean(along, weights * is_first)
    end = mean(along, weights * ~is_first)
    bins = _MARGIN + _BINS * (along - start) / np.where(end > start, end - start, np.inf)
    is_counted = (bins >= 0) & (bins < n_bins)
    if k > 2 and np.bincount(pairs, minlength=1).max() >= _FACING_POINTS:
        is_facing = _face_the_border(squares, labels, a, b, rows, pairs)
        is_counted &= is_facing | (np.bincount(pairs, is_facing) < _FACING_POINTS)[pairs]

    draws = weights / mean(np.minimum(weights, _MOST_COPIES), weights)  # so that a count's variance is the count
    cells = pairs[is_counted] * n_bins + bins[is_counted].astype(int)
    return np.bincount(cells, draws[is_counted], n_pairs * n_bins).reshape(n_pairs, n_bins)


def _face_the_border(
    squares: np.ndarray, labels: np.ndarray, a: np.ndarray, b: np.ndarray, rows: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Whether each point, slid along its pair's line to the middle, would be nearer to those centroids than to others.

    A cluster narrows towards a border, where third clusters take the rows at its sides. That alone looks like a valley.
    """
    members = labels == np.arange(squares.shape[1])[:, None]
    means = members @ squares / members.sum(axis=1, keepdims=True)
    gaps = means - np.diag(means)[:, None]  # the squared distances between centroids
    to_middle = gaps[a] + gaps[b]
    to_middle[np.arange(len(a)), a] = to_middle[np.arange(len(a)), b] = np.inf
    lengths = np.where(gaps[a, b] > 0, gaps[a, b], np.inf)

    to_a, to_b = squares[rows, a[pairs]], squares[rows, b[pairs]]
    is_facing = np.ones(len(rows), bool)
    for c in np.argsort(to_middle, axis=1)[:, : min(_RIVALS, len(gaps) - 2)].T:
        # Where centroid c projects onto the line, from 0 at a to 1 at b.
        foot = (gaps[a, b] + gaps[a, c] - gaps[b, c]) / (2 * lengths)
        is_facing &= squares[rows, c[pairs]] > to_a + foot[pairs] * (to_b - to_a)
    return is_facing
