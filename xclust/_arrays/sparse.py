"""Sparse rows, in a form that code for dense arrays can hold and index."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, to_host
from xclust._arrays.ops import take
from xclust._arrays.tiles import join


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A matrix that counts as a NumPy array, and gives dense rows when indexed. The sparse engine reads `csr`."""

    csr: Any  # a SciPy `csr_array` of float64, whose rows list each column at most once, in ascending order

    device = "cpu"
    dtype = np.dtype(np.float64)

    @classmethod
    def of(cls, values: np.ndarray, columns: np.ndarray, bounds: np.ndarray, width: int) -> "SparseRows":
        """From the three arrays of CSR, which are copied only if kernels could not take them as they are."""
        from scipy.sparse import csr_array

        index_type = np.int32 if max(len(values), len(bounds), width) < 2**31 else np.int64
        parts = zip((values, columns, bounds), (np.float64, index_type, index_type), strict=True)
        return cls(
            csr_array(tuple(np.require(*part, ["C", "W", "A"]) for part in parts), shape=(len(bounds) - 1, width))
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.csr.shape

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        """Whole rows: one, or a slice."""
        rows = index[0]
        return self.csr[rows].toarray() if isinstance(rows, slice) else self.take(np.array([rows]))[0]

    def take(self, index: np.ndarray, **_: Any) -> np.ndarray:
        """What `numpy.take` calls, for a vector of row numbers."""
        return np.asarray(self.csr[index].toarray())


class Columns(NamedTuple):
    """Those of a matrix's columns that are in use. Points are 0 in the others."""

    used: np.ndarray  # ascending
    width: int  # of the whole matrix

    def narrow(self, points: Array) -> np.ndarray:
        return to_host(points).take(self.used, axis=1)

    def widen(self, points: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(points), self.width), points.dtype)
        whole[:, self.used] = points
        return whole


@dataclass(frozen=True, eq=False)
class Centered:
    """Sparse rows less a point, each then times a factor: a dense matrix that is only ever multiplied."""

    csr: Any
    point: np.ndarray
    factors: np.ndarray  # (n_rows, 1)
    is_transposed: bool = False

    device = "cpu"

    @classmethod
    def of(cls, csr: Any) -> "Centered":
        return cls(csr, np.zeros(csr.shape[1]), np.ones((csr.shape[0], 1)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.csr.shape

    @property
    def mT(self) -> "Centered":
        return replace(self, is_transposed=True)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np

    def __sub__(self, point: np.ndarray) -> "Centered":
        """Before any factors."""
        return replace(self, point=self.point + point)

    def __mul__(self, factors: np.ndarray) -> "Centered":
        return replace(self, factors=self.factors * factors)

    def __matmul__(self, matrix: np.ndarray) -> Array:
        if not self.is_transposed:
            return self.factors * (self.csr @ matrix - self.point @ matrix)
        scaled = self.factors * matrix
        return self.csr.T @ scaled - np.outer(self.point, scaled.sum(axis=0))

    def sum_of_squares(self) -> float:
        squares = self.csr.power(2).sum(axis=1) - 2 * (self.csr @ self.point) + self.point @ self.point
        return max(float(self.factors[:, 0] ** 2 @ squares), 0.0)


def take_rows(matrix: Array, index: Array | slice) -> Array:
    """`take`, by which sparse rows stay sparse."""
    return SparseRows(matrix.csr[index]) if isinstance(matrix, SparseRows) else take(matrix, index)


def join_rows(parts: Sequence[Array]) -> Array:
    """`join`, likewise."""
    if isinstance(parts[0], SparseRows) and len(parts) > 1:
        from scipy.sparse import vstack

        return SparseRows(vstack([part.csr for part in parts], format="csr"))
    return join(parts)
