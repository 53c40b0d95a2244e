"""The look that the figures share. It is set on each artist, never in matplotlib's global settings."""

from typing import Any

import numpy as np

# The first nine are Paul Tol's "muted" scheme, which stays distinct under the common kinds of colour blindness.
# The others lie no closer to any colour here, in CIELAB, than his lie to each other.
PALETTE = (
    *("#332288", "#CC6677", "#44AA99", "#DDCC77", "#882255", "#88CCEE", "#117733", "#AA4499", "#999933"),
    *("#0066EE", "#BB1111", "#005577", "#EE8833", "#FFBBFF", "#776666", "#8888BB", "#00AAFF", "#55EE77"),
    *("#554400", "#CC77FF"),
)
SHAPES = "os^DvPX*<>"  # of markers
COLORS_A_SHAPE = 9  # as many as a colour-blind reader can tell apart
INK = "#222222"
GREY = "#BBBBBB"

# For text from the user, in which "$" and "_" mean nothing.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def colors(codes: np.ndarray) -> np.ndarray:
    """The RGB colour of each cluster; grey for noise, whose code is -1."""
    table = np.array([list(bytes.fromhex(color[1:])) for color in (*PALETTE, GREY)]) / 255
    return table[np.where(codes < 0, -1, codes % len(PALETTE))]


def shapes(codes: np.ndarray) -> np.ndarray:
    """The position in `SHAPES` of each cluster's marker."""
    return np.maximum(codes, 0) // COLORS_A_SHAPE % len(SHAPES)
