"""Settings: process-wide defaults, overridden for the span of a `with` block."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, Literal


@dataclass(frozen=True)
class Config:
    """The settings in force; `config_context` describes them."""

    working_memory: float | None = None
    progress: bool | None = None
    fused_kernels: bool | Literal["always"] = True
    n_threads: int | None = None

    def __post_init__(self) -> None:
        memory = self.working_memory
        threads = self.n_threads
        if memory is not None and (memory is True or not (isinstance(memory, Real) and 0 < memory < math.inf)):
            raise ValueError(f"working_memory must be a positive number of MiB or None, got {memory!r}.")
        if threads is not None and (threads is True or not (isinstance(threads, Integral) and threads >= 1)):
            raise ValueError(f"n_threads must be a positive integer or None, got {threads!r}.")
        if self.progress not in (True, False, None):
            raise ValueError(f"progress must be True, False or None, got {self.progress!r}.")
        if self.fused_kernels not in (True, False, "always"):
            raise ValueError(f"fused_kernels must be True, False or 'always', got {self.fused_kernels!r}.")


_default = Config()
_overrides: ContextVar[dict[str, Any] | None] = ContextVar("xclust_config", default=None)
_overridden = lru_cache(typed=True)(replace)  # the settings are read for every tile


def get_config() -> Config:
    """Return the settings in force in this thread."""
    overrides = _overrides.get()
    return _overridden(_default, **overrides) if overrides else _default


def set_config(**settings: Any) -> None:
    """Change the defaults of the whole process. Takes the settings of `config_context`."""
    global _default
    _default = replace(_default, **settings)


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """Change settings for this thread, within a `with` block.

    Parameters
    ----------
    working_memory : float or None
        Budget for temporary arrays, in MiB. None means 1024 on the host, and on a GPU a sixteenth of its total
        memory if that is more.
    progress : bool or None
        None shows a bar in a terminal or notebook once a call has run for two seconds; True shows it at once.
    fused_kernels : bool or "always"
        Whether to use compiled kernels: where they pay (the default), never, or at every size, with an error where
        none can run.
    n_threads : int or None
        Threads for arrays on the host. None means as many as the BLAS library would use.

    Examples
    --------
    >>> import xclust
    >>> with xclust.config_context(working_memory=64):
    ...     xclust.get_config().working_memory
    64
    """
    replace(_default, **settings)  # checks them
    token = _overrides.set((_overrides.get() or {}) | settings)
    try:
        yield
    finally:
        _overrides.reset(token)
