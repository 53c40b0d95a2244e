"""Shards on the ranks of a group, and the layout of their rows."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from xclust._arrays.libraries import Array
from xclust._arrays.ops import full
from xclust._data.layout import Layout
from xclust._data.ranks.calls import Sharded, bind
from xclust._data.shards import Function, Local, Shards

if TYPE_CHECKING:
    from xclust._data.ranks.group import Group

_EVERY_RANK = -1  # the owner of a pooled shard, of which each rank has a copy


class OnRanks(Shards):
    """Each rank holds the values of its own blocks, and knows who holds the others."""

    def __init__(self, group: Group, owners: tuple[int, ...], own: Local) -> None:
        self.group = group
        self.owners = owners
        self.own = own

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def _is_own(self) -> list[bool]:
        return [owner in (self.group.rank, _EVERY_RANK) for owner in self.owners]

    @property
    def _reports(self) -> bool:
        """Whether this rank has results to send. The first speaks for a pooled shard, so that all get the same bits."""
        return self.group.rank in self.owners or (self.group.rank == 0 and _EVERY_RANK in self.owners)

    def _for_own_blocks(self, args: tuple[Any, ...]) -> list[Any]:
        def own_part(arg: Any) -> Any:
            if isinstance(arg, OnRanks):
                is_here = arg.owners in (self.owners, (_EVERY_RANK,))
                return arg.own if is_here else arg.pool(operator.itemgetter(0)).own
            if isinstance(arg, Local) and len(arg) == len(self):
                return arg.select(list(compress(range(len(self)), self._is_own)))
            return arg

        return [own_part(arg) for arg in args]

    def select(self, positions: Sequence[int]) -> OnRanks:
        is_own = self._is_own
        own_positions = np.cumsum(is_own) - 1
        own = self.own.select([int(own_positions[position]) for position in positions if is_own[position]])
        return OnRanks(self.group, tuple(self.owners[position] for position in positions), own)

    def map(self, function: Function, *args: Any) -> OnRanks:
        return OnRanks(self.group, self.owners, self.own.map(function, *self._for_own_blocks(args)))

    def view(self, function: Function, *args: Any) -> OnRanks:
        return OnRanks(self.group, self.owners, self.own.view(function, *self._for_own_blocks(args)))

    def scan(self, function: Function, *args: Any, merge: Function = operator.add) -> tuple[OnRanks, Any]:
        own_args = self._for_own_blocks(args)
        kept = Local([])

        def compute() -> list[Any]:
            nonlocal kept
            if not len(self.own):
                return []
            kept, total = self.own.scan(function, *own_args, merge=merge)
            return [total] if self._reports else []

        total = self._merge(_name(function), compute, merge)
        return OnRanks(self.group, self.owners, kept), total

    def reduce(self, function: Function, *args: Any, merge: Function = operator.add) -> Any:
        own_args = self._for_own_blocks(args)
        return self._merge(
            _name(function), lambda: [self.own.reduce(function, *own_args, merge=merge)] if self._reports else [], merge
        )

    def collect(self, function: Function, *args: Any) -> list[Any]:
        return self._list(function, args, is_bulky=False)

    def pool(self, function: Function, *args: Any) -> OnRanks:
        values = list(self.own) if _EVERY_RANK in self.owners else self._list(lambda value: value, (), is_bulky=True)
        return OnRanks(self.group, (_EVERY_RANK,), Local([values])).map(function, *args)

    def _merge(self, step: str, compute: Function, merge: Function) -> Any:
        if merge is operator.add:
            return reduce(merge, self.group.add(step, compute))
        return reduce(merge, (total for totals in self.group.share(step, compute) for total in totals))

    def _list(self, function: Function, args: tuple[Any, ...], is_bulky: bool) -> list[Any]:
        own_args = self._for_own_blocks(args)
        shared = self.group.share(
            _name(function), lambda: self.own.collect(function, *own_args) if self._reports else [], is_bulky=is_bulky
        )
        by_rank = [iter(values) for values in shared]
        return [next(by_rank[max(owner, 0)]) for owner in self.owners]


def _name(function: Function) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


@dataclass(frozen=True)
class RankLayout(Layout):
    """The blocks of all ranks, in the order of the ranks. A rank without rows has none."""

    group: Group
    owners: tuple[int, ...]

    @property
    def own(self) -> Layout:
        """That of this rank's blocks."""
        lengths = compress(self.lengths, (owner == self.group.rank for owner in self.owners))
        return Layout(tuple(lengths), self.like, self.home)

    def spread(self, own: Local) -> OnRanks:
        return OnRanks(self.group, self.owners, own)

    def beside(self, values: Any) -> Any:
        return bind(values, self.group)

    def generator(self, random_state: Any) -> np.random.Generator:
        return np.random.default_rng(self.group.seed(random_state))

    def split(self, vector: Array, name: str) -> Shards:
        pieces = self.own.split(vector.part if isinstance(vector, Sharded) else vector, name)
        assert isinstance(pieces, Local)
        return self.spread(pieces)

    def fill(self, value: float) -> Shards:
        pieces = self.own.fill(value)
        assert isinstance(pieces, Local)
        return self.spread(pieces)

    def export(self, parts: Any) -> Array:
        """The results for this rank's rows."""
        own = list(parts.own)
        if len(set(self.owners)) < self.group.size:  # a rank without rows must learn their type and width
            own = parts.select([0]).collect(lambda part: full((0, *part.shape[1:]), 0, part)) + own
        return self.own.export(own)
