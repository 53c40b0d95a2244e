"""A job's arrays, in the form that a contestant takes them.

The forms are the four backends, `memmap`, `dask1` and `dask2` (by number of workers), and `pinned` and `pageable`
(host memory streamed to the GPU). Without a GPU, `cuda` means CPU tensors, which allows a dry run.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .data import NOISE, Data
from .jobs import ERRORS, FITS, PROCESSES, Job

GPU_FORMS = ("cuda", "cupy", "pinned", "pageable")


@cache
def device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def backend_of(form: str) -> str:
    """The backend that does the arithmetic for a form."""
    return form if form in ("torch", "cupy") else "cuda" if form in GPU_FORMS else "numpy"


def to_backend(array: np.ndarray, backend: str) -> Any:
    if backend == "numpy":
        return array
    if backend == "cupy":
        import cupy

        return cupy.asarray(array)
    import torch

    return torch.as_tensor(array, device=device() if backend == "cuda" else "cpu")


def to_numpy(array: Any) -> np.ndarray:
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


@lru_cache(maxsize=3)
def rows(data: Data, backend: str) -> Any:
    base = data.rows()
    if backend == "cuda":  # Converted and repeated on the device, where it takes no time.
        import torch

        X = to_backend(base, backend).to(getattr(torch, data.dtype))
        if data.copies > 1:
            X, generator = X.repeat(data.copies, 1), torch.Generator(X.device).manual_seed(0)
            for copy in X.split(data.n):
                copy += NOISE * torch.randn(copy.shape, generator=generator, device=X.device)
        return X
    if data.copies > 1:
        base = np.tile(base, (data.copies, 1))
        base += NOISE * np.random.default_rng(0).standard_normal(base.shape, dtype=np.float32)
    return to_backend(base.astype(data.dtype, copy=False), backend)


def working_memory(data: Data) -> float:
    """The budget for a memory map, in MiB: a tenth of the file, and at least 1."""
    return max(1, data.n * data.copies * data.d * np.dtype(data.dtype).itemsize / 10 / 2**20)


@dataclass
class Inputs:
    X: Any
    start: Any
    labels: Any = None
    other_labels: Any = None  # Half of them equal `labels`.
    centers: Any = None


def load(job: Job, form: str, scratch: Path, stack: ExitStack) -> Inputs:
    """Whatever the job needs; what has to be released afterwards goes on the stack."""
    data, backend, rng = job.data, backend_of(form), np.random.default_rng(0)
    start = to_backend(data.rows()[rng.choice(data.n, job.k, replace=False)].astype(data.dtype), backend)
    X, shared = rows(data, backend), {}
    if job.task not in (*FITS, *ERRORS, "select_k", "partial_fit", "stability", "single codes", *PROCESSES):
        n = data.n * data.copies
        shared = {"labels": rng.integers(job.k, size=n)} if job.random_labels else _clustering(job, X, start, scratch)
        other = np.random.default_rng(1).integers(2 * job.k, size=n)
        shared["other_labels"] = np.where(other < job.k, other, shared["labels"])

    if form == "memmap":
        X = _memory_map(X, data, scratch, stack)
    elif form.startswith("dask"):
        X = _dask_array(X, int(form.removeprefix("dask")), stack)
    elif form in ("pinned", "pageable"):
        X = to_backend(data.rows(), "torch")
        X = X.pin_memory() if form == "pinned" and device() == "cuda" else X
    return Inputs(X, start, **{name: to_backend(array, backend) for name, array in shared.items()})


def _clustering(job: Job, X: Any, start: Any, scratch: Path) -> dict[str, np.ndarray]:
    """Labels and centres after 25 iterations: made by the first contestant to ask, and read by the others."""
    path = scratch / f"{job.data} k={job.k}.npz"
    if not path.exists():
        import xclust

        model = xclust.KMeans(job.k, init=start, max_iter=25, tol=0).fit(X)
        np.savez(path, labels=to_numpy(model.labels_), centers=to_numpy(model.cluster_centers_).astype(job.data.dtype))
    with np.load(path) as arrays:
        return dict(arrays)


def _memory_map(X: np.ndarray, data: Data, scratch: Path, stack: ExitStack) -> np.memmap:
    import xclust

    path = scratch / f"{data}.npy"
    if not path.exists():
        np.save(path, X)
    mapped = np.load(path, mmap_mode="r")
    mapped.max()  # Maps every page now, so that the file counts neither as reading time nor as extra memory.
    stack.enter_context(xclust.config_context(working_memory=working_memory(data)))
    return mapped


def _dask_array(X: np.ndarray, n_workers: int, stack: ExitStack) -> Any:
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    import xclust

    cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    client = stack.enter_context(Client(stack.enter_context(cluster)))
    client.run(xclust.set_config, n_threads=1)
    stack.enter_context(xclust.config_context(n_threads=1))
    blocks = np.array_split(X, 4)
    chunks = [da.from_delayed(f, b.shape, b.dtype) for f, b in zip(client.scatter(blocks), blocks, strict=True)]
    array = da.concatenate(chunks).persist()
    wait(array)
    return array
