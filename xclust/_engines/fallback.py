"""How an engine with kernels leaves work to the portable one."""

import inspect
import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from xclust._engines.interface import Block
from xclust._engines.portable import PortableEngine
from xclust._runtime.errors import KernelError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def or_portable(method: Callable[Arguments, Result | None]) -> Callable[Arguments, Result]:
    """Decorates an engine's primitive. The portable one of the same name takes the call in three cases.

    The engine's `can_read` is false for a block among the arguments, the method returns None, or a kernel fails.
    """

    @wraps(method)
    def primitive(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        engine: Any = args[0]
        result = None
        if all(engine.can_read(block) for block in args if isinstance(block, Block)):
            try:
                result = method(*args, **options)
            except KernelError as error:
                warn_once(str(error))
        return portable.__get__(engine)(*args[1:], **options) if result is None else result

    portable = inspect.getattr_static(PortableEngine, method.__name__)
    return primitive


@cache
def warn_once(obstacle: str) -> None:
    logging.getLogger("xclust").warning("The slower portable code takes over, because %s.", obstacle)
