"""The mean silhouette from a guess for every row, in linear time, and a sample of the guesses' errors.

A row's mean squared distance to a cluster is |x - centroid|^2 + variance, and its root is close to the mean distance.
The guess is the silhouette of such roots. In place of the variance it has the squared mean distance to the centroid,
which a few outliers move far less. The estimate is

    the mean guess over all rows + the mean of (silhouette - guess) over the sample

so a poor guess costs precision, and never biases the result.
"""

import operator

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import at_least, cast, nonzero, put, take
from xclust._data.sampling import draw_in_strata, stratum_totals
from xclust._data.shards import Shards
from xclust._data.weights import weigh
from xclust.indices._shared.clustering import Clustering
from xclust.indices.silhouette._between import BETWEEN, Between
from xclust.indices.silhouette._sample_mean import Draws, Interval
from xclust.indices.silhouette._squares import squares_between
from xclust.indices.silhouette.formula import contrast, silhouettes

_LEAST_DRAWS = 32  # for one mean: fewer say too little about their own error
_MOST_BINS = 65  # of the guess, within each cluster
_CHEAP_ROWS = 32  # a cluster, on average, from which the guess costs a small part of the exact score
_CROWDED_SHARE = 1 / 2  # of the rows: if the least draws from every cluster add up to more, only some clusters contend
_CONTENDING_SHARE = 1 / 8  # of the rows, which the contenders may then give
_LEAST_REST = 1e-12  # of a cluster's weight: what is left of it without one row may be lost to rounding
_ROUNDING = {4: 1e-6, 8: 1e-9}  # of an exact score, by the size of the rows' floats


def estimate(
    clustering: Clustering,
    metric: str,
    between: str,
    average: str,
    sample_size: int,
    risk: float,
    rng: np.random.Generator,
) -> tuple[float, float, float]:
    """The value, and the ends of an interval that misses the exact one with the probability `risk`."""
    if average == "best_cluster":
        value, low, high = _best_cluster(clustering, metric, between, sample_size, risk, rng)
    else:
        value, low, high = _mean(clustering, metric, between, average, max(sample_size, _LEAST_DRAWS), risk, rng)
    rounding = _ROUNDING[4 if clustering.rows.result_dtype == clustering.xp.float32 else 8]
    value, low, high = np.clip([value, low - rounding, high + rounding], -1, 1).tolist()
    return value, low, high


def cluster_shares(clustering: Clustering, average: str) -> np.ndarray:
    """How much each cluster's mean counts in the average over "samples" or over "clusters"."""
    if average == "samples":
        return clustering.host_cluster_weights / clustering.total_weight
    return np.full(clustering.k, 1 / clustering.k)


def _mean(
    clustering: Clustering, metric: str, between: str, average: str, n_draws: int, risk: float, rng: np.random.Generator
) -> tuple[float, ...]:
    # The guess measures every row against k centroids, and the sample n_draws rows against every row.
    pays = clustering.k <= max(n_draws, clustering.n / _CHEAP_ROWS)
    guesses = (
        _guess(clustering, _rival_squares(clustering, between))
        if pays
        else clustering.rows.norms.map(lambda part: 0 * part)
    )
    cells = _Cells(clustering, guesses)
    shares = cluster_shares(clustering, average)
    draws = Draws.plan((shares[:, None] * cells.shares)[None], cells.names[None], n_draws, rng)
    errors, _ = cells.measure(metric, between, draws, np.zeros(clustering.k, bool))
    guess = shares @ to_host(clustering.cluster_means(guesses))
    return tuple(guess + end[0] for end in draws.estimate(errors, risk, None if pays else (-1, 1)))


