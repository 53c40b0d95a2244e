"""A strict stand-in for CuPy 14 over NumPy.

It has only what real CuPy has, with its keywords (`SIGNATURES` follow the source of v14.0.0). NumPy arrays are refused
as operands, nothing converts to NumPy implicitly, reductions give 0-d arrays, and operands must lie on the current
device, as on a machine without peer access.
"""

import sys
from importlib.machinery import ModuleSpec
from inspect import Parameter, Signature
from types import ModuleType, SimpleNamespace

import numpy as np
import torch

from tests.stand_ins import cuda
from tests.stand_ins.machine import CARD, N_DEVICES, current, ledger

_REDUCE = "a, axis=None, out=None, keepdims=False"
_SUM = "a, axis=None, dtype=None, out=None, keepdims=False"
_SPREAD = "a, axis=None, dtype=None, out=None, ddof=0, keepdims=False"
_LIKE = "a, dtype=None, order='K', subok=None, shape=None"
SIGNATURES = {
    **dict.fromkeys(["all", "any", "max", "min"], _REDUCE),
    **dict.fromkeys(["sum", "mean", "prod", "argmax", "argmin"], _SUM),
    **dict.fromkeys(["var", "std"], _SPREAD),
    **dict.fromkeys(["empty", "zeros", "ones"], "shape, dtype=float, order='C'"),
    **dict.fromkeys(["empty_like", "zeros_like", "ones_like"], _LIKE),
    **dict.fromkeys(["sort", "argsort"], "a, axis=-1, kind=None"),
    **dict.fromkeys(["cumsum", "cumprod"], "a, axis=None, dtype=None, out=None"),
    **dict.fromkeys(["nonzero", "shape", "ndim", "flatnonzero"], "a"),
    "full": "shape, fill_value, dtype=None, order='C'",
    "full_like": "a, fill_value, dtype=None, order='K', subok=None, shape=None",
    "arange": "start, stop=None, step=1, dtype=None",
    "eye": "N, M=None, k=0, dtype=float, order='C'",
    "reshape": "a, newshape, order='C'",
    "broadcast_to": "array, shape",
    "concatenate": "tup, axis=0, out=None, *, dtype=None, casting='same_kind'",
    "stack": "tup, axis=0, out=None, *, dtype=None, casting='same_kind'",
    "swapaxes": "a, axis1, axis2",
    "expand_dims": "a, axis",
    "squeeze": "a, axis=None",
    "flip": "a, axis=None",
    "take": "a, indices, axis=None, out=None",
    "take_along_axis": "a, indices, axis",
    "where": "condition, x=None, y=None",
    "count_nonzero": "a, axis=None",
    "bincount": "x, weights=None, minlength=None",
    "searchsorted": "a, v, side='left', sorter=None",
    "partition": "a, kth, axis=-1",
    "round": "a, decimals=0, out=None",
    "diagonal": "a, offset=0, axis1=0, axis2=1",
    "trace": "a, offset=0, axis1=0, axis2=1, dtype=None, out=None",
    "matmul": "x1, x2, out=None",
    "tensordot": "a, b, axes=2",
    "repeat": "a, repeats, axis=None",
}
UFUNCS = """abs absolute add subtract multiply divide floor_divide remainder power negative reciprocal sqrt square exp
log floor ceil trunc sign maximum minimum isnan isinf isfinite less less_equal greater greater_equal equal not_equal
invert bitwise_and bitwise_or bitwise_xor left_shift right_shift logical_and logical_or logical_not
arccos arccosh arcsin arcsinh arctan arctan2 arctanh""".split()  # noqa: SIM905
FROM_NUMPY = """bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 intp float16 float32 float64 complex64
complex128 dtype finfo iinfo issubdtype integer signedinteger unsignedinteger floating complexfloating number inf nan
newaxis result_type can_cast""".split()  # noqa: SIM905

_VIEWS = {"reshape", "broadcast_to", "swapaxes", "expand_dims", "squeeze", "flip", "diagonal", "shape", "ndim"}
_FREE = {"empty", "empty_like"}
_WAITS = {"nonzero": 1, "flatnonzero": 1, "bincount": 2}


class Device:
    __hash__ = None

    def __init__(self, device=None):
        self.id = current.device if device is None else int(device)
        self._before = []

    mem_info = (0, CARD.total_memory)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        self._before.append(current.device)
        current.device = self.id
        return self

    def __exit__(self, *_):
        current.device = self._before.pop()


class Stream:
    ptr = 0

    def __init__(self, null=False, non_blocking=False, ptds=False):
        pass

    def synchronize(self):
        ledger.add(waits=1)

    record = wait_event = __enter__ = __exit__ = lambda *_: None


