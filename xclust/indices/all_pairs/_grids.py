"""Where to put the bins of a histogram of all distances, given a sample of them."""

import math

import numpy as np

from xclust._engines.tallies import CELL_BITS, Grid

_TAIL = 0.002  # of the sampled distances at either end, which may be outliers
_FLOAT32_STEP = 2.0**-22  # of a distance: bins any finer would sort its rounding errors
_OFF_ROUND = 1 + math.pi / 1000  # keeps the edges off round distances, whose rounding errors they would part
_COARSE_BINS = 1024  # which the sample is large enough to fill
_MOST_CROWDING = 10  # two distances then share one of a million bins with the chance 1e-5, which gamma can bear
_LONG_TAIL = 3  # times the lower tail: such an upper one goes on far beyond the sample
_OCTAVES_BELOW = 12  # doublings of the distance that a fitted grid follows, below the median and above it
_OCTAVES_ABOVE = 20
_EVEN_SHARE = 1 / 3  # of a fitted grid's bins, which all cells share for what the sample missed
_LEAST_MEDIAN = 1e-280  # keeps a fitted grid's cells clear of underflow, and its reciprocal of overflow


def even_grid(sample: np.ndarray, low: float, high: float, n_bins: int) -> Grid:
    """Equal bins, which are the quickest to count in. They reach well beyond most distances, and the two given."""
    bottom, top = np.quantile(sample, [_TAIL, 1 - _TAIL]).tolist()
    bottom = min(bottom, low, high)
    top = max(top, low, high)
    first = max(0.0, bottom - (top - bottom))
    last = (top + (top - bottom) / 4) * _OFF_ROUND
    step = max((last - first) / n_bins, _FLOAT32_STEP * last) or 1.0
    return Grid.even(first - step / _OFF_ROUND, step, n_bins)


def is_crowded(grid: Grid, sample: np.ndarray) -> bool:
    """Whether too many distances would share a few of the bins of an even grid, or the one beyond its end."""
    bottom, middle, top = np.quantile(sample, [_TAIL, 0.5, 1 - _TAIL])
    if top - middle > _LONG_TAIL * (middle - bottom):
        return True
    coarse = np.clip((sample - grid.low) / grid.unit, 0, 1) * _COARSE_BINS
    shares = np.bincount(np.nan_to_num(coarse).astype(np.int64)) / len(sample)
    return bool(shares @ shares * _COARSE_BINS > _MOST_CROWDING)


def fitted_grid(sample: np.ndarray, n_bins: int) -> Grid:
    """Bins that hold about equally many distances, however long their tails. Half as many then do."""
    median = float(np.clip(np.median(sample), _LEAST_MEDIAN, 1 / _LEAST_MEDIAN)) if len(sample) else 1.0
    unit = median * _OFF_ROUND / 2**_OCTAVES_BELOW
    low = -unit / _OFF_ROUND**2 / 2 ** (CELL_BITS + 1)
    n_cells = (_OCTAVES_BELOW + _OCTAVES_ABOVE) << CELL_BITS
    bounds = low + unit * Grid.cell_bounds(n_cells)
    shares = np.diff(np.searchsorted(np.sort(sample), bounds)) / max(len(sample), 1)
    wanted = n_bins / 2 * ((1 - _EVEN_SHARE) * shares + _EVEN_SHARE / n_cells)
    most = np.diff(bounds) / (_FLOAT32_STEP * np.maximum(bounds[1:], median))
    return Grid(low, unit, np.maximum(np.minimum(wanted, most), 1).astype(np.int64))
