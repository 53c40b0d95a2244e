"""Checks that hold for every container, with errors that name the cause, the row and the remedy."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.rounding import EXACT_INTEGERS

_HARMLESS_ROUNDING = 1e-9  # of the distances within a cluster: a tenth of the promised accuracy
_SLICES = 64  # the sorted values of a column are cut into so many, to stand for its clusters


class Reading(NamedTuple):
    """Which argument is being read, and which part of it."""

    name: str
    keeps_missing: bool = False  # missing values are let through, as NaN, because their rows may be noise
    first_row: int = 0
    column: str | None = None

    def after(self, n_rows: int) -> "Reading":
        return self._replace(first_row=self.first_row + n_rows)

    def in_column(self, position: int, name: Any = None) -> "Reading":
        named = "" if name is None or str(name) == str(position) else f" ({name!r})"
        return self._replace(column=f"column {position}{named}")

    def where(self, row: int, column: int | None = None, *_: int) -> str:
        across = self.column or ("" if column is None else f"column {column}")
        return f"row {self.first_row + row}" + (across and f", {across}")

    def check_present(self, is_missing: np.ndarray, what: str = "a missing value or NaN") -> None:
        if not self.keeps_missing and is_missing.any():
            cell = np.unravel_index(is_missing.argmax(), is_missing.shape or 1)
            raise ValueError(f"{self.name} has {what} in {self.where(*map(int, cell))}. Fill it in or drop the row.")


def is_missing(value: Any) -> bool:
    """Whether a Python object is None, NaN, pandas' NA or NaT, or NumPy's masked constant."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def check_unmasked(values: Any, reading: Reading) -> None:
    if isinstance(values, np.ma.MaskedArray):
        reading.check_present(np.ma.getmaskarray(values), "a masked value")


def check_not_nested(values: Any, name: str) -> None:
    if getattr(values, "is_nested", None) is True:
        raise TypeError(
            f"{name} is a nested tensor. Pass list({name}.unbind()) to join its parts. To keep them apart in "
            f"BatchedKMeans, pass {name}.to_padded_tensor(0.0) and give the padding a sample_weight of 0."
        )


def check_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: split {name} into real and imaginary columns.")
    if dtype.names:
        raise ValueError(
            f"{name} is a structured array, with the fields {', '.join(dtype.names)}. Make them columns, as with "
            f"pandas.DataFrame({name}) or numpy.lib.recfunctions.structured_to_unstructured({name})."
        )
    if dtype.kind not in "biuf":
        raise ValueError(
            f"{name} holds values of type {dtype}, not numbers. Encode or drop the columns of text or dates."
        )


def check_digits(integers: np.ndarray, reading: Reading, origin: int = 0) -> None:
    """Refuse a column of integers if float64 would blur the differences between its rows, even less the `origin`."""
    if not integers.size:
        return
    low, high = int(integers.min()), int(integers.max())
    farthest = max(origin - low, high - origin)
    if farthest <= EXACT_INTEGERS or low == high:
        return
    distinct = np.unique(integers)
    spacing = int(math.ulp(farthest))
    if np.all(distinct % spacing == origin % spacing):
        return
    cuts = distinct[:: len(distinct) // _SLICES + 1].tolist()
    widths = sorted(above - below for below, above in pairwise(cuts))
    if spacing / 2 > _HARMLESS_ROUNDING * widths[(len(widths) - 1) // 2]:
        remedy = "Subtract a fixed number, such as the column's minimum"
        if high - low > EXACT_INTEGERS:
            remedy = "Drop any stray rows, such as a 0 or NaT among times, and subtract the minimum of the rest"
        raise ValueError(
            f"{reading.name} has integers from {low} to {high} in {reading.column}. As floats they would be rounded "
            f"to multiples of {spacing}, and lose digits that tell its rows apart. {remedy}; or convert the column "
            "to float64 yourself."
        )


def check_matrix_shape(shape: tuple[int, ...], name: str = "X") -> None:
    if len(shape) != 2:
        remedies = {
            1: " Reshape your data: reshape(-1, 1) makes it one feature, and reshape(1, -1) one sample.",
            3: " BatchedKMeans clusters each matrix of a stack, and reshape(n_samples, -1) makes each a row.",
        }
        raise ValueError(
            f"{name} must have the shape (n_samples, n_features), got {tuple(shape)}.{remedies.get(len(shape), '')}"
        )
    if 0 in shape:
        what = "sample" if shape[0] == 0 else "feature"
        raise ValueError(f"{name} has 0 {what}(s) (shape={tuple(shape)}) while a minimum of 1 is required.")


def check_promised_shape(found: Any, promised: tuple[int, ...], reading: Reading) -> None:
    """A block from a file or a Dask task must have the shape that was declared for it."""
    if tuple(np.shape(found)) != promised:
        rows = f"rows {reading.first_row} to {reading.first_row + promised[0] - 1}"
        raise ValueError(
            f"Reading {rows} of {reading.name} gave a block of shape {tuple(np.shape(found))}, not {promised}. "
            "Its declared shape or chunks are wrong, or the data were cut short or have changed."
        )