class ndarray:  # CuPy's has no `__index__`, so a 0-d array cannot bound a slice or a range
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, device=None):
        self._values = np.asarray(values)
        self._id = current.device if device is None else device
        if self.dtype.kind not in "biufc" and self.dtype.name != "bfloat16":
            raise ValueError(f"Unsupported dtype {self.dtype}")

    device = property(lambda self: Device(self._id))
    T = property(lambda self: ndarray(self._values.T, self._id))
    mT = property(lambda self: ndarray(self._values.mT, self._id))

    @property
    def flags(self):
        return SimpleNamespace(**{name: getattr(self._values.flags, name) for name in ("c_contiguous", "f_contiguous")})

    def get(self):
        if self.size:
            ledger.add(waits=1, to_host=self.nbytes)
        return self._values.copy()

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("Only a numpy.ndarray of the same type and shape can be set to cupy.ndarray")
        ledger.add(to_device=self.nbytes)
        self._values[...] = arr

    def copy(self, order="C"):  # which also fetches from another device
        ledger.add(launches=1, traffic=2 * self.nbytes)
        return ndarray(self._values.copy(order))

    def astype(self, dtype, order="K", copy=True):
        if not copy and self.dtype == dtype:
            return self
        return _call("astype", lambda a: a.astype(dtype, order), self)

    def reshape(self, *shape):
        return cupy.reshape(self, shape[0] if len(shape) == 1 else shape)

    def __getitem__(self, key):
        if not _has_arrays(key):
            key = key if isinstance(key, tuple) else (key,)
            return ndarray(self._values[key if Ellipsis in key else (*key, ...)], self._id)
        return ndarray(np.array(_call("index", lambda a: a[_indices(key)], self)._values, order="C"))

    def __setitem__(self, key, value):
        if isinstance(value, np.ndarray) and _has_arrays(key):  # a scatter uploads its values; a slice does not
            value = asarray(value)
        _call("setitem", lambda a, value: a.__setitem__(_indices(key), value), self, value)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __repr__(self):
        return repr(self._values)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        known = method == "__call__" and hasattr(cupy, ufunc.__name__)
        return getattr(cupy, ufunc.__name__)(*inputs, **kwargs) if known else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        if function is np.result_type:
            return function(*(getattr(value, "dtype", value) for value in args))
        own = getattr(cupy, function.__name__, None)
        return NotImplemented if own is None else own(*args, **kwargs)

    def __array_namespace__(self, *, api_version=None):
        return cupy

    def __reduce__(self):
        return asarray, (self.get(),)

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def __dlpack_device__(self):
        return 2, self._id

    def as_cuda_tensor(self):
        """What `torch.from_dlpack` gives."""
        if self.dtype.name == "bfloat16":
            return cuda.on_device(torch.from_numpy(self._values.view(np.int16)).view(torch.bfloat16), self._id)
        return cuda.on_device(torch.from_numpy(self._values), self._id)


def _has_arrays(key):
    return any(isinstance(part, ndarray | np.ndarray | list) for part in (key if isinstance(key, tuple) else (key,)))


def _indices(key):
    """Indices may come from the host. A mask costs a wait, since the size of the result depends on it."""
    parts = key if isinstance(key, tuple) else (key,)
    ledger.add(waits=sum(isinstance(part, ndarray) and part.dtype == bool for part in parts))
    return tuple(_operand(part) if isinstance(part, ndarray) else part for part in parts)


def _operand(value, is_view=False):
    if isinstance(value, ndarray):
        if value._id != current.device and not is_view:
            raise ValueError(
                f"The device where the array resides ({value._id}) is different from the current device "
                f"({current.device}). Peer access is unavailable between these devices."
            )
        return value._values
    if isinstance(value, np.ndarray | torch.Tensor):
        raise TypeError(f"Unsupported type {type(value)}")
    return tuple(_operand(item, is_view) for item in value) if isinstance(value, list | tuple) else value


def _call(name, function, *args, **kwargs):
    is_view = name in _VIEWS and not (name == "reshape" and _needs_copy(*args[:2]))
    args_there = _operand(args, is_view or name in _FREE)
    kwargs = {key: _operand(value) for key, value in kwargs.items()}
    with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
        result = function(*args_there, **kwargs)
    if name in ("shape", "ndim"):
        return result
    if not is_view and name not in _FREE:
        ledger.add(launches=1, waits=_WAITS.get(name, 0))
    if name == "matmul":
        ledger.add(**{"flops64" if result.dtype == np.float64 else "flops32": 2 * result.size * args[0].shape[-1]})
    if name == "cumsum" and result.dtype.kind == "f":
        ledger.add(unrepeatable=1)
    if isinstance(result, tuple):
        return tuple(map(ndarray, result))
    return None if result is None else ndarray(result, args[0]._id if is_view else None)


def _needs_copy(array, shape):
    return array.size > 0 and not np.may_share_memory(array._values, array._values.reshape(shape))


def _signature(text):
    """From a list of parameters as Python writes it. Of a default it keeps only that there is one."""
    kind = Parameter.POSITIONAL_OR_KEYWORD
    parameters = []
    for item in text.split(", "):
        name, has_default, _ = item.partition("=")
        if name == "*":
            kind = Parameter.KEYWORD_ONLY
        else:
            parameters.append(Parameter(name, kind, default=None if has_default else Parameter.empty))
    return Signature(parameters)


