"""Threads for work that releases the GIL. They belong to one call: it starts them when needed, and they end with it.

So concurrent calls share nothing, and a fork leaves nothing broken behind. The BLAS library's settings are only read.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from xclust._runtime.config import get_config

T = TypeVar("T")
R = TypeVar("R")


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _default_size() -> int:
    """As many threads as BLAS would use. Apple's does not say, so there OMP_NUM_THREADS is read directly."""
    if libraries := _blas_libraries():
        return min(library.num_threads or 1 for library in libraries)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdecimal() else os.cpu_count()) or 1


class _Team:
    """The helpers of one call, which run whatever is put in their queue."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.helpers: list[threading.Thread] = []

    @cached_property
    def size(self) -> int:
        return int(get_config().n_threads or _default_size())

    def send(self, work: Callable[[], None], n_helpers: int) -> None:
        for number in range(n_helpers):
            self.queue.put(partial(copy_context().run, work))
            if number == len(self.helpers):
                self.helpers.append(threading.Thread(target=self._serve, name="xclust", daemon=True))
                self.helpers[-1].start()

    def _serve(self) -> None:
        while work := self.queue.get():
            work()
            del work  # it holds the caller's arrays
        self.queue.put(None)  # for the next helper

    def disband(self) -> None:
        self.queue.put(None)
        for helper in self.helpers:
            if helper.is_alive():  # Ctrl-C may have come before it started
                helper.join()


class _Map(Generic[T, R]):
    """Items that threads claim one at a time."""

    def __init__(self, function: Callable[[T], R], items: Sequence[T]) -> None:
        self.function = function
        self.items = items
        self.results: list[Any] = [None] * len(items)
        self.errors: list[BaseException] = []
        self.lock = threading.Lock()
        self.n_claimed = 0
        self.at_work: list[threading.Lock] = []  # each helper holds one until it is done

    def claim(self) -> int | None:
        with self.lock:
            self.n_claimed += 1
            return self.n_claimed - 1 if self.n_claimed <= len(self.items) and not self.errors else None

    def work(self, report: Callable[[int], None] | None = None) -> None:
        token = _team.set(None)  # a nested map stays on its thread
        try:
            while (position := self.claim()) is not None:
                if report is not None:
                    report(position)
                self.results[position] = self.function(self.items[position])
        except BaseException as error:
            self.errors.append(error)
        finally:
            _team.reset(token)

    def help(self) -> None:
        with (busy := threading.Lock()):
            self.at_work.append(busy)
            self.work()

    def finish(self) -> list[R]:
        """Wait for the helpers that came in time to claim an item. Those that come later find none."""
        for busy in list(self.at_work):
            busy.acquire()
        if self.errors:
            raise self.errors[0]
        return self.results


_team: ContextVar[_Team | None] = ContextVar("xclust_team", default=None)


@contextmanager
def thread_team() -> Iterator[None]:
    """Lend threads to `share_out`, for the length of the block."""
    team = _Team()
    token = _team.set(team)
    try:
        yield
    finally:
        _team.reset(token)
        team.disband()


def team_size() -> int:
    """The number of threads that `share_out` has here, the caller's among them. No result may depend on it."""
    team = _team.get()
    return 1 if team is None else team.size


def share_out(function: Callable[[T], R], items: Sequence[T], report: Callable[[int], None] | None = None) -> list[R]:
    """Map over items on the team's threads, the caller's among them. An error or Ctrl-C stops them all.

    `report` is given the position of each item that the caller's own thread begins.
    """
    job = _Map(function, items)
    team = _team.get()
    try:
        if team is not None and len(items) > 1:
            team.send(job.help, min(team.size, len(items)) - 1)
        job.work(report)
    except BaseException as error:
        job.errors.append(error)
    return job.finish()
