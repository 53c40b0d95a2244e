"""One progress bar for a call, however deeply its loops nest."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from xclust._runtime.config import get_config

_DELAY = 2.0  # seconds


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Bar:
    """A bar from 0 to 1 that costs nothing until it is due."""

    def __init__(self, title: str, delay: float) -> None:
        self.title = title
        self.due = time.monotonic() + delay
        # The share that belongs to the innermost step under way.
        self.start = 0.0
        self.width = 1.0
        self.shown: Any = None
        self.lock = threading.Lock()  # any of the call's threads may leave a note

    def move(self, start: float, width: float) -> None:
        self.start = start
        self.width = width
        if self.shown is None and time.monotonic() >= self.due:
            self.show()
        if self.shown is not None and start > self.shown.n:
            self.shown.update(min(start, 1.0) - self.shown.n)

    def show(self) -> Any:
        with self.lock:
            if self.shown is None:
                from tqdm.auto import tqdm

                threadless = type("tqdm", (tqdm,), {"monitor_interval": 0})
                layout = "{l_bar}{bar}| {remaining} left{postfix}"
                self.shown = threadless(desc=self.title, total=1.0, initial=self.start, leave=False, bar_format=layout)
        return self.shown


_bar: ContextVar[_Bar | None] = ContextVar("xclust_bar", default=None)


@contextmanager
def progress_bar(title: str) -> Iterator[None]:
    """Show the progress of the `steps` inside, unless a caller already does."""
    wanted = get_config().progress
    if _bar.get() is not None or not (_is_watched() if wanted is None else wanted):
        yield
        return
    bar = _Bar(title, 0.0 if wanted else _DELAY)
    token = _bar.set(bar)
    try:
        bar.move(0.0, 1.0)
        yield
    finally:
        _bar.reset(token)
        if bar.shown is not None:
            bar.shown.close()


def note(text: str) -> None:
    """Say beside the bar what the call is waiting for, or nothing. A bar that is not yet due is shown now."""
    if (bar := _bar.get()) is not None and (text or bar.shown is not None):
        bar.show().set_postfix_str(text)


def steps(total: int) -> Callable[[int], None]:
    """Divide the step under way into `total` smaller ones. Call the result with each one's number as it begins."""
    bar = _bar.get()
    if bar is None:
        return lambda _: None
    start = bar.start
    width = bar.width / max(total, 1)
    return lambda step: bar.move(start + step * width, width)


def stages(*shares: float) -> Callable[[int], None]:
    """As `steps`, for steps of unequal length: each takes its share of the step under way."""
    bar = _bar.get()
    if bar is None:
        return lambda _: None
    start = bar.start
    unit = bar.width / sum(shares)
    return lambda stage: bar.move(start + sum(shares[:stage]) * unit, shares[stage] * unit)
