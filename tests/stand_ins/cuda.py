"""A strict stand-in for PyTorch on CUDA: tensors that claim to be on a GPU, hold host memory and obey CUDA's rules.

After `install()`, `device="cuda"` works, and Triton's kernels run in its interpreter.
"""

from contextlib import nullcontext
from functools import wraps
from importlib.util import find_spec

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.stand_ins.machine import CARD, N_DEVICES, current, ledger, using_device

_in_flight = [[] for _ in range(N_DEVICES)]  # non-blocking copies to the host: (target, values)


def _index_of(device):
    """The number of a CUDA device; None for any other."""
    if device is None:
        return None
    device = torch.device("cuda", device) if type(device) is int else torch.device(device)
    if device.type != "cuda":
        return None
    if (device.index or 0) >= N_DEVICES:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return current.device if device.index is None else device.index


# Tensors.


class CudaTensor(torch.Tensor):
    is_cuda, is_cpu = True, False

    @property
    def device(self):
        return torch.device("cuda", self._index)

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def __array__(self, *_, **__):
        return self.numpy()

    def cpu(self):
        return self.to("cpu")

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        pass

    def __dlpack_device__(self):
        return 2, self._index

    def __dlpack__(self, **_):
        raise BufferError("Only the stand-in for CuPy can take a CUDA tensor.")

    def __deepcopy__(self, memo):
        return self.clone()

    def __reduce_ex__(self, protocol):
        return on_device, (self.cpu(), self._index)

    def __repr__(self):
        return f"{memory_of(self)!r} on {self.device}"

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        with torch._C.DisableTorchFunctionSubclass():
            if name in _METADATA or (name == "__get__" and function.__self__.__name__ not in ("T", "mT", "data")):
                return function(*args, **kwargs)
            index = _common_device(name, args, kwargs)
            if kwargs.get("device") is not None:
                index = _index_of(kwargs["device"])
                kwargs["device"] = "cpu"
            with _Operators():
                result = function(*args, **kwargs)
            return result if index is None else _placed(result, index)


_METADATA = {"stride", "size", "dim", "numel", "element_size", "is_contiguous", "is_inference", "__len__", "__hash__"}


def on_device(tensor, index):
    """The same memory, as if on a GPU."""
    with torch._C.DisableTorchFunctionSubclass():
        placed = tensor.as_subclass(CudaTensor)
    placed._index = index
    return placed


def memory_of(tensor):
    """The same memory as a plain tensor, which the ledger does not notice."""
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.as_subclass(torch.Tensor)


def _placed(result, index):
    if isinstance(result, tuple | list) and _tensors(result):
        return type(result)([_placed(part, index) for part in result])
    return on_device(result, index) if type(result) is torch.Tensor else result


def _tensors(tree):
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in _tensors(branch)]
    return [tree] if isinstance(tree, torch.Tensor) else []


_NO_HOST_SCALARS = {"cat", "concat", "stack", "searchsorted", "matmul", "__matmul__", "index_select", "segment_reduce"}


def _common_device(name, args, kwargs):
    """Host tensors may take part only as scalars, as indices, or as the source or the target of a copy."""
    tensors = _tensors((*args, *kwargs.values()))
    if name in ("__getitem__", "__setitem__"):
        indices = _tensors(args[1])
        tensors = [t for t in tensors if isinstance(t, CudaTensor) or not any(t is index for index in indices)]
    if name == "copy_" or (name == "__setitem__" and not indices):
        if isinstance(args[-1], torch.Tensor):
            _count_copy(args[-1], getattr(args[0], "_index", None), kwargs.get("non_blocking", False))
        return getattr(args[0], "_index", None)
    takes_scalars = name not in _NO_HOST_SCALARS
    devices = {t.device for t in tensors if isinstance(t, CudaTensor) or t.ndim or not takes_scalars}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {devices}")
    return devices.pop().index


def _count_copy(source, index, non_blocking):
    """PyTorch waits for its stream after a blocking copy in either direction."""
    if isinstance(source, CudaTensor) != (index is not None) and source.numel():
        ledger.add(waits=int(not non_blocking), **{"to_host" if index is None else "to_device": source.nbytes})


