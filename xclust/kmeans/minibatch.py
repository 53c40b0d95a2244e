"""K-Means from small batches, for data that can be read only once or need not be read whole."""

from typing import Any, NamedTuple, Self

import numpy as np

from xclust._arrays.libraries import Array, from_host
from xclust._arrays.ops import cast, take
from xclust._arrays.rounding import SQUARED_MEAN_ROUNDING
from xclust._data.arguments import check_count, check_flag, check_number
from xclust._data.metrics import UNIT_METRICS
from xclust._data.ranks.calls import collective
from xclust._data.reading import open_rows
from xclust._data.rows import Rows
from xclust._data.sampling import as_matrix, sample_by, takes_all
from xclust._data.shards import Shards
from xclust._data.validation import check_column_order
from xclust._engines.choice import Job
from xclust._engines.interface import Centers
from xclust._runtime.progress import progress_bar, stages, steps
from xclust.kmeans._base.model import Fit, Model, Settings
from xclust.kmeans._base.sklearn import UNCHANGED
from xclust.kmeans._lloyd.loop import NearestPartition, lloyd
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights, label_rows, measure
from xclust.kmeans._lloyd.units import as_stored, beside, import_centers, inertia, read_centers, record_step, unshifted
from xclust.kmeans._start.sampling import SampleSize, affordable, first_odds, sample
from xclust.kmeans._start.seeding import seed_of
from xclust.kmeans._start.start import recover, refine_centers, seed_centers
from xclust.kmeans._variants.online import Policy, RunningMeans, absorb, follow_user
from xclust.kmeans._variants.rounds import MovingAverages, Patience, Round, run_round
from xclust.kmeans.estimator import KMeans

_BATCH_ROWS = 1024  # by default
_BATCH_ROWS_PER_CLUSTER = 2  # if that is more
_BATCHES = 32  # in a round
_ROWS_EACH = 256  # for each cluster, before `tol` may stop a fit short of a pass
_START = SampleSize(per_cluster=16, least=8192, least_per_cluster=4)  # the sample that is seeded and refined
_REFILLING_STEPS = 5
_LLOYD_STEPS = 10  # where batches would save no time; later steps gain a few tenths of a percent
_LLOYD_TOL = 1e-4


class _Options(NamedTuple):
    """The parameters that only this estimator has, checked."""

    batch_size: int
    init_size: int | None
    max_no_improvement: int | None
    compute_labels: bool
    may_reassign: bool


