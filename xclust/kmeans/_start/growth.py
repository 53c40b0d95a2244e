"""The start for thousands of clusters: seed a few of them, and split those that gain most until there are enough.

Rows follow the splits on short lists of centres, so a round costs the same whatever k is. Every round sees all rows,
and so needs no check for groups that a sample has missed.
"""

from functools import partial

import numpy as np

from xclust._arrays.libraries import Array, to_host
from xclust._arrays.ops import reduce_by_label
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust._engines.interface import Centers
from xclust._runtime.progress import stages
from xclust.kmeans._lloyd.hartigan import list_nearest
from xclust.kmeans._start.refinement import Settled, breathe, breathe_in, settle
from xclust.kmeans._start.splitting import try_halving
from xclust.kmeans._start.start import seed_centers

_GROWTH = 6  # final clusters for each seed, which three rounds reach on even data
_SHORT_LIST = 2  # while growing: a row meets the halves of its own cluster and of the next
_LONG_LIST = 6  # for the refinement; more centres add more time than they take off the error
_GAIN_SHARE = 0.99  # a round makes the splits that hold this much of all gain, and keeps centres for where more is left
_MOST_ROUNDS = 32  # however uneven the gains are
_SETTLING = 3  # iterations on the exact lists before the first breath
# Up to this many clusters, the refinement lists the nearest centres before and after its breaths. Beyond, the listing
# takes most of a fit, and is done once, when half of the centres are there. That raises the error by about 1%.
_RELISTED_CLUSTERS = 10_000
_UNEVEN_SHARE = 0.5  # of the error, in the worst tenth of the clusters; on embeddings it is up to a third


def grow(rows: Rows, k: int, rng: np.random.Generator, *, refine: bool) -> tuple[Array, Shards]:
    """k centres and the rows' lists. To `refine` is to list the nearest centres exactly, and to breathe on those."""
    begin = stages(1, 1, 4 * refine)
    begin(0)
    seeds = seed_centers(rows, -(-k // _GROWTH), "k-means++", rng, quick=True)
    state = settle(rows, seeds, list_nearest(rows, Centers(seeds), _SHORT_LIST), 1, rng)
    begin(1)
    is_listing_dear = k > _RELISTED_CLUSTERS
    state = _split_until(rows, state, k // 2 if refine and is_listing_dear else k, rng)
    if refine or _is_uneven(rows, state):
        begin(2)
        centers = state.centers
        del state  # lists are the largest thing that the fit keeps
        state = breathe(rows, k, partial(_on_exact_lists, rows, centers, k, rng), 1, rng)
        if not is_listing_dear:
            return state.centers, list_nearest(rows, Centers(state.centers), _LONG_LIST)
    assert state.lists is not None
    return state.centers, state.lists


def _on_exact_lists(rows: Rows, centers: Array, k: int, rng: np.random.Generator) -> Settled:
    state = settle(rows, centers, list_nearest(rows, Centers(centers), _LONG_LIST), _SETTLING, rng)
    return _split_until(rows, state, k, rng)


def _split_until(rows: Rows, state: Settled, k: int, rng: np.random.Generator) -> Settled:
    while (count := state.centers.shape[0]) < k:
        splits = try_halving(rows, state.centers, state.residuals, rng)
        n_splits = max(_count_worthwhile(to_host(splits.gains)), k // _MOST_ROUNDS)
        state = settle(rows, *breathe_in(rows, state, splits, min(n_splits, count, k - count)), 1, rng)
    return state


def _count_worthwhile(gains: np.ndarray) -> int:
    totals = np.cumsum(np.sort(gains)[::-1])
    return int(np.searchsorted(totals, _GAIN_SHARE * totals[-1], side="right")) + 1


def _is_uneven(rows: Rows, state: Settled) -> bool:
    """Whether a few clusters hold so much of the error that they probably hold several distinct groups each."""
    k = state.centers.shape[0]
    errors = state.residuals.squares.map(weigh, rows.weights.values)
    worst = np.sort(to_host(errors.reduce(reduce_by_label, state.residuals.labels, k)))[-(k // 10) :]
    return bool(worst.sum() > _UNEVEN_SHARE * state.residuals.error)
