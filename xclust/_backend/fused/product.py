"""The tile product that the nearest-centre and pair kernels share."""

from functools import cache

import torch
import triton
import triton.language as tl

NARROW = 16  # up to this many columns, rows stay in float32
BIG = tl.constexpr(1e37)  # beyond every score, and finite so that its low bits can hold an index


@triton.jit
def products(X, rows, Y, others, WIDTH: tl.constexpr):
    """X[rows] @ Y[others].T, a few columns at a time."""
    STEP: tl.constexpr = min(WIDTH, 64)
    x = X + rows.to(tl.int64)[:, None] * WIDTH + tl.arange(0, STEP)[None, :]
    y = Y + others.to(tl.int64)[:, None] * WIDTH + tl.arange(0, STEP)[None, :]
    total = tl.zeros((rows.shape[0], others.shape[0]), tl.float32)
    for start in range(0, WIDTH, STEP):
        total = tl.dot(tl.load(x + start), tl.load(y + start).T, total, input_precision="ieee")
    return total


def operand_format(n_features: int) -> tuple[torch.dtype, int]:
    """The type and padded width in which rows enter a product."""
    if n_features <= NARROW:
        return torch.float32, NARROW
    return torch.float16, 32 if n_features <= 32 else -(-n_features // 64) * 64


def layout(width: int, n_others: int) -> dict[str, int]:
    """Launch options. The tiles take 96 KiB of shared memory at most, which every supported GPU has.

    On an H100 two such programs share a multiprocessor, and one multiplies while the other reduces. That beats
    keeping the rows in shared memory, which leaves room for only one.
    """
    return {"WIDTH": width, "OTHERS": 64 if n_others <= 64 or width == NARROW else 128, "num_warps": 4, "num_stages": 3}


@cache
def shared_memory(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).shared_memory_per_block_optin)


def long_layout(width: int, n_others: int, device: torch.device) -> dict[str, int]:
    """`layout` for a kernel that does little between products, and so gains from wider tiles where they fit."""
    if n_others >= 4096 and width > NARROW and shared_memory(device) >= 160 * 1024:
        return layout(width, n_others) | {"OTHERS": 256, "num_warps": 8}
    return layout(width, n_others)