class MiniBatchKMeans(Model):
    """K-Means in which every centre is the running mean of the rows that batches have brought it (Sculley 2010).

    Parameters
    ----------
    n_clusters, init, n_init, metric, refine, random_state
        As in `KMeans`. Starts are made and compared on a sample.
    batch_size : int, optional
        Rows for each update in `fit`. By default 1024, or two for each cluster if that is more.
    max_iter : int
        The most rounds, of 32 batches each. If X has hardly more rows than a round, batches would save no time, and
        `fit` runs up to ten of Lloyd's iterations instead.
    tol : float
        `fit` stops after a round whose second half lowers the error of fresh rows by less than this share, once it
        has drawn a pass's worth of rows or 256 for each cluster.
    max_no_improvement : int, optional
        If given, `fit` stops instead after so many batches in a row that do not lower their smoothed error.
    init_size : int, optional
        Rows in the sample for the start, of which a callable `init` gets no more. By default 16 for each cluster, and
        at least 8,192.
    compute_labels : bool
        If False, the pass that labels the rows is left out: there is no `labels_`, and `inertia_` is an estimate.
    reassignment_ratio : float
        0 keeps every label with its group. Any other value lets stranded centres move where that lowers the error.
    keep_history : bool
        Keep a step for each round of `fit`, at the cost of a pass over the data each.
    verbose : int
        If positive, print the progress of `fit`.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, converged_, history_, n_features_in_
        As in `KMeans`, with rounds for iterations. After `partial_fit`, `labels_` and `inertia_` are those of its
        batch, and `n_iter_` has grown by one.
    n_steps_ : int
        The batches so far. One of Lloyd's iterations counts as one.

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

    n_steps_: int
    _seen: RunningMeans
    _seen_columns: np.ndarray | None  # those that `_seen` has, if sparse rows left others unused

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
        max_no_improvement: int | None = None,
        init_size: int | None = None,
        compute_labels: bool = True,
        reassignment_ratio: float = 0.01,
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
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.compute_labels = compute_labels
        self.reassignment_ratio = reassignment_ratio

    def _options(self, k: int) -> _Options:
        def optional(name: str, least: int) -> int | None:
            return None if getattr(self, name) is None else check_count(name, getattr(self, name), least)

        return _Options(
            batch_size=optional("batch_size", 1) or max(_BATCH_ROWS, _BATCH_ROWS_PER_CLUSTER * k),
            init_size=optional("init_size", 1),
            max_no_improvement=optional("max_no_improvement", 0),
            compute_labels=check_flag("compute_labels", self.compute_labels),
            may_reassign=check_number("reassignment_ratio", self.reassignment_ratio, 0) > 0,
        )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the labels of X."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _cluster(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit:
        options = self._options(settings.k)
        begin = stages(3, 6, 1)  # the start, the rounds, and any recovery
        begin(0)
        centers = self._start(rows, settings, options, rng)
        if not settings.init and options.may_reassign:
            [centers] = sample(rows, _START.of(rows, settings.k), rng).collect(_refill_empty, centers)
        begin(1)
        outcome = self._iterate(rows, centers, first_odds(rows), settings, rng)
        begin(2)
        residuals = outcome.residuals if settings.searches else None
        if residuals and (found := recover(rows, outcome.fit.centers, residuals, rng, was_refined=False)):
            again = self._iterate(rows, found.centers, found.odds, settings, rng)
            outcome = min(outcome, again, key=lambda outcome: outcome.fit.error)
        fit = outcome.fit
        self.n_steps_ = outcome.n_steps
        stored = as_stored(rows, fit.centers).unshifted
        self._remember(rows, RunningMeans.weighing(stored, outcome.weights, len(rows), fit.error))
        return fit if options.compute_labels else fit._replace(labels=None)

    def _start(self, rows: Rows, settings: Settings, options: _Options, rng: np.random.Generator) -> Array:
        """The best of `n_init` starts, by their error on the sample from which they come."""
        k = settings.k
        size = _START.of(rows, k) if options.init_size is None else options.init_size
        size = 3 * k if size < k else size  # as in scikit-learn
        given = []
        if not settings.init:
            if callable(self.init) and options.init_size is not None and not takes_all(rows, size):
                [values] = sample(rows, size, rng, favor_far=False).collect(_values)
                settings = self._bind_init(values if rows.is_sparse else rows.layout.home.adopt(values), settings, rng)
            given = [self._given_centers(rows, settings).values for _ in range(settings.n_init)]
            if len(given) == 1 and not settings.refine:
                return given[0]
        few = settings._replace(given=list)  # the user's function holds X, which must not travel to a worker
        return sample(rows, size, rng).collect(_best_start, few, given, seed_of(rng))[0]

    def _iterate(
        self, rows: Rows, centers: Array, odds: Shards, settings: Settings, rng: np.random.Generator
    ) -> "_MiniBatchRun":
        """Rounds of batches whose rows are drawn by the odds, and then a pass that labels all rows."""
        k = settings.k
        options = self._options(k)
        n_rows = affordable(rows, _BATCHES * options.batch_size, 2 * options.batch_size)
        may_refill = options.may_reassign or bool(settings.init)
        # Every batch updates all columns of the centres, which for wide sparse rows costs more than the rows do.
        is_wide = _BATCHES * rows.n_features >= len(rows) * rows.row_entries
        if (is_wide or takes_all(rows, max(n_rows, _START.least))) and may_refill:
            brief = settings._replace(tol=_LLOYD_TOL, max_iter=min(settings.max_iter, _LLOYD_STEPS))
            plain = KMeans(keep_history=self.keep_history)
            fit, residuals = plain._iterate(rows, Centers(centers), brief, NearestPartition.of)
            fit = fit._replace(converged=fit.converged or settings.max_iter > _LLOYD_STEPS)
            return _MiniBatchRun(fit, residuals, cluster_weights(rows, residuals.labels, k), fit.n_iter)

        state = Round(MovingAverages.at(centers), None)
        if options.max_no_improvement is not None:
            smoothing = min(2 * options.batch_size / (len(rows) + 1), 1)
            state = state._replace(patience=Patience(options.max_no_improvement, smoothing))
        history = []
        begin = steps(settings.max_iter)
        for n_iter in range(1, settings.max_iter + 1):
            begin(n_iter - 1)
            [state] = sample_by(rows, odds, n_rows, rng).collect(run_round, state, options.batch_size, seed_of(rng))
            centers = state.means.centers
            if self.keep_history:
                history.append(record_step(rows, label_rows(rows, Centers(centers))[0], centers))
            if settings.verbose:
                print(f"Minibatch step {state.means.n_batches}: mean batch inertia: {inertia(rows, state.mean_error)}")
            is_flat = state.gain <= settings.tol and n_iter * n_rows >= min(len(rows), _ROWS_EACH * k)
            converged = is_flat if state.patience is None else state.patience.has_run_out
            if converged:
                break
        if settings.verbose and converged:
            print(f"Converged (lack of improvement in inertia) at step {state.means.n_batches}")

        fit = Fit(centers, None, state.mean_error * rows.weights.total, n_iter, converged, history or None)
        if not options.compute_labels:
            shares = state.means.sums[:, -1] / rows.xp.sum(state.means.sums[:, -1])
            return _MiniBatchRun(fit, None, shares * rows.weights.total, state.means.n_batches)
        residuals = measure(rows, as_stored(rows, centers))
        fit = fit._replace(labels=residuals.labels, error=residuals.error)
        return _MiniBatchRun(fit, residuals, cluster_weights(rows, residuals.labels, k), state.means.n_batches)

    @collective
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centres from all rows of X as one batch, of any size. `y` is ignored.

        A first batch seeds the centres, unless `init` is an array. Until the model has seen `n_clusters` distinct
        rows, the spare centres repeat others. Later batches go on from `cluster_centers_`, also if you changed them.
        """
        settings = self._settings()
        with progress_bar(type(self).__name__):
            if hasattr(self, "cluster_centers_"):
                codebook = self._codebook(X)
                n_batches = getattr(self, "n_iter_", 0) + 1  # a long stream repays loading kernels
                with codebook.open(X, sample_weight, n_batches) as rows:
                    self._absorb(rows, self._resume(rows, codebook.centers, settings), settings)
            else:
                check_column_order(X, self.init, "init")
                with open_rows(X, settings.metric, Job(settings.k), sample_weight=sample_weight) as opened:
                    rows = self._narrowed(opened, settings)
                    self._absorb(rows, RunningMeans.unfed(self._first_centers(X, rows, settings)), settings)
        if self._known_names() is None:
            self._store_names(X)
        return self

    def set_partial_fit_request(self, *, sample_weight: bool | str | None = UNCHANGED) -> Self:
        """As `set_fit_request`, for `partial_fit`."""
        return self._request_weights("partial_fit", sample_weight)

    def _first_centers(self, X: Any, rows: Rows, settings: Settings) -> Array:
        """In the user's coordinates. For a first batch with fewer rows than clusters, the rows are repeated."""
        rng = rows.layout.generator(self.random_state)
        settings = self._bind_init(X, settings, rng)
        if not (settings.init or settings.refine):
            return self._given_centers(rows, settings).unshifted
        k = min(settings.k, rows.weights.n_positive) if settings.init else settings.k
        centers = self._start(rows, settings._replace(k=k), self._options(k), rng)
        return unshifted(rows, take(centers, from_host(np.arange(settings.k) % k, centers)))

    def _resume(self, rows: Rows, shown: Array, settings: Settings) -> RunningMeans:
        """What the model has seen, for the centres that the user sees."""
        seen = None
        if hasattr(self, "_seen"):
            seen = self._seen.in_columns(getattr(self, "_seen_columns", None), rows).at(rows.layout.place)
        n_clusters = shown.shape[0] if seen is None else seen.n_clusters
        if settings.metric != self._metric or settings.k not in (shown.shape[0], n_clusters):
            raise ValueError("n_clusters or metric has changed since the first batch. Call fit, or use a new model.")
        centers = read_centers(
            shown if rows.columns is None else rows.columns.narrow(shown), rows.metric, rows.layout.place
        )
        if seen is not None and centers.shape == seen.centers.shape and _are_same(rows, centers, seen.centers):
            return seen
        centers = import_centers(rows, shown, "cluster_centers_").unshifted
        return RunningMeans.unfed(centers) if seen is None else follow_user(seen, rows, centers)

    def _absorb(self, rows: Rows, seen: RunningMeans, settings: Settings) -> None:
        options = self._options(settings.k)
        seen, error = absorb(seen, rows, Policy(was_given=not settings.init, may_reassign=options.may_reassign))
        shown = rows.xp.astype(seen.centers, rows.result_dtype, copy=True)  # which the user may edit
        stored = beside(rows, read_centers(cast(seen.centers, rows.result_dtype), rows.metric, rows.layout.place))
        labels = None
        if options.compute_labels:
            labels, error = label_rows(rows, stored)
        self._store_fit(rows, shown, Fit(stored.values, labels, error, getattr(self, "n_iter_", 0) + 1, False))
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        self._remember(rows, seen._replace(centers=stored.unshifted))

    def _remember(self, rows: Rows, seen: RunningMeans) -> None:
        self._seen = seen
        self._seen_columns = None if rows.columns is None else rows.columns.used

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["format"] < 3 and hasattr(self, "n_iter_"):
            self.n_steps_ = self.n_iter_
        if (sums := vars(self).pop("_sums", None)) is not None:  # format 1
            divisors = np.linalg.norm(sums[:, :-1], axis=1) if self._metric in UNIT_METRICS else sums[:, -1]
            means = np.divide(sums[:, :-1], divisors[:, None], where=divisors[:, None] > 0, out=sums[:, :-1] * 0)
            self._seen = RunningMeans.of(means, sums)
        elif "_seen" in vars(self):
            self._seen = RunningMeans(*self._seen)
            if state["format"] == 2:  # which had in this place when each half of a cluster last got a row
                last_fed = self._seen.recent_weights[len(self._seen.centers) :]
                self._seen = self._seen._replace(recent_weights=1.0 * (last_fed > self._seen.reviewed_at))


