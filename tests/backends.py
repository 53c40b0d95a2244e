"""The array libraries and devices that the tests run on."""

import importlib
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from xclust._arrays.libraries import to_host


@dataclass(frozen=True)
class Backend:
    name: str
    module: str
    device: str | None = None
    fused_kernels: bool | str = False
    stays_in_torch: bool = False  # host tensors are otherwise computed through NumPy views

    @property
    def is_gpu(self):
        return self.device == "cuda" or self.module == "cupy"

    def is_present(self):
        if not find_spec(self.module) or (self.fused_kernels and self.module == "torch" and not find_spec("triton")):
            return False
        if self.module == "cupy":
            return importlib.import_module("cupy").is_available()
        if self.module == "torch" and (self.is_gpu or self.fused_kernels):
            # Triton either interprets or compiles, for the whole process.
            return importlib.import_module("torch").cuda.is_available() == self.is_gpu
        return True

    def array(self, values, dtype=None):
        xp, values = importlib.import_module(self.module), np.array(values, dtype=dtype)
        if self.device is None:
            return xp.asarray(values)
        return xp.asarray(values, device=xp.Device(self.device) if self.module == "array_api_strict" else self.device)

    def on_last_device(self, values, dtype=None):
        """An array on the last GPU. If there are several, that is not the current one."""
        xp = importlib.import_module(self.module)
        if self.module == "torch":
            return self.array(values, dtype).to(f"cuda:{xp.cuda.device_count() - 1}")
        with xp.cuda.Device(xp.cuda.runtime.getDeviceCount() - 1):
            return self.array(values, dtype)

    def column(self, values, dtype="float64"):
        return self.array(np.reshape(values, (-1, 1)), dtype)

    def host(self, array):
        """Check that a result is in this library and on this device, and copy it to NumPy."""
        like = self.array([0])
        assert type(array) is type(like)
        assert array.device == like.device
        return to_host(array)


BACKENDS = {
    backend.name: backend
    for backend in [
        Backend("numpy", "numpy"),
        Backend("numba", "numpy", fused_kernels="always"),
        Backend("strict", "array_api_strict", "device1"),
        Backend("torch", "torch", "cpu"),
        Backend("torch-native", "torch", "cpu", stays_in_torch=True),
        Backend("interpreter", "torch", "cpu", fused_kernels="always"),
        Backend("cuda", "torch", "cuda", fused_kernels=True),
        Backend("cuda-portable", "torch", "cuda"),
        Backend("cupy", "cupy", fused_kernels=True),
        Backend("cupy-portable", "cupy"),
    ]
}
