"""Shards on Dask workers. Dask is imported only once there are any."""

import operator
from collections.abc import Sequence
from dataclasses import asdict
from functools import reduce
from typing import Any

from xclust._arrays.libraries import HOST, Array
from xclust._data.shards import Function, Local, Shards
from xclust._runtime.config import config_context, get_config

_FAN_IN = 8  # results that one task merges, so that no worker has to hold those of all chunks


class _Box:
    """Hides a value from Dask, which would search tuples and lists for tasks and rebuild them."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


def _run(function: _Box, settings: _Box, *args: _Box) -> _Box:
    with config_context(**settings.value), HOST.active():
        return _Box(function.value(*(arg.value for arg in args)))


def _delayed(value: Any, **options: Any) -> Any:
    import dask

    return dask.delayed(value, **options)


def _persist(*tasks: Any, optimize_graph: bool = False) -> Any:
    import dask

    return dask.persist(*tasks, optimize_graph=optimize_graph)


def _send(value: Any) -> Any:
    return _delayed(_Box(value), traverse=False)


def _tasks(function: Function, calls: Sequence[Sequence[Any]]) -> list[Any]:
    """One task for each row of boxed arguments, run under the caller's settings."""
    shared = _send(function), _Box(asdict(get_config()) | {"progress": False})
    return [_delayed(_run)(*shared, *call) for call in calls]


class Remote(Shards):
    def __init__(self, boxes: Sequence[Any]) -> None:
        self.boxes = list(boxes)

    @classmethod
    def of(cls, collection: Any, function: Function) -> "Remote":
        """`function` of each partition of a frame, or each chunk of an array that is cut along its first axis alone."""
        parts = collection.to_delayed()
        boxes = [[_delayed(_Box)(part)] for part in getattr(parts, "flat", parts)]
        return cls(_persist(*_tasks(function, boxes), optimize_graph=True))

    def __len__(self) -> int:
        return len(self.boxes)

    def _apply(self, function: Function, args: tuple[Any, ...]) -> list[Any]:
        def column(arg: Any) -> list[Any]:
            if isinstance(arg, Remote):
                boxes = arg.boxes
            else:
                boxes = [_send(value) for value in (arg if isinstance(arg, Local) else [arg])]
            return boxes if len(boxes) == len(self) else boxes * len(self)

        return _tasks(function, list(zip(self.boxes, *map(column, args), strict=True)))

    def select(self, positions: Sequence[int]) -> "Remote":
        return Remote([self.boxes[position] for position in positions])

    def map(self, function: Function, *args: Any) -> "Remote":
        return Remote(_persist(*self._apply(function, args)))

    def scan(self, function: Function, *args: Any, merge: Function = operator.add) -> tuple["Remote", Any]:
        results = [[result] for result in self._apply(function, args)]
        kept, small = (_tasks(operator.itemgetter(item), results) for item in (0, 1))
        while len(small) > 1:
            groups = [small[start : start + _FAN_IN] for start in range(0, len(small), _FAN_IN)]
            small = _tasks(lambda *values: reduce(merge, values), groups)
        total, *boxes = _persist(*small, *kept)
        return Remote(boxes), total.compute(optimize_graph=False).value

    def pool(self, function: Function, *args: Any) -> "Remote":
        return Remote(_tasks(lambda *values: list(values), [self.boxes])).map(function, *args)

    def as_dask(self, lengths: Sequence[int], meta: Array) -> Any:
        """The shards, which are arrays like `meta`, as one Dask array."""
        import dask.array as da

        parts = [_delayed(operator.attrgetter("value"))(box) for box in self.boxes]
        shapes = [(length, *meta.shape[1:]) for length in lengths]
        return da.concatenate(
            [da.from_delayed(part, shape, meta=meta) for part, shape in zip(parts, shapes, strict=True)]
        )
