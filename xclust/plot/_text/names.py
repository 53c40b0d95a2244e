"""The text that stands for each cluster."""

from collections.abc import Iterable, Set
from typing import Any

import numpy as np

from xclust._arrays.libraries import is_array, to_host
from xclust._data.labels import Labels


def cluster_names(labels: Labels, names: Any) -> list[str]:
    """From a mapping, a function or a sequence in the order of the labels. By default, the labels themselves."""
    values = labels.values.tolist()
    if names is None:
        texts = values
    elif hasattr(names, "items"):
        texts = _look_up(labels, names)
    elif callable(names):
        texts = [names(value) for value in values]
    elif isinstance(names, Iterable) and not isinstance(names, str | bytes | Set):
        texts = list(names)
        if len(texts) != len(values):
            raise ValueError(
                f"names has {len(texts)} entries but there are {len(values)} clusters, noise aside. "
                "Give one for each, in the order of the sorted labels, or a dict from label to name."
            )
    else:
        raise TypeError(f"names must be a dict from label to name, a list or a function, got {type(names).__name__}.")
    return [str(text) for text in texts]


def _look_up(labels: Labels, names: Any) -> list[Any]:
    """Labels without a name stand for themselves. Names without a label may belong to rows that are not plotted."""
    if hasattr(names, "columns"):
        raise TypeError("names is a table. Pass one column, indexed by label, or a dict from label to name.")
    values = labels.values.tolist()
    known = {
        to_host(key).item() if is_array(key) and not np.isscalar(key) else key: name for key, name in names.items()
    }
    key_kinds, label_kinds = ({isinstance(item, str) for item in items} for items in (known, values))
    if known and values and key_kinds.isdisjoint(label_kinds):  # JSON turns keys into text, for one
        raise ValueError(
            f"No key of names is a label: it has keys such as {next(iter(known))!r}, and the labels are such as "
            f"{values[0]!r}. Give the keys in the labels' own type."
        )
    return [known.get(value, value) for value in values]
