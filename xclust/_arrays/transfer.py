"""Bringing blocks of rows from the host to where they are computed, each while the one before is in use."""

import importlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any

import array_api_compat
import numpy as np

from xclust._arrays.libraries import HOST, Array, Place, as_numpy, cuda_library, row_major
from xclust._arrays.tiles import slices
from xclust._runtime.threads import share_out, thread_team

_STAGE_BYTES = 2**28  # a piece in page-locked memory, whose transfer overlaps the filling of the next
_COPY_BYTES = 2**22  # what one thread copies at a time


def resolve_device(device: Any) -> Place:
    """The place for a device given as a string, a `torch.device` or a `cupy.cuda.Device`."""
    if device is None or str(device) == "cpu":
        return HOST
    if type(device).__module__.startswith("cupy"):
        index = device.id
    else:
        kind, _, number = str(device).partition(":")
        if kind != "cuda" or not (number.isdigit() or not number):
            raise ValueError(f"device must be None, 'cpu', 'cuda', 'cuda:N' or a device object, got {device!r}.")
        index = int(number) if number else None
        if (library := cuda_library()) is None:
            raise ValueError(f"device={device!r} needs a GPU, and a CUDA build of PyTorch or CuPy.")
        if library.__name__ == "torch":
            return Place.of(library.empty(0, device=device))
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Device(index):
        return Place.of(cupy.ones(1))


def fetch_ahead(reads: Iterable[Callable[[], Any]], place: Place) -> Iterator[Array]:
    """What each of `reads` returns, at `place`. Bound for a GPU, the next is read and sent on another thread."""
    if place.xp is np:
        yield from (row_major(as_numpy(read())) for read in reads)
        return
    sender = _to_torch if array_api_compat.is_torch_namespace(place.xp) else _to_cupy
    send, claim = sender(place.device)
    with ThreadPoolExecutor(1, "xclust") as pool:
        pending: deque[Future[Array]] = deque()
        for read in reads:
            pending.append(pool.submit(copy_context().run, send, read))
            if len(pending) > 1:  # the next is queued before the wait, so the bus does not idle
                yield claim(pending.popleft().result())
        yield from (claim(last.result()) for last in pending)


def _to_torch(device: Any) -> tuple[Callable[..., Array], Callable[[Array], Array]]:
    import torch

    main = torch.cuda.current_stream(device)
    side = _side_stream(device)

    def send(read: Callable[[], Any]) -> Array:
        rows = read()
        with torch.cuda.stream(side):
            if isinstance(rows, torch.Tensor) and (rows.is_pinned() or rows.dtype == torch.bfloat16):
                sent = rows.detach().to(device, non_blocking=True)
            else:
                sent = _send_staged(as_numpy(rows), device)
        side.synchronize()
        return sent

    def claim(sent: Array) -> Array:
        sent.record_stream(main)  # or its memory could be reused while queued kernels still read it
        return row_major(sent)

    return send, claim


@cache
def _side_stream(device: Any) -> Any:
    """One for each device, because torch caches freed memory by stream."""
    return importlib.import_module("torch").cuda.Stream(device)


def _send_staged(rows: np.ndarray, device: Any) -> Array:
    """One thread cannot copy into page-locked memory as fast as the bus empties it, so several do."""
    import torch

    dtype = torch.from_numpy(np.empty(0, rows.dtype.newbyteorder("="))).dtype
    sent = torch.empty(rows.shape, dtype=dtype, device=device)
    row_bytes = rows[0].nbytes
    with thread_team():
        for piece in slices(len(rows), _STAGE_BYTES // row_bytes):
            stage = torch.empty(rows[piece].shape, dtype=dtype, pin_memory=True)
            parts = [(stage.numpy()[part], rows[piece][part]) for part in slices(len(stage), _COPY_BYTES // row_bytes)]
            share_out(lambda part: np.copyto(*part), parts)
            sent[piece].copy_(stage, non_blocking=True)
    return sent


def _to_cupy(device: Any) -> tuple[Callable[..., Array], Callable[[Array], Array]]:
    import cupy

    main = cupy.cuda.get_current_stream(device.id)

    def send(read: Callable[[], Any]) -> Array:
        rows = np.ascontiguousarray(row_major(as_numpy(read())))
        with device, main:
            sent = cupy.empty(rows.shape, rows.dtype)
            side = cupy.cuda.Stream(non_blocking=True)
            side.wait_event(main.record())  # queued kernels may still read the memory's last contents
            sent.set(rows, stream=side)
            side.synchronize()
        return sent

    return send, lambda sent: sent