def _move(tensor, index, dtype=None, non_blocking=False):
    _count_copy(tensor, index, non_blocking)
    values = _to(memory_of(tensor), dtype=dtype, copy=True)
    if index is not None:
        return on_device(values, index)
    if not non_blocking:
        return values
    target = torch.full_like(values, torch.nan if values.is_floating_point() else 1)  # until an event says otherwise
    _in_flight[tensor._index].append((target, values))
    return target


# Operators.

_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh", "scalar_tensor"}
_WAITS = {"_local_scalar_dense": 1, "nonzero": 1, "bincount": 2, "masked_select": 1, "repeat_interleave": 1, "equal": 1}
_WAITS |= {"_unique2": 1, "unique_consecutive": 1, "_linalg_check_errors": 1, "_linalg_eigh": 1, "_linalg_svd": 1}
_PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm"}
_GATHERS = {"index", "index_select", "gather"}
_UNREPEATABLE = {"index_add", "scatter_add", "cumsum", "index_reduce", "put", "histc"}  # on floats
# By PyTorch's source; this has not been seen on a card.
_LACKING = {dtype: {"index", "index_put"} for dtype in (torch.uint16, torch.uint32, torch.uint64)}


class _Operators(TorchDispatchMode):
    """Sees the operators into which one call decomposes."""

    @classmethod
    def _should_skip_dynamo(cls):  # which would take most of the time
        return False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = operator.overloadpacket.__name__
        if operator.is_view or name in _FREE:
            return operator(*args, **kwargs)
        name = name.removesuffix("_")  # in place or not, it costs the same
        inputs = _tensors((*args, *kwargs.values()))
        dtype = inputs[0].dtype if inputs else None
        if name in _LACKING.get(dtype, ()) or (name in _PRODUCTS and not dtype.is_floating_point):
            raise NotImplementedError(f'"{name}_cuda" not implemented for {dtype}')
        if name in _PRODUCTS and dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = (*args[:-2], *map(_in_tf32, args[-2:]))
        result = operator(*args, **kwargs)
        if name == "sort" and not kwargs.get("stable"):  # the host's sort is always stable; CUDA's need not be
            result = _with_ties_reversed(operator, args, kwargs)
        if _is_unrepeatable(name, args, kwargs):
            ledger.add(unrepeatable=1)
        ledger.add(**_costs(name, args, inputs, _tensors(result)))
        return result


def _in_tf32(factor):
    return (factor.view(torch.int32) & -(2**13)).view(torch.float32)


def _with_ties_reversed(operator, args, kwargs):
    dim = kwargs.get("dim", args[1] if len(args) > 1 else -1)
    values, order = operator(args[0].flip(dim), *args[1:], **kwargs)
    return values, args[0].shape[dim] - 1 - order


def _is_unrepeatable(name, args, kwargs):
    if name == "bincount":
        return len(args) > 1 and args[1] is not None
    if name == "scatter_reduce":
        return args[0].is_floating_point() and args[4] not in ("amin", "amax")
    if name == "index_put":  # sums into one cell, or different values racing for it
        target, indices, values = args[:3]
        if any(args[3:4]):
            return target.is_floating_point()
        return len(indices) == 1 and not torch.allclose(target[indices[0]], values.to(target.dtype), 0, 0, True)
    return name in _UNREPEATABLE and args[0].is_floating_point()


def _costs(name, args, inputs, outputs):
    read, written = (sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in part) for part in (inputs, outputs))
    if name in _GATHERS:
        read = written
    costs = {"launches": int(name != "_local_scalar_dense"), "traffic": read + written}
    if name == "index_put":
        costs["traffic"] = 2 * args[2].nbytes
    has_mask = name in ("index", "index_put") and any(t.dtype == torch.bool for t in _tensors(args[1]))
    if waits := _WAITS.get(name, int(has_mask)):
        costs["waits"] = waits
    if name in _PRODUCTS:
        kind = "flops64" if inputs[0].dtype == torch.float64 else "flops32"
        costs[kind] = 2 * outputs[0].numel() * inputs[-2].shape[-1]
    if name == "sort":
        costs["sorted"] = inputs[0].numel()
    return costs


# The functions that take a device, `torch.cuda`, and Triton's launches.

_to = torch.Tensor.to
_from_dlpack = torch.from_dlpack


