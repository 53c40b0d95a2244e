"""K-Means for many independent problems of one shape."""

import warnings
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from xclust._arrays.libraries import Array, Place, from_host, namespace, on_its_device, runnable, to_host
from xclust._data.arguments import check_count, check_random_state
from xclust._data.metrics import CENTROID_METRICS, check_metric
from xclust._data.ranks.calls import refuse_sharded
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.validation import as_numbers
from xclust._engines.choice import Job
from xclust._engines.few_rows import label_few_rows
from xclust._engines.interface import Centers
from xclust._runtime.eager import eager
from xclust._runtime.progress import progress_bar, stages, steps
from xclust.kmeans._base.model import Settings, copy_centers
from xclust.kmeans._codebook import Neighbors, row_distances, row_labels, row_neighbors
from xclust.kmeans._lloyd.loop import NearestPartition, iterate
from xclust.kmeans._lloyd.objective import cluster_weights, measure
from xclust.kmeans._lloyd.problems import by_problem
from xclust.kmeans._lloyd.units import inertia
from xclust.kmeans._start.start import refine_once, seed_centers
from xclust.kmeans._variants.batch import Batch, Problems, check_centers_by_problem, check_solvable, read_stack
from xclust.kmeans.estimator import KMeans

_CENTER_AXES = "n_problems, n_clusters, n_features"


class _Fits(NamedTuple):
    """The outcome for some problems. Every field has a first axis for them."""

    centers: Array  # as the user will see them
    labels: Array
    inertia: Array
    n_iter: Array
    converged: Array
    n_used: Array  # clusters with rows

    def or_better(self, other: "_Fits") -> "_Fits":
        xp = namespace(self.inertia)
        is_better = other.inertia < self.inertia
        masks = (xp.reshape(is_better, (-1,) + (1,) * (field.ndim - 1)) for field in self)
        return _Fits(*map(xp.where, masks, other, self))


