"""The engine for sparse rows: kernels in Numba whose time grows with the entries. Its modules import Numba."""

from xclust._engines import cpu
from xclust._engines.fallback import warn_once
from xclust._engines.interface import Engine
from xclust._engines.portable import PortableEngine
from xclust._engines.thresholds import SPARSE


def open_engine(wants_kernels: bool = True) -> Engine:
    """The sparse engine if it runs in this process. The portable one makes a tile of rows dense at a time."""
    if not wants_kernels:
        return PortableEngine(SPARSE)
    if (reason := cpu.obstacle()) is not None:
        warn_once(reason)
        return PortableEngine(SPARSE)
    from xclust._engines.sparse.engine import SparseEngine

    return SparseEngine(SPARSE)
