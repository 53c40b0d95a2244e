"""K-Means from small batches, for data that can be read only once or need not be read whole."""

from typing import Any, NamedTuple, Self

import numpy as np

from xclust._arrays.libraries import Array, from_host, to_host
from xclust._arrays.ops import cast, full, take
from xclust._arrays.tiles import slices
from xclust._data.arguments import check_count, check_random_state
from xclust._data.metrics import UNIT_METRICS
from xclust._data.reading import open_rows
from xclust._data.rows import Rows
from xclust._data.sampling import sample_by, takes_all
from xclust._data.shards import Shards
from xclust._data.validation import check_column_order
from xclust._engines.choice import Job
from xclust._engines.interface import Block, Centers
from xclust._runtime.eager import eager
from xclust._runtime.progress import progress_bar, stages, steps
from xclust.kmeans._base.model import Fit, Model, Settings
from xclust.kmeans._base.sklearn import UNCHANGED
from xclust.kmeans._lloyd.loop import lloyd
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights, label_rows, measure
from xclust.kmeans._lloyd.units import as_stored, import_centers, record_step, unshifted
from xclust.kmeans._lloyd.update import update_centers
from xclust.kmeans._start.sampling import SampleSize, affordable, first_odds, sample
from xclust.kmeans._start.start import recover, refine_centers, seed_centers
from xclust.kmeans._variants.online import RunningMeans, absorb, follow_user

# By default, whichever is more.
_BATCH_ROWS = 1024
_BATCH_ROWS_PER_CLUSTER = 2
_BATCHES = 32  # in a round, whose rows are drawn together
_LEAST_BATCHES = 3  # one before a round's halfway mark, one after it, and one to judge the gain between them
_ROWS_EACH = 256  # for each cluster, before `fit` may stop short of a pass
_CHEAP = 2**12  # n_clusters * n_features up to which "auto" refines
_JUDGING = SampleSize(per_cluster=16, least=4096, least_per_cluster=4)  # the sample on which a start is tried
_LLOYD_ITERATIONS = 5  # where batches cannot do the work


