"""Many indices, for one labeling or several, in one call."""

from dataclasses import replace
from typing import Any

import numpy as np

from xclust._arrays.libraries import is_sparse
from xclust._data.labels import RawLabels, name_labelings, read_labels
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import collective, is_sharded, own_part
from xclust._data.sources.source import fits_whole
from xclust._data.sources.sparse import MOST_DENSE_COLUMNS
from xclust._runtime.progress import progress_bar, steps
from xclust.evaluation._evaluator import Evaluator
from xclust.evaluation._requests import Indices, read_requests
from xclust.indices.registry import INDICES
from xclust.results import Comparison, Report

_MOST_DISCO_ROWS = 50_000  # up to which a comparison can afford DISCO unasked, though it may visit all pairs


@collective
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
        Or the (n_samples, n_samples) distances, with ``metric="precomputed"``. It is read only if an internal index
        needs it, and otherwise may be None.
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
        return evaluator.labeling(labels).report()


@collective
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
        As in `evaluate`. If the labelings leave out different rows as noise, the default indices include DISCO, for up
        to 50,000 rows in memory and without weights.

    Returns
    -------
    Comparison
        The `Report` of each labeling, under its name or position.

    Examples
    --------
    >>> import xclust
    >>> comparison = xclust.compare([[0], [2], [10], [12]], {"halves": [0, 0, 1, 1], "mixed": [0, 1, 0, 1]})
    >>> comparison
    labeling  n_clusters  largest_share  silhouette  calinski_harabasz  davies_bouldin
    halves             2         0.5000      0.7980              50.00          0.2000
    mixed              2         0.5000     -0.4000            0.08000           5.000
    >>> comparison.best("davies_bouldin")
    'halves'
    """
    evaluator = _evaluator(X, indices, labels_true, metric, noise_label, sample_weight)
    named = {
        name: _read_labeling(name, labels, evaluator) for name, labels in name_labelings(own_part(labelings)).items()
    }
    has_same_rows = noise_label is None or len({evaluator.labeling(labels).digest() for labels in named.values()}) == 1
    if not has_same_rows and indices is None and _affords_disco(evaluator):
        disco = read_requests(["disco"], evaluator.metric, has_truth=False)
        evaluator = replace(evaluator, requests=evaluator.requests | disco)  # which reads sparse rows anew, as dense
    reports = {}
    with progress_bar("compare"):
        begin = steps(len(named))
        for number, (name, labels) in enumerate(named.items()):
            begin(number)
            reports[name] = evaluator.labeling(labels).report()
    fair_indices = tuple(name for name, request in evaluator.requests.items() if request.counts_noise)
    return Comparison(reports, has_same_rows, fair_indices)


def _affords_disco(evaluator: Evaluator) -> bool:
    is_small = len(evaluator.layout.lengths) == 1 and evaluator.layout.n_rows <= _MOST_DISCO_ROWS
    is_here = evaluator.X is not None and not is_sharded(evaluator.X)
    if not (is_small and is_here and evaluator.sample_weight is None):
        return False
    source = evaluator.source
    dense_bytes = 8 * source.layout.n_rows * source.n_features
    return not source.is_sparse or (source.n_features <= MOST_DENSE_COLUMNS and fits_whole(dense_bytes, source.like))


def _evaluator(
    X: Any, indices: Indices, labels_true: Any, metric: str, noise_label: Any, sample_weight: Any
) -> Evaluator:
    metric = check_metric(metric)
    requests = read_requests(indices, metric, labels_true is not None, sample_weight, is_sharded(X))
    internal = [name for name, request in requests.items() if not request.entry.is_external]
    takes_what_suits = isinstance(indices, str | None) and indices in (None, "all")
    if X is None and takes_what_suits and labels_true is not None:
        requests = {name: request for name, request in requests.items() if name not in internal}
    elif X is None and internal:
        raise TypeError(
            f"{internal[0]} needs the rows as X, got NoneType. Pass X, or labels_true and external indices alone."
        )
    if takes_what_suits and is_sparse(X) and X.shape[-1] > MOST_DENSE_COLUMNS:
        requests = {name: request for name, request in requests.items() if not INDICES[name].needs_dense_rows}
    truth = None if labels_true is None else read_labels(labels_true, "labels_true", noise_label)
    return Evaluator(X if internal else None, requests, metric, truth, noise_label, sample_weight)


def _read_labeling(name: Any, labels: Any, evaluator: Evaluator) -> RawLabels:
    """Fail before the first labeling is scored, and say which is at fault."""
    if labels is None or np.isscalar(labels):
        raise ValueError(f"Labeling {name!r} is {labels!r}, not a vector of labels. For one labeling, use evaluate.")
    return evaluator.read(labels, f"Labeling {name!r}")
