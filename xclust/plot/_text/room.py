"""Room for text, worked out again whenever a figure is drawn, since its size and layout may change until then."""

from __future__ import annotations

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from xclust.plot._style import LITERAL

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.transforms import Bbox

READABLE = 6.5  # points; lines are broken, or columns added, before text gets smaller than this
SMALLEST = 1.0  # that matplotlib draws
MOST_WIDTH = 0.6  # the share of the axes' place that names may take
_LINE_LENGTHS = (60, 40, 24, 12)
_SHRINK = 0.95


class Room(ABC):
    """An axes locator, which matplotlib calls before it measures or draws the axes.

    The axes give up part of their own place to the text, so it fits the figure and spares the neighbouring panels
    under any layout engine, or none. All lengths are in points.
    """

    def __init__(self, ax: Axes, drawing: Artist) -> None:
        outer = ax.get_axes_locator()  # an inset has one
        self.outer: Any = outer.outer if isinstance(outer, Room) else outer
        self.ax = ax
        self.drawing = drawing
        self.margins = (0.0, 0.0)
        self.arranged_for: tuple[Any, ...] = ()
        self.renderer: Any = None

    @abstractmethod
    def arrange(self, place: Bbox) -> None:
        """Lay the text out in `place`, a share of the figure, calling `reserve` for what the axes must give up."""

    def install(self) -> None:
        self.ax.set_axes_locator(self)
        self(self.ax, None)

    def __call__(self, ax: Any, renderer: Any) -> Bbox:
        place = ax.get_position(original=True) if self.outer is None else self.outer(ax, renderer).frozen()
        if self.drawing.axes is None:  # the axes were cleared
            return place
        if self._conditions(place, renderer) != self.arranged_for:
            self.renderer = renderer
            self.arrange(place)
            self.renderer = None  # or the figure could not be pickled
            self.arranged_for = self._conditions(place, renderer)
        return self._remainder(place)

    def get_subplotspec(self) -> Any:
        """`tight_layout` asks a locator for this."""
        return self.ax.get_subplotspec()

    def reserve(self, place: Bbox, left: float = 0, right: float = 0) -> None:
        width = self.in_points(place).width
        self.margins = (left / width, right / width)
        self.ax.autoscale_view()
        self.ax.apply_aspect(self._remainder(place))

    def in_points(self, place: Bbox) -> Bbox:
        figure = self.ax.figure
        return place.from_extents(figure.transSubfigure.transform(place.get_points()) * 72 / figure.dpi)

    def locate(self, data: np.ndarray) -> np.ndarray:
        return self.ax.transData.transform(data) * 72 / self.ax.figure.dpi

    def box(self, artist: Artist) -> np.ndarray:
        """The lower left and the upper right corner, as the renderer will draw them."""
        return artist.get_window_extent(self.renderer).get_points() * 72 / self.ax.figure.dpi

    def measure(self, texts: list[str], font: Any) -> np.ndarray:
        """The width and the height of each text."""
        from matplotlib.text import Text

        probes = [Text(text=text, fontproperties=font, figure=self.ax.figure, **LITERAL) for text in texts]
        return np.array([np.ptp(self.box(probe), axis=0) for probe in probes])

    def _remainder(self, place: Bbox) -> Bbox:
        left, right = self.margins
        return place.from_extents(place.x0 + left * place.width, place.y0, place.x1 - right * place.width, place.y1)

    def _conditions(self, place: Bbox, renderer: Any) -> tuple[Any, ...]:
        fonts = [(text.get_text(), hash(text.get_fontproperties())) for text in self.ax.texts]
        view = self.ax.viewLim.bounds, self.ax.get_aspect(), self.ax.get_xscale(), self.ax.get_yscale()
        return self.in_points(place).bounds, view, self.ax.figure.dpi, type(renderer), fonts


def line_breaks(texts: list[str]) -> Iterator[list[str]]:
    """The texts as they are, and then set in ever shorter lines."""
    yield texts
    for length in _LINE_LENGTHS:
        if (broken := [textwrap.fill(text, length) for text in texts]) != texts:
            yield broken


def font_sizes(largest: float) -> Iterator[float]:
    """Sizes to try in turn. Glyphs snap to pixels, so text that should just fit by its measure at another may not."""
    while largest > SMALLEST:
        yield largest
        largest *= _SHRINK
    yield SMALLEST
