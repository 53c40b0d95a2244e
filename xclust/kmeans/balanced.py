"""K-Means with limits on the sizes of the clusters."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from xclust._arrays.libraries import Array
from xclust._data.arguments import check_count
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Centers
from xclust.kmeans._base.model import Fit, Settings
from xclust.kmeans._lloyd.loop import Partition, iterate
from xclust.kmeans._lloyd.update import Summation, mean_variances
from xclust.kmeans._start.sampling import SampleSize, sample
from xclust.kmeans._variants.allocation import Outcome, first_allocation, improve
from xclust.kmeans._variants.transport import Limits
from xclust.kmeans.estimator import KMeans

_REHEARSAL = SampleSize(per_cluster=48, least=8192, least_per_cluster=16)
_ROWS_PER_DRAW = 3  # with fewer, a rehearsal would save less than it costs
_REHEARSED_STEPS = 5


class BalancedKMeans(KMeans):
    """K-Means in which every cluster has from `size_min` to `size_max` rows, for shards and capacity limits.

    Parameters
    ----------
    n_clusters : int
    size_min, size_max : int or None
        With neither, sizes differ by at most one. With one, the other side is free, but no cluster is left empty.
        The limits count rows, so `fit` takes no `sample_weight`.
    tol : float
        As in `KMeans`. Where a limit binds, a run also ends once an iteration lowers the inertia by less than this
        share of it.
    init, n_init, max_iter, metric, refine, keep_history, random_state, verbose, algorithm, copy_x
        As in `KMeans`.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Within the limits, and so not always the nearest centres, which are what `predict` gives.
    inertia_ : float
        Of `labels_`.
    cluster_centers_, n_iter_, converged_, history_, n_features_in_
        As in `KMeans`.

    Examples
    --------
    >>> import xclust
    >>> X = [[0], [1], [2], [10]]
    >>> model = xclust.BalancedKMeans(2, init=[[0], [10]]).fit(X)
    >>> model.labels_.tolist(), model.inertia_
    ([0, 0, 1, 1], 32.5)
    >>> model.predict(X).tolist()
    [0, 0, 0, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: int | None = None,
        size_max: int | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        refine: bool | str = "auto",
        keep_history: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        algorithm: str = "lloyd",
        copy_x: bool = True,
    ) -> None:
        super().__init__(
            n_clusters,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            metric=metric,
            refine=refine,
            keep_history=keep_history,
            random_state=random_state,
            verbose=verbose,
            algorithm=algorithm,
            copy_x=copy_x,
        )
        self.size_min = size_min
        self.size_max = size_max

    def _cluster(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit:
        if rows.weights.values is not None:
            raise ValueError("BalancedKMeans takes no sample_weight, since its limits count rows. Repeat rows instead.")
        self._limits(len(rows), settings.k)  # refuses impossible ones before the seeding
        return super()._cluster(rows, settings, rng)

    def _assign(self, rows: Rows, centers: Centers, tol: float) -> Partition:
        limits = self._limits(len(rows), len(centers))
        prices = np.zeros(len(centers))
        if self._settings().refine:
            centers, prices = _rehearse(rows, centers, limits)
        return BalancedPartition.of(rows, centers, tol, limits, prices)

    def _limits(self, n_rows: int, k: int) -> Limits:
        if self.size_min is None and self.size_max is None:
            return Limits(n_rows // k, -(-n_rows // k))
        least = 0 if self.size_min is None else check_count("size_min", self.size_min, 0)
        most = n_rows if self.size_max is None else check_count("size_max", self.size_max)
        if least * k > n_rows:
            raise ValueError(
                f"size_min={least} is too large: {k} clusters would need {least * k} rows, but X has {n_rows}. "
                f"It can be at most {n_rows // k}."
            )
        if most * k < n_rows:
            raise ValueError(
                f"size_max={most} is too small: {k} clusters would hold {most * k} rows, but X has {n_rows}. "
                f"It must be at least {-(-n_rows // k)}."
            )
        return Limits(max(least, 1), min(most, n_rows))


@dataclass(eq=False, kw_only=True)
class BalancedPartition(Partition):
    """Each row belongs to a centre so that all sizes are within the limits, at nearly the least error."""

    limits: Limits
    outcome: Outcome
    tol: float
    settled_shift: float  # as in `NearestPartition`

    @classmethod
    def of(cls, rows: Rows, centers: Centers, tol: float, limits: Limits, prices: np.ndarray) -> Self:
        outcome = improve(rows, centers, limits, first_allocation(rows, centers, limits, prices))
        sums = rows.blocks.reduce(_sum_block, outcome.allocation.labels, len(centers))
        settled_shift = tol * float(mean_variances(rows, sums)[0])
        return cls(
            rows=rows,
            centers=centers.values,
            sums=sums,
            limits=limits,
            outcome=outcome,
            tol=tol,
            settled_shift=settled_shift,
        )

    def labels(self) -> Shards:
        return self.outcome.allocation.labels

    def refill(self) -> Self:
        """The limits leave no cluster empty."""
        return self

    def has_converged(self) -> bool:
        """Under binding limits one row's move forces others, and the centres creep on long after the error is flat."""
        shifts = self.update().host_squared_shifts()
        (allocation, gain, _, scale) = self.outcome
        is_flat = allocation.prices.any() and gain + shifts @ allocation.sizes < self.tol * scale
        return bool(is_flat or shifts.sum() <= self.settled_shift)

    def reassign(self) -> Self:
        rows = self.rows
        centers = self.update().centers
        k = self.sums.shape[0]
        outcome = improve(rows, Centers(centers), self.limits, self.outcome.allocation)
        summation = Summation.of(rows, k)
        parts = rows.blocks.reduce(summation.of_block, None, self.labels(), outcome.allocation.labels)
        sums = summation.total(self.sums, parts)
        return replace(self, centers=centers, sums=sums, outcome=outcome)

    def labels_for(self, centers: Centers) -> Shards:
        if (
            not self.update().host_squared_shifts().any()
        ):  # the centres are the means of labels that no round could improve
            return self.labels()
        return improve(self.rows, centers, self.limits, self.outcome.allocation, is_last=True).allocation.labels


def _rehearse(rows: Rows, centers: Centers, limits: Limits) -> tuple[Centers, np.ndarray]:
    """Centres and prices from a few iterations on a sample, since the first ones move most rows and cost most.

    An even sample misses small groups, so it is used only where every cluster has to be large.
    """
    k = len(centers)
    n = len(rows)
    size = _REHEARSAL.of(rows, k)
    if n < _ROWS_PER_DRAW * size or 2 * limits.least * k < n:
        return centers, np.zeros(k)
    scaled = Limits(limits.least * size // n, -(-limits.most * size // n))
    drawn = sample(rows, size, np.random.default_rng(0), favor_far=False)
    [(means, prices)] = drawn.collect(_iterate_on_sample, centers, scaled)
    return Centers(means), prices


def _iterate_on_sample(drawn: Rows, centers: Centers, limits: Limits) -> tuple[Array, np.ndarray]:
    rows = drawn.weighted(None)  # an even sample's weights are all the same
    partition, _ = iterate(BalancedPartition.of(rows, centers, 0.0, limits, np.zeros(len(centers))), _REHEARSED_STEPS)
    return partition.update().centers, partition.outcome.allocation.prices


def _sum_block(block: Block, labels: Array, k: int) -> Array:
    return block.engine.sum_by_label(block, labels, k)
