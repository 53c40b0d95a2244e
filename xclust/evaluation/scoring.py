"""An index as the `scoring` of scikit-learn's searches."""

import copy
import inspect
import math
from typing import Any, Self

from xclust._data.metrics import check_metric
from xclust._runtime.errors import UndefinedIndexError
from xclust.evaluation._evaluator import Evaluator
from xclust.evaluation._pipelines import last_step, seen_by_last_step
from xclust.evaluation._requests import Request, read_requests
from xclust.evaluation.custom import Index
from xclust.indices.external._contingency import Contingency


def scorer(index: str | Index, **options: Any) -> "Scorer":
    """An index as the `scoring` of `GridSearchCV` or `cross_validate`, negated if lower is better.

    It scores the labels that the estimator predicts for X. One without `predict` is copied and fitted to X. A Pipeline
    is scored on the rows that its last step sees. An external index takes `y` as the true labels. Where the index is
    undefined the score is NaN, which a search ranks last.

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
        request = self._request(sample_weight)
        noise_label = self.options.get("noise_label")
        entry = request.entry
        if entry.is_external and y is None:
            raise ValueError(f"{entry.name} compares two labelings, so it needs the true labels as y.")
        estimator = getattr(estimator, "best_estimator_", estimator)  # of an inner search, which may hold a Pipeline
        rows = seen_by_last_step(estimator, X)
        model = last_step(estimator)
        labels = model.predict(rows) if hasattr(model, "predict") else _refit(model, rows, sample_weight)
        if isinstance(entry, Index) or not entry.is_external:
            evaluator = Evaluator(rows, {"score": request}, request.metric, None, noise_label, sample_weight)
            value = evaluator.score(labels)[0]["score"]
        else:  # which has no use for the rows, so they may be anything that the estimator takes
            try:
                value = entry.compute(Contingency.of(y, labels, sample_weight, noise_label), **request.options)
            except UndefinedIndexError:
                value = math.nan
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


def _refit(model: Any, rows: Any, sample_weight: Any) -> Any:
    """The labels that a copy of the model gives these rows: its own `labels_` belong to the rows it was trained on."""
    if not hasattr(model, "fit_predict"):
        raise TypeError(f"{model!r} gives no labels to score: it has neither predict nor fit_predict.")
    takes_weights = sample_weight is not None and "sample_weight" in inspect.signature(model.fit).parameters
    return copy.deepcopy(model).fit_predict(rows, **({"sample_weight": sample_weight} if takes_weights else {}))
