"""The tile product that the nearest-centre and pair kernels share, and how it is laid out on a device."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

NARROW = 16  # up to this many columns, rows stay in float32
BIG = tl.constexpr(1e37)  # beyond every score, and finite so that its low bits can hold an index


@triton.jit
def load_columns(X, rows, start, WIDTH: tl.constexpr, COUNT: tl.constexpr):
    return tl.load(X + rows.to(tl.int64)[:, None] * WIDTH + start + tl.arange(0, COUNT)[None, :])


@triton.jit
def hold(X, rows, WIDTH: tl.constexpr, HEAD: tl.constexpr):
    """The rows as two pieces whose widths are powers of two, to stay in shared memory; placeholders if HEAD is 0."""
    head, tail = 0, 0
    if HEAD > 0:
        head = load_columns(X, rows, 0, WIDTH, HEAD)
        if WIDTH > HEAD:
            tail = load_columns(X, rows, HEAD, WIDTH, WIDTH - HEAD)
    return head, tail


@triton.jit
def products(X, rows, head, tail, Y, others, WIDTH: tl.constexpr, HEAD: tl.constexpr, STEP: tl.constexpr):
    """X[rows] @ Y[others].T, from the held pieces or else STEP columns at a time."""
    total = tl.zeros((rows.shape[0], others.shape[0]), tl.float32)
    if HEAD > 0:
        total = tl.dot(head, load_columns(Y, others, 0, WIDTH, HEAD).T, total, input_precision="ieee")
        if WIDTH > HEAD:
            total = tl.dot(tail, load_columns(Y, others, HEAD, WIDTH, WIDTH - HEAD).T, total, input_precision="ieee")
    else:
        for start in range(0, WIDTH, STEP):
            x, y = load_columns(X, rows, start, WIDTH, STEP), load_columns(Y, others, start, WIDTH, STEP)
            total = tl.dot(x, y.T, total, input_precision="ieee")
    return total


def padded_width(width: int) -> int:
    return max(NARROW, triton.next_power_of_2(width)) if width <= 64 else triton.cdiv(width, 64) * 64


@cache
def shared_memory(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).shared_memory_per_block_optin)


def streaming(width: int, others: int = 128) -> dict[str, Any]:
    """Launch options that read both operands a few columns at a time, which suits any width and device."""
    return {"WIDTH": width, "HEAD": 0, "STEP": min(width, 64), "OTHERS": others, "num_warps": 8, "num_stages": 3}


def layout(width: int, device: torch.device) -> dict[str, Any]:
    """Launch options for tiles of 128 rows against many others: the rows stay in shared memory where they fit."""
    head = 1 << (width.bit_length() - 1)
    if (width - head).bit_count() > 1 or 2 * width * (128 + 2 * 64) + 8192 > shared_memory(device):
        return streaming(width)
    return {"WIDTH": width, "HEAD": head, "STEP": 0, "OTHERS": 64, "num_warps": 8, "num_stages": 2}