class MiniBatchKMeans(Model):
    """K-Means in which every centre is the running mean of the rows that batches have brought it (Sculley 2010).

    Parameters
    ----------
    n_clusters, init, n_init, metric, random_state
        As in `KMeans`.
    batch_size : int, optional
        Rows for each update in `fit`. By default 1024, or two for each cluster if that is more.
    max_iter : int
        The most rounds, of 32 batches each.
    tol : float
        `fit` stops after a round whose second half lowers the error of fresh rows by less than this share, once it
        has drawn a pass's worth of rows or 256 for each cluster.
    refine : "auto" or bool
        As in `KMeans`, but "auto" is off if ``n_clusters * n_features`` exceeds 4096, where it would take most of
        the time.
    keep_history : bool
        Keep a step for each round of `fit`, at the cost of a pass over the data each.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, converged_, history_, n_features_in_
        As in `KMeans`, with rounds for iterations. After `partial_fit`, `labels_` and `inertia_` are those of its
        batch, and `n_iter_` has grown by one.

    Notes
    -----
    `partial_fit` also moves stranded centres: where splitting one cluster would lower the error of all rows so far by
    clearly more than merging two others would raise it, it does both. A label may thus pass to another group of rows.

    Examples
    --------
    >>> import xclust
    >>> model = xclust.MiniBatchKMeans(2, init=[[0], [9]])
    >>> model.partial_fit([[0], [10]]).partial_fit([[2], [12]]).cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    _seen: RunningMeans

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        batch_size: int | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 100,
        tol: float = 0.05,
        metric: str = "euclidean",
        refine: bool | str = "auto",
        keep_history: bool = False,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.batch_size = batch_size
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.refine = refine
        self.keep_history = keep_history
        self.random_state = random_state
        self.verbose = verbose

    def _cluster(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit:
        begin = stages(3, 6, 1)  # the start, the rounds, and any recovery
        begin(0)
        centers = self._start(rows, settings, rng)
        if not settings.init:
            [centers] = sample(rows, _JUDGING.of(rows, settings.k), rng).collect(_refill_empty, centers)
        begin(1)
        fit, residuals = self._iterate(rows, centers, first_odds(rows), settings, rng)
        begin(2)
        was_refined = self._refines(rows, settings)
        if settings.searches and (found := recover(rows, fit.centers, residuals, rng, was_refined=was_refined)):
            again, _ = self._iterate(rows, found.centers, found.odds, settings, rng)
            fit = min(fit, again, key=lambda fit: fit.error)
        weights = cluster_weights(rows, fit.labels, settings.k)
        self._seen = RunningMeans.weighing(as_stored(rows, fit.centers).unshifted, weights, len(rows), fit.error)
        return fit

    def _iterate(
        self, rows: Rows, centers: Array, odds: Shards, settings: Settings, rng: np.random.Generator
    ) -> tuple[Fit, Residuals]:
        """Rounds of batches whose rows are drawn by the odds, and then a pass that labels all rows."""
        k = settings.k
        history = []
        begin = steps(settings.max_iter)
        default_size = max(_BATCH_ROWS, _BATCH_ROWS_PER_CLUSTER * k)
        size = default_size if self.batch_size is None else check_count("batch_size", self.batch_size)
        n_rows = affordable(rows, _BATCHES * size, 2 * size)
        means = _MovingAverages(centers, full((k, rows.n_features + 1), 0, centers))
        for n_iter in range(1, settings.max_iter + 1):
            begin(n_iter - 1)
            drawn = sample_by(rows, odds, n_rows, rng)
            [(means, gain)] = drawn.collect(_run_round, means, size, int(rng.integers(2**63)))
            if self.keep_history:
                history.append(record_step(rows, label_rows(rows, Centers(means.centers))[0], means.centers))
            converged = gain <= settings.tol and n_iter * n_rows >= min(len(rows), _ROWS_EACH * k)
            if converged:
                break
        final = means.centers
        residuals = measure(rows, as_stored(rows, means.centers))
        # Few rows are shuffled and not drawn by their odds, so most batches lack a row that is heavy or remote.
        if takes_all(rows, n_rows) and label_rows(rows, Centers(centers))[1] < residuals.error:
            final = lloyd(rows, Centers(centers), _LLOYD_ITERATIONS, 0.0).centers
            residuals = measure(rows, as_stored(rows, final))
            if history:
                history[-1] = record_step(rows, residuals.labels, final)
        return Fit(final, residuals.labels, residuals.error, n_iter, converged, history or None), residuals

    @eager
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centres from all rows of X as one batch, of any size. `y` is ignored.

        A first batch seeds the centres, unless `init` is an array. Until the model has seen `n_clusters` distinct
        rows, the spare centres repeat others. Later batches go on from `cluster_centers_`, also if you changed them.
        """
        with progress_bar(type(self).__name__):
            self._fit_batch(X, sample_weight, self._settings())
        if self._known_names() is None:
            self._store_names(X)
        return self

    def _fit_batch(self, X: Any, sample_weight: Any, settings: Settings) -> None:
        if hasattr(self, "cluster_centers_"):
            n_batches = getattr(self, "n_iter_", 0) + 1  # a long stream repays loading kernels
            with self._codebook(X).open(X, sample_weight, n_batches) as (rows, centers):
                self._absorb(rows, centers, self._resume(rows, centers, settings), settings)
        else:
            check_column_order(X, self.init, "init")
            with open_rows(X, settings.metric, Job(settings.k), sample_weight=sample_weight) as rows:
                centers = self._first_centers(rows, settings)
                self._absorb(rows, centers, RunningMeans.unfed(centers.unshifted), settings)

    def set_partial_fit_request(self, *, sample_weight: bool | str | None = UNCHANGED) -> Self:
        """As `set_fit_request`, for `partial_fit`."""
        return self._request_weights("partial_fit", sample_weight)

    def _resume(self, rows: Rows, centers: Centers, settings: Settings) -> RunningMeans:
        seen = self._seen.at(rows.layout.place) if hasattr(self, "_seen") else RunningMeans.unfed(centers.unshifted)
        if settings.metric != self._metric or settings.k not in (len(centers), seen.n_clusters):
            raise ValueError("n_clusters or metric has changed since the first batch. Call fit, or use a new model.")
        return follow_user(seen, rows, centers.unshifted)

    def _absorb(self, rows: Rows, centers: Centers, seen: RunningMeans, settings: Settings) -> None:
        seen = absorb(seen, rows, centers, were_given=not settings.init)
        shown = rows.xp.astype(seen.centers, rows.result_dtype, copy=True)  # which the user may edit
        stored = import_centers(rows, cast(seen.centers, rows.result_dtype), "cluster_centers_")
        labels, error = label_rows(rows, stored)
        self._store_fit(rows, shown, Fit(stored.values, labels, error, getattr(self, "n_iter_", 0) + 1, False))
        self._seen = seen._replace(centers=stored.unshifted, error=seen.error + error)

    def _first_centers(self, rows: Rows, settings: Settings) -> Centers:
        """For a first batch with fewer rows than clusters, the rows are repeated."""
        if not (settings.init or settings.refine):
            return self._given_centers(rows, settings)
        k = min(settings.k, rows.weights.n_positive) if settings.init else settings.k
        centers = self._start(rows, settings._replace(k=k), check_random_state(self.random_state))
        centers = take(centers, from_host(np.arange(settings.k) % k, centers))
        return Centers(centers, unshifted(rows, centers))

    def _refines(self, rows: Rows, settings: Settings) -> bool:
        return settings.refine and (self.refine != "auto" or settings.k * rows.n_features <= _CHEAP)

    def _start(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Array:
        """The best of `n_init` starts, by their error on a sample."""
        k = settings.k
        starts = []
        begin = steps(settings.n_init)
        for attempt in range(settings.n_init):
            begin(attempt)
            if settings.init:
                centers = seed_centers(rows, k, settings.init, rng, quick=True)
            else:
                centers = self._given_centers(rows, settings).values
            starts.append(refine_centers(rows, centers, rng, quick=True) if self._refines(rows, settings) else centers)
        if len(starts) == 1:
            return starts[0]
        judge = sample(rows, _JUDGING.of(rows, k), rng)
        [errors] = judge.collect(lambda drawn: [label_rows(drawn, Centers(centers))[1] for centers in starts])
        return starts[int(np.argmin(errors))]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_seen" in vars(self):
            self._seen = RunningMeans(*self._seen)
        elif (sums := vars(self).pop("_sums", None)) is not None:  # format 1
            divisors = np.linalg.norm(sums[:, :-1], axis=1) if self._metric in UNIT_METRICS else sums[:, -1]
            means = np.divide(sums[:, :-1], divisors[:, None], where=divisors[:, None] > 0, out=sums[:, :-1] * 0)
            self._seen = RunningMeans.of(means, sums)


class _MovingAverages(NamedTuple):
    """The centres during `fit`: means in which later batches weigh more, since their labels are better."""

    centers: Array
    sums: Array
    n_batches: int = 0

    def absorb(self, batch: Rows) -> "_MovingAverages":
        """Batch t counts in proportion to t + 2. A centre that it gives no rows stays put."""
        t = self.n_batches + 1
        found = _sums_by_nearest(*batch.only(), self.centers)
        sums = found + (t + 1) / (t + 2) * self.sums
        reached = batch.xp.where(found[:, -1:] > 0, sums, 0.0)
        return _MovingAverages(update_centers(batch, reached, self.centers).centers, sums, t)


def _refill_empty(drawn: Rows, centers: Array) -> Array:
    """Given centres, after a few of Lloyd's iterations if any has no rows, since batches alone would never move it."""
    weights = _sums_by_nearest(*drawn.only(), centers)[:, -1]
    return centers if drawn.xp.all(weights > 0) else lloyd(drawn, Centers(centers), _LLOYD_ITERATIONS, 0.0).centers


def _sums_by_nearest(block: Block, weights: Array | None, centers: Array) -> Array:
    labels = block.engine.nearest(block, Centers(centers)).labels
    return block.engine.sum_by_label(block, labels, centers.shape[0], weights)


def _run_round(drawn: Rows, means: _MovingAverages, size: int, seed: int) -> tuple[_MovingAverages, float]:
    """Absorb the sample in random batches. Also returns the share by which the later half of them lowered the error."""
    block, weights = drawn.only()
    weighted = np.arange(len(block)) if weights is None else np.flatnonzero(to_host(weights > 0))
    order = from_host(np.random.default_rng(seed).permutation(weighted), block.norms)

    def part(index: Array) -> Rows:
        return Rows.of_block(block.subset(index), drawn.metric, None if weights is None else take(weights, index))

    n_batches = max(-(-len(weighted) // size), _LEAST_BATCHES)
    *batches, last = slices(len(weighted), -(-len(weighted) // n_batches))
    halfway = means
    for number, batch in enumerate(batches):
        halfway = means if number == len(batches) // 2 else halfway
        means = means.absorb(part(order[batch]))
    unseen = part(order[last])
    before, after = (label_rows(unseen, Centers(some.centers))[1] for some in (halfway, means))
    return means.absorb(unseen), 1 - after / before if before else 0.0
