"""The conventions of scikit-learn's estimators, without depending on it."""

import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from xclust._arrays.libraries import Array, in_memory, to_host
from xclust._data.arguments import check_choice

_OUTPUTS = ("default", "pandas", "polars")
_WEIGHTED_METHODS = ("fit", "partial_fit", "score")
UNCHANGED = "$UNCHANGED$"  # as in sklearn.utils.metadata_routing


def sklearn_class(name: str, otherwise: type) -> Any:
    """Code written for scikit-learn catches or filters its errors and warnings, and has imported them by then."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, otherwise)


class Estimator:
    # Builtins, so that a pickle opens without scikit-learn. An instance has them only once they have been set.
    _output: str  # from `set_output`
    _weight_requests: dict[str, bool | str | None]  # by method

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @classmethod
    def _default_params(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments, for the next fit."""
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"Invalid parameter {min(unknown)!r} for {self!r}. Valid are {list(self.get_params())}.")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        shown = []
        for name, default in self._default_params().items():
            value = getattr(self, name)
            text = f"<array of shape {tuple(value.shape)}>" if getattr(value, "ndim", 0) else repr(value)
            if text != repr(default):
                shown.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        transformer = TransformerTags(preserves_dtype=["float64", "float32"])
        return Tags("clusterer", TargetTags(required=False), transformer, input_tags=InputTags(sparse=True))

    def __sklearn_clone__(self) -> Self:
        from sklearn.base import clone

        twin = type(self)(**clone(self.get_params(), safe=False))
        kept = vars(self).keys() & {"_output", "_weight_requests"}
        vars(twin).update({name: getattr(self, name) for name in kept})
        return twin

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a "pandas" or "polars" DataFrame, on the host, or by "default" an array.

        Until this is called, scikit-learn's `transform_output` setting decides. None changes nothing.
        """
        if transform is not None:
            self._output = check_choice("transform", transform, _OUTPUTS)
        return self

    def _as_output(self, table: Array, X: Any, names: Callable[[], np.ndarray]) -> Any:
        """What `transform` made of X, in the container that the user asked for."""
        sklearn = sys.modules.get("sklearn")  # whose settings nobody has changed unless it was imported
        output = getattr(self, "_output", None) or (sklearn.get_config()["transform_output"] if sklearn else "default")
        if check_choice("transform_output", output, _OUTPUTS) == "default":
            return table
        library = importlib.import_module(output)
        values = to_host(in_memory(table))
        if output == "polars":
            return library.DataFrame(values, schema=names().tolist(), orient="row")
        index = X.index if isinstance(X, library.DataFrame | library.Series) else None
        return library.DataFrame(values, index=index, columns=names(), copy=False)

    def get_metadata_routing(self) -> Any:
        """Which methods ask scikit-learn's meta-estimators for `sample_weight`, as a `MetadataRequest`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=self)
        requests = getattr(self, "_weight_requests", {})
        for method in _WEIGHTED_METHODS:
            if hasattr(self, method):
                getattr(routing, method).add_request(param="sample_weight", alias=requests.get(method))
        return routing

    def set_fit_request(self, *, sample_weight: bool | str | None = UNCHANGED) -> Self:
        """Say whether scikit-learn's metadata routing passes weights to `fit`.

        True asks for them, False declines them, None makes passing them an error, and a name asks for the metadata
        of that name instead.
        """
        return self._request_weights("fit", sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None = UNCHANGED) -> Self:
        """As `set_fit_request`, for `score`."""
        return self._request_weights("score", sample_weight)

    def _request_weights(self, method: str, alias: bool | str | None) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request is only available when metadata routing is enabled. "
                "Call sklearn.set_config(enable_metadata_routing=True) first."
            )
        if alias != UNCHANGED:
            getattr(self.get_metadata_routing(), method).add_request(param="sample_weight", alias=alias)  # checks it
            self._weight_requests = getattr(self, "_weight_requests", {}) | {method: alias}
        return self
