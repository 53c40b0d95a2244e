"""Which engine runs a call.

The `xclust` logger reports each choice with its reason, at the DEBUG level.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from xclust._arrays.libraries import Array, as_tensor, on_gpu, runnable, to_host
from xclust._engines import cpu, sparse
from xclust._engines.cuda import support
from xclust._engines.fallback import warn_once
from xclust._engines.interface import Block, Engine
from xclust._engines.memo import Memo
from xclust._engines.portable import PortableEngine
from xclust._engines.thresholds import (
    CPU,
    CPU_WIDE,
    CUDA,
    CUDA_ALWAYS,
    CUPY,
    GPU,
    HOST,
    repays_cpu_kernels,
    repays_sparse_kernels,
)
from xclust._runtime.config import get_config

_log = logging.getLogger("xclust")


class Job(NamedTuple):
    """Roughly what a call will do with each row."""

    n_centers: int = 0  # how many it will be measured against, over all passes
    has_pairs: bool = False  # whether it will be measured against the other rows
    n_ranked: int = 0  # how many of its nearest centres will be listed in order
    needs_dense_rows: bool = False  # since it will be ranked among pairs or neighbours


def choose_engine(like: Array, n_rows: int, n_features: int, job: Job, is_sparse: bool = False) -> Engine:
    """The engine for rows that are computed beside `like`, an array from `for_computing`."""
    if is_sparse:
        engine = sparse.open_engine(bool(get_config().fused_kernels))
        _log.debug("The %s engine takes %d sparse rows of %d columns.", engine.name, n_rows, n_features)
        return engine
    engine, reason = _choose(like, n_rows, n_features, job)
    _log.debug("The %s engine takes %d rows of %d columns: %s.", engine.name, n_rows, n_features, reason)
    return engine if _shortcuts.get() else replace(engine, thresholds=engine.thresholds.without_shortcuts())


def _choose(like: Array, n_rows: int, n_features: int, job: Job) -> tuple[Engine, str]:
    setting = get_config().fused_kernels
    portable = PortableEngine(GPU if on_gpu(like) else HOST)
    if is_cupy_array(like):
        portable = PortableEngine(CUPY)
    if not setting:
        return portable, "fused_kernels is False"
    if _suits_triton(like):
        obstacle = support.obstacle(like)
        if obstacle is None:
            from xclust._engines.cuda.engine import CudaEngine

            return CudaEngine(CUDA_ALWAYS if setting == "always" else CUDA), "Triton runs on their device"
        if setting != "always":
            warn_once(obstacle)
    elif isinstance(like, np.ndarray):
        n_distances = job.n_centers + (n_rows if job.has_pairs else 0)
        if setting != "always" and not repays_cpu_kernels(n_rows, n_features, n_distances, job.n_ranked):
            return portable, "the job is too small to repay loading the kernels"
        obstacle = cpu.obstacle()
        if obstacle is None or setting != "always":
            thresholds = CPU if n_features < CPU.byte_columns else CPU_WIDE
            return cpu.open_engine(thresholds), obstacle or "they are on the host"
    else:
        obstacle = f"there are no kernels for a {type(like).__module__} array on {like.device}"
    if setting == "always":
        raise RuntimeError(f"fused_kernels is 'always', but {obstacle}.")
    return portable, obstacle


def prefers_sparse(n_rows: int, n_features: int, n_entries: int) -> bool:
    """Whether sparse rows that could be made dense had better stay as they are."""
    setting = get_config().fused_kernels
    return setting == "always" or (bool(setting) and repays_sparse_kernels(n_rows, n_features, n_entries))


def for_computing(array: Array) -> Array:
    """The array in the library whose engine is fastest on its memory: for Triton's kernels that is PyTorch."""
    if get_config().fused_kernels and _suits_triton(array) and support.obstacle(array) is None:
        return as_tensor(array)
    return runnable(array)


def for_boxes(block: Block) -> Block:
    """Narrow rows where a tree of boxes is searched quickest: on the host, since on a GPU each step is a launch."""
    if not on_gpu(block.data):
        return block
    data = to_host(block.stored(slice(0, len(block))))
    names = ["row_means", "scale", "origin", "norms"]
    vectors: dict[str, Array] = {name: to_host(value) for name in names if (value := getattr(block, name)) is not None}
    engine = choose_engine(data, len(block), block.n_features, Job(has_pairs=True))
    dtype = np.float64 if block.itemsize == 8 else np.float32
    return replace(block, engine=engine, data=data, dtype=dtype, picks=None, findings=Memo(), **vectors)


def _suits_triton(array: Array) -> bool:
    if on_gpu(array):
        return True
    is_interpreted = get_config().fused_kernels == "always" and support.is_interpreted()
    return is_interpreted and is_torch_array(array) and array.is_cpu


_shortcuts: ContextVar[bool] = ContextVar("xclust_shortcuts", default=True)


def takes_shortcuts() -> bool:
    """Whether a small call may do without an engine."""
    return _shortcuts.get() and get_config().fused_kernels != "always"


@contextmanager
def without_shortcuts() -> Iterator[None]:
    """Send small inputs down the routes of large ones, with all their bounds, so that tests can reach those."""
    token = _shortcuts.set(False)
    try:
        yield
    finally:
        _shortcuts.reset(token)
