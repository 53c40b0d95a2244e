"""The point that is subtracted from rows with a large common offset, whose products would otherwise lose digits."""

from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import as_float64
from xclust._arrays.rounding import FLOAT32_ROUNDING
from xclust._arrays.tiles import tile_bytes
from xclust._data.shards import Shards
from xclust._engines.interface import Block

_SAMPLED_ROWS = 256  # whose mean is within a sixteenth of a standard deviation of that of all
_GRID = 2.0**-11  # of a column's standard deviation, to which its origin is rounded
_ROUNDING = 8 * FLOAT32_ROUNDING  # of a squared length, once the row and the origin have each been rounded


class Origin(NamedTuple):
    point: Array  # float64
    square: float  # its squared length


def evenly_spaced(block: Block) -> Array:
    """A few evenly spaced rows as they are stored, in float64."""
    count = min(_SAMPLED_ROWS, max(4, tile_bytes(block.data) // (8 * block.n_features)))
    return as_float64(block.stored(slice(0, len(block), len(block) // count + 1)))


def offset_moments(points: Array) -> tuple[Array, Array]:
    """The mean and the variance of each column."""
    xp = namespace(points)
    return xp.mean(points, axis=-2), xp.var(points, axis=-2)


def choose_origin(points: Array, moments: np.ndarray, offset_ratio: float, in_float32: bool) -> Origin | None:
    """`choose_origins` for a single set of points."""
    point = choose_origins(points, moments, offset_ratio, in_float32)
    return None if point is None else Origin(from_host(point, points), float(point @ point))


def choose_origins(points: Array, moments: np.ndarray, offset_ratio: float, in_float32: bool) -> np.ndarray | None:
    """The mean of the points, if its squared length exceeds `offset_ratio` times their variance.

    `moments` are their `offset_moments`, joined on the host. With `in_float32` the mean is rounded, so that it can be
    subtracted from float32 rows in one rounding. In a stack of such sets, those that need no origin get zeros.
    """
    mean, variances = moments.reshape(2, *points.shape[:-2], points.shape[-1])
    has_offset = np.vecdot(mean, mean) > offset_ratio * variances.sum(axis=-1)
    if not has_offset.any():
        return None
    if in_float32:
        origins = _rounded(mean, variances).astype(np.float32).astype(np.float64)
    else:
        offsets = namespace(points).mean(points - points[..., :1, :], axis=-2)
        origins = _rounded(to_host(points[..., 0, :] + offsets), variances)  # exact in a constant column
    return np.where(has_offset[..., None], origins, 0.0)


def _rounded(mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The mean with only the binary digits that matter, so that whole numbers less it stay exact, and so their ties."""
    unit = np.ldexp(_GRID, np.frexp(np.sqrt(variances))[1])
    return np.where((variances > 0) & (variances < np.inf), np.round(mean / unit) * unit, mean)


def erases_rows(origin: Origin, norms: Shards, largest: float) -> bool:
    """Whether a row may lie so much nearer to zero than the origin does that subtracting it would erase the row.

    Such a row ends as far from the origin as zero is. `norms` are the squared distances to it.
    """
    low = origin.square * (1 - _ROUNDING)
    high = origin.square * (1 + _ROUNDING)
    return largest > low and any(norms.collect(lambda part: bool(namespace(part).any((part > low) & (part < high)))))
