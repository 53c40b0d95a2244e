"""The guard on sums of distances between rounded rows.

Over a large group the rounding errors average out, unless its rows are clumped or discrete. So that is checked, not
assumed: a few pairs of every group are redone in full precision, and a group that disagrees is redone whole.
"""

import math
from collections.abc import Callable

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace
from xclust._arrays.ops import full, nonzero, put, reduce_by_label, take
from xclust._engines.groups import Pairs

Measure = Callable[[Pairs], Array]


def audit(
    sums: Array, pairs: Pairs, measure: Measure, n_audited: int, tolerance: float, most_bias: float = math.inf
) -> Array:
    """The sums, with those that are NaN or of a group that fails replaced by `measure`.

    A group fails if one of its audited sums is off by more than `tolerance`, or all by more than `most_bias` on
    average. Both are relative.
    """
    xp = namespace(sums)
    k = len(pairs.counts)
    positions = from_host(_spread_positions(pairs.counts, n_audited), sums)
    audited = pairs.at(positions)
    exact = measure(audited)
    errors = take(sums, positions) - exact
    failed = put(full(k, False, sums, xp.bool), audited.groups[xp.abs(errors) > tolerance * exact], True)
    if most_bias < tolerance:
        is_known = ~xp.isnan(errors)
        bias, total = (reduce_by_label(xp.where(is_known, terms, 0.0), audited.groups, k) for terms in (errors, exact))
        failed |= xp.abs(bias) > most_bias * total
    return redo(sums, take(failed, pairs.groups) | xp.isnan(sums), pairs, measure)


def redo(values: Array, mask: Array, pairs: Pairs, measure: Measure) -> Array:
    """The values, with those under the mask replaced by `measure`."""
    positions = nonzero(mask)
    return put(values, positions, measure(pairs.at(positions))) if positions.shape[0] else values


def _spread_positions(counts: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` positions, evenly spread over each run."""
    spread = counts[:, None] * np.arange(most) // most
    return np.unique(((np.cumsum(counts) - counts)[:, None] + spread)[counts > 0])
