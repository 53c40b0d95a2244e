"""Lloyd's iterations: assign, refill empty clusters, update."""

from collections.abc import Callable
from typing import NamedTuple

from xclust._backend.arrays import Array, namespace, to_host
from xclust._backend.block import Block
from xclust._backend.ops import full, nonzero, put, squared_norms, take, wide
from xclust._backend.sums import squared_residuals, sum_by_label
from xclust._progress import steps
from xclust._rows.shards import Shards
from xclust.kmeans._problem import Problem
from xclust.kmeans._pruning import Assignment, assign, reassign


class Run(NamedTuple):
    centers: Array
    labels: Shards  # of the nearest among `centers`
    n_iter: int
    converged: bool


def lloyd(
    problem: Problem,
    centers: Array,
    max_iter: int,
    tol: float,
    observe: Callable[[Shards, Array], None] | None = None,
    finish: Callable[[Array], Array] = lambda centers: centers,
) -> Run:
    """Iterate until no label changes, or the squared shifts add up to no more than `tol` times the mean variance.

    `observe` sees each iteration's labels and the centres updated from them. `finish` may round the last centres.
    """
    xp, blocks, weights = problem.rows.xp, problem.rows.blocks, problem.weights
    # Sums are updated from the rows that moved, unless what stays could drown in the rounding of what left.
    always_afresh = problem.total_weight > 1e5 * problem.least_weight * problem.n_weighted
    begin, converged = steps(max_iter), False

    state, sums = blocks.scan(_first_step, weights, centers)
    mean = xp.sum(sums[:, :-1], axis=0) / problem.total_weight
    variance = (problem.total_square / problem.total_weight - float(squared_norms(mean))) if tol else 0.0
    threshold = tol * max(variance, 0.0) / problem.rows.n_features
    for n_iter in range(1, max_iter + 1):
        begin(n_iter - 1)
        updated, squared_shifts, (shift, n_empty) = _update(problem, sums, centers)
        refilled = _refill(problem, sums, centers, state.map(Assignment.labels)) if n_empty else None
        if refilled is not None:
            updated, squared_shifts, _ = _update(problem, refilled, centers)
        if observe is not None:
            observe(state.map(Assignment.labels), updated)
        converged = refilled is None and shift <= threshold  # with no row moved, the shift is exactly 0
        if converged or n_iter == max_iter:
            break
        centers, afresh = updated, always_afresh or refilled is not None
        state, change = blocks.scan(_step, state, weights, centers, xp.sqrt(squared_shifts), afresh)
        sums = change if afresh else sums + change

    updated = finish(updated)
    return Run(
        updated, blocks.map(_last_step, state, updated, xp.sqrt(squared_norms(updated - centers))), n_iter, converged
    )


def _first_step(block: Block, weights: Array | None, centers: Array) -> tuple[Assignment, Array]:
    state = assign(block, centers)
    return state, sum_by_label(block, state.labels(), centers.shape[0], weights)


def _step(
    block: Block, state: Assignment, weights: Array | None, centers: Array, shifts: Array, afresh: bool
) -> tuple[Assignment, Array]:
    """The new assignment, with the clusters' sums if `afresh` and otherwise the change in them."""
    xp, k = block.xp, centers.shape[0]
    state, moves = reassign(block, state, centers, shifts)
    if afresh:
        return state, sum_by_label(block, state.labels(), k, weights)
    moved = full(moves.rows.shape, 1, centers) if weights is None else take(weights, moves.rows)
    labels, rows = xp.concat([moves.targets, moves.sources]), xp.concat([moves.rows, moves.rows])
    return state, sum_by_label(block, labels, k, xp.concat([moved, -moved]), rows)


def _last_step(block: Block, state: Assignment, centers: Array, shifts: Array) -> Array:
    return reassign(block, state._replace(age=-2), centers, shifts)[0].labels()  # an age at which nothing is sorted


def _update(problem: Problem, sums: Array, centers: Array) -> tuple[Array, Array, list[float]]:
    """The new centres; their squared shifts; and, in one transfer, the total of those and the number of empty clusters."""
    xp, totals = problem.rows.xp, sums[:, -1:]
    empty = totals < problem.least_weight / 2
    means = problem.project(sums[:, :-1] / totals)
    updated = xp.where(empty | xp.isnan(means[:, :1]) if problem.rows.is_unit else empty, centers, means)
    squared_shifts = squared_norms(updated - centers)
    return updated, squared_shifts, to_host(xp.sum(xp.stack([squared_shifts, wide(empty[:, 0])]), axis=1)).tolist()


def _refill(problem: Problem, sums: Array, centers: Array, labels: Shards) -> Array | None:
    """The sums with the rows farthest from their centres moved to the empty clusters; None if no row is off centre."""
    xp, k = problem.rows.xp, centers.shape[0]
    empty = nonzero(sums[:, -1] < problem.least_weight / 2)
    floors = 2.0**-80 * (full(k, 1, centers) if problem.rows.is_unit else squared_norms(centers))
    far = problem.top_rows(
        problem.rows.blocks.map(_off_center, labels, problem.weights, centers, floors), empty.shape[0], labels
    )
    count = int(xp.count_nonzero(far.keys))
    if not count:
        return None
    block, weights = Block(far.values[:count, :], xp.float64), far.weights[:count]
    sums = sums - sum_by_label(block, far.labels[:count], k, weights)
    return put(sums, empty[:count], xp.concat([block.data * weights[:, None], weights[:, None]], axis=1))


def _off_center(block: Block, labels: Array, weights: Array | None, centers: Array, floors: Array) -> Array:
    """Squared distances to the own centre: 0 for a row without weight, or within the rounding of its centre."""
    squares = squared_residuals(block, centers, labels)
    counts = squares > take(floors, labels)
    return namespace(squares).where(counts if weights is None else counts & (weights > 0), squares, 0.0)