class _MiniBatchRun(NamedTuple):
    fit: Fit
    residuals: Residuals | None  # unless the rows were left unlabelled
    weights: Array  # of the clusters
    n_steps: int


def _are_same(rows: Rows, centers: Array, earlier: Array) -> bool:
    """Among other columns, the same centres are scaled to unit length with other roundings."""
    if rows.is_sparse:
        return np.allclose(centers, earlier, rtol=SQUARED_MEAN_ROUNDING**0.5, atol=0)
    return bool(rows.xp.all(centers == earlier))


def _values(drawn: Rows) -> Array:
    if drawn.is_sparse:
        return as_matrix([drawn.blocks.only()]).csr
    return cast(unshifted(drawn, drawn.blocks.only().read_all()), drawn.result_dtype)


def _best_start(drawn: Rows, settings: Settings, given: list[Array], seed: int) -> Array:
    rng = np.random.default_rng(seed)
    starts = []
    begin = steps(settings.n_init)
    for attempt in range(settings.n_init):
        begin(attempt)
        if settings.init:  # the refinement makes up for quick seeding
            centers = seed_centers(drawn, settings.k, settings.init, rng, quick=settings.refine)
        else:
            centers = given[attempt]
        starts.append(refine_centers(drawn, centers, rng, quick=True) if settings.refine else centers)
    return starts[0] if len(starts) == 1 else min(starts, key=lambda centers: measure(drawn, Centers(centers)).error)


def _refill_empty(drawn: Rows, centers: Array) -> Array:
    """Given centres, after a few of Lloyd's iterations if any has no rows, since batches alone would never move it."""
    weights = cluster_weights(drawn, measure(drawn, Centers(centers)).labels, centers.shape[0])
    return centers if drawn.xp.all(weights > 0) else lloyd(drawn, Centers(centers), _REFILLING_STEPS, 0.0).centers
