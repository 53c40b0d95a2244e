"""Gloo under NCCL's rules: only contiguous tensors on a GPU travel, and all of a collective's are on one."""

from functools import wraps

from torch import distributed

from tests.stand_ins.cuda import CudaTensor, _tensors, memory_of


def _on_gpu_only(collective):
    @wraps(collective)
    def call(*args, **options):
        tensors = _tensors(args)
        if not all(isinstance(tensor, CudaTensor) for tensor in tensors):
            raise RuntimeError("No backend type associated with device type cpu")
        if len({tensor.device for tensor in tensors}) > 1 or not all(tensor.is_contiguous() for tensor in tensors):
            raise ValueError("Tensors must be contiguous, and on one device")
        return collective(*map(_memory, args), **options)

    return call


def _memory(argument):
    if isinstance(argument, list):
        return [memory_of(tensor) for tensor in argument]
    return memory_of(argument) if isinstance(argument, CudaTensor) else argument


def install():
    for name in "all_gather", "all_reduce", "broadcast":
        setattr(distributed, name, _on_gpu_only(getattr(distributed, name)))
    distributed.get_backend = lambda group=None: "nccl"
