"""An index as the `scoring` of scikit-learn's searches."""

import copy
from typing import Any, Self

import numpy as np

from xclust._data.labels import position_of, read_labels
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import refuse_sharded
from xclust.evaluation._evaluator import Evaluator, count_real_clusters
from xclust.evaluation._pipelines import last_step, seen_by_last_step, takes_weights
from xclust.evaluation._requests import Request, read_requests
from xclust.evaluation.custom import Index
from xclust.indices.external._contingency import Contingency
from xclust.kmeans.balanced import BalancedKMeans


def scorer(index: str | Index, **options: Any) -> "Scorer":
    """An index as the `scoring` of `GridSearchCV` or `cross_validate`, negated if lower is better.

    It scores the labels that the estimator predicts for X, within its limits if it is a `BalancedKMeans`. One without
    `predict` is copied and fitted to X. A Pipeline is scored on the rows that its last step sees. An external index
    takes `y` as the true labels. Where the index is undefined the score is NaN, which a search ranks last. A model that
    only splits stray rows off one big cluster gets the worst value in an internal index's range.

    Parameters
    ----------
    index : str or Index
        A name, as in the `indices` of `evaluate`.
    **options
        `metric` and `noise_label` as in `evaluate`, and the options of the index.

    Returns
    -------
    callable ``(estimator, X, y=None, *, sample_weight=None)``, which can be pickled.

    Examples
    --------
    >>> import xclust
    >>> X = [[0], [2], [10], [12]]
    >>> xclust.scorer("davies_bouldin")(xclust.KMeans(2, random_state=0).fit(X), X)
    -0.2
    """
    return Scorer(index, options)


class Scorer:
    """What `scorer` returns."""

    def __init__(self, index: str | Index, options: dict[str, Any]) -> None:
        self.index = index
        self.options = options
        self._weight_request: bool | str | None = self._accept_sample_weight()  # which also checks the options

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"scorer({self.index!r}{options})"

    def __call__(self, estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        refuse_sharded("scorer", X, y)
        request = self._request(sample_weight)
        noise_label = self.options.get("noise_label")
        entry = request.entry
        if entry.is_external and y is None:
            raise ValueError(f"{entry.name} compares two labelings, so it needs the true labels as y.")
        estimator = getattr(estimator, "best_estimator_", estimator)  # of an inner search, which may hold a Pipeline
        rows = seen_by_last_step(estimator, X)
        model = last_step(estimator)
        truth = read_labels(y, "labels_true", noise_label) if entry.is_external else None
        evaluator = Evaluator(
            None if entry.is_external else rows, {"score": request}, request.metric, truth, noise_label, sample_weight
        )
        report = evaluator.labeling(_labels_for(model, rows, sample_weight)).report()
        value = report["score"]
        if report.barred and not report.causes and not _found_real_clusters(model, noise_label):
            value = float(min(entry.range) if entry.direction == "higher" else max(entry.range))
        return value if entry.direction == "higher" else -value

    def _request(self, sample_weight: Any = None) -> Request:
        options = {name: value for name, value in self.options.items() if name != "noise_label"}
        metric = check_metric(options.pop("metric", "euclidean"))
        return read_requests({"score": (self.index, options)}, metric, True, sample_weight)["score"]

    def _accept_sample_weight(self) -> bool:
        """A search without metadata routing asks this before it passes on the weights given to its `fit`."""
        return self._request().entry.weights != "none"

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Whether to get `sample_weight` under metadata routing, or by which other name. By default it does."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        """What scikit-learn is to pass to the scorer."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=repr(self))
        routing.score.add_request(param="sample_weight", alias=self._weight_request)
        return routing


def _labels_for(model: Any, rows: Any, sample_weight: Any) -> Any:
    """The labels that the model gives these rows. Its own `labels_` belong to the rows it was trained on."""
    if isinstance(model, BalancedKMeans):
        return model._predict_within_limits(rows)
    if hasattr(model, "predict"):
        return model.predict(rows)
    if not hasattr(model, "fit_predict"):
        raise TypeError(f"{model!r} gives no labels to score: it has neither predict nor fit_predict.")
    weights = {"sample_weight": sample_weight} if sample_weight is not None and takes_weights(model) else {}
    return copy.deepcopy(model).fit_predict(rows, **weights)


def _found_real_clusters(model: Any, noise_label: Any) -> bool:
    """Whether it did in training. A small group then leaves so few rows in a held-out fold that they look stray."""
    if getattr(model, "labels_", None) is None:
        return False
    labels = read_labels(model.labels_, "labels_", noise_label)
    table = Contingency.of(labels, labels)
    is_cluster = np.arange(table.shape[0]) != position_of(noise_label, table.class_values, "noise_label")
    return count_real_clusters(table.class_sizes[is_cluster]) > 1
