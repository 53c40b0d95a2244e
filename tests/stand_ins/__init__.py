"""Strict stand-ins for a machine with two GPUs: PyTorch on CUDA, and CuPy.

They hold host memory, refuse what the real libraries refuse, and keep a `ledger` of what a GPU would have been asked to
do. They cannot show races, the order of streams, the rounding of tensor cores, real memory use or times.
"""

import os


def install():
    """Patch PyTorch and supply `cupy` for the rest of the process. Call it before xclust meets either library."""
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported
    from tests.stand_ins import cuda, cupy

    cuda.install()
    cupy.install()
