"""The indices of a sweep over k."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from xclust.plot._axes import panels
from xclust.plot._style import GREY, LITERAL, PALETTE
from xclust.results import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 8
_MOST_MARKERS = 40


def selection(selection: Selection, *, ax: Any = None) -> np.ndarray:
    """Draw each index against k, with its own choice ringed and a line at `best_k`.

    An undefined value leaves a gap, and an infinite one is a triangle at the top.

    Parameters
    ----------
    selection : Selection
        The result of `xclust.select_k`.
    ax : matplotlib Axes or a sequence of them, optional
        One for each index. A single Axes is replaced by a grid of them.

    Returns
    -------
    array of matplotlib Axes, one for each index.

    Examples
    --------
    >>> import xclust
    >>> result = xclust.select_k([[0], [1], [10], [11], [20], [21]], [2, 3, 4], random_state=0)
    >>> [ax.get_ylabel() for ax in xclust.plot.selection(result)]
    ['silhouette', 'calinski_harabasz', 'davies_bouldin']
    """
    if not isinstance(selection, Selection):
        raise TypeError(f"selection must be the result of select_k, got {type(selection).__name__}.")
    scores = selection.scores
    choices = selection.choices
    ks = np.array(list(scores))
    axes = panels(ax, len(scores.directions), 3, (3.3, 2.7))
    for panel, (name, direction) in zip(axes, scores.directions.items(), strict=True):
        values = np.array([report[name] for report in scores.values()])
        panel.axvline(selection.best_k, color=GREY, linestyle="--", gid="best k")
        _draw_curve(panel, ks, values, choices.get(name))
        _mark_ks(panel, ks)
        panel.set_xlabel(f"k (chosen: {selection.best_k})")
        panel.set_ylabel(name, **LITERAL)
        verdict = f"best at k = {choices[name]}" if name in choices else "undefined"
        panel.set_title(f"{direction} is better; {verdict}", loc="left", fontsize="small")
    return axes


def _draw_curve(ax: Axes, ks: np.ndarray, values: np.ndarray, choice: int | None) -> None:
    top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}  # y = 1 is the upper edge
    is_infinite = np.isinf(values)
    ax.plot(ks, values, "o-", color=PALETTE[0], markersize=4 if len(ks) <= _MOST_MARKERS else 1.5, gid="values")
    if is_infinite.any():
        ax.plot(ks[is_infinite], np.ones(is_infinite.sum()), "^", color=PALETTE[0], gid="infinite", **top)
    if choice is not None:
        [value] = values[ks == choice]
        height, frame = (1, top) if np.isinf(value) else (value, {})
        ax.plot(choice, height, "o", color=PALETTE[1], fillstyle="none", ms=11, mew=1.8, gid="choice", **frame)
    ax.margins(y=0.1)


def _mark_ks(ax: Axes, ks: np.ndarray) -> None:
    """Ticks at whole numbers, on a logarithmic axis if the ks are spaced more evenly there."""
    from matplotlib.ticker import MaxNLocator

    is_geometric = ks[-1] >= 16 * ks[0] and np.median(ks) < ks[-1] / 4
    if is_geometric:
        ax.set_xscale("log")
        ticks = ks[:: math.ceil(len(ks) / _MOST_TICKS)]
        ax.set_xticks(ticks, map(str, ticks), fontsize="small")
        ax.set_xticks([], minor=True)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.update_datalim([(ks[0], 0), (ks[-1], 0)], updatey=False)  # an index may be undefined at either end
    ax.autoscale_view()
