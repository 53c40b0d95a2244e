"""`sharded`, and the calls that take it: how the ranks enter one together, and leave it together."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import wraps
from itertools import pairwise
from numbers import Number
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from xclust._arrays.libraries import is_array, to_host
from xclust._runtime.config import get_config

if TYPE_CHECKING:
    from xclust._data.ranks.group import Group

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BY_ROW = ("X", "labels", "labels_true", "labels_pred", "sample_weight")  # arguments of which each rank has its part
_FREE = ("y", "labelings", "random_state", "verbose", "progress")  # and others that may differ from rank to rank


@dataclass(frozen=True, eq=False, repr=False)
class Sharded:
    """One process's part of the rows, or of a vector with a value for each row. Made by `sharded`."""

    part: Any
    process_group: Any = None
    group: Group | None = None  # during a call
    shape: tuple[int, ...] = ()  # of all parts together, once labels have been read

    def __repr__(self) -> str:
        return f"sharded({type(self.part).__name__})"

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise refusal("This function")

    @property
    def is_empty(self) -> bool:
        if isinstance(self.part, list | tuple):  # of rows, or of batches
            return all(getattr(batch, "shape", ())[:1] == (0,) for batch in self.part)
        return tuple(getattr(self.part, "shape", ())[:1]) == (0,)


def sharded(X: Any, *, group: Any = None) -> Sharded:
    """Mark this process's part of rows that are spread over the ranks of torch.distributed.

    Every rank of the group must then make the same call, with its own rows, labels and weights. Scores, reports and
    centres are those of all rows, and equal on all ranks. Results with a value for each row are the rank's own. An
    error on one rank is raised on all. A DTensor that is split by rows means the same, and needs no mark.

    Parameters
    ----------
    X : array of shape (n_own_samples, n_features) or (n_own_samples,)
        Rows in any container but Dask's, or labels for an external index. There may be none.
    group : torch.distributed.ProcessGroup, optional
        By default, all ranks.

    Examples
    --------
    >>> model = xclust.KMeans(100).fit(xclust.sharded(own_rows))  # doctest: +SKIP
    >>> xclust.silhouette_score(xclust.sharded(own_rows), model.labels_)  # doctest: +SKIP
    """
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        raise RuntimeError("sharded needs a process group. Call torch.distributed.init_process_group first.")
    if distributed.get_rank(group) < 0:
        raise ValueError("This process is no member of the group. Make the call on the group's own ranks alone.")
    given = _as_sharded(X)
    if not isinstance(given, Sharded):
        return Sharded(given, group)
    return given if group is None else replace(given, process_group=group)


def is_sharded(value: Any) -> bool:
    return isinstance(value, Sharded) or (_is_dtensor(value) and isinstance(_as_sharded(value), Sharded))


def group_of(value: Any) -> Group:
    """The ranks that are in a call together. Only a `collective` function has brought them together."""
    if not isinstance(value, Sharded) or value.group is None:
        raise refusal("This function")
    return value.group


def refusal(name: str) -> TypeError:
    return TypeError(
        f"{name} does not work on sharded rows or a DTensor. Call it on one rank, with its own rows or with a sample "
        "that you have gathered."
    )


def refuse_sharded(name: str, *values: Any) -> None:
    """Every rank raises this error by itself, so none is left waiting."""
    if any(map(is_sharded, values)):
        raise refusal(name)


def own_part(value: Any) -> Any:
    value = _as_sharded(value)
    return value.part if isinstance(value, Sharded) else value


def bind(value: Any, group: Group) -> Any:
    """An argument with a value for each row as this rank's part, whether or not it was marked."""
    if value is None or (isinstance(value, Sharded) and value.group is group):
        return value
    return Sharded(own_part(value), group=group)


def collective(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a public function that works across ranks. If one argument is sharded, all of `_BY_ROW` are.

    It also does what `eager` does, without a second frame between the caller and a warning.
    """

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():
            return torch.compiler.disable(call)(*args, **kwargs)
        if torch is None or not any(map(_is_marked, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return _call_together(function, bound)

    return call


def check_agreement(facts_by_rank: Mapping[int, Mapping[str, Any]]) -> None:
    for (first, ours), (rank, theirs) in pairwise(facts_by_rank.items()):
        for name, value in ours.items():
            if theirs.get(name) != value:
                raise ValueError(
                    f"The ranks disagree on {name}: rank {first} has {value}, but rank {rank} has {theirs.get(name)}. "
                    "Make it the same on all."
                )


def _call_together(function: Callable[..., Result], bound: inspect.BoundArguments) -> Result:
    from xclust._data.ranks.group import Group

    arguments = bound.arguments
    by_row = {name: _as_sharded(value) for name, value in arguments.items() if name in _BY_ROW}
    arguments.update(by_row)
    marked = [value for value in by_row.values() if isinstance(value, Sharded)]
    if not marked:  # whole copies of a DTensor
        return function(*bound.args, **bound.kwargs)
    outer = next((value.group for value in marked if value.group is not None), None)
    group = outer or Group(marked[0].process_group, marked[0].part)
    arguments.update({name: bind(value, group) for name, value in by_row.items()})
    if outer is not None:  # which will see to any error
        return function(*bound.args, **bound.kwargs)

    try:
        check_agreement(dict(enumerate(group.share("the start of the call", lambda: _facts(function, arguments)))))
        result = function(*bound.args, **bound.kwargs)
    except Exception as error:
        group.end(error)
        raise
    group.end(None)
    return result


def _facts(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What must be the same on all ranks, or they would compute different things and mix them."""
    options = {"the function": function.__qualname__, **asdict(get_config()), **arguments}
    if (model := options.pop("self", None)) is not None:
        options |= model.get_params()
        if function.__name__ != "fit":
            options["cluster_centers_"] = getattr(model, "cluster_centers_", None)
    return {name: _outline(value) for name, value in options.items() if name not in _FREE}


def _outline(value: Any) -> Any:
    """Equal for equal arguments in different processes, and short."""
    if isinstance(value, Sharded):
        return "values"
    if value is None or isinstance(value, str | bytes | Number | range):
        return str(value)
    if is_array(value):
        return f"an array with the hash {hashlib.sha256(to_host(value).tobytes()).hexdigest()[:12]}"
    if isinstance(value, Mapping):
        return {str(name): _outline(item) for name, item in value.items() if name not in _FREE}
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    return type(value).__name__


def _is_marked(value: Any) -> bool:
    return isinstance(value, Sharded) or _is_dtensor(value)


def _is_dtensor(value: Any) -> bool:
    tensors = sys.modules.get("torch.distributed.tensor")
    return tensors is not None and isinstance(value, tensors.DTensor)


def _as_sharded(value: Any) -> Any:
    """A DTensor as what it means: a sharded part, or a plain tensor if every rank has all of it."""
    if not _is_dtensor(value):
        return value
    split = [axis for axis, placement in enumerate(value.placements) if not placement.is_replicate()]
    if not split:
        return value.detach().to_local()
    if len(split) > 1 or not value.placements[split[0]].is_shard(0):
        raise ValueError(
            f"A DTensor must be split by rows along one axis of its mesh, but has the placements {value.placements}. "
            "Call its redistribute with one Shard(0), and Replicate() for any other axes."
        )
    return Sharded(value.detach().to_local(), value.device_mesh.get_group(split[0]))
