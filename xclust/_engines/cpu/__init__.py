"""The engine for rows on the host: kernels in Numba, on threads of our own. Its modules import Numba."""

from functools import cache

from xclust._engines.fallback import warn_once
from xclust._engines.interface import Engine
from xclust._engines.portable import PortableEngine
from xclust._engines.thresholds import HOST, CpuThresholds

SWITCHED_OFF = "NUMBA_DISABLE_JIT is set"


@cache
def obstacle() -> str | None:
    """Why the kernels cannot run in this process, if they cannot."""
    try:
        import numba

        if numba.config.DISABLE_JIT:
            return SWITCHED_OFF
        import xclust._engines.cpu.engine  # noqa: F401
    except Exception as error:  # such as a NumPy that is too new for Numba, or a change in Numba's private API
        return f"Numba cannot be used ({type(error).__name__}: {error})"
    return None


def open_engine(thresholds: CpuThresholds) -> Engine:
    """The CPU engine if it runs in this process, which may be a worker that was sent one; or else the portable one."""
    if (reason := obstacle()) is None:
        from xclust._engines.cpu.engine import CpuEngine

        return CpuEngine(thresholds)
    if reason != SWITCHED_OFF:
        warn_once(reason)
    return PortableEngine(HOST)
