"""Where the rows, the noise and the clusters' markers go: in a plane through X, or at the user's coordinates."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from xclust._arrays.libraries import Array
from xclust._arrays.ops import full, put
from xclust._arrays.sparse import Centered
from xclust._data.labels import Labels
from xclust._data.reading import placeable_rows
from xclust._data.sampling import as_matrix, draw_distinct
from xclust._data.shards import Local
from xclust._data.sources import open_source
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.plot._plane import Plane, affordable, column_titles

_N_POINTS = 10_000
_LEAST_SHARE = 0.25  # of the points, for the clusters, however much noise there is
_DENSITY_POINTS = 300  # of a cluster, whose distances to each other are taken
_NEIGHBORHOOD = (
    0.1  # the share of a cluster that sets the width of the kernel; islands down to this size are told apart
)


class Picture(NamedTuple):
    plane: Plane
    points: np.ndarray
    codes: np.ndarray  # of the points; -1 for noise
    centers: np.ndarray
    labels: Labels  # without the noise
    n_noise: int


def project(X: Any, labels: Any, metric: str, noise_label: Any) -> Picture:
    with open_clustering(X, labels, metric, noise_label) as clustering:
        n_rows = clustering.whole.n_rows
        n_noise = n_rows - clustering.n
        n_points = affordable(_N_POINTS, clustering.rows)
        noise = _sample_noise(clustering, -(-n_points * n_noise // n_rows)) if n_noise else None
        if clustering.k:
            share = max(clustering.n / n_rows, _LEAST_SHARE)
            plane = Plane.of(clustering, round(share * n_points), column_titles(X), separate=True)
            codes = plane.pick(clustering.labels.codes)
            centers = plane.project(clustering.centroids)
            points = plane.points
            if noise is not None:
                points = np.vstack([points, plane.place(noise)])
        elif noise is None:
            raise ValueError("Every row of X is noise that has no place to be drawn. Check labels and noise_label.")
        else:
            rows = noise.csr if isinstance(noise, Centered) else noise
            with open_clustering(rows, np.zeros(rows.shape[0], int), metric, None) as cloud:
                plane = Plane.of(cloud, n_points, column_titles(X), separate=False)
            points = plane.points
            codes = np.empty(0, int)
            centers = np.empty((0, 2))
    codes = np.concatenate([codes, np.full(len(points) - len(codes), -1)])
    return Picture(plane, points, codes, centers, clustering.labels, n_noise)


def at_coordinates(X: Any, labels: Any, coordinates: Any, noise_label: Any) -> Picture:
    n_rows = open_source(X, keeps_missing=True, keeps_sparse=True).layout.n_rows
    try:
        source = open_source(coordinates, keeps_missing=True)
        if (shape := (source.layout.n_rows, source.n_features)) == (n_rows, 2):
            picture = project(coordinates, labels, "euclidean", noise_label)
    except (TypeError, ValueError) as error:  # the coordinates were checked as if they were X
        error.args = (re.sub(r"\bX\b", "coordinates", str(error)),)
        raise
    if shape != (n_rows, 2):
        raise ValueError(f"coordinates must have the shape ({n_rows}, 2), a point for each row of X, got {shape}.")
    plane = picture.plane
    if column_titles(coordinates) is None:
        plane = replace(plane, titles=["Coordinate 1", "Coordinate 2"])
    return picture._replace(plane=plane, centers=_densest(picture.points, picture.codes, len(picture.centers)))


def _densest(points: np.ndarray, codes: np.ndarray, k: int) -> np.ndarray:
    """Of each cluster, the point with the highest kernel density. A mean could fall between two islands."""
    spans = np.ptp(points, axis=0)
    scaled = points / np.where(spans > 0, spans, 1)  # as the axes will show them
    peaks = np.empty(k, int)
    order = np.lexsort((np.random.default_rng(0).random(len(codes)), codes))
    bounds = np.searchsorted(codes[order], np.arange(k + 1))
    for code in range(k):
        members = order[bounds[code] : bounds[code + 1]][:_DENSITY_POINTS]
        squares = cdist(scaled[members], scaled[members], "sqeuclidean")
        width = np.median(np.quantile(squares, _NEIGHBORHOOD, axis=1, method="higher")) + 1e-30  # points may be equal
        peaks[code] = members[np.exp(-squares / (2 * width)).sum(axis=1).argmax()]
    return points[peaks]


def _sample_noise(clustering: Clustering, count: int) -> Array | None:
    """Up to `count` rows of noise as the blocks would read them, less those that have no place."""
    assert clustering.kept is not None
    sizes = np.array([clustering.whole.n_rows - clustering.n, clustering.n])
    is_kept = clustering.kept.map(_mark, Local(clustering.whole.lengths))
    index = draw_distinct(is_kept, sizes, np.array([min(count, sizes[0]), 0]), np.random.default_rng(0))
    metric = clustering.rows.metric
    blocks = clustering.rows.blocks.collect(lambda block, picks: placeable_rows(block, picks, metric).compact(), index)
    return as_matrix(blocks) if any(map(len, blocks)) else None


def _mark(kept: Array, n_rows: int) -> Array:
    return put(full(n_rows, 0, kept), kept, full(kept.shape[0], 1, kept))
