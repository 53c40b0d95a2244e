"""What the two stand-ins share: the cards, the current device and the ledger."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

N_DEVICES = 2
CARD = SimpleNamespace(major=8, minor=9, total_memory=24 * 2**30, shared_memory_per_block_optin=101_376)  # an L4

_HELPERS = (".ops", ".libraries", ".launch")  # whose costs are put down to their callers


class Ledger:
    """What the GPUs have been asked to do, in total and by the line of xclust that asked.

    launches, waits: operations that were queued, and those that the host had to wait for
    kernels: the launches that were Triton's
    to_host, to_device, traffic: bytes over the bus, and in the GPU's own memory
    flops32, flops64: operations in matrix products
    sorted: values that were sorted
    unrepeatable: operations whose result depends on the order of a GPU's threads
    """

    def __init__(self):
        self.totals = Counter()
        self.lines = Counter()

    def add(self, **amounts):
        self.totals.update(amounts)
        line = _caller()
        for kind, amount in amounts.items():
            self.lines[kind, line] += amount

    def cost(self, function, *args, **options):
        """The totals of one call."""
        self.totals.clear()
        self.lines.clear()
        function(*args, **options)
        return self.totals.copy()

    def worst(self, kind, count=3):
        """The lines that caused most of one kind of cost in the last call."""
        return Counter({line: n for (its_kind, line), n in self.lines.items() if its_kind == kind}).most_common(count)


def _caller():
    frame = sys._getframe()
    while frame := frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("xclust.") and not module.endswith(_HELPERS):
            return f"{module}:{frame.f_lineno}"
    return "outside xclust"


class _Current(threading.local):
    device = 0  # as in the CUDA runtime, each thread has its own, which CuPy and PyTorch share


ledger = Ledger()
current = _Current()


@contextmanager
def using_device(index):
    before = current.device
    current.device = index
    try:
        yield
    finally:
        current.device = before
