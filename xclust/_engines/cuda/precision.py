"""Choosing the screen's precision by the work that it leaves to the recheck. The labels do not depend on it.

A block starts in half precision. If the recheck measures more than one distance a row, splitting the operands is
cheaper, though it triples the products. If it still measures dozens, the kernel is given up for that many centres.
Centres draw together as a fit goes on, so the first screen is judged, and the second, the fourth and so on.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from xclust._engines.cuda.operands import WorkingCopy, can_round, can_split
from xclust._engines.interface import Block
from xclust._engines.thresholds import CudaThresholds


class Check(NamedTuple):
    counts: torch.Tensor  # of many-way and two-way close calls, and the many-way ones' contenders
    allowance: int  # distances a row, beyond which the next step up is cheaper than the recheck


@dataclass
class Precision:
    is_split: bool = False
    given_up: set[int] = field(default_factory=set)  # these and the keys below are numbers of centres
    n_screens: Counter[int] = field(default_factory=Counter)  # at this precision
    due: dict[int, Check] = field(default_factory=dict)  # judged at the next call, so that the GPU has work meanwhile

    @classmethod
    def of(cls, block: Block, thresholds: CudaThresholds) -> "Precision":
        precision = block.findings[cls]
        precision.is_split |= block.n_features <= thresholds.split_columns
        return precision

    def suits(self, block: Block, k: int) -> bool:
        return k not in self.given_up and (block.copies[WorkingCopy].operands is not None or can_round(block))

    def note(self, block: Block, k: int, counts: torch.Tensor, thresholds: CudaThresholds) -> Check | None:
        """Count a screen. A first one is a trial: its check is returned, to be judged before the labels are used."""
        number = self.n_screens[k] = self.n_screens[k] + 1
        if number.bit_count() > 1 or len(block) * k * block.n_features <= thresholds.unjudged_work:
            return None
        check = Check(counts, 1 if not self.is_split and can_split(block) else 32 + k // 64)
        if number == 1:
            return check
        self.due[k] = check
        return None

    def judge(self, block: Block, k: int, check: Check | None) -> bool:
        """Wait for a screen's counts, and step up if it overran its allowance. Returns whether it kept to it."""
        if check is None:
            return True
        n_many_way, n_two_way, n_turns = check.counts.tolist()
        if 2 * n_two_way + max(3 * n_many_way, n_turns) <= check.allowance * len(block):
            return True
        if check.allowance == 1:
            self.is_split = True
            self.n_screens = Counter()
            self.due = {}
        else:
            self.given_up.add(k)
        return False
