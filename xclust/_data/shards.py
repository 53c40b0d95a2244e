"""One value for each block of rows, kept where that block is computed.

Algorithms map pure functions over shards and merge small results, so one algorithm serves an array in memory, a
stream and a cluster. A function never changes its arguments: after a worker dies it may run again.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import repeat, starmap
from typing import Any

Function = Callable[..., Any]


class Shards(ABC):
    """Every method calls `function(value, *args)` for each block.

    An argument that is itself `Shards` supplies its value for that block, or its only value.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def select(self, positions: Sequence[int]) -> "Shards":
        """The shards of some blocks."""

    @abstractmethod
    def map(self, function: Function, *args: Any) -> "Shards":
        """The results, left with their blocks."""

    @abstractmethod
    def scan(self, function: Function, *args: Any, merge: Function = operator.add) -> tuple["Shards", Any]:
        """For a function that returns a pair: the first items as by `map`, the second as by `reduce`."""

    @abstractmethod
    def pool(self, function: Function, *args: Any) -> "Shards":
        """A single shard: `function(list of all values, *args)`."""

    def view(self, function: Function, *args: Any) -> "Shards":
        """As `map`, for a cheap function whose result refers to the rows and so must not outlive a streamed block."""
        return self.map(function, *args)

    def reduce(self, function: Function, *args: Any, merge: Function = operator.add) -> Any:
        """The results, merged in the order of the blocks and brought to the caller."""
        return self.scan(lambda *values: (None, function(*values)), *args, merge=merge)[1]

    def collect(self, function: Function, *args: Any) -> list[Any]:
        """The results as a list, brought to the caller."""
        return list(self.reduce(lambda *values: [function(*values)], *args))

    def only(self) -> Any:
        """The value of a single shard, brought to the caller."""
        [value] = self.collect(lambda value: value)
        return value


class Local(Shards):
    """Shards in this process. With `load`, each is made from its item at every visit and dropped afterwards."""

    def __init__(self, items: Iterable[Any], load: Callable[[list[Any]], Iterator[Any]] | None = None) -> None:
        self.items = list(items)
        self.load = load

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items) if self.load is None else self.load(self.items)

    def _calls(self, args: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
        def column(arg: Any) -> Iterable[Any]:
            if not isinstance(arg, Local):
                return repeat(arg)
            return arg if len(arg) == len(self) else repeat(next(iter(arg)))

        return zip(self, *map(column, args), strict=False)

    def select(self, positions: Sequence[int]) -> "Local":
        return Local([self.items[position] for position in positions], self.load)

    def map(self, function: Function, *args: Any) -> "Local":
        return Local(starmap(function, self._calls(args)))

    def scan(self, function: Function, *args: Any, merge: Function = operator.add) -> tuple["Local", Any]:
        kept = []

        def small_results() -> Iterator[Any]:
            for call in self._calls(args):
                value, small = function(*call)
                kept.append(value)
                yield small

        total = reduce(merge, small_results())
        return Local(kept), total

    def pool(self, function: Function, *args: Any) -> "Local":
        return Local([function(list(self), *args)])

    def view(self, function: Function, *args: Any) -> "Local":
        if self.load is None:
            return self.map(function, *args)

        def load(positions: list[int]) -> Iterator[Any]:
            chosen = tuple(arg.select(positions) if isinstance(arg, Local) else arg for arg in args)
            return starmap(function, self.select(positions)._calls(chosen))

        return Local(range(len(self)), load)
