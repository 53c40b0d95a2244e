"""A block's rows as the screen kernel takes them, in the least precision that leaves few close calls.

They start in half precision. If a screen leaves too many rows to the recheck, they are split into two halves, which
triples the products. If that leaves each row many contenders, the kernel is given up for that number of centres.
Centres draw together as a fit goes on, so the first screen is reviewed, and the second, the fourth and so on.
"""

from collections import Counter
from typing import NamedTuple

import torch

from xclust._backend.block import Block
from xclust._backend.fused.product import NARROW, SPLIT_STEP, padded_width
from xclust._backend.fused.rows import Rounded, round_rows, squared_residuals
from xclust._backend.ops import squared_norms
from xclust._backend.screen import find_contenders

_CROWDED = 0.35  # the share of close calls at which their recheck costs more than a split product
_SLIGHT = 2**27  # rows * centres * columns up to which even a recheck of everything is quick


class Operands(NamedTuple):
    rows: Rounded
    is_split: bool
    error: float  # the kernel's `product_error`
    floor: float  # on the error of a score, for underflow


def operands(block: Block, exact_norms: torch.Tensor | None = None) -> Operands:
    """The block's one working copy. When it is first made, `exact_norms` is filled."""
    if "operands" not in block.cache:
        block.cache["operands"] = _operands(block, block.n_features <= NARROW, exact_norms)
    return block.cache["operands"]


def _operands(block: Block, is_split: bool, exact_norms: torch.Tensor | None = None) -> Operands:
    data, d, is_as_stored = block.data, block.n_features, block.scale is None and block.origin is None
    is_exact = is_as_stored and data.dtype in (torch.float16, torch.bfloat16, torch.uint8, torch.int8)
    # Each term of a tensor core's sum may lose 2^-22; the 16 covers the split, the norms and the score's additions.
    if is_split:
        error = (min(d, SPLIT_STEP.value) + d / SPLIT_STEP.value / 4 + 16) * 2.0**-22
    else:
        error = (1 if is_exact else 2) * 2.0**-11 + (d + 16) * 2.0**-22
    if is_exact and data.dtype == torch.float16 and block.picks is None and data.stride(0) == d == padded_width(d):
        norms = squared_residuals(block, None, None)
        norms = (norms if exact_norms is None else exact_norms.copy_(norms)).float()
        # These rows need no copy. As they are not scaled, a subnormal value may cost the sum as much as 2^-14 would.
        return Operands(Rounded(data, None, torch.ones_like(norms), norms, None), is_split, error, error * d * 2.0**-28)
    return Operands(round_rows(block, is_split and not is_exact, exact_norms), is_split, error, 1e-32)


def note_screen(block: Block, k: int, n_close: torch.Tensor) -> int:
    """Keep the counts of close calls if this screen is due for review, and return its number at this precision."""
    screens = block.cache.setdefault("screens", Counter())
    screens[k] += 1
    if screens[k].bit_count() == 1 and len(block) * k * block.n_features > _SLIGHT:
        block.cache["close", k] = n_close
    return screens[k]


def review(block: Block, centers: torch.Tensor) -> bool:
    """Act on the last screen that was due for review, which means waiting for it. Returns whether anything changed."""
    k = centers.shape[0]
    if (n_close := block.cache.pop(("close", k), None)) is None or sum(n_close.tolist()) <= _CROWDED * len(block):
        return False
    if not operands(block).is_split:
        block.cache.update(operands=_operands(block, True), screens=Counter())
        return True
    rows = block.read(slice(0, len(block), len(block) // 128 + 1), torch.float64)
    contenders = find_contenders(rows, centers, squared_norms(centers), operands(block).error)
    block.cache["given up", k] = int(contenders.count_nonzero()) > len(rows) * (32 + k / 64)
    return block.cache["given up", k]


def suits(block: Block, centers: torch.Tensor) -> bool:
    """Whether to screen in the kernel, after any review that is due."""
    review(block, centers)
    return not block.cache.get(("given up", centers.shape[0]))