def _routine(name, parameters):
    signature = _signature(parameters)
    function = getattr(np, name)
    takes_array = next(iter(signature.parameters)) in ("a", "array", "x", "x1", "condition")

    def routine(*args, **kwargs):
        given = signature.bind(*args, **kwargs).arguments
        if takes_array and not isinstance(args[0], ndarray):
            raise TypeError(f"cupy.{name} takes a cupy.ndarray, not {type(args[0])}")
        if name in ("concatenate", "stack") and not all(isinstance(part, ndarray) for part in args[0]):
            raise TypeError("Only cupy arrays can be concatenated")
        if name == "bincount" and not args[0].size:
            raise ValueError("zero-size array to reduction operation cupy_max which has no identity")
        if name == "arange":
            ends = (0, given["start"]) if given.get("stop") is None else (given["start"], given["stop"])
            args = (*ends, given.get("step", 1))
            kwargs = {"dtype": given.get("dtype")}
        if name in ("sort", "argsort"):  # Thrust's sorts are always stable
            kwargs["kind"] = "stable"
        return _call(name, function, *args, **kwargs)

    routine.__name__ = name
    return routine


def _ufunc(name):
    def ufunc(*args, out=None):
        if any(isinstance(value, list | tuple) for value in args):
            raise TypeError(f"Unsupported type in cupy.{name}: a list or a tuple")
        out = out[0] if isinstance(out, tuple) else out
        result = _call(name, getattr(np, name), *args, **({} if out is None else {"out": out}))
        return result if out is None else out

    ufunc.__name__ = name
    return ufunc


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, cuda.CudaTensor):  # through `__cuda_array_interface__`
        obj = from_dlpack(obj)
    if not isinstance(obj, ndarray):
        values = np.asarray(obj, dtype)
        ledger.add(to_device=values.nbytes)
        is_fortran = values.flags.f_contiguous and order != "C"
        return ndarray(np.array(values, values.dtype.newbyteorder("="), order="F" if is_fortran else "C"))
    obj = obj if obj._id == current.device else obj.copy()
    return obj.astype(obj.dtype if dtype is None else dtype, order, bool(copy))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order or "K")


def from_dlpack(tensor):
    if not isinstance(tensor, cuda.CudaTensor):
        raise TypeError("CuPy takes only GPU memory through DLPack")
    if tensor.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    return ndarray(cuda.memory_of(tensor).numpy(), tensor.device.index)


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None), __path__=[])
    return module


def _give_methods():
    def forward(name, arrange=lambda *args: args):
        return lambda *args, **kwargs: getattr(cupy, name)(*arrange(*args), **kwargs)

    for name in "shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes":
        setattr(ndarray, name, property(lambda self, name=name: getattr(self._values, name)))
    for name in "item", "tolist", "__int__", "__float__", "__complex__", "__bool__":
        setattr(ndarray, name, lambda self, name=name: getattr(self.get(), name)())
    for name in "all any max min sum mean argmax argmin nonzero take swapaxes cumsum round".split():  # noqa: SIM905
        setattr(ndarray, name, forward(name))
    plain = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal"}
    for symbol, name in (plain | {"neg": "negative", "abs": "abs", "invert": "invert", "matmul": "matmul"}).items():
        setattr(ndarray, f"__{symbol}__", forward(name))
    binary = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
    binary |= {"mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
    for symbol, name in (binary | {"lshift": "left_shift", "rshift": "right_shift"}).items():
        setattr(ndarray, f"__{symbol}__", forward(name))
        setattr(ndarray, f"__r{symbol}__", forward(name, lambda self, other: (other, self)))
        setattr(ndarray, f"__i{symbol}__", lambda self, other, name=name: getattr(cupy, name)(self, other, out=self))


def _cholesky(a):
    return _call("cholesky", np.linalg.cholesky, a)


cupy = _module(
    "cupy",
    __version__="14.0.0",
    ndarray=ndarray,
    array=array,
    asarray=asarray,
    from_dlpack=from_dlpack,
    asnumpy=ndarray.get,
    is_available=lambda: True,
    cuda=_module(
        "cupy.cuda",
        Device=Device,
        Stream=Stream,
        get_current_stream=lambda device_id=-1: Stream(),
        runtime=SimpleNamespace(getDeviceCount=lambda: N_DEVICES),
    ),
    linalg=_module("cupy.linalg", cholesky=_cholesky, lstsq=None),
    einsum=None,  # Dask looks for it
    fft=_module("cupy.fft"),
    **{name: getattr(np, name) for name in FROM_NUMPY},
    **{name: _ufunc(name) for name in UFUNCS},
    **{name: _routine(name, parameters) for name, parameters in SIGNATURES.items()},
)


def install():
    _give_methods()
    ndarray.__module__ = "cupy"
    Device.__module__ = "cupy.cuda.device"
    sys.modules.update({"cupy": cupy, "cupy.cuda": cupy.cuda, "cupy.linalg": cupy.linalg, "cupy.fft": cupy.fft})
    sys.modules["cupy.cuda.device"] = cupy.cuda
