"""A value as one tensor of bytes. Its arrays are copied as they lie, and only what holds them together is pickled."""

import io
import math
import pickle
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import torch

from xclust._arrays.libraries import Array, Place, as_tensor, is_array, on_gpu, to_host
from xclust._arrays.sparse import SparseRows
from xclust._engines.interface import Block
from xclust._engines.memo import Memo

_ALIGNMENT = 64  # bytes, at a multiple of which every array begins


class Sections(NamedTuple):
    """Where the parts of a packed value end: the host's arrays, then the pickle, then the device's arrays."""

    arrays_end: int
    pickle_end: int
    size: int


def pack(value: Any, device: torch.device) -> tuple[torch.Tensor, Sections]:
    """Arrays that are on a GPU stay there."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    pickle_end = pickler.host_bytes + file.tell()
    host = np.zeros(_aligned(pickle_end), np.uint8)
    for start, array in pickler.on_host:
        np.ndarray(array.shape, array.dtype, host, start)[...] = array
    host[pickler.host_bytes : pickle_end] = np.frombuffer(file.getvalue(), np.uint8)
    packed = torch.from_numpy(host).to(device)
    if pickler.tensors:
        packed = torch.cat([packed, torch.zeros(pickler.tensor_bytes, dtype=torch.uint8, device=device)])
    for start, tensor in pickler.tensors:
        _view(packed[len(host) + start :], tensor.dtype, tensor.shape).copy_(tensor)
    return packed, Sections(pickler.host_bytes, pickle_end, len(packed))


def unpack(packed: torch.Tensor, sections: Sections, place: Place) -> Any:
    """NumPy's arrays arrive on the host, and all others at `place`. They may be views of `packed`."""
    host = to_host(packed[: sections.pickle_end])
    tensors = packed[_aligned(sections.pickle_end) :]

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, description: tuple[Any, ...]) -> Array:
            kind, start, dtype, shape = description
            if kind == "tensor":
                return place.adopt(_view(tensors[start:], dtype, shape))
            array = np.ndarray(shape, dtype, host, start)
            return array if kind == "numpy" else place.adopt(array)

    return Unpickler(io.BytesIO(host[sections.arrays_end :].tobytes())).load()


class _Pickler(pickle.Pickler):
    """Sets the arrays aside, each with the position that it will have in its section."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.on_host: list[tuple[int, np.ndarray]] = []
        self.tensors: list[tuple[int, torch.Tensor]] = []
        self.host_bytes = 0
        self.tensor_bytes = 0

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, type | np.generic | SparseRows) or not is_array(value) or value.dtype == object:
            return None
        if isinstance(value, torch.Tensor) or on_gpu(value):
            tensor = as_tensor(value)
            start = self.tensor_bytes
            self.tensors.append((start, tensor))
            self.tensor_bytes = _aligned(start + tensor.nbytes)
            return "tensor", start, tensor.dtype, tuple(tensor.shape)
        array = to_host(value)
        start = self.host_bytes
        self.on_host.append((start, array))
        self.host_bytes = _aligned(start + array.nbytes)
        return "numpy" if array is value else "other", start, array.dtype, array.shape

    def reducer_override(self, value: Any) -> Any:
        """Working copies stay behind, and so do the stored rows that are no part of a block."""
        if isinstance(value, Memo):
            return Memo, ()
        if isinstance(value, Block) and value.picks is not None:
            block = value.compact()
            return type(block), tuple(getattr(block, field.name) for field in fields(block) if field.init)
        return NotImplemented


def _view(packed: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return packed[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


def _aligned(n_bytes: int) -> int:
    return -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
