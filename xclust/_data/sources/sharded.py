"""From each rank's own rows or labels to the blocks of all."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import HOST, Array, Place, is_array, is_sparse, memory_budget, on_gpu
from xclust._data.layout import Layout
from xclust._data.ranks.calls import Sharded, check_agreement, group_of
from xclust._data.ranks.shards import RankLayout
from xclust._data.shards import Local
from xclust._data.sources.chunks import is_chunked
from xclust._data.sources.source import Source
from xclust._engines.choice import for_computing

if TYPE_CHECKING:
    from xclust._data.ranks.group import Group


class _Holding(NamedTuple):
    """What a rank with rows tells the others."""

    lengths: tuple[int, ...]
    place: str  # such as "torch on a GPU"
    facts: dict[str, Any]  # on which the ranks must agree


def open_sharded(X: Any, open_part: Callable[[Any], Source]) -> Source:
    """`open_part` opens the rows of one process."""
    group = group_of(X)
    if is_chunked(X.part):
        raise TypeError("A Dask collection cannot be sharded. Pass it as it is, or give each rank its own rows.")
    own = None if X.is_empty else open_part(X.part)
    facts: dict[str, Any] = {}
    if own is not None:
        facts["the number of columns of X"] = own.n_features
        facts["the dtype of X"] = "float32 or less" if own.is_low_precision else "float64 or integers"
        facts["whether X is sparse"] = is_sparse(X.part) or own.is_sparse
        facts["working_memory, which by default depends on the GPU"] = memory_budget(own.like)
    layout = _join(group, X.part, own and own.layout, facts)
    if layout is None:
        raise ValueError("X has 0 sample(s) on every rank, while a minimum of 1 is required.")
    described = group.share("the rows", lambda: own and (own.n_features, own.is_low_precision, own.n_entries))
    n_features, is_low_precision, n_entries = described[layout.owners[0]]
    if n_entries is not None:
        n_entries = sum(part[2] for part in described if part)
    arrays = Local([]) if own is None else own.arrays
    assert isinstance(arrays, Local)
    return Source(layout.spread(arrays), layout, n_features, is_low_precision, n_entries)


def lay_out_sharded(vector: Sharded, own: Layout) -> Layout:
    """The layout of sharded labels, of which this rank's have the layout `own`."""
    return _join(group_of(vector), own.like, own if own.n_rows else None, {}) or own


def _join(group: Group, part: Any, own: Layout | None, facts: dict[str, Any]) -> RankLayout | None:
    """The layout of all ranks' blocks, or None if there are none. `own` is None on a rank without rows."""
    shared = group.share("the layout", lambda: own and _Holding(own.lengths, _describe(own.like), facts))
    holdings = {rank: holding for rank, holding in enumerate(shared) if holding is not None}
    if not holdings:
        return None
    check_agreement({rank: {"where they compute": held.place} | held.facts for rank, held in holdings.items()})
    first = min(holdings)
    group.place = own.place if own else _place_like(holdings[first].place, part)
    like, home = (own.like, own.home) if own else (None, Place.of(part) if is_array(part) else HOST)
    if len(holdings) < group.size:
        example = group.share("an example", lambda: own.like[:0, ...] if own and group.rank == first else None)[first]
        like = example if like is None else like
    lengths = tuple(length for held in holdings.values() for length in held.lengths)
    owners = tuple(rank for rank, held in holdings.items() for _ in held.lengths)
    return RankLayout(lengths, like, home, group, owners)


def _describe(like: Array) -> str:
    library = Place.of(like).xp.__name__.rpartition(".")[2]
    return f"{library} on {'a GPU' if on_gpu(like) else 'the host'}"


def _place_like(others: str, part: Any) -> Place:
    """Where a rank without rows computes, given where the others do: on the device of its empty shard, if it can."""
    if is_array(part):
        for array in for_computing(part), part:
            if _describe(array) == others:
                return Place.of(array)
    library = importlib.import_module(others.split()[0])
    if library.__name__ == "torch":
        return Place.of(library.empty(0, device="cuda" if others.endswith("GPU") else "cpu"))
    return Place.of(library.asarray(np.zeros(1)))
