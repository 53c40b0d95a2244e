"""Labels for a row or a few on the host, as a server asks for them, in about twenty NumPy calls.

Checking, reading and preparing for an engine would take several times as long as this arithmetic. So it tries the
screen on the arrays as they are, and keeps nothing. Anything unusual, a close call or a bad value included, is left
to the usual route, which gives the same labels.
"""

import logging
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from xclust._arrays.distances import product_error
from xclust._arrays.libraries import Array, Place
from xclust._arrays.rounding import FLOAT32_SQUARES
from xclust._engines.choice import takes_shortcuts
from xclust._engines.thresholds import FEW_ROWS, FEW_ROWS_WORK, SHORT_ROW_COLUMNS


def label_few_rows(X: Any, centers: Any, metric: str, ndim: int = 2) -> Array | None:
    """Each row's nearest centre, or None. With `ndim=3` both arrays have a first axis for the problems of a batch."""
    rows = _plain_floats(X, ndim)
    points = None if rows is None else _plain_floats(centers, ndim)
    if rows is None or points is None or metric == "correlation" or not takes_shortcuts():
        return None
    *problems, n_rows, width = rows.shape
    is_few = n_rows <= FEW_ROWS and n_rows * points.size <= FEW_ROWS_WORK
    if not is_few or points.shape != (*problems, points.shape[-2], width):
        return None
    with np.errstate(all="ignore"):
        labels = _certain_labels(rows, points, metric == "cosine")
    if labels is None:
        return None
    logging.getLogger("xclust").debug("No engine takes %d rows of %d columns: they are few.", n_rows, width)
    return labels if rows is X else Place.of(X).adopt(labels)


def _plain_floats(array: Any, ndim: int) -> np.ndarray | None:
    """A NumPy array, or a plain tensor's view as one, if it has the given axes and holds float32 or float64."""
    if type(array) is not np.ndarray:
        if not is_torch_array(array):
            return None
        try:
            array = array.numpy()
        except (TypeError, RuntimeError):  # on a GPU, in a type that NumPy lacks, or with a gradient
            return None
    return array if array.ndim == ndim and array.size and array.dtype in (np.float32, np.float64) else None


def _certain_labels(rows: np.ndarray, centers: np.ndarray, is_cosine: bool) -> np.ndarray | None:
    width = rows.shape[-1]
    row_norms = np.vecdot(rows, rows)[..., None]
    if width <= SHORT_ROW_COLUMNS:
        center_norms = (np.square(centers) @ np.ones(width, centers.dtype))[..., None, :]
    else:
        center_norms = np.vecdot(centers, centers)[..., None, :]
    low, high = FLOAT32_SQUARES
    both_norms = row_norms.max() + center_norms.max()
    if not low < both_norms < high or (is_cosine and min(row_norms.min(), center_norms.min()) <= low):
        return None

    # Squared distances less the row's own term, or minus twice the cosines. Each is off by at most `error`: half for
    # the product, and half for the norms, which are rounded as often.
    scores = (-2 * rows) @ centers.mT
    error = 2 * product_error(width, np.float32, np)
    if is_cosine:
        scores /= np.sqrt(row_norms) * np.sqrt(center_norms)
        error *= 2
    else:
        scores += center_norms
        error *= both_norms
    contenders = scores <= scores.min(axis=-1, keepdims=True) + 2 * error
    if np.count_nonzero(contenders) != row_norms.size:
        return None
    return contenders.argmax(axis=-1).astype(np.int64, copy=False)
