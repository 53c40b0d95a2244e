"""Agreement of two labelings, by matching clusters to classes, and the table behind all such indices."""

from typing import Any

import numpy as np

from xclust._data.ranks.calls import collective
from xclust.indices.external._assignment import heaviest_matching
from xclust.indices.external._contingency import Contingency


@collective
def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = None,
    noise_label: Any = None,
    sample_weight: Any = None,
) -> Any:
    """The number of rows in each class (row) and cluster (column), both in the order of their label values.

    Parameters
    ----------
    labels_true, labels_pred : arrays of shape (n_samples,)
    eps : float, optional
        Added to every cell of a dense result.
    sparse : bool
        Return a SciPy CSR matrix, whose size does not grow with the product of the numbers of labels.
    dtype : NumPy type, optional
        By default int64, or float64 if the weights have fractions or too large a sum.
    noise_label : optional
        As in `rand_score`.
    sample_weight : array of shape (n_samples,), optional
        A row of weight w counts w times. A class or cluster without weight has no row or column.

    Examples
    --------
    >>> import xclust
    >>> xclust.contingency_matrix(["a", "a", "b", "b"], [0, 0, 0, 1]).tolist()
    [[2, 0], [1, 1]]
    """
    if sparse and eps is not None:
        raise ValueError("eps cannot be set when sparse=True, since it would fill every cell.")
    table = Contingency.of(labels_true, labels_pred, sample_weight, noise_label)
    dtype = table.counts.dtype if dtype is None else dtype
    if sparse:
        from scipy.sparse import csr_matrix

        return csr_matrix((table.counts, table.positions), table.shape, dtype)
    dense = np.zeros(table.shape, dtype)
    dense.flat[table.cells] = table.counts
    return table.home.adopt(dense if eps is None else dense + eps)


@collective
def purity_score(labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None) -> float:
    """The share of rows in their cluster's commonest class, from 0 to 1. Higher is better; more clusters raise it.

    Examples
    --------
    >>> import xclust
    >>> xclust.purity_score([0, 0, 1, 1], [0, 0, 0, 1])
    0.75
    """
    return purity(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def purity(table: Contingency) -> float:
    """The sum of each cluster's largest cell, over n."""
    _, commonest = table.majorities
    return 1.0 if table.is_match else min(float(commonest.sum() / table.n), 1.0)


@collective
def matched_accuracy_score(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The share of rows that agree under the best one-to-one matching of clusters to classes. Higher is better.

    Examples
    --------
    >>> import xclust
    >>> xclust.matched_accuracy_score([0, 0, 1, 1], [5, 6, 7, 7])
    0.75
    """
    return matched_accuracy(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def matched_accuracy(table: Contingency) -> float:
    """The greatest sum of cells of which no two share a class or a cluster, over n."""
    if table.is_match:
        return 1.0
    return min(float(table.counts[heaviest_matching(*table.positions, table.counts)].sum() / table.n), 1.0)


@collective
def match_labels(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> dict[Any, Any]:
    """The true label that `matched_accuracy_score` pairs with each predicted one, as a dict.

    No class is given twice, so if there are more clusters than classes, those left over are missing from the dict.
    Otherwise every cluster has a class, if need be one with which it shares no row. The parameters are those of
    `rand_score`.

    Examples
    --------
    >>> import xclust
    >>> xclust.match_labels(["a", "a", "b", "b", "b"], [7, 7, 7, 3, 3])
    {3: 'b', 7: 'a'}
    """
    table = Contingency.of(labels_true, labels_pred, sample_weight, noise_label)
    if not table.n:
        return {}
    is_matched = heaviest_matching(*table.positions, table.counts)

    def matched_then_spare(positions: np.ndarray, count: int) -> np.ndarray:
        matched = positions[is_matched]
        return np.append(matched, np.setdiff1d(np.arange(count), matched))[: min(table.shape)]

    classes, clusters = map(matched_then_spare, table.positions, table.shape)
    order = np.argsort(clusters)
    return dict(
        zip(table.cluster_values[clusters[order]].tolist(), table.class_values[classes[order]].tolist(), strict=True)
    )
