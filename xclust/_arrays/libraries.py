"""Array libraries and devices: recognising them, and moving arrays among them."""

import importlib
import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
from array_api_compat import is_cupy_array, is_jax_array, is_torch_array

from xclust._runtime.config import get_config
from xclust._runtime.threads import thread_team

Array: TypeAlias = Any

_DLPACK_CUDA = 2
_NARROWER = {"float64": np.float32, "int64": np.int32, "uint64": np.uint32}

_MANAGED_MEMORY = 13  # DLPack's kDLCUDAManaged
_PER_THREAD_STREAM = 2  # CUDA's cudaStreamPerThread

_namespaces: dict[type, Any] = {np.ndarray: np}  # NumPy follows the standard without the cost of wrappers


def namespace(array: Array) -> Any:
    """The Array API namespace of an array."""
    kind = type(array)
    if kind not in _namespaces:
        _namespaces[kind] = np if isinstance(array, np.ndarray) else array_api_compat.array_namespace(array)
    return _namespaces[kind]


def is_array(value: object) -> bool:
    return array_api_compat.is_array_api_obj(value) and not is_dask(value)


def is_dask(value: object) -> bool:
    return array_api_compat.is_dask_array(value)


def in_memory(array: Array) -> Array:
    """A Dask array, computed. Anything else is returned as it is."""
    return array.compute() if is_dask(array) else array


def is_sparse(value: Any) -> bool:
    if is_torch_array(value):
        return bool(value.layout != sys.modules["torch"].strided)
    return hasattr(type(value), "nnz") or hasattr(type(value), "nse")  # SciPy, CuPy and pydata; JAX


def is_float_tensor_on_host(value: Any) -> bool:
    """Whether it is a dense tensor of float32 or float64, of which NumPy can have a view."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return False
    return bool(value.is_cpu and value.layout == torch.strided and value.dtype in (torch.float32, torch.float64))


def is_extension_type(dtype: Any) -> bool:
    """Whether it is a type of small numbers that NumPy holds for another package, as bfloat16 for ml_dtypes and JAX."""
    return isinstance(dtype, np.dtype) and dtype.isbuiltin == 2 and np.can_cast(dtype, np.float32)


def in_standard_type(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if is_extension_type(array.dtype) else array


def is_low_precision(array: Array) -> bool:
    """Whether it holds floats of 32 bits or fewer."""
    if is_extension_type(array.dtype):
        return True
    xp = namespace(array)
    return bool(xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits < 64)


def on_gpu(array: Array) -> bool:
    """Whether it is a CUDA tensor or a CuPy array."""
    return bool(getattr(array, "is_cuda", False)) or is_cupy_array(array)


def on_its_device(array: Array) -> AbstractContextManager[Any]:
    """For arithmetic outside `Place.active`: CuPy computes on the current device, wherever the operands lie."""
    return array.device if is_cupy_array(array) else nullcontext()


def stays_on_gpu(array: Array) -> bool:
    """Whether it is computed on a GPU. Another library's array is, through PyTorch or CuPy, if it lies on just one."""
    if isinstance(array, np.ndarray) or is_torch_array(array) or is_cupy_array(array):
        return on_gpu(array)
    is_spread = is_jax_array(array) and len(array.devices()) > 1
    return not is_spread and array.__dlpack_device__()[0] == _DLPACK_CUDA and cuda_library() is not None


def to_host(array: Array) -> np.ndarray:
    """The values as a NumPy array, which shares memory with an array on the host."""
    if isinstance(array, np.ndarray):
        return array
    if is_torch_array(array):
        return (array.float() if array.dtype == sys.modules["torch"].bfloat16 else array).numpy(force=True)
    if is_cupy_array(array):
        return in_standard_type(array.get())
    if is_jax_array(array):  # DLPack takes neither bfloat16 nor an array that is spread over several devices
        return in_standard_type(np.asarray(array))
    xp = namespace(array)
    return np.from_dlpack(xp.asarray(array, device=xp.__array_namespace_info__().default_device()), device="cpu")


def as_numpy(rows: Any) -> np.ndarray:
    """`to_host` for anything that NumPy can read, array or not."""
    return to_host(rows) if is_array(rows) else np.asarray(rows)


