"""Breathing (Fritzke, arXiv 2006.15666): add centres where the error is largest, then drop those missed least.

Lloyd's iterations cannot carry a centre from a crowded region to a starved one. A breath does.
"""

import numpy as np

from xclust._backend.arrays import Array, from_host, to_host
from xclust._backend.block import Block
from xclust._backend.nearest import nearest
from xclust._backend.ops import arange, reduce_by_label, squared_norms, take, wide
from xclust._backend.sums import squared_residuals
from xclust.kmeans._lloyd import Run, lloyd
from xclust.kmeans._problem import Problem, weigh
from xclust.kmeans._sampling import Sample

_IN, _OUT = 3, 6  # Lloyd iterations after each half of a breath
_TOLERANCE = 1e-4  # for those iterations, and the least relative gain that counts
_PATIENCE = 2  # failed breaths of a single centre before giving up


def refine(sample: Sample, centers: Array, n_rows: int, seed: int) -> Array:
    """Better centres for the sample, at a cost bounded by that of a few passes over all `n_rows` rows."""
    problem, block, k, rng = sample.problem(), sample.block, centers.shape[0], np.random.default_rng(seed)
    pass_cost = k * (block.n_features + 16)
    affordable = max(2e10, 12 * n_rows * pass_cost) / (len(block) * pass_cost * (_IN + _OUT + 3))
    n_breaths = int(min(max(affordable, 1), 40))
    depth, patience = min(k // 2, max(4, k // 6), problem.n_weighted - k), _PATIENCE
    if depth < 1:
        return centers

    best = lloyd(problem, centers, _OUT if n_breaths > 2 else 2, _TOLERANCE)
    least_error = problem.error(best.centers, best.labels)
    for _ in range(n_breaths):
        if not (patience and least_error):
            break
        full = lloyd(problem, _breathe_in(sample, problem, best, depth, rng), _IN, _TOLERANCE)
        run = lloyd(problem, _breathe_out(sample, full, depth), _OUT, _TOLERANCE)
        error = problem.error(run.centers, run.labels)
        if error > least_error * (1 - _TOLERANCE):
            depth, patience = max(depth // 2, 1), patience - (depth == 1)
        if error < least_error:
            best, least_error = run, error
    return best.centers


def _breathe_in(sample: Sample, problem: Problem, run: Run, depth: int, rng: np.random.Generator) -> Array:
    """Split the clusters of largest error, each towards one of its rows, drawn in proportion to its error."""
    block, centers, k = sample.block, run.centers, run.centers.shape[0]
    [labels], xp = run.labels.collect(lambda part: part), block.xp
    errors = weigh(squared_residuals(block, centers, labels), sample.weights)
    worst = xp.argsort(-reduce_by_label(errors, labels, k))[:depth]
    keys = errors * from_host(1 / rng.standard_exponential(len(block)), errors)
    is_drawn = keys == take(reduce_by_label(keys, labels, k, "max"), labels)
    drawn = reduce_by_label(xp.where(is_drawn, wide(arange(len(block), keys)), 0.0), labels, k, "max")
    towards = block.read(xp.astype(xp.maximum(take(drawn, worst), 0.0), xp.int64), xp.float64)
    parents = take(centers, worst)
    return xp.concat([centers, problem.project(parents + 0.1 * (towards - parents))])


def _breathe_out(sample: Sample, run: Run, depth: int) -> Array:
    """Drop the centres whose rows would lose least by going elsewhere, but never two that rely on each other."""
    block, centers, k = sample.block, run.centers, run.centers.shape[0]
    [labels] = run.labels.collect(lambda part: part)
    seconds = nearest(block, centers, exclude=labels).labels
    losses = squared_residuals(block, centers, seconds) - squared_residuals(block, centers, labels)
    worth = to_host(reduce_by_label(weigh(losses, sample.weights), labels, k))
    points = Block(centers, block.xp.float64, norms=squared_norms(centers))
    neighbors = to_host(nearest(points, centers, exclude=arange(k, centers)).labels)
    kept, spared = np.ones(k, bool), np.zeros(k, bool)
    for center in np.argsort(worth, kind="stable"):
        if depth and not spared[center]:
            kept[center], spared[neighbors[center]], depth = False, True, depth - 1
    return take(centers, from_host(np.flatnonzero(kept), centers))
