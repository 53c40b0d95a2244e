"""`python -m tests.compile_kernels CAPABILITY SHARED_BYTES` compiles every kernel for a GPU that need not be there."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from xclust._engines.choice import CUDA
from xclust._engines.cuda import nearest, pairs, product, rows, sums
from xclust._engines.cuda.engine import CudaEngine
from xclust._engines.cuda.precision import Precision
from xclust._engines.groups import Groups, Pairs
from xclust._engines.interface import Block, Centers, Moves, Nearest


def launch_all(width, k, dtype):
    data, centers = torch.zeros(256, width, dtype=dtype), torch.zeros(k, width, dtype=torch.float64)
    block = Block(CudaEngine(CUDA), data, torch.float64 if dtype == torch.float64 else torch.float32)
    index, vector = torch.zeros(256, dtype=torch.int64), torch.zeros(256, dtype=block.dtype)
    groups = Groups(data.to(block.dtype), vector, centers[:1], np.array([5000]))
    listed = Pairs(index, index, np.array([256]))
    thresholds = replace(CUDA, split_columns=0)
    table = vector.new_zeros(2, k)
    for is_split in (False, True):
        block.findings[Precision].is_split = is_split
        nearest.nearest_among(
            block, Centers(centers), index.view(2, 128), table > 0, Nearest(index, vector), vector, table, thresholds
        )
        nearest.nearest(block, Centers(centers), centers[:, 0], index, thresholds)
    nearest.nearest(block, Centers(centers[:2]), centers[:2, 0], index, thresholds)
    pairs._products(block, listed, groups, "squares")
    pairs._differences(block, listed, groups, "sum", 2)
    units = centers.new_ones(block.itemsize // 4, 1, width + 1)
    sums.sum_moves(block, Moves(index, index, index), k, vector.double(), units)
    if width == 384:
        for count in (2, k):
            nearest.nearest(replace(block, scale=vector.double()), Centers(centers[:count]), None, None, thresholds)
        rows.squared_residuals(block, centers, index)
        sums.sum_runs(block, index, vector.double(), index)
        sums.divide_sums(centers, centers, 0.5)
        pairs._products(block, listed, groups, "sum")
        pairs._products(block, listed, groups, "min")


def main(capability, limit):
    target = GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)
    product.shared_memory = lambda device: limit
    run = JITFunction.run

    def compile_only(self, *args, warmup, **options):
        shared = run(self, *args, warmup=True, **options).metadata.shared
        print(self.__name__, options, shared)
        assert shared <= limit

    JITFunction.run = compile_only
    for case in [(3, 130, torch.float64), (384, 256, torch.float32), (512, 256, torch.float32)]:
        launch_all(*case)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
