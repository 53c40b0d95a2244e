"""The user's estimator: copied, seeded and fitted, whether it is ours, another library's or a Pipeline."""

import copy
from collections.abc import Callable
from typing import Any

from xclust._data.metrics import UNIT_METRICS
from xclust._data.ranks.calls import refuse_sharded
from xclust.evaluation._pipelines import last_step, takes_weights, transformers
from xclust.kmeans.estimator import KMeans
from xclust.kmeans.minibatch import MiniBatchKMeans


class Candidates:
    """Makes an estimator for each k, and the rows that its last step sees."""

    def __init__(self, estimator: Any, X: Any, metric: str, sample_weight: Any, seed: int) -> None:
        self._X = X
        self._sample_weight = sample_weight
        self._seed = seed
        self._function: Callable[[int], Any] | None = None
        self._seen = None
        if estimator is None:
            if metric == "precomputed":
                raise ValueError(
                    "KMeans needs rows. With metric='precomputed', pass an estimator that takes distances."
                )
            estimator = KMeans(metric=metric if metric in UNIT_METRICS else "euclidean")
        if not isinstance(estimator, type) and hasattr(last_step(estimator), "n_clusters"):
            self._template = seeded_copy(estimator, seed)
        elif callable(estimator):
            self._function = estimator
        else:
            raise TypeError(
                f"estimator must have n_clusters, be a Pipeline that ends in one that has, or be a function from k to "
                f"an estimator, such as lambda k: GaussianMixture(k). Got {estimator!r}."
            )

    def make(self, k: int) -> Any:
        """An estimator for k clusters. Copies of a Pipeline share its earlier steps, which do not depend on k."""
        if self._function is not None:
            model = seeded_copy(self._function(k), self._seed)
        else:
            model = copy.deepcopy(self._template, {id(step): step for step in transformers(self._template)})
            last_step(model).n_clusters = k
        if not isinstance(model, KMeans | MiniBatchKMeans):
            refuse_sharded(f"select_k with a {type(model).__name__}", self._X)
        return model

    def prepare(self, model: Any) -> Any:
        """Fit all steps of a model from `make` but the last, and return the rows for that one."""
        if self._function is not None or self._seen is None:
            self._seen = fit_transformers(model, self._X, self._sample_weight)
        return self._seen


def seeded_copy(estimator: Any, seed: int) -> Any:
    """A copy in which every step whose `random_state` is None has the seed."""
    if isinstance(estimator, type) or not hasattr(last_step(estimator), "fit_predict"):
        raise TypeError(f"The estimator must be an instance with fit_predict, got {estimator!r}.")
    model = copy.deepcopy(estimator)
    for step in *transformers(model), last_step(model):
        if getattr(step, "random_state", seed) is None:
            step.random_state = seed
    return model


def fit_transformers(model: Any, X: Any, sample_weight: Any = None) -> Any:
    """X after the steps before the last, which are fitted to it, with the weights if they take any."""
    for step in transformers(model):
        weights = {"sample_weight": sample_weight} if sample_weight is not None and takes_weights(step) else {}
        if hasattr(step, "fit_transform"):
            X = step.fit_transform(X, None, **weights)
        else:
            X = step.fit(X, None, **weights).transform(X)
    return X


def fit_labels(clusterer: Any, X: Any, sample_weight: Any = None) -> Any:
    if sample_weight is None:
        return clusterer.fit_predict(X)
    if not takes_weights(clusterer):
        raise TypeError(
            f"{type(clusterer).__name__} takes no sample_weight. Repeat the rows, or use another estimator."
        )
    return clusterer.fit_predict(X, sample_weight=sample_weight)
