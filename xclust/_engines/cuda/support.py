"""Whether the kernels can run on an array's memory and device. It imports PyTorch and Triton only when asked."""

import os
import re
from functools import cache
from importlib.util import find_spec

from array_api_compat import is_cupy_array

from xclust._arrays.libraries import Array, dlpack_obstacle
from xclust._engines.cuda.launch import is_passing

_OLDEST_TORCH = (2, 9)
_OLDEST_CAPABILITY = (8, 0)


def is_interpreted() -> bool:
    """Whether Triton runs its kernels in NumPy, on host tensors."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def obstacle(array: Array) -> str | None:
    """Why the kernels cannot take a tensor or a CuPy array, or None."""
    if is_cupy_array(array):
        return dlpack_obstacle(array) or device_obstacle(f"cuda:{array.device.id}")
    return device_obstacle(str(array.device))


@cache
def device_obstacle(device: str) -> str | None:
    for package in ("torch", "triton"):
        if not find_spec(package):
            return f"the kernels need the package {package}, which is not installed"
    import torch

    release = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))  # NVIDIA's containers have 2.9.0a0
    if release < _OLDEST_TORCH:
        return "the kernels need PyTorch {}.{} or later, not {}".format(*_OLDEST_TORCH, torch.__version__)
    if torch.version.hip is not None:
        return "the kernels' error bounds hold for NVIDIA's tensor cores, and this PyTorch is built for ROCm"
    if device == "cpu":
        return None
    try:
        if torch.cuda.get_device_capability(device) < _OLDEST_CAPABILITY:
            return "the kernels need compute capability {}.{} or later".format(*_OLDEST_CAPABILITY)
        from xclust._engines.cuda.rows import probe

        probe(device)  # only a launch can tell: the first needs a C compiler and Python's headers
    except Exception as error:
        if not is_passing(error):  # after which each launch can still fall back by itself
            return f"the kernels cannot run on {device}: {error}"
    return None
