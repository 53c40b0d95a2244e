"""The stored form of a model: a format version, builtins and NumPy arrays, so that it opens anywhere."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, in_memory, is_array, to_host
from xclust._data.sources.chunks import why_unreadable
from xclust._data.validation import as_numbers

FORMAT = 3  # 1 and 2 have fewer parameters, and differ in what MiniBatchKMeans keeps of its batches


class _StepFields(NamedTuple):
    labels: Array
    centers: Array
    inertia: float


class Step(_StepFields):
    """One iteration of a fit: the `labels` assigned, the `centers` updated from them, and their `inertia`."""

    __slots__ = ()

    @property
    def labels(self) -> Array:
        return readable(self[0], "The labels of this step")


def readable(labels: Array | str, name: str) -> Array:
    """The labels, unless they went with their Dask workers. A pickle has the reason in place of such labels."""
    if reason := labels if isinstance(labels, str) else why_unreadable(labels):
        raise AttributeError(f"{name} cannot be read: the array is gone, since {reason}. Call predict(X) for labels.")
    return labels


def pack(attributes: dict[str, Any]) -> dict[str, Any]:
    init = attributes["init"]
    if not (isinstance(init, str | list | tuple) or is_array(init)):
        with suppress(TypeError, ValueError):  # a bad parameter is for `fit` to refuse
            attributes = attributes | {"init": as_numbers(init, "init")}  # from a frame, say
    attributes = {name: _plain(value) for name, value in attributes.items()}
    generator = attributes["random_state"]
    stored_generator = None
    if isinstance(generator, np.random.Generator):
        stored_generator = "Generator", generator.bit_generator.state
    elif isinstance(generator, np.random.RandomState):
        stored_generator = "RandomState", generator.get_state(legacy=False)
    if stored_generator:
        attributes["random_state"] = None
    return {"format": FORMAT, "attributes": attributes, "generator": stored_generator}


def unpack(state: dict[str, Any]) -> dict[str, Any]:
    if state["format"] > FORMAT:
        raise ValueError(f"This model was saved in format {state['format']}, by a newer xclust. Upgrade to open it.")
    attributes = dict(state["attributes"])
    if attributes.get("history_") is not None:
        attributes["history_"] = [Step(*step) for step in attributes["history_"]]
    if state["generator"]:
        kind, words = state["generator"]
        bits = getattr(np.random, words["bit_generator"])(0)
        generator = attributes["random_state"] = getattr(np.random, kind)(bits)
        if kind == "RandomState":
            generator.set_state(words)
        else:
            bits.state = words
    return attributes


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if reason := why_unreadable(value):
        return reason
    value = in_memory(value)
    return np.asarray(to_host(value)) if is_array(value) else value
