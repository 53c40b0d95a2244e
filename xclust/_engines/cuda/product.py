"""The tile product that the nearest-centre and pair kernels share."""

from functools import cache

import torch
import triton
import triton.language as tl

BIG = tl.constexpr(1e37)  # beyond every score, and finite so that its low bits can hold an index
SPLIT_STEP = tl.constexpr(32)  # columns that a split product leaves to the tensor cores to add


@triton.jit
def products(X, XLow, rows, Y, YLow, others, WIDTH: tl.constexpr):
    """X[rows] @ Y[others].T, a few columns at a time. With the low parts of both it is good to about 20 bits."""
    STEP: tl.constexpr = min(WIDTH, 64 if YLow is None else SPLIT_STEP)
    x = rows.to(tl.int64)[:, None] * WIDTH + tl.arange(0, STEP)[None, :]
    y = others.to(tl.int64)[:, None] * WIDTH + tl.arange(0, STEP)[None, :]
    total = tl.zeros((rows.shape[0], others.shape[0]), tl.float32)
    for start in range(0, WIDTH, STEP):
        a, b = tl.load(X + x + start), tl.load(Y + y + start).T
        if YLow is None:
            total = tl.dot(a, b, total)
        else:
            # Tensor cores truncate, so each of their sums is short, and has its small terms first.
            small = tl.dot(a, tl.load(YLow + y + start).T)
            if XLow is not None:
                small = tl.dot(tl.load(XLow + x + start), b, small)
            total += tl.dot(a, b, small)
    return total


def padded_width(n_features: int) -> int:
    """The number of columns with which rows enter a product."""
    step = 16 if n_features <= 32 else 64
    return -(-n_features // step) * step


def layout(width: int, n_others: int) -> dict[str, int]:
    """Launch options. The tiles take 96 KiB of shared memory at most, which every supported GPU has.

    On an H100 two such programs share a multiprocessor, and one multiplies while the other reduces. That beats
    keeping the rows in shared memory, which leaves room for only one.
    """
    return {"WIDTH": width, "OTHERS": 64 if n_others <= 64 else 128, "num_warps": 4, "num_stages": 3}


def split_layout(width: int, n_others: int) -> dict[str, int]:
    """`layout` for a split product, whose second table takes half the tile or twice the threads."""
    if width <= SPLIT_STEP.value or n_others <= 64:
        return layout(width, n_others)
    return layout(width, n_others) | ({"OTHERS": 64} if width < 512 else {"num_warps": 8})


@cache
def shared_memory(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).shared_memory_per_block_optin)


def long_layout(width: int, n_others: int, device: torch.device) -> dict[str, int]:
    """`layout` for a kernel that does little between products, and so gains from wider tiles where they fit."""
    if n_others >= 4096 and shared_memory(device) >= 160 * 1024:
        return layout(width, n_others) | {"OTHERS": 256, "num_warps": 8}
    return layout(width, n_others)
