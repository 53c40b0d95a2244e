"""Points and centres in a plane."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xclust.plot._plane import Plane
from xclust.plot._style import INK, LITERAL, SHAPES, colors, shapes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

_MOST_VECTOR_POINTS = 2000  # more would make a PDF or SVG slow to open


def draw_points(ax: Axes, spots: np.ndarray, codes: np.ndarray) -> None:
    """Noise, whose code is -1, lies lowest. Clusters are shuffled so that none buries another, the smallest on top."""
    n = len(codes)
    counts = np.bincount(codes + 1)[codes + 1]
    is_small = counts < counts.mean() / 20
    order = np.lexsort((np.random.default_rng(0).random(n), is_small, codes >= 0))
    x, y = spots[order].T
    points = ax.scatter(
        x,
        y,
        s=np.maximum(_marker_area(ax, n, share=0.3, least=2, most=22), 8 * is_small[order]),
        c=colors(codes[order]),
        alpha=0.75,
        linewidths=0,
        rasterized=n > _MOST_VECTOR_POINTS,
        gid="points",
    )
    _set_shapes(points, codes[order])


def draw_centers(ax: Axes, centers: np.ndarray) -> PathCollection:
    from matplotlib.patheffects import withStroke

    codes = np.arange(len(centers))
    (x, y) = centers.T
    area = _marker_area(ax, len(centers), share=0.04, least=3, most=64)
    edge = area**0.5 / 6
    markers = ax.scatter(x, y, s=area, c=colors(codes), edgecolors=INK, linewidths=edge, zorder=3, gid="centers")
    markers.set_path_effects([withStroke(linewidth=2.5 * edge, foreground="white")])
    _set_shapes(markers, codes)
    return markers


def label_axes(ax: Axes, plane: Plane) -> None:
    ax.set_xlabel(plane.titles[0], **LITERAL)
    if len(plane.titles) == 2:
        ax.set_ylabel(plane.titles[1], **LITERAL)
    else:
        ax.set(yticks=[], ylim=(-1.5, 1.5))
        ax.spines["left"].set_visible(False)
    is_tied = ax in ax.get_shared_x_axes() and ax in ax.get_shared_y_axes()
    if plane.is_projection and not is_tied:  # matplotlib refuses an aspect where other panels set both limits
        ax.set_aspect("equal", adjustable="datalim")


def _marker_area(ax: Axes, count: int, share: float, least: float, most: float) -> float:
    """In square points, such that `count` markers would cover a `share` of the axes."""
    area = ax.bbox.width * ax.bbox.height * (72 / ax.figure.dpi) ** 2
    return float(np.clip(share * area / max(count, 1), least, most))


def _set_shapes(collection: PathCollection, codes: np.ndarray) -> None:
    from matplotlib.markers import MarkerStyle

    paths = [style.get_path().transformed(style.get_transform()) for style in map(MarkerStyle, SHAPES)]
    collection.set_paths([paths[shape] for shape in shapes(codes)])
