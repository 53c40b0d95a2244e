"""Many indices, for one labeling or several, in one call."""

import hashlib
from typing import Any

import numpy as np

from xclust._arrays.libraries import to_host
from xclust._data.labels import RawLabels, name_labelings, read_labels
from xclust._data.metrics import check_metric
from xclust._data.shards import Shards
from xclust._runtime.progress import progress_bar, steps
from xclust.evaluation._evaluator import Evaluator
from xclust.evaluation._requests import Indices, read_requests
from xclust.results import Comparison, Report


def evaluate(
    X: Any,
    labels: Any,
    *,
    indices: Indices = None,
    labels_true: Any = None,
    metric: str = "euclidean",
    noise_label: Any = None,
    sample_weight: Any = None,
) -> Report:
    """Score a clustering by several indices, which share their validation and statistics.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Or the (n_samples, n_samples) distances, with ``metric="precomputed"``.
    labels : array of shape (n_samples,)
    indices : "all", list of names, or mapping, optional
        An index's name is that of its function without ``_score``. A mapping gives options, or an `Index` of your own,
        under a name of your choice: ``{"best cluster": ("silhouette", {"average": "best_cluster"})}``. ``"all"`` is
        every index that suits the other arguments. The default is those that suit them among silhouette,
        Calinski-Harabasz, Davies-Bouldin, adjusted Rand and adjusted mutual information.
    labels_true : array of shape (n_samples,), optional
        The known classes, for the external indices and each cluster's `majority` and `purity`.
    metric : {"euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "precomputed"}
        For the table of clusters, and for every index without a `metric` among its options.
    noise_label : optional
        Internal indices leave out the rows with this value in `labels`, except DISCO, which judges them. External
        indices take those rows as one more cluster, and leave out the rows with this value in `labels_true`.
    sample_weight : array of shape (n_samples,), optional
        A row of weight w counts w times. Indices that count rows or pairs need whole numbers.

    Returns
    -------
    Report
        An undefined index is NaN there, with the reason in `causes`.

    Examples
    --------
    >>> import xclust
    >>> report = xclust.evaluate([[0], [2], [10], [12]], ["a", "a", "b", "b"])
    >>> report
    index               value  better
    silhouette         0.7980  higher
    calinski_harabasz   50.00  higher
    davies_bouldin     0.2000   lower
    >>> report["calinski_harabasz"], report.clusters["a"].nearest
    (50.0, 'b')
    """
    evaluator = _evaluator(X, indices, labels_true, metric, noise_label, sample_weight)
    with progress_bar("evaluate"):
        return evaluator.score(labels)[0]


def compare(
    X: Any,
    labelings: Any,
    *,
    indices: Indices = None,
    labels_true: Any = None,
    metric: str = "euclidean",
    noise_label: Any = None,
    sample_weight: Any = None,
) -> Comparison:
    """Score several clusterings of the same rows, which are validated once.

    Parameters
    ----------
    labelings : mapping of name to labels, sequence of labels, or array of shape (n_labelings, n_samples)
    X, indices, labels_true, metric, noise_label, sample_weight
        As in `evaluate`.

    Returns
    -------
    Comparison
        The `Report` of each labeling, under its name or position.

    Examples
    --------
    >>> import xclust
    >>> comparison = xclust.compare([[0], [2], [10], [12]], {"halves": [0, 0, 1, 1], "mixed": [0, 1, 0, 1]})
    >>> comparison
    labeling  n_clusters  silhouette  calinski_harabasz  davies_bouldin
    halves             2      0.7980              50.00          0.2000
    mixed              2     -0.4000            0.08000           5.000
    >>> comparison.best("davies_bouldin")
    'halves'
    """
    evaluator = _evaluator(X, indices, labels_true, metric, noise_label, sample_weight)
    named = name_labelings(labelings)
    n_rows = evaluator.source.layout.n_rows
    named = {name: _read_labeling(name, labels, n_rows, noise_label) for name, labels in named.items()}
    reports = {}
    kept_rows = set()
    with progress_bar("compare"):
        begin = steps(len(named))
        for number, (name, labels) in enumerate(named.items()):
            begin(number)
            reports[name], clustering = evaluator.score(labels)
            kept_rows.add(_digest(clustering.kept))
            del clustering  # its statistics take as much memory as the next one's
    return Comparison(reports, has_same_rows=len(kept_rows) == 1)


def _digest(kept: Shards | None) -> tuple[bytes, ...]:
    """Equal for equal positions, and small enough to keep for every labeling."""
    return () if kept is None else tuple(kept.collect(lambda part: hashlib.sha256(to_host(part).tobytes()).digest()))


def _evaluator(
    X: Any, indices: Indices, labels_true: Any, metric: str, noise_label: Any, sample_weight: Any
) -> Evaluator:
    metric = check_metric(metric)
    requests = read_requests(indices, metric, labels_true is not None, sample_weight)
    truth = None if labels_true is None else read_labels(labels_true, "labels_true", noise_label)
    return Evaluator(X, requests, metric, truth, noise_label, sample_weight)


def _read_labeling(name: Any, labels: Any, n_rows: int, noise_label: Any) -> RawLabels:
    """Fail before the first labeling is scored, and say which is at fault."""
    if labels is None or np.isscalar(labels):
        raise ValueError(f"Labeling {name!r} is {labels!r}, not a vector of labels. For one labeling, use evaluate.")
    raw = read_labels(labels, f"Labeling {name!r}", noise_label)
    if (length := raw.vector.shape[0]) != n_rows:
        raise ValueError(f"Labeling {name!r} has {length} values but X has {n_rows} rows; they must match.")
    return raw
