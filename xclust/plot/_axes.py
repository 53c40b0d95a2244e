"""Axes to draw on: the caller's, or those of a new figure."""

from __future__ import annotations

import math
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def require_matplotlib() -> ModuleType:
    """pyplot. Called first by every plot, so that no long computation ends in an import error."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("xclust.plot needs matplotlib. Install it with: pip install matplotlib") from error
    return pyplot


def one_panel(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """The given axes, or those of a new figure of `size` inches."""
    [panel] = panels(ax, 1, 1, size)
    return panel


def panels(ax: Any, count: int, most_columns: int, size: tuple[float, float]) -> np.ndarray:
    """`count` axes: those given, a grid in the place of a single one, or a new figure with `size` inches for each."""
    pyplot = require_matplotlib()
    n_rows = math.ceil(count / most_columns)
    n_columns = math.ceil(count / n_rows)
    if ax is None:
        _, ax = pyplot.subplots(figsize=(size[0] * n_columns, size[1] * n_rows), layout="constrained")
    if isinstance(ax, pyplot.Axes) and count > 1:
        ax = _divide(ax, n_rows, n_columns, count)
    axes = np.ravel(ax)
    if not all(isinstance(panel, pyplot.Axes) for panel in axes):
        raise TypeError(f"ax must be matplotlib axes, got {ax!r}.")
    if len(axes) != count:
        raise ValueError(f"ax has {len(axes)} axes but the plot has {count} panel(s). Pass that many, or a single one.")
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return axes


def drop_inner_titles(axes: np.ndarray) -> None:
    """Of panels that show the same coordinates, title the x axis of the lowest and the y axis of the leftmost alone."""
    corners = [panel.get_position(original=True).p0.round(6) for panel in axes]
    for panel, (x, y) in zip(axes, corners, strict=True):
        if any(left == x and bottom < y for left, bottom in corners):
            panel.set_xlabel("")
        if any(left < x and bottom == y for left, bottom in corners):
            panel.set_ylabel("")


def _divide(ax: Axes, n_rows: int, n_columns: int, count: int) -> list[Axes]:
    figure = ax.figure
    box = ax.get_position()
    slot = ax.get_subplotspec() or figure.add_gridspec(left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0]
    grid = slot.subgridspec(n_rows, n_columns)
    ax.remove()
    return [figure.add_subplot(grid[position]) for position in range(count)]
