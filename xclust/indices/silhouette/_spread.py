"""The moments of each cluster that bound the variance of the squared distances from any row to its members.

Let e be a random member's offset from its cluster's centre, v the cluster's variance, r = |e|^2 - v, and u a row's
offset from that centre. The squared distance is |u|^2 + v + r - 2 u.e, so its variance is

    s^2  <=  E[(r - 2 u.e)^2]  =  E[r^2] - 4 u.E[r e] + 4 u' E[e e'] u

Moments are weighted, and measured in units of about v, so that float32 holds them at every scale.
"""

import math
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host, memory_budget, namespace
from xclust._arrays.ops import arange, as_float64, cast, full, put, reduce_runs, squared_norms, take
from xclust._arrays.tiles import each_tile, join, similar_batches, slices, tile_bytes
from xclust._engines.groups import Groups, padded_runs
from xclust._engines.interface import Block, Engine, Runs

_SPAN = 4096  # members whose products are added in working precision, with a relative error below _JITTER / 2
_JITTER = 2.0**-11  # added to the moments, to outweigh that error
_NORM_ROUNDING = 1.01  # on a Schatten norm, for the rounding of the product that gives it
_LEAST_UNIT = 2**20  # times the least normal number, so that a cluster without variance can be divided by its unit
_LEAST_MOMENT = 1e-8  # keeps such a cluster's moments positive definite
_COVARIANCE_BYTES = 128  # for each cell of E[e e']: a few copies of it in float64 take half the budget
_LEAST_PART = 4  # members for each column in a part of a cluster, since the factors of all its parts are kept


class Spread(NamedTuple):
    """A value for each cluster of a batch. Those of a cluster's parts add up."""

    unit: Array
    radial: Array  # E[r^2]
    mixed: Array  # E[r e], of shape (n_clusters, n_features)
    top: Array  # at least the greatest eigenvalue of E[e e']
    typical: Array  # a guess at u' E[e e'] u / |u|^2
    factors: Groups  # for each large cluster, the n_features + 1 rows of its `_cholesky_factors`

    def __add__(self, other: "Spread") -> "Spread":  # type: ignore[override]
        """Join the parts of a single cluster."""
        mine = self.factors
        theirs = other.factors
        offsets = join([mine.offsets, theirs.offsets])
        norms = join([mine.norms, theirs.norms])
        factors = Groups(offsets, norms, mine.centers, mine.sizes + theirs.sizes)
        moments = (getattr(self, name) + getattr(other, name) for name in ("radial", "mixed", "top", "typical"))
        return Spread._make([self.unit, *moments, factors])


def measure_spread(
    groups: Groups, engine: Engine, centroids: Array, variances: Array, sizes: np.ndarray, weights: Array
) -> Spread:
    """The share of the moments that comes from these members, of clusters with the given full sizes and weights."""
    xp = namespace(centroids)
    dtype = groups.offsets.dtype
    width = centroids.shape[1]
    unit = variances + squared_norms(groups.centers - centroids) + _LEAST_UNIT * float(xp.finfo(dtype).smallest_normal)
    owners, bounds = (from_host(array, unit) for array in (groups.owners, np.append(0, np.cumsum(groups.sizes))))
    units = take(unit, owners)
    shares = (1.0 if groups.weights is None else groups.weights) / take(weights, owners)

    r = (as_float64(groups.norms) - take(variances, owners)) / units
    radial = (1 + _JITTER) * reduce_runs(shares * r * r, bounds[1:] - bounds[:-1], "sum")
    runs = Runs(arange(r.shape[0], r), bounds)
    mixed = engine.sum_by_label(Block(engine, groups.offsets, dtype), runs, len(sizes), shares * r / xp.sqrt(units))[
        :, :-1
    ]

    has_room = _covariances_fit(groups) and groups.sizes.sum() >= min(_LEAST_PART * width, sizes.sum())
    gets_factor = engine.thresholds.repays_covariance(sizes, width) & has_room
    scales = cast(xp.sqrt(shares / units), dtype)

    def measure(clusters: np.ndarray) -> tuple[Array, Array | None]:
        with_factor = np.flatnonzero(gets_factor[clusters])
        eigenvalues, square = _second_moments(engine, groups, scales, clusters, needs_square=len(with_factor) > 0)
        if not len(with_factor):
            return eigenvalues, None
        which = from_host(clusters[with_factor], unit)
        square = take(square, from_host(with_factor, unit))
        return eigenvalues, cast(
            _cholesky_factors(engine, square, take(mixed, which), take(radial, which), take(unit, which)), dtype
        )

    stacks = _stack_clusters(groups, gets_factor)
    eigenvalues, found = zip(*each_tile(measure, stacks, tile_bytes(unit), unit, threaded=True), strict=True)
    done = np.concatenate(stacks)
    summary = put(full((len(sizes), 2), 0, unit), from_host(done, unit), join(eigenvalues))
    factors = full((0, width + 1), 0, groups.offsets)
    if gets_factor.any():
        order = from_host(np.argsort(done[gets_factor[done]]), unit)
        factors = xp.reshape(take(join([part for part in found if part is not None]), order), (-1, width + 1))
    directions = factors[:, :width]
    constants = xp.asarray(factors[:, width], copy=True)
    as_groups = Groups(directions, constants, groups.centers, gets_factor * (width + 1))
    return Spread(unit, radial, mixed, summary[:, 0], summary[:, 1], as_groups)


