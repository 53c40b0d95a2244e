"""Agreement of two labelings, by the pairs of rows that they put together. Counts are exact Python integers.

Of the `total` pairs, `true` share a class, `pred` share a cluster, and `both` share both.
"""

import math
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array
from xclust._data.ranks.calls import collective
from xclust.indices.external._contingency import Contingency


@collective
def rand_score(labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None) -> float:
    """The share of pairs of rows on which two labelings agree (Rand 1971), from 0 to 1. Higher is better.

    Parameters
    ----------
    labels_true, labels_pred : arrays of shape (n_samples,)
        Integers, booleans, strings or whole-valued floats, from any library or device.
    noise_label : optional
        Rows with this true label are left out, as of unknown class. NaN stands for all missing labels. Among the
        predicted labels it is one more cluster, so that discarding hard rows gains nothing.
    sample_weight : array of shape (n_samples,), optional
        A row of weight w counts w times. The indices of pairs and adjusted mutual information need whole numbers.

    Examples
    --------
    >>> import xclust
    >>> xclust.rand_score([0, 0, 1, 1], ["a", "a", "a", "b"])
    0.5
    """
    return rand(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def rand(table: Contingency) -> float:
    both, true, pred, total = table.pairs("The Rand index")
    return (total + 2 * both - true - pred) / total if total else 1.0


@collective
def adjusted_rand_score(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """`rand_score` corrected for chance (Hubert and Arabie 1985): about 0 for unrelated labelings, 1 for equal ones.

    Examples
    --------
    >>> import xclust
    >>> xclust.adjusted_rand_score([0, 0, 1, 1], [0, 1, 0, 1])
    -0.5
    """
    return adjusted_rand(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def adjusted_rand(table: Contingency) -> float:
    both, true, pred, total = table.pairs("The adjusted Rand index")
    return 1.0 if table.is_match else 2 * (both * total - true * pred) / ((true + pred) * total - 2 * true * pred)


@collective
def fowlkes_mallows_score(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The geometric mean of pair precision and recall (Fowlkes and Mallows 1983), from 0 to 1. Higher is better.

    Examples
    --------
    >>> import xclust
    >>> xclust.fowlkes_mallows_score([0, 0, 1, 1], [1, 1, 0, 0])
    1.0
    """
    return fowlkes_mallows(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def fowlkes_mallows(table: Contingency) -> float:
    both, true, pred, _ = table.pairs("Fowlkes-Mallows")
    return math.sqrt(both * both / (true * pred)) if both else 0.0


@collective
def pair_jaccard_score(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """Of the pairs that either labeling puts together, the share that both do, from 0 to 1. Higher is better.

    Examples
    --------
    >>> import xclust
    >>> xclust.pair_jaccard_score([0, 0, 1, 1], [0, 0, 0, 1])
    0.25
    """
    return pair_jaccard(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def pair_jaccard(table: Contingency) -> float:
    both, true, pred, _ = table.pairs("The Jaccard index of pairs")
    return 1.0 if table.is_match else both / (true + pred - both)


@collective
def pair_confusion_matrix(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> Array:
    """Ordered pairs of rows, counted by whether they share a class (row 1) and whether they share a cluster (column 1).

    The counts are int64, or float64 if weights make one too large for that.

    Examples
    --------
    >>> import xclust
    >>> xclust.pair_confusion_matrix([0, 0, 1, 1], [0, 0, 0, 1]).tolist()
    [[4, 4], [2, 2]]
    """
    table = Contingency.of(labels_true, labels_pred, sample_weight, noise_label)
    both, true, pred, total = table.pairs("The pair confusion matrix")
    counts = [[2 * (total - true - pred + both), 2 * (pred - both)], [2 * (true - both), 2 * both]]
    return table.home.adopt(np.array(counts, np.int64 if max(map(max, counts)) < 2**63 else np.float64))