def is_packed(array: np.ndarray) -> bool:
    """Whether NumPy can gather rows from the array as it lies."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


class Delivery:
    """A small array on its way to the host. Work that is queued on a GPU after it does not delay it."""

    def __init__(self, array: Array) -> None:
        is_queued = bool(getattr(array, "is_cuda", False))
        self._array = array.to("cpu", non_blocking=True) if is_queued else array
        self._arrival = sys.modules["torch"].cuda.Event() if is_queued else None
        if self._arrival is not None:
            self._arrival.record()

    def wait(self) -> np.ndarray:
        if self._arrival is not None:
            self._arrival.synchronize()
        self._array = to_host(self._array)
        self._arrival = None
        return self._array


def runnable(array: Array) -> Array:
    """The array in a library that the algorithms can run in, on the same memory if possible and else on the host.

    They need 64-bit types and arrays that can be changed. Tensors on the host become NumPy's, whose calls cost less.
    """
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if is_torch_array(array):
        tensor = array.detach()
        stays = tensor.dtype == sys.modules["torch"].bfloat16 if tensor.is_cpu else Place.of(tensor).has_64_bits
        return tensor if stays else to_host(tensor)
    place = Place.of(array)
    if place.has_64_bits and _can_assign(place.xp):
        return array
    return cuda_library().from_dlpack(array) if stays_on_gpu(array) else to_host(array)


def cuda_library() -> Any:
    """PyTorch if it has a GPU, or else CuPy, or None."""
    if find_spec("torch") and (torch := importlib.import_module("torch")).cuda.is_available():
        return torch
    return importlib.import_module("cupy") if find_spec("cupy") else None


def dlpack_obstacle(array: Array) -> str | None:
    """Why a GPU array cannot pass between CuPy and PyTorch without a copy, or None."""
    cuda = getattr(sys.modules.get("cupy"), "cuda", None)
    if cuda is not None and cuda.get_current_stream().ptr == _PER_THREAD_STREAM:
        return "PyTorch cannot hand results to CuPy's per-thread default stream"
    if array.__dlpack_device__()[0] == _MANAGED_MEMORY:
        return "PyTorch cannot take CuPy's managed memory"
    return None


def as_tensor(array: Array) -> Array:
    """A tensor or a CuPy array as a tensor, on the same memory unless its strides are negative."""
    if is_torch_array(array):
        return array.detach()
    return sys.modules["torch"].from_dlpack(_with_positive_strides(array))


def _with_positive_strides(array: Array) -> Array:
    """Which PyTorch needs. CuPy would copy to the current device."""
    if not is_cupy_array(array) or min(array.strides, default=0) >= 0:
        return array
    with array.device:
        return array.copy()


def row_major(array: Array) -> Array:
    """The matrix with each row contiguous and aligned in memory, copied only if it is not."""
    if is_torch_array(array):
        return array if array.stride(1) == 1 else array.contiguous()
    if isinstance(array, np.ndarray) or is_cupy_array(array):
        ready = array.strides[1] == array.itemsize and array.dtype.isnative and getattr(array.flags, "aligned", True)
        return array if ready else array.astype(array.dtype.newbyteorder("="), order="C")
    return array


def unpacked(array: Array) -> Array:
    """A bfloat16 tensor on the host, which NumPy cannot view, as a float32 array if a copy fits the budget."""
    is_bfloat16 = is_torch_array(array) and array.is_cpu and array.dtype == sys.modules["torch"].bfloat16
    return to_host(array) if is_bfloat16 and 8 * math.prod(array.shape) <= memory_budget(array) else array


@dataclass(frozen=True)
class Place:
    """An array library and one of its devices."""

    xp: Any
    device: Any

    @classmethod
    def of(cls, array: Array) -> "Place":
        if isinstance(array, np.ndarray):
            return HOST
        if is_jax_array(array):  # whose `device` may be a plan for spreading it, which suits no other shape
            return cls(namespace(array), min(array.devices(), key=lambda device: device.id))
        return cls(namespace(array), array.device)

    @property
    def has_64_bits(self) -> bool:
        """Whether it has float64 and int64. Apple's MPS does not, nor does JAX by default."""
        if self.xp is np or array_api_compat.is_cupy_namespace(self.xp):
            return True
        return getattr(self.device, "type", None) in ("cpu", "cuda") or {"float64", "int64"} <= self._type_names()

    def _type_names(self) -> set[str]:
        return set(self.xp.__array_namespace_info__().dtypes(device=self.device))

    def adopt(self, array: Array, dtype: Any = None) -> Array:
        """Bring an array from any library or device here, in 32 bits if need be. The result may share its memory."""
        xp = self.xp
        if xp is np:
            return np.asarray(to_host(array), dtype)
        if not self.has_64_bits and not (is_jax_array(array) and namespace(array) is xp):
            array = to_host(array)
            names = self._type_names()
            if array.dtype.name in _NARROWER and array.dtype.name not in names:
                narrow = array.astype(_NARROWER[array.dtype.name])
                if array.dtype.kind != "f" and not np.array_equal(narrow, array):
                    return array  # counts that would wrap around stay in NumPy
                array = narrow
        if is_torch_array(array):
            array = array.detach()
        if namespace(array) is not xp:
            array = self._convert(array)
        with self.device if array_api_compat.is_cupy_namespace(xp) else nullcontext():
            array = xp.asarray(array, device=self.device)
            return array if dtype is None else xp.astype(array, dtype, copy=False)

    def _convert(self, array: Array) -> Array:
        """Another library's array in a form that this one takes: from GPU to GPU if possible, and else on the host."""
        is_gpu = array_api_compat.is_cupy_namespace(self.xp) or getattr(self.device, "type", None) == "cuda"
        if is_gpu and stays_on_gpu(array) and not dlpack_obstacle(array):
            return self.xp.from_dlpack(_with_positive_strides(array))
        array = to_host(array)
        return np.require(array, array.dtype.newbyteorder("="), ["C", "W"])  # torch takes no other

    @contextmanager
    def active(self) -> Iterator[None]:
        """Compute here, undisturbed by the caller's current device, autocast mode and floating-point traps."""
        with ExitStack() as stack:
            stack.enter_context(np.errstate(all="ignore"))
            if self.xp is np:
                stack.enter_context(thread_team())
            elif array_api_compat.is_cupy_namespace(self.xp):
                stack.enter_context(self.device)
            elif array_api_compat.is_torch_namespace(self.xp):
                torch = sys.modules["torch"]
                if torch.amp.is_autocast_available(self.device.type):
                    stack.enter_context(torch.autocast(self.device.type, enabled=False))
                if self.device.type == "cuda":
                    stack.enter_context(torch.cuda.device(self.device))
            yield


