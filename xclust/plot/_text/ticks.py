"""Names along the vertical axis, in the largest type at which they clear each other and the figure's edge."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xclust.plot._style import LITERAL
from xclust.plot._text.room import MOST_WIDTH, READABLE, Room, font_sizes, line_breaks

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.transforms import Bbox

_MARGIN = 24  # points beside the axes that names may use, as the numbers that usually stand there do
_PAD = 4  # between a name and the axes
_OVERHANG = 6  # of the first and the last name, beyond the ends of the axis


class TickNames(Room):
    def __init__(self, ax: Axes, drawing: Artist, heights: np.ndarray, texts: list[str]) -> None:
        super().__init__(ax, drawing)
        self.heights = heights
        self.texts = texts
        ax.set_yticks(heights, texts, **LITERAL)
        self.formatter = ax.yaxis.get_major_formatter()
        self.wanted_size = self.size = ax.yaxis.get_major_ticks()[0].label1.get_fontproperties().get_size()

    def arrange(self, place: Bbox) -> None:
        self.reserve(place)
        if self.ax.yaxis.get_major_formatter() is not self.formatter:  # the user has set tick labels of their own
            return
        font = self.ax.yaxis.get_major_ticks()[0].label1.get_fontproperties().copy()
        if font.get_size() != self.size:  # or a size
            self.wanted_size = font.get_size()
        frame = self.in_points(place)
        margin = min(_MARGIN, self._gap(frame) - _PAD)
        font.set_size(self.wanted_size)

        def slack(texts: list[str]) -> float:
            return self._slack(self.measure(texts, font), frame, margin)

        texts = max(line_breaks(self.texts), key=lambda texts: min(READABLE, self.wanted_size * slack(texts)))
        for size in font_sizes(self.wanted_size * min(1, slack(texts))):
            font.set_size(size)
            if slack(texts) >= 1:
                break
        self.size = size
        self.ax.set_yticks(self.heights, texts, fontsize=self.size, **LITERAL)
        self.formatter = self.ax.yaxis.get_major_formatter()
        width = self.measure(texts, font)[:, 0].max()
        self.reserve(place, left=np.clip(width - margin, 0, MOST_WIDTH * frame.width))

    def _gap(self, frame: Bbox) -> float:
        """To the next panel on the left, or to the figure's edge."""
        others = [self.in_points(other.get_position(original=True)) for other in self.ax.figure.axes]
        edges = [other.x1 for other in others if other.x1 <= frame.x0 and other.y0 < frame.y1 and frame.y0 < other.y1]
        return frame.x0 - max(edges, default=0)

    def _slack(self, extents: np.ndarray, frame: Bbox, margin: float) -> float:
        """The factor by which names of these widths and heights could grow."""
        widths, heights = np.maximum(extents, 1e-3).T
        levels = self.locate(np.column_stack([np.zeros(len(heights)), self.heights]))[:, 1]
        to_end = np.minimum(np.abs(levels - frame.y0), np.abs(levels - frame.y1)) + _OVERHANG
        between = np.abs(np.diff(levels)) / np.maximum(heights[1:], heights[:-1])
        return min((margin + MOST_WIDTH * frame.width) / widths.max(), between.min(), (2 * to_end / heights).min())
