"""Compiling kernels, keeping them on disk, and preparing their arguments.

A kernel allocates nothing: its caller passes the results and the scratch. Numba then counts no references, which
threads would contend for. Each combination of argument types is compiled anew, so arrays go through `operand`.
"""

import hashlib
import math
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.misc.appdirs import user_cache_dir

from xclust._runtime.progress import note

_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).digest()
CACHE_LINE = 64  # bytes

if sys.platform != "win32":  # a child that was forked while another thread compiled could never take the lock
    _acquire = global_compiler_lock.acquire
    _release = global_compiler_lock.release
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)


class _DiskCache(caching.NullCache):
    """One file for each compiled kernel, named by all that went into it.

    Numba's own cache watches only the kernel's file, and processes that write at once can mix up its index.
    """

    def __init__(self, function: Any) -> None:
        self.function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        constants = {name: value for name, value in self.function.__globals__.items() if isinstance(value, int | float)}
        tools = sys.version, numba.__version__, np.__version__, codegen.magic_tuple(), numba.config.BOUNDSCHECK
        key = repr((_SOURCES, self.function.__module__, constants, signature, tools))
        folder = Path(numba.config.CACHE_DIR or user_cache_dir("numba", appauthor=False)) / "xclust"
        return folder / f"{self.function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            payload = pickle.loads(self._path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            note("compiling a kernel, once")
            return None
        return compiler.CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, result: Any) -> None:
        note("")
        path = self._path(signature, result.codegen)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # without a folder to write to, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(serialize.dumps(result._reduce()))
            draft.replace(path)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Left alone, Numba would compile a function anew for each constant that another passes to it."""
    dispatcher = numba.njit(function, _nrt=False, error_model="numpy", no_cfunc_wrapper=True, **options)
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: resolve(tuple(map(numba.types.unliteral, kinds)), named)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It runs without the GIL."""
    dispatcher = _compiled(function, nogil=True)
    dispatcher._cache = _DiskCache(function)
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
