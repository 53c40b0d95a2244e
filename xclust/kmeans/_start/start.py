"""The centres from which a fit starts: seeded on one sample, and refined on a larger one.

A sample drawn before there are centres can miss a small group. The fit's own residuals show that, and `recover` then
draws a better sample by them.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, namespace
from xclust._data.columns import in_used_columns
from xclust._data.rows import Rows
from xclust._data.sampling import sample_by, takes_all
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust._engines.interface import Centers
from xclust._runtime.progress import steps
from xclust.kmeans._lloyd.loop import lloyd
from xclust.kmeans._lloyd.objective import Residuals, measure
from xclust.kmeans._start.refinement import refine
from xclust.kmeans._start.sampling import SampleSize, first_odds, sample, sample_each, sensitivities
from xclust.kmeans._start.seeding import kmeans_plus_plus, random_rows, seed_of

_SEEDING = SampleSize(per_cluster=16, least=4096, least_per_cluster=4)
_QUICK_SEEDING = _SEEDING._replace(per_cluster=8)
_QUICK_TRIALS = 3  # candidates for each seed, in place of scikit-learn's 2 + log(k)

_REFINING = SampleSize(per_cluster=64, least=8192, least_per_cluster=8)
_NARROW_COLUMNS = 4  # such rows are cheap, and their optima lie so close together that only a large sample ranks them
_NARROW_REFINING = _REFINING._replace(least=32768)
_INFORMED_REFINING = SampleSize(per_cluster=16, least=2048, least_per_cluster=8)  # drawn by the seeds' residuals
_LEAST_BUDGET = 2e9  # multiplications that even a small fit may spend on its refinement
_QUICK_BUDGET = 5e8  # and a fit by mini-batches

# A row is overlooked if its share of the error is this many times its chance of a draw, which an even cloud's tail
# all but never reaches, and if it had too few draws to expect for a sample to hold it reliably.
_UNDERDRAWN = 16
_RELIABLE_DRAWS = 2
_SMALL_DRAW = 1 / 16  # of the mean cluster's error: rows whose one draw would stand for less deserve no centre
_NEGLIGIBLE = 0.01  # a share of the error that is not worth another sample
_RESAMPLED_ROWS = 24  # for each cluster at least: a third go by cluster, and one without any would lose its centre
_MOST_RESAMPLES = 8  # each can uncover groups that are smaller by orders of magnitude


def seed_centers(rows: Rows, k: int, init: str, rng: np.random.Generator, *, quick: bool = False) -> Array:
    if init == "random":
        return random_rows(rows, k, rng)
    size, trials = (_QUICK_SEEDING, _QUICK_TRIALS) if quick else (_SEEDING, 2 + int(math.log(k)))
    drawn = sample(rows, size.of(rows, k), rng)
    return drawn.collect(partial(in_used_columns, kmeans_plus_plus), k, trials, seed_of(rng))[0]


def refine_centers(rows: Rows, centers: Array, rng: np.random.Generator, *, quick: bool = False) -> Array:
    drawn = sample(rows, _refining_size(rows, centers.shape[0]), rng)
    return _refine_on(drawn, centers, len(rows), _QUICK_BUDGET if quick else _LEAST_BUDGET, rng)


def refine_once(rows: Rows, centers: Array, rng: np.random.Generator) -> Array:
    """For a batch, where no `recover` follows: a pass tells the sample which rows these centres serve badly."""
    k = centers.shape[0] // rows.n_problems
    odds = sensitivities(rows, measure(rows, Centers(centers)), k)
    drawn = sample_each(rows, odds, _INFORMED_REFINING.of(rows, k), rng)
    return _refine_on(drawn, centers, len(rows) // 2, _QUICK_BUDGET, rng)


class Recovery(NamedTuple):
    centers: Array
    odds: Shards  # by which a sample sees what those centres need


def recover(
    rows: Rows, centers: Array, residuals: Residuals, rng: np.random.Generator, *, was_refined: bool
) -> Recovery | None:
    """Better centres than a finished run's, if the sample behind its start overlooked rows that matter.

    Finding that it did not takes no pass over the rows.
    """
    k = centers.shape[0]
    size = _refining_size(rows, k) if was_refined else 0  # seeding alone may pass over a row even if it was drawn
    if takes_all(rows, size):
        return None
    odds = first_odds(rows)
    best = None
    begin = steps(_MOST_RESAMPLES)
    for attempt in range(_MOST_RESAMPLES):
        error = residuals.error
        if takes_all(rows, size) or _overlooked_error(rows, residuals, odds, size, k) <= _NEGLIGIBLE * error:
            break
        begin(attempt)
        odds = sensitivities(rows, residuals, k)
        size = max(_refining_size(rows, k), _RESAMPLED_ROWS * k)
        refined = Centers(_refine_on(sample_by(rows, odds, size, rng), centers, len(rows), _LEAST_BUDGET, rng))
        run = lloyd(rows, refined, max_iter=1, tol=0.0)  # one step on all rows removes most of the sample's noise
        centers = run.centers
        residuals = measure(rows, Centers(run.centers), run.labels)
        if residuals.error < error:
            best = Recovery(centers, odds)
        if residuals.error > (1 - _NEGLIGIBLE) * error:
            break
    return best


def _refine_on(drawn: Shards, centers: Array, n_rows: int, least_budget: float, rng: np.random.Generator) -> Array:
    return drawn.collect(partial(in_used_columns, refine, centers=centers), n_rows, least_budget, seed_of(rng))[0]


def _refining_size(rows: Rows, k: int) -> int:
    return (_NARROW_REFINING if rows.n_features <= _NARROW_COLUMNS else _REFINING).of(rows, k)


def _overlooked_error(rows: Rows, residuals: Residuals, odds: Shards, n_draws: int, k: int) -> float:
    """The error of the rows that a sample of `n_draws` by these odds was likely to miss, though they matter."""
    bar = max(_UNDERDRAWN, n_draws / k * _SMALL_DRAW) * residuals.error

    def add_up(squares: Array, odds: Array, weights: Array | None) -> float:
        xp = namespace(squares)
        errors = weigh(squares, weights)
        is_overlooked = (errors > bar * odds) & (n_draws * odds < _RELIABLE_DRAWS)
        return float(xp.sum(xp.where(is_overlooked, errors, 0.0)))

    return float(residuals.squares.reduce(add_up, odds, rows.weights.values))
