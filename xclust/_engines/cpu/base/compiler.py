"""Compiling kernels, keeping them on disk, and preparing their arguments.

A kernel allocates nothing: its caller passes the results and the scratch. Numba then counts no references, which
threads would contend for. Each combination of argument types is compiled anew, so arrays go through `operand`.

Whatever goes wrong while a kernel is compiled or loaded, a change in Numba's private API included, is a `KernelError`.
"""

import gc
import hashlib
import logging
import math
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from xclust._runtime.errors import KernelError
from xclust._runtime.progress import note

CACHE_LINE = 64  # bytes
TRIPLE, CPU_NAME, CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()

if sys.platform != "win32":  # a child that was forked while another thread compiled could never take the lock
    _lock = global_compiler_lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _modules(folder: Traversable) -> Iterator[bytes]:
    """The source or bytecode of each, whether they lie in a folder or in a zip."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _modules(entry)


@cache
def _sources(package: str) -> list[bytes]:
    return [_digest(module) for module in _modules(files(package))]


class _DiskCache:
    """One file for each compiled kernel, named by all that went into it, and beginning with a checksum.

    Numba's own cache watches only the kernel's file, and processes that write at once can mix up its index. Neither
    pickle nor LLVM notices damaged machine code.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self.sources = _sources("xclust._engines.cpu") + _sources(function.__globals__["__package__"])

    def _path(self, signature: Any) -> Path:
        constants = {name: value for name, value in self.function.__globals__.items() if isinstance(value, int | float)}
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__, numba.config.BOUNDSCHECK
        processor = TRIPLE, CPU_NAME, CPU_FEATURES
        key = repr((self.sources, self.function.__module__, constants, signature, tools, processor))
        folder = Path(numba.config.CACHE_DIR or user_cache_dir("numba", appauthor=False)) / "xclust"
        return folder / f"{self.function.__name__}-{_digest(key.encode()).hex()[:32]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature)
        with suppress(OSError):
            checksum, _, payload = path.read_bytes().partition(b"\n")
            if checksum == _checksum(path, payload):
                return CompileResult._rebuild(context, *pickle.loads(payload))
        note("compiling a kernel, once")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        note("")
        path = self._path(signature)
        payload = dumps(result._reduce())
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # without a folder to write to, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(_checksum(path, payload) + b"\n" + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the name too, so that one kernel's file cannot stand in for another's."""
    return _digest(path.name.encode() + payload).hex().encode()


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Left alone, Numba would compile a function anew for each constant that another passes to it."""
    dispatcher = numba.njit(function, _nrt=False, error_model="numpy", no_cfunc_wrapper=True, **options)
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: resolve(tuple(map(numba.types.unliteral, kinds)), named)
    return dispatcher


@contextmanager
def _garbage_left_lying() -> Iterator[None]:
    """Numba makes millions of objects, and looking for garbage among them would add a sixth to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It runs without the GIL."""
    dispatcher = _compiled(function, nogil=True)
    if (disk := _DiskCache(function)).sources:  # a frozen program may show none, and could not tell a stale kernel
        dispatcher._cache = disk
    compile_or_load = dispatcher.compile
    failures: dict[Any, Exception] = {}

    def try_once(signature: Any) -> Any:
        if signature not in failures:
            try:
                with global_compiler_lock, _garbage_left_lying():
                    return compile_or_load(signature)
            except Exception as error:
                logging.getLogger("xclust").debug("%s does not compile.", function.__name__, exc_info=True)
                failures[signature] = error
        raise KernelError(f"Numba {numba.__version__} cannot compile the kernels") from failures[signature]

    dispatcher.compile = try_once
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It becomes part of them, so it may take and return vectors."""
    return _compiled(function, forceinline=True, no_cpython_wrapper=True)


def operand(array: np.ndarray | None, dtype: Any, ndim: int = 1) -> np.ndarray:
    """The array in the one form that kernels are compiled for, copied only if it is not. None becomes empty."""
    if array is None:
        return np.empty((0,) * ndim, dtype)
    return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype, order="C")


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An unfilled array that starts on a cache line, so that no vector in it straddles two."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)
