"""Agreement of two labelings, by the information that they share. Logarithms are natural.

`classes` and `clusters` are the entropies of the two, and `shared` is their sum less the entropy of the cells.
"""

import math
from collections.abc import Callable
from typing import Any

from xclust._data.arguments import check_choice, check_number
from xclust._data.ranks.calls import collective
from xclust.indices.external._contingency import Contingency
from xclust.indices.external._shuffles import expected_mutual_info

_MEANS: dict[str, Callable[[float, float], float]] = {
    "min": min,
    "geometric": lambda a, b: math.sqrt(a * b),
    "arithmetic": lambda a, b: (a + b) / 2,
    "max": max,
}


@collective
def mutual_info_score(
    labels_true: Any, labels_pred: Any, *, contingency: Any = None, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The mutual information of two labelings, in nats. Higher is better.

    Parameters
    ----------
    labels_true, labels_pred, noise_label, sample_weight
        As in `rand_score`.
    contingency : array or SciPy sparse matrix of shape (n_classes, n_clusters), optional
        The counts, as from `contingency_matrix`. The labels are then not read, and may be None.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.mutual_info_score([0, 0, 1, 1], [1, 1, 0, 0]), 4)
    0.6931
    >>> round(xclust.mutual_info_score(None, None, contingency=[[0, 2], [2, 0]]), 4)
    0.6931
    """
    if contingency is None:
        return mutual_info(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))
    if noise_label is not None or sample_weight is not None:
        raise ValueError(
            "contingency is counted already, so noise_label and sample_weight cannot apply. "
            "Pass them to contingency_matrix instead."
        )
    return mutual_info(Contingency.of_matrix(contingency))


def mutual_info(table: Contingency) -> float:
    return table.entropies[2]


@collective
def normalized_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: str = "arithmetic",
    noise_label: Any = None,
    sample_weight: Any = None,
) -> float:
    """Mutual information over a mean of the two entropies, from 0 to 1. Higher is better.

    `average_method` is ``"min"``, ``"geometric"``, ``"arithmetic"`` or ``"max"``.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.normalized_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 4)
    0.8
    """
    return normalized_mutual_info(
        Contingency.of(labels_true, labels_pred, sample_weight, noise_label), average_method=average_method
    )


def normalized_mutual_info(table: Contingency, *, average_method: str = "arithmetic") -> float:
    mean = _MEANS[check_choice("average_method", average_method, _MEANS)]
    classes, clusters, shared = table.entropies
    if table.is_match:
        return 1.0
    return shared / mean(classes, clusters) if shared else 0.0


@collective
def adjusted_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: str = "arithmetic",
    noise_label: Any = None,
    sample_weight: Any = None,
) -> float:
    """`normalized_mutual_info_score` corrected for chance (Vinh, Epps and Bailey 2010): about 0 if unrelated.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.adjusted_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 4)
    0.5714
    """
    return adjusted_mutual_info(
        Contingency.of(labels_true, labels_pred, sample_weight, noise_label), average_method=average_method
    )


def adjusted_mutual_info(table: Contingency, *, average_method: str = "arithmetic") -> float:
    mean = _MEANS[check_choice("average_method", average_method, _MEANS)]
    table.check_whole_weights("Adjusted mutual information")
    if table.is_match:
        return 1.0
    if min(table.shape) == 1 or max(table.shape) == table.n:  # every shuffle shares the same information
        return 0.0
    classes, clusters, shared = table.entropies
    expected = expected_mutual_info(table.class_sizes, table.cluster_sizes)
    return (shared - expected) / (mean(classes, clusters) - expected)


@collective
def variation_of_information_score(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The information in either labeling that the other lacks (Meila 2007), in nats. Lower is better.

    Examples
    --------
    >>> import xclust
    >>> xclust.variation_of_information_score([0, 0, 1, 1], [1, 1, 0, 0])
    0.0
    """
    return variation_of_information(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def variation_of_information(table: Contingency) -> float:
    classes, clusters, shared = table.entropies
    return classes + clusters - 2 * shared


@collective
def homogeneity_score(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """How nearly each cluster holds one class alone (Rosenberg and Hirschberg 2007), from 0 to 1. Higher is better.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.homogeneity_score([0, 0, 1, 1], [0, 1, 2, 3]), 4)
    1.0
    """
    return homogeneity(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def homogeneity(table: Contingency) -> float:
    classes, _, shared = table.entropies
    return shared / classes if classes else 1.0


@collective
def completeness_score(
    labels_true: Any, labels_pred: Any, *, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """How nearly each class lies in one cluster alone, from 0 to 1. Higher is better.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.completeness_score([0, 0, 1, 1], [0, 1, 2, 3]), 4)
    0.5
    """
    return completeness(Contingency.of(labels_true, labels_pred, sample_weight, noise_label))


def completeness(table: Contingency) -> float:
    _, clusters, shared = table.entropies
    return shared / clusters if clusters else 1.0


@collective
def v_measure_score(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, noise_label: Any = None, sample_weight: Any = None
) -> float:
    """The harmonic mean of homogeneity and completeness, from 0 to 1; `beta` above 1 favours completeness.

    Examples
    --------
    >>> import xclust
    >>> round(xclust.v_measure_score([0, 0, 1, 1], [0, 1, 2, 3]), 4)
    0.6667
    """
    return v_measure(Contingency.of(labels_true, labels_pred, sample_weight, noise_label), beta=beta)


def v_measure(table: Contingency, *, beta: float = 1.0) -> float:
    beta = check_number("beta", beta, 0, 1e300)
    h = homogeneity(table)
    c = completeness(table)
    return (1 + beta) * h * c / (beta * h + c) if h and c else 0.0
