"""Estimators of any library, and Pipelines, whose clusters are judged on the rows that their last step sees."""

import inspect
from typing import Any


def _steps(estimator: Any) -> list[Any]:
    """The steps of a Pipeline, with those of a last step that is itself one; or else the estimator alone."""
    named = getattr(estimator, "steps", None)
    if not (isinstance(named, list | tuple) and named):
        return [estimator]
    *earlier, last = (step for _, step in named)
    return [*earlier, *_steps(last)]


def last_step(estimator: Any) -> Any:
    """The estimator that does the clustering."""
    return _steps(estimator)[-1]


def transformers(estimator: Any) -> list[Any]:
    """The steps before the last, without None and "passthrough"."""
    return [step for step in _steps(estimator)[:-1] if step is not None and not isinstance(step, str)]


def seen_by_last_step(fitted: Any, X: Any) -> Any:
    """X after every step but the last: X itself if there are none."""
    for step in transformers(fitted):
        X = step.transform(X)
    return X


def takes_weights(step: Any) -> bool:
    methods = [getattr(step, name) for name in ("fit", "fit_predict") if hasattr(step, name)]
    return any("sample_weight" in inspect.signature(method).parameters for method in methods)


def takes_distances(step: Any) -> bool:
    """Whether its X is a square matrix, with a row and a column for each point."""
    return any(str(getattr(step, name, "")).startswith("precomputed") for name in ("metric", "affinity"))