def _covariances_fit(groups: Groups) -> bool:
    return _COVARIANCE_BYTES * int(groups.offsets.shape[1]) ** 2 <= memory_budget(groups.offsets)


def _span(groups: Groups) -> int:
    """The members of a cluster to take at a time. They fit a tile, and without covariances so do their products."""
    cells = tile_bytes(groups.offsets) // groups.itemsize
    return max(
        1, min(_SPAN, cells // groups.offsets.shape[1], _SPAN if _covariances_fit(groups) else math.isqrt(cells // 4))
    )


def _stack_clusters(groups: Groups, gets_factor: np.ndarray) -> list[np.ndarray]:
    """The clusters that have members here, in stacks of like size that fit a tile."""
    filled = np.flatnonzero(groups.sizes)
    width = groups.offsets.shape[1]
    n_members = np.minimum(groups.sizes[filled], _span(groups))
    side = np.where(gets_factor[filled], width, np.minimum(n_members, width))
    job_bytes = groups.itemsize * n_members * width + 8 * side**2
    return [filled[jobs] for jobs in similar_batches([groups.sizes[filled]], job_bytes, groups.offsets)]


def _second_moments(
    engine: Engine, groups: Groups, scales: Array, clusters: np.ndarray, needs_square: bool
) -> tuple[Array, Array]:
    """`_eigenvalues` for a stack of clusters, and at least where it is needed E[e e'] itself."""
    xp = namespace(scales)
    width = groups.offsets.shape[1]
    longest = int(groups.sizes[clusters].max())
    by_columns = _covariances_fit(groups) and (longest > width or needs_square)
    square = eigenvalues = 0.0
    for part in slices(longest, _span(groups)):
        index, is_member = padded_runs(groups.starts[clusters], groups.sizes[clusters], part, scales)
        e = take(groups.offsets, index)
        e *= xp.where(is_member, take(scales, index), 0.0)[..., None]
        if by_columns:
            square += as_float64(engine.gram(e))
        else:  # the members' products with each other are fewer, and have the same eigenvalues
            eigenvalues += _eigenvalues(engine, engine.gram(e.mT), width)
    if by_columns:
        eigenvalues = _eigenvalues(engine, cast(square, scales.dtype), _SPAN)
    return eigenvalues, square


def _eigenvalues(engine: Engine, square: Array, n_terms: int) -> Array:
    """The columns `top` and `typical`, for matrices whose cells are sums of `n_terms` products."""
    xp = namespace(square)
    fourth = engine.gram(square)
    trace = xp.sum(as_float64(xp.linalg.diagonal(square)), axis=1)
    schatten = xp.sum(as_float64(squared_norms(fourth)), axis=1) ** 0.25  # the 4-norm of the eigenvalues
    top = _NORM_ROUNDING * schatten + _JITTER * max(1, n_terms / _SPAN) * trace + _LEAST_MOMENT
    # A member meets the eigenvalues in proportion to their size. Other rows lie less along the cluster's axes.
    for_members = xp.sum(as_float64(xp.linalg.diagonal(fourth)), axis=1) / (trace + _LEAST_MOMENT)
    return xp.stack([top, for_members / 2], axis=1)


def _cholesky_factors(engine: Engine, square: Array, mixed: Array, radial: Array, units: Array) -> Array:
    """Rows (a, b) with sum (b - 2 u.a)^2 >= (s / unit)^2 for every u: a Cholesky factor of the moments of (e, r)."""
    xp = namespace(square)
    width = square.shape[-1]
    identity = xp.eye(width, dtype=square.dtype, device=square.device)
    square = square + (_JITTER * xp.linalg.trace(square) + _LEAST_MOMENT)[:, None, None] * identity
    last_row = xp.concat([mixed, radial[:, None] + _LEAST_MOMENT], axis=1)
    moments = xp.concat([xp.concat([square, mixed[:, :, None]], axis=2), last_row[:, None, :]], axis=1)
    factor = engine.cholesky(moments).mT
    return xp.concat([factor[..., :width] / xp.sqrt(units)[:, None, None], factor[..., width:]], axis=2)