def _best_cluster(
    clustering: Clustering, metric: str, between: str, sample_size: int, risk: float, rng: np.random.Generator
) -> tuple[float, ...]:
    """If the interval of every cluster's mean holds, so does that of the largest.

    Where clusters are too many to sample them all, the most promising contend, and the others count by a ceiling.
    """
    sizes = clustering.labels.sizes
    k = clustering.k
    n_draws = max(sample_size // k, _LEAST_DRAWS)
    budget = max(sample_size, _CONTENDING_SHARE * clustering.n)
    costs = np.minimum(sizes, n_draws)
    is_crowded = costs.sum() > max(sample_size, _CROWDED_SHARE * clustering.n)
    rival_squares = _rival_squares(clustering, between, clustering.variances if is_crowded else None)
    guesses = _guess(clustering, rival_squares)
    means = to_host(clustering.cluster_means(guesses))
    contends = np.ones(k, bool)
    if is_crowded:
        order = np.argsort(-means, kind="stable")
        contends[order] = np.cumsum(costs[order]) - costs[order] < budget

    cells = _Cells(clustering, guesses)
    is_sampled = contends & (sizes > n_draws)
    draws = Draws.plan(cells.shares[is_sampled, None, :], cells.names[is_sampled, None, :], n_draws, rng)
    errors, exact_errors = cells.measure(metric, between, draws, contends & ~is_sampled)
    ends = np.tile(exact_errors, (len(Interval._fields), 1))
    if is_sampled.any():
        ends[:, is_sampled] = draws.estimate(errors, risk / np.count_nonzero(is_sampled))
    value, low, high = np.max((means + ends)[:, contends], axis=1)
    if contends.all():
        return value, low, high
    ceilings = to_host(clustering.cluster_means(_ceilings(clustering, rival_squares)))
    return value, low, max(high, ceilings[~contends].max() if metric == "euclidean" else 1.0)


def _rival_squares(clustering: Clustering, between: str, spreads: Array | None = None) -> Shards:
    """Each row's b, were its distance to a cluster |x - centroid|^2 + spread; by default with the squared scatters."""
    spreads = clustering.scatters**2 if spreads is None else spreads
    reduction = Between(BETWEEN[between], clustering.cluster_weights)
    found = squares_between(clustering, clustering.rows, clustering.labels.codes, reduction, spreads)
    return found.map(operator.itemgetter(0))


def _guess(clustering: Clustering, rival_squares: Shards) -> Shards:
    def guess(own: Array, rival: Array, codes: Array, weights: Array | None, *of_clusters: Array) -> Array:
        spreads, totals, counts = of_clusters
        xp = namespace(own)
        total = take(totals, codes)
        elsewhere = at_least(total - (1.0 if weights is None else weights), 0.0)  # the row's own repeats are at 0
        a = xp.sqrt((own + take(spreads, codes)) * total * elsewhere) / _rest(total, weights)
        return contrast(a, xp.sqrt(rival), take(counts, codes))

    moments = clustering.scatters**2, clustering.cluster_weights, clustering.occupancies
    return clustering.residuals.map(guess, rival_squares, clustering.labels.codes, clustering.weights, *moments)


def _ceilings(clustering: Clustering, rival_squares: Shards) -> Shards:
    """By Jensen's inequality a mean distance lies between that to the centroid and the root of the mean square."""

    def ceiling(own: Array, rival: Array, codes: Array, weights: Array | None, totals: Array, counts: Array) -> Array:
        xp = namespace(own)
        total = take(totals, codes)
        a = xp.sqrt(own) * total / _rest(total, weights)
        return contrast(a, xp.sqrt(rival), take(counts, codes))

    counts = clustering.cluster_weights, clustering.occupancies
    return clustering.residuals.map(ceiling, rival_squares, clustering.labels.codes, clustering.weights, *counts)


def _rest(total: Array, weights: Array | None) -> Array:
    """The weight over which a row's own mean is taken."""
    xp = namespace(total)
    return xp.maximum(total - (1.0 if weights is None else xp.minimum(weights, 1.0)), _LEAST_REST * total)


class _Cells:
    """The rows by cluster, and within each by the bin of their guess. Tables have the shape (k, n_bins)."""

    def __init__(self, clustering: Clustering, guesses: Shards) -> None:
        k = clustering.k
        n_bins = min(_MOST_BINS, 2 * (clustering.n // clustering.k // 2) + 1)
        self.clustering = clustering
        self.guesses = guesses
        self.row_cells = guesses.map(_cell_of, clustering.labels.codes, n_bins)
        totals = self.row_cells.reduce(stratum_totals, clustering.weights, k * n_bins)
        self.names = np.arange(k * n_bins).reshape(k, n_bins)
        self.shares = totals[self.names] / clustering.host_cluster_weights[:, None]  # of their cluster

    def measure(
        self, metric: str, between: str, draws: Draws, is_complete: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The guess's error at each draw, and its mean in the clusters that are to be scored completely."""
        clustering = self.clustering
        codes = clustering.labels.codes
        weights = clustering.weights
        drawn, order = draw_in_strata(
            self.row_cells, self.names.size, weights, draws.cells.ravel(), draws.fractions.ravel()
        )
        scored = codes.map(_to_score, drawn, is_complete)
        errors = silhouettes(clustering, metric, scored, between).map(
            lambda exact, guesses, index: exact - take(guesses, index), self.guesses, scored
        )
        found = errors.collect(
            lambda part, index, rows: to_host(take(part, namespace(rows).searchsorted(index, rows))), scored, drawn
        )
        at_draws = np.empty(len(order))
        at_draws[order] = np.concatenate(found)
        sums = errors.reduce(_sum_by_cluster, scored, codes, weights, clustering.k)
        return at_draws.reshape(draws.cells.shape), sums / clustering.host_cluster_weights


def _cell_of(guesses: Array, codes: Array, n_bins: int) -> Array:
    """An odd number of bins has -1, 0 and 1 amid theirs, so that rounding does not split the rows at those values."""
    return codes * n_bins + cast(namespace(codes).round((guesses + 1) * ((n_bins - 1) / 2)), codes.dtype)


def _to_score(codes: Array, drawn: Array, is_complete: np.ndarray) -> Array:
    """The positions of the drawn rows and of those in complete clusters, each once."""
    return nonzero(put(take(from_host(is_complete, codes), codes), drawn, drawn >= 0))


def _sum_by_cluster(errors: Array, index: Array, codes: Array, weights: Array | None, k: int) -> np.ndarray:
    return stratum_totals(take(codes, index), weigh(errors, None if weights is None else take(weights, index)), k)