def _tensor_to(self, *args, **kwargs):
    copy = kwargs.pop("copy", False)
    device = kwargs.get("device")
    dtype = kwargs.get("dtype")
    for argument in args:
        if isinstance(argument, torch.Tensor):
            device = argument.device
            dtype = argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif isinstance(argument, str | torch.device):
            device = argument
    own = getattr(self, "_index", None)
    index = own if device is None else _index_of(device)
    if index != own:
        return _move(self, index, dtype, kwargs.get("non_blocking", False))
    return _to(self, dtype=dtype, copy=copy, **({"device": device} if own is None else {}))


def _factory(function):
    @wraps(function)
    def make(*args, device=None, pin_memory=False, **kwargs):
        if (index := _index_of(device)) is None:
            return function(*args, device=device, **kwargs)
        made = function(*args, device="cpu", **kwargs)
        if function.__name__ != "empty":
            ledger.add(launches=1, traffic=made.nbytes)
        elif made.is_floating_point():
            made.fill_(torch.nan)  # a GPU's pool hands out used memory
        return on_device(made, index)

    return make


def _converter(function):
    @wraps(function)
    def convert(values, *, dtype=None, device=None, **kwargs):
        if isinstance(values, CudaTensor):
            copies = function.__name__ == "tensor" or bool(kwargs.get("copy"))
            return values.to(device=device, dtype=dtype, copy=copies)
        if (index := _index_of(device)) is None:
            return function(values, dtype=dtype, device=device, **kwargs)
        return _move(function(values, dtype=dtype, device="cpu", **kwargs), index)

    return convert


def _tensor_from_dlpack(array, **kwargs):
    return array.as_cuda_tensor() if hasattr(array, "as_cuda_tensor") else _from_dlpack(array, **kwargs)


class Event:
    """Vouches only for the copies that were queued before it, on the device that was current."""

    def record(self, stream=None):
        self._copies = _in_flight[current.device]
        _in_flight[current.device] = []

    def synchronize(self):
        ledger.add(waits=1)
        for target, values in self._copies:
            target.copy_(values)


class Stream:
    def __init__(self, device=None):
        self.index = _index_of(device or "cuda")

    def synchronize(self):
        ledger.add(waits=1)


def _launch(run):
    def launch(kernel, *args, grid, warmup, **options):
        name = kernel.fn.__name__
        for parameter, value in zip(kernel.arg_names, args, strict=False):
            if isinstance(value, torch.Tensor):
                if value.device != torch.device("cuda", current.device):
                    raise ValueError(f"{name} runs on cuda:{current.device}, but {parameter} is on {value.device}")
                if not (value.is_contiguous() or (parameter in ("X", "Data") and value.stride(-1) == 1)):
                    raise ValueError(f"{name} takes no strides for {parameter}, which has {value.stride()}")
        if max(grid[1:], default=0) > 65_535:
            raise RuntimeError("Triton Error [CUDA]: invalid argument")
        args = [memory_of(value) if isinstance(value, torch.Tensor) else value for value in args]
        ledger.add(launches=1, kernels=1)
        return run(kernel, *args, grid=grid, warmup=warmup, **options)

    return launch


def install():
    for name in "empty", "zeros", "ones", "full", "arange", "eye", "linspace", "rand", "randn", "randint":
        setattr(torch, name, _factory(getattr(torch, name)))
    for name in "asarray", "as_tensor", "tensor":
        setattr(torch, name, _converter(getattr(torch, name)))
    torch.from_dlpack = _tensor_from_dlpack
    torch.Tensor.to = _tensor_to
    torch.Tensor.cuda = lambda self, device="cuda": self.to(torch.device("cuda", _index_of(device)))
    vars(torch.cuda).update(
        is_available=lambda: True,
        is_bf16_supported=lambda *_, **__: True,
        device_count=lambda: N_DEVICES,
        current_device=lambda: current.device,
        device=lambda device: using_device(_index_of(device)),
        get_device_capability=lambda device=None: (CARD.major, CARD.minor),
        get_device_properties=lambda device=None: CARD,
        mem_get_info=lambda device=None: (0, CARD.total_memory),
        synchronize=lambda device=None: None,
        current_stream=Stream,
        stream=lambda stream: using_device(stream.index) if stream else nullcontext(),
        Stream=Stream,
        Event=Event,
    )
    if find_spec("triton"):
        from triton.runtime.interpreter import InterpretedFunction

        InterpretedFunction.run = _launch(InterpretedFunction.run)
