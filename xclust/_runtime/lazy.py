"""Attributes that are computed when first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`functools.cached_property` without a lock.

    On Python 3.11 that has one lock for all instances, so concurrent calls wait for each other, and a process that
    was forked during one waits for ever. Here two threads may both compute the value, and the first result is kept.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self.compute.__name__, self.compute(instance))
        return value
