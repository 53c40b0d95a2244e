"""The exchanges among the ranks during one call.

Each begins with one collective of a fixed size, in which every rank says where it is in the algorithm and how much it
has to send. A small value or an error fits right there. So a rank that has failed can always join the others' next
exchange, whichever that is, and none is left waiting.
"""

import pickle
import zlib
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed

from xclust._arrays.libraries import HOST, Array, as_tensor, is_array, on_gpu, to_host
from xclust._data.arguments import check_random_state
from xclust._data.ranks.packing import Sections, pack, unpack

_HEADER_BYTES = 64
_SMALL_BYTES = 4096 - _HEADER_BYTES  # that travel with the header. A collective of this size costs only its latency.
_END = "the end of the call"


class _Failure(NamedTuple):
    error: Exception


class _Addend(NamedTuple):
    """Stands for an array that follows in an all-reduce."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    is_numpy: bool


class Group:
    """The ranks of a process group, for the length of one call."""

    def __init__(self, process_group: Any, part: Any) -> None:
        self.process_group = process_group
        self.rank = distributed.get_rank(process_group)
        self.size = distributed.get_world_size(process_group)
        self.device = _carrier(self.process_group, part)
        self.place = HOST  # where this rank computes, once its rows are open
        self._ended_by: BaseException | None = None

    def share(self, step: str, compute: Callable[[], Any], *, is_bulky: bool = False) -> list[Any]:
        """Every rank's `compute()`, in the order of the ranks. If any raises an error, all raise the first.

        It takes at most two collectives, or if the values are bulky one for each rank, so that none is padded.
        """
        if self._ended_by is not None:
            raise self._ended_by
        with torch.inference_mode(False):  # Gloo fills the tensors on its own threads, which are outside that mode
            try:
                own = compute()
                packed, sections = pack(own, self.device)
            except Exception as error:
                own = _Failure(error)
                packed, sections = pack(_Failure(_portable(error)), self.device)
            try:
                steps, values = self._exchange(zlib.crc32(step.encode()), own, packed, sections, is_bulky)
            except BaseException as error:  # another collective would only wait for a peer that is gone
                self._ended_by = error
                raise
        failed = [rank for rank, value in enumerate(values) if isinstance(value, _Failure)]
        if not failed and len(set(steps)) == 1:
            return values
        if failed:
            failure = values[failed[0]].error
            if len(failed) < self.size:
                failure.add_note(f"Rank {failed[0]} raised this error.")
        else:
            failure = RuntimeError(
                f"The ranks went different ways, and rank {self.rank} is at {step}. Every rank of the group must make "
                "the same calls, in the same order."
            )
        if len(set(steps)) > 1:  # some have left the call, so there must be no further exchange
            self._ended_by = failure
        raise failure

    def add(self, step: str, compute: Callable[[], list[Any]]) -> list[Any]:
        """Terms whose sum is that of all ranks' terms, of which each has one or none. Large arrays come as that sum."""
        large = []

        def announce() -> list[Any]:
            terms = compute()
            if not (terms and is_array(terms[0]) and (tensor := _large_tensor(terms[0])) is not None):
                return terms
            large.append(tensor.to(self.device, copy=True).contiguous())
            return [_Addend(tuple(tensor.shape), tensor.dtype, isinstance(terms[0], np.ndarray))]

        terms = [term for some in self.share(step, announce) for term in some]
        if not any(isinstance(term, _Addend) for term in terms):
            return terms
        if not all(isinstance(term, _Addend) and term == terms[0] for term in terms):
            raise RuntimeError(f"The ranks' results of {step} differ in shape, so they did not make the same call.")
        shape, dtype, is_numpy = terms[0]
        with torch.inference_mode(False):
            total = large[0] if large else torch.zeros(shape, dtype=dtype, device=self.device)
            distributed.all_reduce(total, group=self.process_group)
        return [to_host(total) if is_numpy else self.place.adopt(total)]

    def seed(self, random_state: Any) -> int:
        """The first rank's seed, or one from its generator."""

        def own_seed() -> int:
            rng = check_random_state(random_state)
            return int(random_state if isinstance(random_state, Integral) else rng.integers(2**32))

        return int(self.share("a seed", own_seed)[0])

    def end(self, error: Exception | None) -> None:
        """Leave the call, and raise the first error that any rank leaves it with."""

        def outcome() -> None:
            if error is not None:
                raise error

        try:
            self.share(_END, outcome)
        finally:
            # An error's traceback keeps this object. A process group that outlives its destruction aborts the exit.
            self.process_group = None

    def _exchange(
        self, step: int, own: Any, packed: torch.Tensor, sections: Sections, is_bulky: bool
    ) -> tuple[list[int], list[Any]]:
        """Each rank's step and value."""
        header = np.zeros(_HEADER_BYTES // 8, np.int64)
        header[:4] = step, *sections
        opening = torch.from_numpy(header.view(np.uint8)).to(self.device)
        if sections.size <= _SMALL_BYTES:
            opening = torch.cat([opening, packed])
        openings = self._gather(opening, _HEADER_BYTES + _SMALL_BYTES)
        headers = np.ascontiguousarray(to_host(openings[:, :_HEADER_BYTES])).view(np.int64).tolist()
        every = [Sections(*header[1:4]) for header in headers]
        received = list(openings[:, _HEADER_BYTES:])

        senders = [rank for rank in range(self.size) if every[rank].size > _SMALL_BYTES]
        if is_bulky or len(senders) < 2:
            for rank in senders:
                received[rank] = packed if rank == self.rank else self._empty(every[rank].size)
                distributed.broadcast(received[rank], group=self.process_group, group_src=rank)
        else:
            received = list(self._gather(packed, max(theirs.size for theirs in every)))
        values = [
            own if rank == self.rank else unpack(received[rank], every[rank], self.place) for rank in range(self.size)
        ]
        return [header[0] for header in headers], values

    def _gather(self, own: torch.Tensor, size: int) -> torch.Tensor:
        """A row of `size` bytes from each rank."""
        padded = self._empty(size).zero_()
        padded[: len(own)] = own
        rows = self._empty(self.size, size)
        distributed.all_gather(list(rows), padded, group=self.process_group)
        return rows

    def _empty(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.uint8, device=self.device)


def _carrier(process_group: Any, part: Any) -> torch.device:
    """The device of the tensors that travel: that of the rows, unless they are on the host and NCCL needs a GPU."""
    part = part[0] if isinstance(part, list | tuple) and part else part
    if on_gpu(part):
        return part.device if isinstance(part, torch.Tensor) else torch.device("cuda", part.device.id)
    backend = distributed.get_backend(process_group)
    if backend == distributed.Backend.UNDEFINED:  # PyTorch chose one for each kind of device
        backend = distributed.get_backend_config(process_group)
    return torch.device("cuda", torch.cuda.current_device()) if "nccl" in backend else torch.device("cpu")


def _large_tensor(array: Array) -> torch.Tensor | None:
    """The array as a tensor, if it is too large to travel with a header and PyTorch can add it up."""
    if isinstance(array, torch.Tensor) or on_gpu(array):
        tensor = as_tensor(array)
    elif isinstance(array, np.ndarray) and array.dtype in (np.float64, np.int64):
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    else:
        return None
    return tensor if tensor.nbytes > _SMALL_BYTES and tensor.dtype != torch.bool else None


def _portable(error: Exception) -> Exception:
    """The error, or if another process could not rebuild it, one with its words."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
