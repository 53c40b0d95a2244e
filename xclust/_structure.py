"""Whether rows fall into groups at all: two tests that no index of a single labeling can replace."""

import math

import numpy as np

from xclust._backend.arrays import Array, from_host, namespace, to_host
from xclust._backend.ops import take
from xclust._rows.clustering import Clustering
from xclust._rows.rows import Rows
from xclust.kmeans._problem import Problem
from xclust.kmeans._sampling import Sample, affordable, sample
from xclust.kmeans.estimator import KMeans

_APART = 4.0  # standard deviations. The halves of a Gaussian are 2.6 apart, and those of a uniform cloud 3.5.
_SAMPLE_SIZE, _COMPONENTS = 2048, 8
_PROBES = (2, 4, 8, 16, 32)  # numbers of clusters
_N_CLOUDS = 8
_LEAST_GAP, _LEAST_SIGMAS = 0.05, 4.0  # by which the logarithm of the error must undercut that of the clouds


def stands_apart(clustering: Clustering) -> bool:
    """Whether each cluster is far from its nearest neighbour, for its own spread along the line between the two.

    Every cluster counts alike however small it is, and noise in other directions does not count at all.
    """
    from scipy.special import chdtri

    sizes, codes = clustering.labels.sizes, clustering.labels.codes
    if clustering.k < 2 or sizes.min() < 2:
        return False
    others, squares = clustering.neighbors
    to_other = clustering.squares_to(clustering.rows, codes.map(lambda part: take(others, part)))
    # By the law of cosines, twice the centroids' distance times the row's offset along their line.
    along = clustering.residuals.map(lambda own, other, part: own - other + take(squares, part), to_other, codes)
    scaled = along.map(lambda offsets, part: (offsets / take(squares, part)) ** 2 / 4, codes)
    # Small clusters look apart by chance. So take an upper confidence limit of the spread, and from the squared
    # distance what the centroids' own errors add to it.
    spreads = np.sqrt(to_host(clustering.by_cluster(scaled)) / chdtri(sizes - 1, 0.95))
    errors = to_host(clustering.variances) / (sizes - 1)
    distances = 1 - (errors + errors[to_host(others)]) / to_host(squares)
    return bool(np.all(distances > _APART * spreads))  # both in units of the centroids' distance


def beats_uniform(rows: Rows, rng: np.random.Generator) -> bool:
    """Whether K-Means fits the rows clearly better than it fits a uniform cloud with the same covariance.

    This is the gap statistic (Tibshirani, Walther and Hastie 2001) on the leading principal components of a sample.
    A Gaussian is harder to fit than a uniform cloud, so one reference rules out both.
    """
    problem = Problem.of(rows)
    drawn = sample(problem, affordable(problem, _SAMPLE_SIZE, 256), rng, favor_far=False)
    [(points, mean)] = drawn.collect(_principal_components, rng.spawn(1)[0])
    deviations = to_host(rows.xp.std(points, axis=0))
    if not deviations.any():
        return False
    on_sphere = rows.is_unit and len(deviations) == rows.n_features
    clouds = [_cloud(points.shape[0], deviations, to_host(mean) if on_sphere else None, rng) for _ in range(_N_CLOUDS)]
    for k in (k for k in _PROBES if 4 * k <= points.shape[0]):
        found, expected = _log_error(points, k, rng), [_log_error(cloud, k, rng) for cloud in clouds]
        if np.mean(expected) - found > _LEAST_GAP + _LEAST_SIGMAS * np.std(expected, ddof=1):
            return True
    return False


def _principal_components(drawn: Sample, rng: np.random.Generator) -> tuple[Array, Array]:
    """The centred rows and their mean on the leading axes, found by subspace iteration."""
    block, xp = drawn.block, drawn.block.xp
    rows = block.read(slice(0, len(block)), xp.float64)
    mean = xp.mean(rows, axis=0)
    rows = rows - mean
    unit = rows / (float(xp.max(xp.abs(rows))) or 1.0)  # keeps the powers in range
    basis = from_host(rng.normal(size=(block.n_features, min(block.n_features, 2 * _COMPONENTS))), rows)
    for _ in range(4):
        basis = xp.linalg.qr(unit.mT @ (unit @ basis)).Q
    axes = xp.linalg.svd(unit @ basis, full_matrices=False).Vh
    basis = basis @ axes[: min(_COMPONENTS, axes.shape[0]), :].mT
    return rows @ basis, (mean if block.origin is None else mean + block.origin) @ basis


def _cloud(n: int, deviations: np.ndarray, mean: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Points uniform in a box with these deviations; given its `mean`, moved there and scaled to unit length."""
    points = rng.random((n, len(deviations)))
    points = (points - points.mean(axis=0)) / points.std(axis=0) * deviations
    return points if mean is None else (points + mean) / np.linalg.norm(points + mean, axis=1, keepdims=True)


def _log_error(points: Array, k: int, rng: np.random.Generator) -> float:
    """The logarithm of the share of the variance that k centres leave."""
    xp = namespace(points)
    total = float(xp.sum(xp.var(points, axis=0))) * points.shape[0]
    error = KMeans(k, refine=False, max_iter=20, tol=1e-3, random_state=rng).fit(points).inertia_
    return math.log(max(error / total, 1e-12))
