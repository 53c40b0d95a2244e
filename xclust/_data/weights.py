"""How often each row counts."""

import math
from typing import Any, NamedTuple

from xclust._arrays.libraries import Array, namespace, to_host
from xclust._arrays.ops import as_float64, nonzero
from xclust._data.layout import Layout
from xclust._data.ranks.calls import own_part
from xclust._data.shards import Shards
from xclust._data.validation import as_numbers, as_vector


class Weights(NamedTuple):
    values: Shards | None  # float64; None if every row counts once
    total: float
    least: float  # among the positive ones
    n_positive: int

    @classmethod
    def ones(cls, n_rows: int) -> "Weights":
        return cls(None, n_rows, 1.0, n_rows)

    @classmethod
    def of(cls, values: Shards, layout: Layout) -> "Weights":
        """From float64 shards, which are checked."""
        totals, leasts, counts = zip(*values.collect(_summarise, layout.starts), strict=True)
        return cls(values, sum(totals), min(leasts), sum(counts))


def read_weights(sample_weight: Any, layout: Layout) -> Weights:
    """The user's `sample_weight`: a vector, one number for all rows, or None."""
    if sample_weight is None:
        return Weights.ones(layout.n_rows)
    given = as_numbers(own_part(sample_weight), "sample_weight", ndim=1)
    if given.ndim == 0:
        values = layout.fill(float(given))
    else:
        values = layout.split(as_vector(given, "sample_weight"), "sample_weight").map(as_float64)
    weights = Weights.of(values, layout)
    if not 0 < weights.total < math.inf:
        raise ValueError("sample_weight must have a finite sum, and at least one weight must be non-zero.")
    return weights


def weigh(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights


def weighted_sum(values: Array, weights: Array | None) -> float:
    return float(namespace(values).sum(weigh(values, weights)))


def _summarise(weights: Array, start: int) -> tuple[float, float, int]:
    xp = namespace(weights)
    if not weights.shape[0]:
        return 0.0, math.inf, 0
    total, least = to_host(xp.stack([xp.sum(weights), xp.min(weights)])).tolist()
    if least > 0 and total < math.inf:  # as nearly always
        return total, least, weights.shape[0]
    if (bad := nonzero(~((weights >= 0) & (weights < math.inf)))).shape[0]:
        value = str(float(weights[int(bad[0])])).replace("nan", "NaN")
        row = start + int(bad[0])
        raise ValueError(f"sample_weight is {value} in row {row}. Weights must be finite and not negative.")
    positive = weights > 0
    return total, float(xp.min(xp.where(positive, weights, math.inf))), int(xp.count_nonzero(positive))
