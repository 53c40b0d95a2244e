"""The iterations of a K-Means fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xclust._arrays.ops import take
from xclust._data.ranks.calls import refuse_sharded
from xclust._data.reading import read_rows
from xclust._data.rows import Rows
from xclust.indices._shared.clustering import Clustering
from xclust.kmeans._base.model import Model
from xclust.kmeans._lloyd.units import import_centers
from xclust.plot._axes import drop_inner_titles, panels, require_matplotlib
from xclust.plot._plane import Plane, column_titles
from xclust.plot._scatter import draw_centers, draw_points, label_axes
from xclust.plot._style import INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_POINTS = 3000
_MOST_PANELS = 9
_CROWD = 100  # more centres than this would bury their paths, which then go on top


def history(X: Any, model: Model, *, ax: Any = None) -> np.ndarray:
    """Draw a panel for each iteration of a fit: the rows as assigned, and the centres with their paths so far.

    Of more than nine iterations the first and the last are shown, and between them mostly early ones, where the
    centres move most. Rows of more than two columns are drawn on their two principal components.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows that the model was fitted to.
    model : KMeans
        Fitted with ``keep_history=True``.
    ax : matplotlib Axes or a sequence of them, optional
        A sequence sets the number of panels. A single Axes is replaced by a grid of them.

    Returns
    -------
    array of matplotlib Axes, one for each panel.

    Examples
    --------
    >>> import xclust
    >>> X = [[0], [2], [10], [12]]
    >>> model = xclust.KMeans(2, init=[[0], [2]], keep_history=True).fit(X)
    >>> [ax.get_title(loc="left") for ax in xclust.plot.history(X, model)]
    ['Iteration 1', 'Iteration 2', 'Iteration 3']
    """
    refuse_sharded("plot.history", X)
    require_matplotlib()
    steps = getattr(model, "history_", None)
    if not steps:
        raise ValueError("The model has no history. Fit it first, as KMeans(..., keep_history=True).fit(X).")
    count = np.size(ax) if np.ndim(ax) else _MOST_PANELS
    shown = _spread(len(steps), count)
    source = model._codebook(X)._open(X, keeps_missing=True)
    if (n_rows := source.layout.n_rows) != (n_fitted := model.labels_.shape[0]):
        raise ValueError(f"X has {n_rows} rows but the model was fitted to {n_fitted}. Pass the same X.")
    with source.layout.place.active():
        # The rows that had no weight and could not be placed have the label -1.
        clustering = Clustering.of(
            source.layout, lambda kept: read_rows(source, model._metric, kept=kept), model.labels_, noise_label=-1
        )
        rows = clustering.rows
        kept = clustering.kept
        plane = Plane.of(clustering, _N_POINTS, column_titles(X), separate=False)
        every = (source.layout.split(steps[number].labels, "history_") for number in shown)
        labels = [plane.pick(codes if kept is None else codes.map(take, kept)) for codes in every]
        start = _start(model, rows, plane)
        paths = np.stack(
            start + [plane.project(import_centers(rows, step.centers, "history_").values) for step in steps]
        )

    axes = panels(ax, count if np.ndim(ax) else len(shown), 3, (3.1, 2.6))
    for panel, number, codes in zip(axes, shown, labels, strict=False):
        path = paths[: len(start) + number + 1]
        draw_points(panel, plane.points, codes)
        _draw_paths(panel, path)
        draw_centers(panel, path[-1])
        panel.update_datalim(paths.reshape(-1, 2))  # the same limits in every panel
        label_axes(panel, plane)
        panel.set_title(f"Iteration {number + 1}", loc="left", fontsize="medium")
        panel.set_title(f"inertia {steps[number].inertia:.5g}", loc="right", fontsize="small")
    for panel in axes[len(shown) :]:
        panel.set_axis_off()
    drop_inner_titles(axes[: len(shown)])
    return axes[: len(shown)]


def _spread(n_steps: int, count: int) -> list[int]:
    """Up to `count` distinct steps at geometrically growing intervals, which end with the last."""
    count = min(count, n_steps)
    return (np.maximum(np.rint(np.geomspace(n_steps, 1, count)[::-1]).astype(int) - 1, np.arange(count))).tolist()


def _start(model: Model, rows: Rows, plane: Plane) -> list[np.ndarray]:
    """The centres before the first iteration, which are known only if the user gave them."""
    settings = model._settings()
    if settings.init or settings.refine or callable(model.init):
        return []
    return [plane.project(model._given_centers(rows, settings).values)]


def _draw_paths(ax: Axes, paths: np.ndarray) -> None:
    """A line for each centre, from positions of shape (n_steps, n_clusters, 2)."""
    from matplotlib.collections import LineCollection

    k = paths.shape[1]
    width = float(np.clip(5 / k**0.5, 0.6, 1.2))
    layer = 2 if k <= _CROWD else 4
    lines = LineCollection(list(paths.swapaxes(0, 1)), colors=INK, linewidths=width, zorder=layer, gid="paths")
    lines.set_rasterized(paths.size > 10_000)
    ax.add_collection(lines)
    ax.scatter(paths[0, :, 0], paths[0, :, 1], s=9 * width**2, c=INK, linewidths=0, zorder=2)