class BatchedKMeans(KMeans):
    """K-Means for a stack of independent problems, such as the codebooks of product quantisation.

    X has the shape (n_problems, n_samples, n_features), and may be a strided view or a memory map. From a given start
    each problem ends as `KMeans` would. Every attribute and result has a first axis for the problems.

    Parameters
    ----------
    n_clusters : int
        For each problem.
    init : "k-means++", "random" or array of shape (n_problems, n_clusters, n_features)
        An array of shape (n_clusters, n_features) starts every problem.
    n_init, max_iter, tol, metric, refine, random_state
        As in `KMeans`. Each problem keeps its own best run, and converges by its own variance.
    keep_history, verbose
        Must be off. For one problem's history, fit a `KMeans` from the same start.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_problems, n_clusters, n_features)
    labels_ : array of shape (n_problems, n_samples)
        Equal to ``predict(X)``, but -1 for a row of weight 0 that `predict` would refuse.
    inertia_, n_iter_, converged_ : arrays of shape (n_problems,)
    n_features_in_ : int

    Examples
    --------
    >>> import xclust
    >>> X = [[[0], [2], [10], [12]], [[1], [5], [7], [9]]]
    >>> model = xclust.BatchedKMeans(2, init=[[0], [9]]).fit(X)
    >>> model.cluster_centers_.tolist(), model.inertia_.tolist()
    ([[[1.0], [11.0]], [[1.0], [7.0]]], [4.0, 8.0])
    >>> model.predict([[[5]], [[5]]]).tolist()
    [[0], [1]]
    """

    inertia_: Array
    n_iter_: Array
    converged_: Array

    @classmethod
    def from_centers(cls, centers: Any, *, metric: str = "euclidean") -> Self:
        """A fitted model with the given centres, of shape (n_problems, n_clusters, n_features). See `KMeans`."""
        values = copy_centers(read_stack(centers, "centers", _CENTER_AXES))
        model = cls(int(values.shape[1]), init=copy_centers(values), metric=metric)
        model._metric = check_metric(metric, CENTROID_METRICS)
        check_centers_by_problem(runnable(values), model._metric, "centers")
        model.cluster_centers_ = values
        model.n_features_in_ = int(values.shape[2])
        model.history_ = None
        zeros = np.zeros(values.shape[0], np.int64)
        home = Place.of(values)
        model.n_iter_ = home.adopt(zeros)
        model.converged_ = home.adopt(zeros > 0)
        return model

    @eager
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster each problem. `sample_weight` has the shape (n_problems, n_samples), or (n_samples,) for all."""
        refuse_sharded("BatchedKMeans", X)
        settings = self._settings()
        rng = check_random_state(self.random_state)
        for option in ("keep_history", "verbose"):
            if getattr(self, option):
                raise ValueError(f"BatchedKMeans has no {option}. Fit a KMeans to one problem, from the same start.")
        problems = Problems.of(X, sample_weight)
        given = None if settings.init else self._given_stack(problems, settings.k)

        def solve(batch: Batch, part: slice) -> _Fits:
            check_solvable(batch, settings.k)
            start = None if given is None else batch.import_centers(given[part, ...], "init")
            begin = steps(settings.n_init)
            runs = (_run(batch, start, settings, rng) for _ in map(begin, range(settings.n_init)))
            return reduce(_Fits.or_better, runs)

        with progress_bar(type(self).__name__):
            fits = _Fits(*_by_parts(solve, problems, settings.metric, settings.k, settings.job))
        _warn_of_unused_clusters(fits, settings.k)
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_, self.converged_, _ = fits
        self.n_features_in_ = int(fits.centers.shape[2])
        self._metric = settings.metric
        self.history_ = None
        with on_its_device(problems.weights):
            has_absent = problems.weights is not None and not namespace(problems.weights).all(problems.weights)
        if has_absent:
            [self.labels_] = self._apply(_labels, problems._replace(places_absent=True))
        return self

    @eager
    def predict(self, X: Any) -> Array:
        """The nearest centre of each row within its problem, of shape (n_problems, n_samples)."""
        refuse_sharded("BatchedKMeans", X)
        self._check_fitted()
        labels = label_few_rows(X, self.cluster_centers_, self._metric, ndim=3)
        return self._apply(_labels, Problems.of(X))[0] if labels is None else labels

    @eager
    def nearest(self, X: Any, n: int = 1) -> Neighbors:
        """As `KMeans.nearest`, with arrays of shape (n_problems, n_samples, n)."""
        refuse_sharded("BatchedKMeans", X)
        if check_count("n", n) > (k := self._fitted_stack().shape[1]):
            raise ValueError(f"n is {n}, but {type(self).__name__} has only {k} centres for each problem.")
        return Neighbors(*self._apply(partial(_neighbors, int(n)), Problems.of(X), result_bytes=48 * int(n)))

    @eager
    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre of its problem, of shape (n_problems, n_samples, n_clusters)."""
        refuse_sharded("BatchedKMeans", X)
        return self._apply(_distances, Problems.of(X), result_bytes=8 * self._fitted_stack().shape[1])[0]

    @eager
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `transform(X)`. A row of weight 0 that has no place, such as one with NaN, gets NaN."""
        self.fit(X, sample_weight=sample_weight)
        problems = Problems.of(X, sample_weight)._replace(places_absent=True)
        return self._apply(_distances, problems, result_bytes=8 * self._fitted_stack().shape[1])[0]

    @eager
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Minus the inertia of each problem."""
        refuse_sharded("BatchedKMeans", X)
        return self._apply(_scores, Problems.of(X, sample_weight))[0]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Only "default" is accepted, since no DataFrame holds the three axes of `transform`."""
        if transform not in (None, "default"):
            raise ValueError(f"BatchedKMeans cannot give {transform!r} output: its transform has three axes.")
        return self

    def _given_stack(self, problems: Problems, k: int) -> Array:
        n_problems, _, width = problems.stack.shape
        is_list = isinstance(self.init, list | tuple)  # of one matrix for each problem, which must not be joined
        centers = runnable(as_numbers(self.init, "init", ndim=3) if is_list else self._init_values())
        if tuple(centers.shape) not in ((n_problems, k, width), (k, width)):
            raise ValueError(
                f"init must have the shape ({_CENTER_AXES}) = {(n_problems, k, width)}, or that without its first "
                f"axis, got {tuple(centers.shape)}."
            )
        return namespace(centers).broadcast_to(centers, (n_problems, k, width))

    def _fitted_stack(self) -> Array:
        self._check_fitted()
        return runnable(read_stack(self.cluster_centers_, "cluster_centers_", _CENTER_AXES))

    def _apply(
        self,
        function: Callable[[Batch, Centers], tuple[Array, ...]],
        problems: Problems,
        result_bytes: int = 0,
    ) -> list[Array]:
        centers = self._fitted_stack()
        for axis, what in (0, "problems"), (2, "features"):
            if (given := problems.stack.shape[axis]) != (expected := centers.shape[axis]):
                raise ValueError(f"X has {given} {what}, but {type(self).__name__} is expecting {expected} {what}.")

        def apply(batch: Batch, part: slice) -> tuple[Array, ...]:
            return function(batch, batch.import_centers(centers[part, ...], "cluster_centers_"))

        return _by_parts(apply, problems, self._metric, centers.shape[1], Job(centers.shape[1]), result_bytes)


def _by_parts(
    function: Callable[[Batch, slice], tuple[Array, ...]],
    problems: Problems,
    metric: str,
    k: int,
    job: Job,
    result_bytes: int = 0,
) -> list[Array]:
    """A function's results for all problems, in the user's library."""
    parts = problems.parts(k, result_bytes)
    n_problems = problems.stack.shape[0]
    begin = steps(len(parts))
    wholes: list[Array] = []
    for number, part in enumerate(parts):
        begin(number)
        with problems.open(part, metric, job) as batch:
            results = function(batch, part)
            xp = batch.rows.xp
            if len(parts) == 1:
                return list(map(problems.home.adopt, results))
            wholes = wholes or [xp.empty((n_problems, *r.shape[1:]), dtype=r.dtype, device=r.device) for r in results]
            for whole, result in zip(wholes, results, strict=True):
                whole[part, ...] = result
    return list(map(problems.home.adopt, wholes))


def _run(batch: Batch, start: Centers | None, settings: Settings, rng: np.random.Generator) -> _Fits:
    rows = batch.rows
    begin = stages(bool(settings.init), settings.refine, 8)
    begin(0)
    if start is None:
        start = Centers(seed_centers(rows, settings.k, str(settings.init), rng, quick=settings.refine))
    begin(1)
    if settings.refine:
        start = Centers(refine_once(rows, start.values, rng))
    begin(2)
    partition, _ = iterate(NearestPartition.of(rows, start, settings.tol), settings.max_iter)
    shown = batch.round_centers(partition.update().centers)
    stored = batch.import_centers(shown, "cluster_centers_")
    labels = partition.labels_for(stored)
    sizes = by_problem(cluster_weights(rows, labels, len(stored)), rows.n_problems)
    return _Fits(
        centers=shown,
        labels=batch.export_labels(labels.only(), stored),
        inertia=_inertias(rows, stored, labels),
        n_iter=from_host(partition.n_iter, rows.like),
        converged=from_host(~partition.is_unsettled(), rows.like),
        n_used=rows.xp.count_nonzero(sizes, axis=1),
    )


def _warn_of_unused_clusters(fits: _Fits, k: int) -> None:
    n_used = to_host(fits.n_used)
    short = np.flatnonzero(to_host(fits.converged) & (n_used < k))
    if len(short):
        others = f" ({len(short)} problems have empty clusters)" if len(short) > 1 else ""
        message = f"Only {n_used[short[0]]} of the {k} clusters have rows in problem {short[0]}{others}."
        warnings.warn(f"{message} X may have too few distinct ones.", stacklevel=4)


def _labels(batch: Batch, centers: Centers) -> tuple[Array]:
    labels = batch.export_labels(row_labels(batch.rows, centers), centers)
    return (labels if batch.is_replaced is None else batch.rows.xp.where(batch.is_replaced, -1, labels),)


def _inertias(rows: Rows, centers: Centers, labels: Shards | None = None) -> Array:
    return from_host(inertia(rows, measure(rows, centers, labels).errors), rows.like)


def _scores(batch: Batch, centers: Centers) -> tuple[Array]:
    return (-_inertias(batch.rows, centers),)


def _neighbors(count: int, batch: Batch, centers: Centers) -> Neighbors:
    distances, labels = row_neighbors(count, batch.rows, centers)
    return Neighbors(by_problem(distances, batch.rows.n_problems), batch.export_labels(labels, centers))


def _distances(batch: Batch, centers: Centers) -> tuple[Array]:
    table = by_problem(row_distances(batch.rows, centers), batch.rows.n_problems)
    return (table if batch.is_replaced is None else batch.rows.xp.where(batch.is_replaced[..., None], np.nan, table),)
