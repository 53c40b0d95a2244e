"""The `indices` argument, checked in full before any row is read."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from xclust._data.arguments import check_choice
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import refusal
from xclust._runtime.config import config_context
from xclust._runtime.errors import UndefinedIndexError
from xclust.evaluation.custom import Index
from xclust.indices._shared.counts import are_whole, fractions_error
from xclust.indices.registry import INDICES, Entry
from xclust.results import COLUMNS

_Wanted: TypeAlias = str | Index
Indices: TypeAlias = _Wanted | Iterable[_Wanted] | Mapping[str, _Wanted | tuple[_Wanted, Mapping[str, Any]]] | None

_DEFAULTS = ("silhouette", "calinski_harabasz", "davies_bouldin", "adjusted_rand", "adjusted_mutual_info")
_IN_ONE_PLACE = ("disco", "connectivity")  # need all rows at once, as the function of an Index does
_SHARED = ("noise_label", "sample_weight", "contingency")  # data of the call, which no index has for itself


class Request(NamedTuple):
    """An index to compute."""

    entry: Entry | Index
    metric: str
    options: dict[str, Any]  # all but the metric

    @property
    def counts_noise(self) -> bool:
        return self.entry.is_external or self.entry.judges_noise


def read_requests(
    indices: Indices, metric: str, has_truth: bool, sample_weight: Any = None, is_sharded: bool = False
) -> dict[str, Request]:
    """The requests under the names that the report will give them. `metric` has been checked."""
    weights = _kind_of(sample_weight)
    if indices is None or (isinstance(indices, str) and indices == "all"):
        names = _DEFAULTS if indices is None else INDICES
        indices = [name for name in names if _suits(INDICES[name], metric, has_truth, weights)]
        indices = [name for name in indices if not (is_sharded and name in _IN_ONE_PLACE)]
    if not isinstance(indices, Mapping):
        indices = _by_name([indices] if isinstance(indices, str | Index) else indices)
    if not indices:
        raise ValueError("indices is empty. Name at least one, or pass None for the default ones.")
    for name in indices:
        if not isinstance(name, str) or name in (*COLUMNS, "auto"):
            raise ValueError(f"{name!r} cannot name an index. Use a string other than {', '.join(COLUMNS)} and auto.")
    requests = {name: _request(wanted, metric, has_truth, weights) for name, wanted in indices.items()}
    for entry, _, _ in requests.values():
        if is_sharded and (isinstance(entry, Index) or entry.name in _IN_ONE_PLACE):
            raise refusal(f"The {'Index' if isinstance(entry, Index) else 'index'} {entry.name}")
    return requests


def _kind_of(sample_weight: Any) -> str:
    """The least that an entry's `weights` must allow."""
    if sample_weight is None:
        return "none"
    return "whole" if are_whole(sample_weight) else "any"


def _takes(entry: Entry | Index, weights: str) -> bool:
    return weights == "none" or entry.weights in (weights, "any")


def _suits(entry: Entry, metric: str, has_truth: bool, weights: str) -> bool:
    return (has_truth if entry.is_external else metric in entry.metrics) and _takes(entry, weights)


def _by_name(indices: Iterable[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for index in indices:
        name = (
            index.name if isinstance(index, Index) else check_choice("Each name in a list of indices", index, INDICES)
        )
        if named.setdefault(name, index) != index:
            raise ValueError(f"Two indices are called {name!r}. Pass a mapping that gives each a name of its own.")
    return named


def _request(wanted: Any, metric: str, has_truth: bool, weights: str) -> Request:
    entry: Entry | Index
    match (wanted, {}) if isinstance(wanted, str | Index) else wanted:
        case (index, Mapping() as given) if not callable(index):
            entry = index if isinstance(index, Index) else INDICES[check_choice("An index", index, INDICES)]
            options = dict(given)
        case _:
            raise TypeError(
                f"Each value of indices must be an index's name, (name, options) or Index(function, better=...), "
                f"got {wanted!r}."
            )
    if not _takes(entry, weights):
        raise fractions_error(entry.name) if entry.weights == "whole" else _weights_error(entry)
    if isinstance(entry, Index):
        if options:
            raise ValueError(f"An Index takes no options, got {options}. Bind them with functools.partial.")
        return Request(entry, metric, options)
    if entry.is_external and not has_truth:
        raise ValueError(f"{entry.name} compares two labelings, so it needs labels_true.")
    _check_option_names(entry, options)
    if not entry.is_external:
        metric = _own_metric(entry, options.pop("metric", metric), metric)
    if options:
        _rehearse(entry, options)
    return Request(entry, metric, options)


def _weights_error(entry: Entry | Index) -> ValueError:
    remedy = "Give its function a parameter of that name" if isinstance(entry, Index) else "Repeat the rows instead"
    return ValueError(f"{entry.name} takes no sample_weight. {remedy}, or leave that index out.")


def _check_option_names(entry: Entry, options: dict[str, Any]) -> None:
    parameters = inspect.signature(entry.function).parameters.values()
    known = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in _SHARED] if options else []
    for option in options:
        if option not in known:
            raise ValueError(f"{entry.name} takes no option {option!r} here. It takes: {', '.join(known) or 'none'}.")


def _own_metric(entry: Entry, own: Any, shared: str) -> str:
    own = check_metric(own)
    if own not in entry.metrics:
        remedy = "" if shared == "precomputed" else f", or ask for ({entry.name!r}, {{'metric': 'euclidean'}})"
        raise ValueError(f"{entry.name} has no metric {own!r}, only {' and '.join(entry.metrics)}. Omit it{remedy}.")
    if (own == "precomputed") != (shared == "precomputed"):
        raise ValueError(
            f"{entry.name} cannot have metric={own!r} in a call with metric={shared!r}: X is either rows or distances."
        )
    return own


def _rehearse(entry: Entry, options: dict[str, Any]) -> None:
    """Let the index itself judge the values of its options, on four rows. The copy spares a random generator."""
    labels = [0, 0, 1, 1]
    with config_context(progress=False), suppress(UndefinedIndexError):
        entry.function(labels if entry.is_external else [[0], [1], [4], [5]], labels, **copy.deepcopy(options))
