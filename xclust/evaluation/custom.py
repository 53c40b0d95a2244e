"""The user's own function as an index."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from xclust._arrays.libraries import in_memory, to_host
from xclust._data.arguments import check_choice
from xclust._data.labels import RawLabels, read_labels
from xclust._data.metrics import METRICS
from xclust._data.sources.checks import Reading
from xclust._data.sources.memory import read_numbers
from xclust._data.subsets import rows_at
from xclust._data.validation import as_numbers, as_vector
from xclust._runtime.errors import UndefinedIndexError
from xclust.indices._shared.clustering import Clustering


@dataclass(frozen=True)
class Index:
    """Your own function as a value in `indices`, for `evaluate`, `compare`, `select_k` and `scorer`.

    Parameters
    ----------
    function : callable
        ``function(X, labels)`` returns a number, or NaN where it is undefined. It gets X as you passed it (a list
        becomes an array) and the labels as an array, both without the rows that are noise or have no weight. If it
        has a parameter `noise_label`, it gets that and all rows. To be used with weights it needs a parameter
        `sample_weight`.
    better : {"higher", "lower"}

    Examples
    --------
    >>> import numpy as np, xclust
    >>> largest = xclust.Index(lambda X, labels: np.bincount(labels).max(), better="lower")
    >>> labelings = {"even": [0, 0, 1, 1], "uneven": [0, 0, 0, 1]}
    >>> xclust.compare([[0], [2], [10], [12]], labelings, indices={"largest": largest}).best("largest")
    'even'
    """

    function: Callable[..., Any]
    _: KW_ONLY
    better: str

    # The rest answers what the registry's entries do.
    is_external: ClassVar[bool] = False
    metrics: ClassVar[tuple[str, ...]] = METRICS
    range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Index needs a function(X, labels), got {self.function!r}.")
        check_choice("better", self.better, ("higher", "lower"))

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @property
    def direction(self) -> str:
        return self.better

    @property
    def weights(self) -> str:
        return "any" if "sample_weight" in self._parameters else "none"

    @property
    def judges_noise(self) -> bool:
        return "noise_label" in self._parameters

    @property
    def _parameters(self) -> set[str]:
        try:
            return set(inspect.signature(self.function).parameters)
        except ValueError:  # compiled functions may not say
            return set()


def call_index(index: Index, clustering: Clustering, X: Any, labels: Any, noise_label: Any, weights: Any) -> float:
    """The function's value for the user's own arguments, from which `clustering` was made."""
    X = read_numbers(X, Reading("X", keeps_missing=True)) if isinstance(X, list | tuple) else X  # checked already
    labels = _label_values(read_labels(labels, "labels", noise_label))
    options = {}
    if weights is not None:
        weights = as_numbers(weights, "sample_weight", ndim=1)
        weights = as_vector(weights, "sample_weight") if weights.ndim else np.full(labels.shape[0], float(weights))
    if index.judges_noise and noise_label is not None:
        options["noise_label"] = noise_label
    elif clustering.kept is not None:
        kept = np.concatenate(clustering.row_numbers.collect(to_host))
        if (rows := rows_at(X, kept, clustering.rows.metric == "precomputed")) is None:
            raise TypeError(
                f"X is a {type(X).__name__}, from which rows that are noise or have no weight cannot be taken out for "
                "the function of an Index. Pass X as a matrix, or give the function a parameter noise_label, and it "
                "will get all rows."
            )
        X = rows
        labels = rows_at(labels, kept)
        weights = None if weights is None else rows_at(weights, kept)
    if weights is not None:
        options["sample_weight"] = weights

    try:
        result = index.function(X, labels, **options)
    except ValueError:
        clustering.check_defined(index.name)  # other libraries refuse a single cluster with a plain ValueError
        raise
    if isinstance(result, str | bytes) or not hasattr(result, "__float__") or getattr(result, "ndim", 0) > 0:
        raise TypeError(f"The function of an Index must return one number, but {index.name} returned {result!r}.")
    if math.isnan(value := float(result)):
        raise UndefinedIndexError("The function returned NaN.")
    return value


def _label_values(raw: RawLabels) -> Any:
    if raw.names is None:
        return raw.vector
    is_uniform = len(set(map(type, raw.names))) == 1
    names = np.array(raw.names.tolist()) if is_uniform else raw.names
    return names[to_host(in_memory(raw.vector))]
