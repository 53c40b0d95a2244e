"""K-Means with limits on the sizes of the clusters."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from xclust._arrays.libraries import Array, is_array, to_host
from xclust._data.arguments import check_count
from xclust._data.ranks.calls import refuse_sharded
from xclust._data.rows import Rows
from xclust._data.weights import Weights
from xclust._engines.interface import Centers
from xclust.kmeans._base.model import Fit, Settings
from xclust.kmeans._lloyd.loop import Partition
from xclust.kmeans._lloyd.objective import measure
from xclust.kmeans._lloyd.units import import_centers, inertia
from xclust.kmeans._variants.allocation import first_allocation, improve
from xclust.kmeans._variants.balanced_partition import BalancedPartition
from xclust.kmeans._variants.balanced_start import are_pinned, match_limits, rehearse, relocate
from xclust.kmeans._variants.transport import Limits
from xclust.kmeans.estimator import KMeans

_SAME_INERTIA = 1e-5  # relative: rows on which `labels_` give the fit's inertia this closely are the fit's rows


class BalancedKMeans(KMeans):
    """K-Means in which every cluster has from `size_min` to `size_max` rows, for shards and capacity limits.

    Parameters
    ----------
    n_clusters : int
    size_min, size_max : int, sequence of n_clusters ints, or None
        One limit for all clusters, or one for each label. With neither, sizes differ by at most one. With one, the
        other side is free, but no cluster is left empty. The limits count rows, so weights can only be 0 or 1.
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
        size_min: int | Sequence[int] | None = None,
        size_max: int | Sequence[int] | None = None,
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

    def fit(self, X: Any, y: Any = None, **mask: Any) -> Self:  # type: ignore[override]
        """Cluster the rows of X. A `sample_weight` of 0 or 1 for each row leaves some out. `y` is ignored.

        The signature does not name it, or scikit-learn's tools would pass any weights.
        """
        return super().fit(X, y, **mask)

    def _fit_rows(self, X: Any, rows: Rows) -> None:
        refuse_sharded("BalancedKMeans", X)
        super()._fit_rows(X, rows)

    def _cluster(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit:
        if (rows.weights.least, rows.weights.total) != (1, len(rows)):
            raise ValueError(
                "BalancedKMeans takes only a sample_weight of 0 or 1, since its limits count rows. Repeat rows instead."
            )
        rows = replace(rows, weights=Weights.ones(len(rows)))
        self._limits(len(rows), settings.k)  # refuses impossible ones before the seeding
        self._n_rows = len(rows)  # that had weight
        return super()._cluster(rows, settings, rng)

    def _has_room_for_small_groups(self, rows: Rows, settings: Settings) -> bool:
        return not are_pinned(self._limits(len(rows), settings.k), len(rows))

    def _has_many_clusters(self, rows: Rows, settings: Settings) -> bool:
        """The limits need their own partition."""
        return False

    def _assign(self, rows: Rows, centers: Centers, tol: float) -> Partition:
        settings = self._settings()
        limits = self._limits(len(rows), len(centers))
        if settings.init:
            centers = match_limits(rows, centers, limits)
        centers, prices = rehearse(rows, centers, limits, may_move=bool(settings.init or settings.refine))
        partition = BalancedPartition.of(rows, centers, tol, limits, prices)
        return relocate(partition, np.random.default_rng(0)) if settings.refine else partition

    def _predict_within_limits(self, X: Any) -> Array:
        """Labels at the fitted centres, with the limits scaled to these rows. The rows of the fit keep theirs."""
        codebook = self._codebook(X)
        with codebook.open(X, None) as rows:
            centers = import_centers(rows, codebook.centers, "cluster_centers_")
            labels = getattr(self, "labels_", None)
            n_labelled = len(rows) if labels is None else labels.shape[0]
            n_fitted = getattr(self, "_n_rows", n_labelled)
            if labels is not None and n_fitted == n_labelled == len(rows):
                error = measure(rows, centers, rows.layout.split(labels, "labels_")).error
                if math.isclose(inertia(rows, error), self.inertia_, rel_tol=_SAME_INERTIA):
                    return labels
            limits = self._limits(n_fitted, len(centers)).scaled(len(rows), n_fitted)
            _, prices = rehearse(rows, centers, limits, may_move=False)
            start = first_allocation(rows, centers, limits, prices)
            return rows.layout.export(improve(rows, centers, limits, start, is_last=True).allocation.labels)

    def _limits(self, n_rows: int, k: int) -> Limits:
        if self.size_min is None and self.size_max is None:
            return Limits(np.full(k, n_rows // k), np.full(k, -(-n_rows // k)))
        least = np.zeros(k, np.int64) if self.size_min is None else _read_sizes("size_min", self.size_min, k, 0)
        most = np.full(k, n_rows) if self.size_max is None else _read_sizes("size_max", self.size_max, k, 1)
        least = np.maximum(least, 1)
        if (needed := sum(least.tolist())) > n_rows:
            remedy = f"It can be at most {n_rows // k}" if not np.ptp(least) else "Lower some of the sizes"
            raise ValueError(
                f"size_min={self.size_min} is too large: {k} clusters would need {needed} rows, but X has {n_rows}. "
                f"{remedy}."
            )
        if (room := sum(most.tolist())) < n_rows:
            remedy = f"It must be at least {-(-n_rows // k)}" if not np.ptp(most) else "Raise some sizes"
            raise ValueError(
                f"size_max={self.size_max} is too small: {k} clusters would hold {room} rows, but X has {n_rows}. "
                f"{remedy}."
            )
        if (least > most).any():
            j = int(np.argmax(least > most))
            raise ValueError(f"Cluster {j} has a size_min of {least[j]}, above its size_max of {most[j]}.")
        return Limits(least, np.minimum(most, n_rows))


def _read_sizes(name: str, value: Any, k: int, least: int) -> np.ndarray:
    """A limit for each cluster, from one number or from k."""
    sizes = np.asarray(to_host(value) if is_array(value) else value, object)
    if sizes.shape not in ((), (k,)):
        raise ValueError(f"{name} must be one number or n_clusters={k} of them, got the shape {sizes.shape}.")
    most = np.iinfo(np.int64).max
    return np.array([min(check_count(name, size, least), most) for size in np.broadcast_to(sizes, k)])
