"""The result of `estimate_silhouette`. Pickles name this module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """An estimated value, with the ends of its confidence interval."""

    value: float
    low: float
    high: float
