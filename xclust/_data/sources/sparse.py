"""SciPy's sparse matrices, which stay sparse unless they are small or nearly full, or the job needs dense rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xclust._arrays.libraries import as_numpy, is_sparse
from xclust._arrays.rounding import EXACT_INTEGERS
from xclust._arrays.sparse import SparseRows, join_rows
from xclust._data.sources.checks import Reading, check_digits, check_real
from xclust._engines.choice import prefers_sparse

# Sparse rows are made dense only up to this width. Past it, nearly all the time and the memory would go into zeros.
MOST_DENSE_COLUMNS = 4096


def stays_sparse(shape: tuple[int, ...], n_entries: int) -> bool:
    return shape[1] > MOST_DENSE_COLUMNS or prefers_sparse(shape[0], shape[1], n_entries)


def read_sparse(shards: Sequence[Any], reading: Reading) -> SparseRows:
    """Matrices of one width, one beneath the other. Some may be dense."""
    return join_rows([_read_matrix(shard if is_sparse(shard) else as_numpy(shard[:]), reading) for shard in shards])


def _read_matrix(matrix: Any, reading: Reading) -> SparseRows:
    from scipy.sparse import csr_array

    if is_sparse(matrix):
        check_scipy(matrix, reading.name)
    check_real(matrix.dtype, reading.name)
    csr = csr_array(matrix)  # which may share the user's arrays
    try:
        csr.check_format()  # kernels do not check their indices
    except ValueError as error:
        raise ValueError(f"{reading.name} is not a valid sparse matrix: {error}") from error
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()  # in their own type, as `toarray` would
    if csr.dtype.kind in "iu" and csr.dtype.itemsize == 8:
        for column in np.unique(csr.indices[abs(csr.data.astype(float)) > EXACT_INTEGERS]).tolist():
            check_digits(csr[:, [column]].toarray()[:, 0], reading.in_column(column))
    return SparseRows.of(csr.data, csr.indices, csr.indptr, csr.shape[1])


def check_scipy(X: Any, name: str) -> None:
    from scipy.sparse import issparse

    if not issparse(X):
        library = type(X).__module__.partition(".")[0]
        raise TypeError(f"{name} is a sparse array of {library}. Pass a SciPy sparse matrix, or a dense array.")


def check_width(shape: tuple[int, ...], name: str) -> None:
    """Refuse to make rows of X dense if they are wide. Centres are dense anyway."""
    if len(shape) > 1 and shape[-1] > MOST_DENSE_COLUMNS and name not in ("init", "centers", "cluster_centers_"):
        raise TypeError(
            f"{name} is sparse with {shape[-1]:,} columns, but this call needs dense rows, of which xclust makes up to "
            f"{MOST_DENSE_COLUMNS:,} columns. That limit is for the correlation metric, Dunn, DISCO, connectivity, the "
            f"indices of all pairs, BatchedKMeans and streams to a GPU. For those, reduce {name} first, as with "
            "sklearn.decomposition.TruncatedSVD."
        )


def to_dense(X: Any, name: str) -> np.ndarray:
    check_scipy(X, name)
    check_width(X.shape, name)
    return X.toarray(order="C")


def not_distances() -> TypeError:
    return TypeError(
        "X is sparse, like a neighbour graph, which lacks most distances. With metric='precomputed', X must hold "
        "the distance between every two rows. Pass the rows themselves, with their metric."
    )
