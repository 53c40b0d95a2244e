"""K-Means for many independent problems of one shape."""

import warnings
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from xclust._arrays.distances import distances
from xclust._arrays.libraries import Array, Place, from_host, namespace, runnable, to_host
from xclust._arrays.ops import arange, cast, count_labels, flat
from xclust._arrays.tiles import map_rows
from xclust._data.arguments import check_count, check_random_state
from xclust._data.metrics import CENTROID_METRICS, check_metric
from xclust._data.validation import as_numbers
from xclust._engines.choice import Job
from xclust._engines.interface import Centers
from xclust._runtime.eager import eager
from xclust._runtime.progress import progress_bar, stages, steps
from xclust.kmeans._base.model import Settings, copy_centers
from xclust.kmeans._codebook import Neighbors
from xclust.kmeans._lloyd.loop import iterate
from xclust.kmeans._variants import batch_start
from xclust.kmeans._variants.batch import Batch, Problems, check_centers_by_problem, check_solvable, merge, read_stack
from xclust.kmeans._variants.batch_partition import BatchPartition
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
    keep_history : bool
        Must be False. For one problem's history, fit a `KMeans` from the same start.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_problems, n_clusters, n_features)
    labels_ : array of shape (n_problems, n_samples)
        Always equal to ``predict(X)``.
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
        settings = self._settings()
        rng = check_random_state(self.random_state)
        if self.keep_history:
            raise ValueError("BatchedKMeans has no keep_history. Fit a KMeans to one problem, from the same start.")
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
        return self

    @eager
    def predict(self, X: Any) -> Array:
        """The nearest centre of each row within its problem, of shape (n_problems, n_samples)."""
        return self._apply(_labels, X)[0]

    @eager
    def nearest(self, X: Any, n: int = 1) -> Neighbors:
        """As `KMeans.nearest`, with arrays of shape (n_problems, n_samples, n)."""
        if check_count("n", n) > (k := self._fitted_stack().shape[1]):
            raise ValueError(f"n is {n}, but {type(self).__name__} has only {k} centres for each problem.")
        return Neighbors(*self._apply(partial(_neighbors, int(n)), X, result_bytes=48 * int(n)))

    @eager
    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre of its problem, of shape (n_problems, n_samples, n_clusters)."""
        return self._apply(_distances, X, result_bytes=8 * self._fitted_stack().shape[1])[0]

    @eager
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Minus the inertia of each problem."""
        return self._apply(_scores, X, sample_weight)[0]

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
        X: Any,
        sample_weight: Any = None,
        result_bytes: int = 0,
    ) -> list[Array]:
        centers = self._fitted_stack()
        problems = Problems.of(X, sample_weight)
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
    xp = batch.rows.xp
    k = settings.k
    begin = stages(bool(settings.init), settings.refine, 8)
    begin(0)
    if start is None and settings.init == "random":
        start = Centers(batch_start.random_rows(batch, k, rng))
    elif start is None:
        start = Centers(batch_start.kmeans_plus_plus(batch, k, rng, quick=settings.refine))
    begin(1)
    if settings.refine:
        start = Centers(batch_start.refine(batch, start.values, rng))
    begin(2)
    partition, _ = iterate(BatchPartition.of(batch, start, settings.tol), settings.max_iter)
    shown = batch.round_centers(partition.update().centers)
    stored = batch.import_centers(shown, "cluster_centers_")
    labels = partition.labels_for(stored).only()
    n_used = xp.count_nonzero(batch.split(count_labels(labels, len(stored))), axis=1)
    n_iter = from_host(partition.n_iter, labels)
    converged = from_host(~partition.is_unsettled(), labels)
    return _Fits(shown, _own(batch, labels, stored), _inertia(batch, stored, labels), n_iter, converged, n_used)


def _warn_of_unused_clusters(fits: _Fits, k: int) -> None:
    n_used = to_host(fits.n_used)
    short = np.flatnonzero(to_host(fits.converged) & (n_used < k))
    if len(short):
        others = f" ({len(short)} problems have empty clusters)" if len(short) > 1 else ""
        message = f"Only {n_used[short[0]]} of the {k} clusters have rows in problem {short[0]}{others}."
        warnings.warn(f"{message} X may have too few distinct ones.", stacklevel=4)


def _own(batch: Batch, labels: Array, centers: Centers) -> Array:
    """Labels by row as each problem numbers them, with a first axis for the problems."""
    labels = batch.split(labels)
    k = len(centers) // batch.n_problems
    return labels - batch.rows.xp.reshape(k * arange(batch.n_problems, labels), (-1,) + (1,) * (labels.ndim - 1))


def _inertia(batch: Batch, centers: Centers, labels: Array) -> Array:
    errors = batch.totals(batch.squares(centers.values, labels))
    return errors / 2 if batch.rows.is_unit else errors


def _labels(batch: Batch, centers: Centers) -> tuple[Array]:
    return (_own(batch, flat(batch.nearest(centers)), centers),)


def _scores(batch: Batch, centers: Centers) -> tuple[Array]:
    return (-_inertia(batch, centers, batch.nearest(centers)),)


def _neighbors(count: int, batch: Batch, centers: Centers) -> Neighbors:
    rows = batch.rows
    xp = batch.rows.xp
    labels = merge(batch.nearest(centers, count))
    block, points = centers.for_differences(batch.block)
    squares = xp.stack([rows.engine.squared_residuals(block, points, labels[:, rank]) for rank in range(count)], axis=1)
    lengths = cast(squares / 2 if rows.is_unit else xp.sqrt(squares), rows.result_dtype)
    return Neighbors(batch.split(lengths), _own(batch, labels, centers))


def _distances(batch: Batch, centers: Centers) -> tuple[Array]:
    rows = batch.rows
    points = batch.split(centers.values)
    firsts = batch.n_rows * arange(batch.n_problems, points)[:, None]

    def measure(span: slice) -> Array:
        index = firsts + span.start + arange(span.stop - span.start, firsts)
        table = distances(batch.block.read(index, rows.xp.float64), points)
        return cast(table * table / 2 if rows.is_unit else table, rows.result_dtype)

    return (map_rows(measure, batch.n_rows, 8 * (len(centers) + batch.n_problems * rows.n_features), points, axis=1),)