HOST = Place(np, "cpu")


@cache
def _can_assign(xp: Any) -> bool:
    """The standard leaves it to each library whether its arrays can be changed, and gives no way to ask."""
    try:
        xp.zeros(1)[0] = 1.0
    except (TypeError, NotImplementedError):
        return False
    return True


def from_host(values: Any, like: Array) -> Array:
    """A small NumPy array or list, put beside `like`."""
    if getattr(like, "is_cuda", False):  # a private copy, which the driver stages without waiting for queued work
        return sys.modules["torch"].from_numpy(np.array(values, order="C", ndmin=1)).to(like.device, non_blocking=True)
    return namespace(like).asarray(np.ascontiguousarray(values), device=like.device)


def host_memory() -> int:
    """The bytes of physical memory, or no limit on Windows, where an allocation that is too large fails at once."""
    return sys.maxsize if sys.platform == "win32" else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def memory_budget(like: Array) -> int:
    """The bytes that temporary arrays may take on the device of `like`."""
    mebibytes = get_config().working_memory
    if mebibytes is not None:
        return max(int(mebibytes * 2**20), 1024)
    if not on_gpu(like):
        return 2**30
    return max(2**30, _gpu_memory(like.device.id if is_cupy_array(like) else like.device) // 16)


@cache
def _gpu_memory(device: Any) -> int:
    if isinstance(device, int):
        return int(sys.modules["cupy"].cuda.Device(device).mem_info[1])
    return int(sys.modules["torch"].cuda.get_device_properties(device).total_memory)
