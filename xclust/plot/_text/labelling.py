"""Names beside the clusters' markers if all of them fit there, and otherwise in a legend."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xclust.plot._style import COLORS_A_SHAPE, GREY, INK, LITERAL, SHAPES, colors, shapes
from xclust.plot._text.room import MOST_WIDTH, READABLE, Room, font_sizes, line_breaks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection
    from matplotlib.legend import Legend
    from matplotlib.transforms import Bbox

MOST_IN_LEGEND = COLORS_A_SHAPE * len(SHAPES)  # with more clusters, the shapes would start again

_NAME_SIZE = 9
_LEGEND_SIZE = 8
_CLEARANCE = 1.5  # points around a name, for its white outline
# Where a name may lie from its marker, best first, in units of the distance at which the two just touch.
_SIDES = np.array(
    [(0, 1), (0, -1), (1, 0), (-1, 0)]
    + [(x, y) for slide in (0.4, 0.8) for x in (slide, -slide) for y in (1, -1)]
    + [(x, y) for slide in (0.4, 0.8) for x in (1, -1) for y in (slide, -slide)]
)
_ATTEMPTS = 8
# Places for the key to the noise, with about its middle in shares of the axes.
_CORNERS = {"upper right": (0.85, 1), "upper left": (0.15, 1), "lower right": (0.85, 0), "lower left": (0.15, 0)}
# Spaces in the legend, in units of its font size.
_SPACES = {"borderaxespad": 0, "borderpad": 0, "handlelength": 1, "handletextpad": 0.4, "labelspacing": 0.3}
_INDENT = 1.0


def place_names(
    spots: np.ndarray, radius: float, extents: np.ndarray, frame: np.ndarray, taken: np.ndarray
) -> np.ndarray:
    """The offset from each marker to the middle of its name, or NaN where the name has no free place.

    Names keep inside `frame`, and clear of each other, of the markers and of the boxes `taken`. A box is a pair of
    corners. Each name takes its best free side, and those that find none choose first in the next attempt.
    """
    reach = extents[:, None] / 2 + _CLEARANCE
    offsets = _SIDES * (reach + radius + 1e-6)
    boxes = np.stack([spots[:, None] + offsets - reach, spots[:, None] + offsets + reach], axis=2)
    is_free = ((boxes[:, :, 0] >= frame[0]) & (boxes[:, :, 1] <= frame[1])).all(axis=2)
    is_free &= ~_overlap(boxes[:, :, None], taken).any(axis=2)

    attempts = []
    order = np.arange(len(spots))
    for _ in range(_ATTEMPTS):
        chosen = np.full_like(spots, np.nan)
        remains = is_free.copy()
        for name in order:
            if remains[name].any():
                side = remains[name].argmax()
                chosen[name] = offsets[name, side]
                remains &= ~_overlap(boxes, boxes[name, side])
        attempts.append(chosen)
        order = order[np.argsort(~np.isnan(chosen[order, 0]), kind="stable")]
    return min(attempts, key=lambda chosen: np.isnan(chosen).sum())


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    crosses = (first[..., 0, :] < second[..., 1, :]) & (second[..., 0, :] < first[..., 1, :])
    return crosses[..., 0] & crosses[..., 1]


class _LegendLayout(NamedTuple):
    """A way to set the legend."""

    texts: list[str]
    n_columns: int
    font_size: float


class Labelling(Room):
    """`names` maps clusters' codes to their texts. `noise` is the text of the grey marker, if there is one."""

    def __init__(self, ax: Axes, markers: PathCollection, names: dict[int, str], noise: str | None) -> None:
        from matplotlib.patheffects import withStroke

        super().__init__(ax, markers)
        self.centers = np.asarray(markers.get_offsets())
        self.radius = float(markers.get_sizes()[0]) ** 0.5 / 2
        self.codes = list(names)
        self.noise = {} if noise is None else {-1: noise}
        self.legend: Legend | None = None
        self.title = ""  # that the user gave the legend
        if earlier := ax.get_legend():  # it stays, as an ordinary artist
            ax.add_artist(earlier)
            ax.legend_ = None
        style: dict[str, Any] = {"color": INK, "fontsize": _NAME_SIZE, "fontweight": "bold", "zorder": 4, **LITERAL}
        style |= {"path_effects": [withStroke(linewidth=2.5, foreground="white")], "in_layout": False}
        self.names = [
            ax.annotate(text, self.centers[code], (0, 0), textcoords="offset points", ha="center", va="center", **style)
            for code, text in names.items()
        ]
        self.withdrawn: list[Any] = []  # the names that are off the axes for now

    def arrange(self, place: Bbox) -> None:
        for name in self.withdrawn:
            self.ax.add_artist(name)
        self.withdrawn = []
        # A legend that the user has replaced, removed or hidden is left alone.
        owns_legend = self.ax.get_legend() is self.legend and (self.legend is None or self.legend.get_visible())
        self.reserve(place)
        if owns_legend:
            self.title = self.legend.get_title().get_text() if self.legend else self.title
            self._key_noise()
        self.withdrawn = self._place_names()
        if self.withdrawn and len(self.centers) <= MOST_IN_LEGEND and owns_legend:
            self.withdrawn = [name for name in self.names if name.axes is not None]
            self._list_names(place)
        for name in self.withdrawn:
            name.remove()

    def _place_names(self) -> list[Any]:
        """Returns the names that have no place. Those of centres that are out of view need none."""
        frame = self.in_points(self.ax.get_position()).get_points()
        spots = self.locate(self.centers)
        in_view = ((spots >= frame[0]) & (spots <= frame[1])).all(axis=1)
        shown = {code: name for code, name in zip(self.codes, self.names, strict=True) if name.axes and in_view[code]}
        if not shown:
            return []
        # Among more markers than a legend could list, a name has to cover some; it spares those that are named.
        spared = spots[in_view] if len(spots) <= MOST_IN_LEGEND else spots[list(shown)]
        taken = np.stack([spared - self.radius, spared + self.radius], axis=1)
        if (legend := self.ax.get_legend()) and legend.get_visible():
            taken = np.concatenate([taken, [self.box(legend)]])
        extents = np.array([np.ptp(self.box(name), axis=0) for name in shown.values()])
        offsets = place_names(spots[list(shown)], self.radius, extents, frame, taken)
        for name, offset in zip(shown.values(), offsets, strict=True):
            name.set_position(np.nan_to_num(offset))
        return [name for name, offset in zip(shown.values(), offsets, strict=True) if np.isnan(offset[0])]

    def _key_noise(self) -> None:
        if self.noise:
            spots = self.ax.transLimits.transform(self.centers)
            freest = max(_CORNERS, key=lambda corner: np.hypot(*(spots - _CORNERS[corner]).T).min(initial=1))
            self._set_legend(self.noise, 5, loc=freest, fontsize="small")
        elif self.legend:
            self.legend.remove()
            self.legend = None

    def _list_names(self, place: Bbox) -> None:
        """The legend, right of the axes, in the largest type at which it fits."""
        entries = {code: name.get_text() for code, name in zip(self.codes, self.names, strict=True)} | self.noise
        limits = np.multiply(self.in_points(place).size, (MOST_WIDTH, 1))
        tables = [table for texts in line_breaks(list(entries.values())) for table in self._tables(texts, limits)]
        table = max(tables, key=lambda table: min(table.font_size, READABLE))  # the first that is readable
        for size in font_sizes(table.font_size):
            legend = self._set_legend(
                dict(zip(entries, table.texts, strict=True)),
                0.8 * size,
                loc="upper right",
                bbox_to_anchor=(place.x1, place.y1),
                bbox_transform=self.ax.figure.transSubfigure,
                ncols=table.n_columns,
                fontsize=size,
                title_fontsize=size,
                frameon=False,
                columnspacing=_INDENT,
                **_SPACES,
            )
            extent = np.ptp(self.box(legend), axis=0) + np.array([_INDENT * size, 0])
            if (extent <= limits).all():
                break
        self.reserve(place, right=min(extent[0], limits[0]))

    def _tables(self, texts: list[str], limits: np.ndarray) -> list[_LegendLayout]:
        """For each number of columns, the font size at which the legend should fit."""
        from matplotlib.font_manager import FontProperties

        padding = (_INDENT + _SPACES["handlelength"] + _SPACES["handletextpad"], _SPACES["labelspacing"])
        cells = self.measure(texts, FontProperties(size=_LEGEND_SIZE)) / _LEGEND_SIZE + padding
        tables = []
        for n_columns in range(1, min(len(texts), 8) + 1):
            columns = np.array_split(cells, n_columns)
            extent = sum(column[:, 0].max() for column in columns), max(column[:, 1].sum() for column in columns)
            tables.append(_LegendLayout(texts, n_columns, min(_LEGEND_SIZE, *(limits / extent))))
        return tables

    def _set_legend(self, entries: dict[int, str], marker_size: float, **options: Any) -> Legend:
        from matplotlib.lines import Line2D

        codes = np.array(list(entries))
        keys = [
            Line2D([], [], ls="", marker=SHAPES[shape], color=color, ms=marker_size, mec=INK, mew=marker_size / 12)
            for shape, color in zip(shapes(codes), colors(codes), strict=True)
        ]
        if self.noise:
            keys[-1].set_markeredgecolor(GREY)
        # The texts are set afterwards, since matplotlib may drop one that begins with "_".
        self.legend = self.ax.legend(keys, ["name"] * len(keys), title=self.title, **options)
        for label, text in zip(self.legend.get_texts(), entries.values(), strict=True):
            label.set(text=text, **LITERAL)
        return self.legend
