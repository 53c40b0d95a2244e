"""Time one contestant on one job, and reduce its answer to numbers that can be compared."""

import ctypes
import importlib
import os
import re
import statistics
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from .contestants import CONTESTANTS, Call
from .inputs import GPU_FORMS, backend_of, device, load, rows, to_backend, to_numpy
from .jobs import ERRORS, FITS, PROCESSES, Job

LONG = 3.0  # Seconds. A first call that takes longer is the measurement, unless it may have compiled kernels.
QUIET = 0.25  # Seconds for the idle threads of BLAS and OpenMP to stop spinning, in this process and the last.


def measure(job: Job, contestant: str, scratch: Path, budget: float) -> dict[str, Any]:
    """Repeat the call for about `budget` seconds. An exception becomes the result's "error"."""
    name, form = contestant.split(":")
    if job.first_call:
        os.environ["TRITON_CACHE_DIR"] = os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch)
    try:
        with ExitStack() as stack, warnings.catch_warnings(action="ignore" if name != "xclust" else "once"):
            given = load(job, form, scratch, stack)
            began = time.perf_counter()
            call = CONTESTANTS[name][1](job, given)
            imports = time.perf_counter() - began if job.first_call else 0

            time.sleep(0 if form in GPU_FORMS else QUIET)
            read_peak = _watch_memory(form)
            read_serial_share = _watch_threads()
            runs = [_timed(call, 0, form)]
            compiles = name == "xclust" if form not in GPU_FORMS else name != "torch.cdist"
            warmed = not job.first_call and ((compiles and not job.heavy) or runs[0][0] < min(LONG, 10 * budget))
            if warmed:  # The first call may have loaded kernels, whose time and memory are not the job's.
                read_peak = _watch_memory(form)
                read_serial_share = _watch_threads()
                runs = [_timed(call, 0, form)]
            peak = read_peak()
            runs += [_timed(call, seed, form) for seed in range(len(runs), job.seeds)]
            times = [seconds for seconds, _ in runs]
            while warmed and job.seeds == 1 and sum(times) < (budget if len(times) < 5 else 0.03):
                times.append(_timed(call, 0, form)[0])

            result = {"seconds": imports + statistics.median(times), "runs": len(times), "warmed": warmed}
            is_on_own_threads = name == "xclust" and form in ("numpy", "torch", "memmap")
            if is_on_own_threads and job.task not in PROCESSES and not job.first_call:
                result["serial_share"] = read_serial_share()
            if form in ("pinned", "pageable"):
                result["gb_per_second"] = job.data.rows().nbytes / result["seconds"] / 1e9
            if runs[0][1] is not None and name != "copy":
                result |= _check(job, backend_of(form), [answer for _, answer in runs])
            return result | {"peak_mib": peak, "blas": blas_kernels()}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}


def blas_kernels() -> str:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    kernels = {f"{p['internal_api']} {p['version']} {p.get('architecture', '')} x{p['num_threads']}" for p in pools}
    return ", ".join(sorted(kernels))


def _timed(call: Call, seed: int, form: str) -> tuple[float, Any]:
    _synchronize(form)
    began = time.perf_counter()
    answer = call(seed)
    _synchronize(form)
    return time.perf_counter() - began, answer


def _synchronize(form: str) -> None:
    if form == "cupy":
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
    elif form in GPU_FORMS and device() == "cuda":
        sys.modules["torch"].cuda.synchronize()


def _watch_threads() -> Callable[[], float | None]:
    """The function returned gives the serial share since now: that of the time in which, by Amdahl's model, one ran.

    It comes from the processor time of the whole process, so waits for the GIL count, and spinning threads do not.
    """
    n_threads = min((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
    wall = time.perf_counter()
    work = time.process_time()

    def read() -> float | None:
        busy = (time.process_time() - work) / (time.perf_counter() - wall)
        return min(max((n_threads - busy) / (n_threads - 1), 0), 1) if n_threads > 1 else None

    return read


def _watch_memory(form: str) -> Callable[[], float | None]:
    """Start watching; the function returned gives the peak since then, in MiB above what was held before."""
    if form == "cupy" or (form in GPU_FORMS and device() == "cuda"):
        return _watch_gpu_memory(form)
    if form.startswith("dask"):  # The rows are in other processes.
        return lambda: None

    def status(field: str) -> float:
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    try:  # Linux with glibc: return freed memory to the system, then reset the high-water mark.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return lambda: None
    before = status("VmRSS")
    return lambda: max(0, status("VmHWM") - before)


def _watch_gpu_memory(form: str) -> Callable[[], float]:
    """The allocators of torch and CuPy together, since a call on CuPy arrays may use both."""
    peaks = []
    if "torch" in sys.modules and device() == "cuda":
        sys.modules["torch"].cuda.reset_peak_memory_stats()
        peaks.append(sys.modules["torch"].cuda.max_memory_allocated)
    if form == "cupy":  # The pool keeps what it has had, so its size is a high-water mark.
        pool = sys.modules["cupy"].get_default_memory_pool()
        pool.free_all_blocks()
        peaks.append(pool.total_bytes)
    before = sum(peak() for peak in peaks)
    return lambda: (sum(peak() for peak in peaks) - before) / 2**20


def _check(job: Job, backend: str, answers: list[Any]) -> dict[str, Any]:
    if job.task in FITS:
        inertias = [float(_nearest(job, backend, centers)[0].sum()) for centers, _ in answers]
        n_iter = answers[0][1]
        return {"inertias": inertias, "iterations": None if n_iter is None else int(n_iter)}
    if job.task == "predict":
        labels, centers = answers[0]
        least, excess = _nearest(job, backend, centers, to_backend(to_numpy(labels).astype(np.int64), backend))
        return {"wrong_labels": int((excess > 0).sum()), "worst_excess": float(excess.max() / (least.mean() or 1))}
    if job.task in ERRORS:
        return {"inertias": [float(inertia()) for inertia in answers], "iterations": None}
    value = to_numpy(answers[0]).ravel()
    # An array is compared by its root mean square.
    return {"value": float(value[0] if value.size == 1 else np.sqrt(np.mean(np.square(value, dtype=np.float64))))}


def _nearest(job: Job, backend: str, centers: Any, labels: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """In float64, each row's least squared distance to a centre, and by how much its label's exceeds that."""
    xp = importlib.import_module("torch" if backend == "cuda" else backend)
    X, centers = rows(job.data, backend), to_backend(to_numpy(centers).astype(np.float64), backend)
    norms, least, excess = (centers * centers).sum(1), [], []
    step = max(1, 2 ** (26 if backend in GPU_FORMS else 20) // max(centers.shape))
    positions = to_backend(np.arange(min(step, len(X))), backend)
    for begin in range(0, len(X), step):
        block = xp.asarray(X[begin : begin + step], dtype=xp.float64)
        scores = block @ (-2 * centers.T)
        scores += norms
        best = xp.amin(scores, 1)
        least.append(best + (block * block).sum(1))
        chosen = best if labels is None else scores[positions[: len(block)], labels[begin : begin + step]]
        excess.append(chosen - best)
    return to_numpy(xp.concatenate(least)), to_numpy(xp.concatenate(excess))
