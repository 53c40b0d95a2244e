"""The K-Means estimator."""

import warnings
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array
from xclust._arrays.ops import count_labels
from xclust._data.arguments import check_choice, check_flag
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Centers
from xclust._runtime.progress import stages, steps
from xclust.kmeans._base.model import Fit, Model, Settings
from xclust.kmeans._base.sklearn import sklearn_class
from xclust.kmeans._lloyd.hartigan import HartiganPartition
from xclust.kmeans._lloyd.loop import Assigner, NearestPartition, Partition, lloyd
from xclust.kmeans._lloyd.objective import Residuals, measure
from xclust.kmeans._lloyd.refill import refill_last
from xclust.kmeans._lloyd.units import as_stored, record_step
from xclust.kmeans._pickling import Step
from xclust.kmeans._start.growth import grow
from xclust.kmeans._start.start import recover, refine_centers, seed_centers

_MANY_CLUSTERS = 2000  # from here on, lists save a third of the time or more, and end within 1% of exact iterations
_UNREFINED_GAIN = 0.01  # of the error: without the refinement, lists are too short for more iterations to pay


class KMeans(Model):
    """K-Means by exact Lloyd iterations, on the device of the data.

    From 2,000 clusters on, a k-means++ fit iterates on short lists of centres, and then labels every row exactly.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        An array with the other defaults runs plain Lloyd from those centres. A function is called for each run, as
        ``init(X, n_clusters, random_state=...)``, and returns such an array.
    n_init : "auto" or int
        Runs from different starts, of which the best is kept. "auto" is 10 for "random" or a function, else 1.
    max_iter : int
        The most iterations of one run.
    tol : float
        Stop once the centres' squared shifts add up to no more than `tol` times the mean variance of the columns.
        From 2,000 clusters on, a k-means++ fit stops once its moves could save no more than this share of the inertia.
    metric : {"euclidean", "cosine", "correlation"}
        Under "cosine" rows count by direction and centres have unit length. "correlation" first subtracts from each
        row its own mean.
    refine : "auto" or bool
        Before the run, move the least useful centres to where they lower the error most, for as long as that pays.
        "auto" is on for ``init="k-means++"``. Even if it is off, a k-means++ start whose sample turns out to have
        missed small groups is refined after the run, which is then repeated.
    keep_history : bool
    random_state : None, int or NumPy generator
    verbose : int
        If positive, print the inertia of every iteration, which costs a pass over the rows each.
    algorithm : {"lloyd", "elkan"}
    copy_x : bool
        Both are scikit-learn's, and change nothing: the iterations are the same, and X is never written.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        Always equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre; under "cosine", of 1 - cosine.
    n_iter_ : int
    converged_ : bool
        False if `max_iter` cut the run short.
    history_ : list or None
        With `keep_history`, a step for each iteration: the `labels` assigned, the `centers` updated from them, and
        their `inertia`.
    n_features_in_ : int

    Examples
    --------
    >>> import xclust
    >>> model = xclust.KMeans(2, init=[[0], [9]]).fit([[0], [2], [10], [12]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[1.0], [11.0]], 4.0)
    >>> model.predict([[4], [7]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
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
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.refine = refine
        self.keep_history = keep_history
        self.random_state = random_state
        self.verbose = verbose
        self.algorithm = algorithm
        self.copy_x = copy_x

    def _settings(self) -> Settings:
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        check_flag("copy_x", self.copy_x)
        return super()._settings()

    def _cluster(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit:
        begin = steps(settings.n_init)
        runs = (self._run(rows, settings, rng) for _ in map(begin, range(settings.n_init)))
        best = min(runs, key=lambda run: run.error)
        if best.converged and best.labels is not None:
            used = int(rows.xp.count_nonzero(best.labels.reduce(count_labels, settings.k)))
            if used < settings.k:
                message = f"Only {used} of the {settings.k} clusters have rows. X may have too few distinct ones."
                category = sklearn_class("ConvergenceWarning", UserWarning)
                warnings.warn(message, category, stacklevel=5)  # the caller of `fit`
        return best

    def _run(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit:
        k = settings.k
        if self._has_many_clusters(rows, settings):
            return self._run_on_lists(rows, settings, rng)
        begin = stages(bool(settings.init), 2 * settings.refine, 6, settings.searches)
        begin(0)
        if settings.init:  # the refinement makes up for quick seeding
            centers = Centers(seed_centers(rows, k, settings.init, rng, quick=settings.refine))
        else:
            centers = self._given_centers(rows, settings)
        begin(1)
        if settings.refine:
            centers = Centers(refine_centers(rows, centers.values, rng))
        begin(2)
        fit, residuals = self._iterate(rows, centers, settings, self._assign)
        begin(3)
        is_checked = settings.searches and self._has_room_for_small_groups(rows, settings)
        if is_checked and (found := recover(rows, fit.centers, residuals, rng, was_refined=settings.refine)):
            again, _ = self._iterate(rows, Centers(found.centers), settings, self._assign)
            fit = min(fit, again, key=lambda run: run.error)
        return fit

    def _has_room_for_small_groups(self, rows: Rows, settings: Settings) -> bool:
        return True

    def _has_many_clusters(self, rows: Rows, settings: Settings) -> bool:
        return settings.init == "k-means++" and settings.k >= _MANY_CLUSTERS

    def _run_on_lists(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit:
        """The run for many clusters, in which few passes measure the rows against all centres."""
        begin = stages(2, 1)
        begin(0)
        start, lists = grow(rows, settings.k, rng, refine=settings.refine)

        def assign(rows: Rows, centers: Centers, tol: float) -> Partition:
            least_gain = tol if settings.refine else max(tol, _UNREFINED_GAIN)
            return HartiganPartition.of(rows, centers.values, lists, least_gain, rng)

        begin(1)
        fit, residuals = self._iterate(rows, Centers(start), settings, assign)
        if not settings.tol:  # which asks that no label would change
            return self._iterate(rows, Centers(fit.centers), settings, self._assign)[0]
        means, labels, error = refill_last(rows, fit.centers, residuals, settings.max_iter)
        return fit._replace(centers=means, labels=labels, error=error)

    def _assign(self, rows: Rows, centers: Centers, tol: float) -> Partition:
        return NearestPartition.of(rows, centers, tol)

    def _iterate(self, rows: Rows, centers: Centers, settings: Settings, assign: Assigner) -> tuple[Fit, Residuals]:
        history: list[Step] = []
        numbers = count()
        earlier = centers.values

        def record(labels: Shards, updated: Array) -> None:
            nonlocal earlier
            step = record_step(rows, labels, updated, earlier)
            earlier = updated
            if settings.verbose:
                print(f"Iteration {next(numbers)}, inertia {step.inertia}.")
            if self.keep_history:
                history.append(step)

        if settings.verbose:
            print("Initialization complete")
        observe = record if self.keep_history or settings.verbose else None
        run = lloyd(rows, centers, settings.max_iter, settings.tol, observe, partial(as_stored, rows), assign)
        if settings.verbose and run.converged:
            cause = f"center shift is within tolerance {settings.tol}" if settings.tol else "strict convergence"
            print(f"Converged at iteration {run.n_iter - 1}: {cause}.")
        residuals = measure(rows, Centers(run.centers), run.labels)
        return Fit(run.means, run.labels, residuals.error, run.n_iter, run.converged, history or None), residuals
