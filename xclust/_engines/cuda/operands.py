"""A block's rows as the screen kernel takes them: in half precision, or split into that and what it leaves out."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from xclust._arrays.libraries import memory_budget
from xclust._arrays.rounding import FLOAT16_ROUNDING, FLOAT32_ROUNDING
from xclust._engines.cuda.product import SPLIT_STEP, padded_width
from xclust._engines.cuda.rows import Rounded, round_rows, squared_residuals
from xclust._engines.interface import Block

_TERM_ROUNDING = 4 * FLOAT32_ROUNDING  # what each term of a tensor core's sum may lose


class Operands(NamedTuple):
    rows: Rounded
    is_split: bool
    error: float  # the kernel's `product_error`
    floor: float  # on the error of a score, for underflow


@dataclass
class WorkingCopy:
    operands: Operands | None = None


def _is_exact(block: Block) -> bool:
    """Whether half precision holds the rows as they are."""
    is_short = block.data.dtype in (torch.float16, torch.bfloat16) or block.data.element_size() == 1
    return is_short and block.scale is None and block.origin is None


def _fits_budget(block: Block) -> bool:
    return 2 * len(block) * padded_width(block.n_features) <= memory_budget(block.data)


def can_round(block: Block) -> bool:
    """Whether the copy is allowed: one that is larger than the rows themselves must fit the budget."""
    return block.data.element_size() > 1 or _fits_budget(block)


def can_split(block: Block) -> bool:
    """Whether the low parts are allowed: they are a second copy, so they must fit the budget, unless there are none."""
    return _is_exact(block) or _fits_budget(block)


def operands(block: Block, is_split: bool, exact_norms: torch.Tensor | None = None) -> Operands:
    """The block's working copy, in at least this precision. When it is first made, `exact_norms` is filled."""
    data = block.data
    d = block.n_features
    is_exact = _is_exact(block)
    copy = block.copies[WorkingCopy]
    known = copy.operands
    if known is not None and known.is_split >= is_split:
        return known
    # The 16 covers the split, the norms and the score's additions.
    if is_split:
        error = (min(d, SPLIT_STEP.value) + d / SPLIT_STEP.value / 4 + 16) * _TERM_ROUNDING
    else:
        error = (1 if is_exact else 2) * FLOAT16_ROUNDING + (d + 16) * _TERM_ROUNDING
    needs_no_copy = is_exact and data.dtype == torch.float16 and block.picks is None
    needs_no_copy = needs_no_copy and data.stride(0) == d == padded_width(d)
    if known is not None and is_exact:
        rows = known.rows
    elif needs_no_copy:
        norms = squared_residuals(block, None, None)
        norms = (norms if exact_norms is None else exact_norms.copy_(norms)).float()
        rows = Rounded(data, None, torch.ones_like(norms), norms, None)
    else:
        rows = round_rows(block, is_split and not is_exact, exact_norms, known.rows.values if known else None)
    # In rows that are not scaled, a subnormal value may cost the sum as much as 2^-14 would.
    copy.operands = Operands(rows, is_split, error, error * d * 2.0**-28 if needs_no_copy else 1e-32)
    return copy.operands
