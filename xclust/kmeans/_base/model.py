"""What the K-Means estimators share: their parameters, the skeleton of a fit, and what a fitted model can do."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from xclust._arrays.libraries import (
    Array,
    Place,
    host_memory,
    in_memory,
    is_low_precision,
    namespace,
    on_its_device,
    runnable,
)
from xclust._arrays.rounding import EXACT_INTEGERS
from xclust._data.arguments import check_choice, check_count, check_number
from xclust._data.columns import narrowed
from xclust._data.metrics import CENTROID_METRICS, check_metric
from xclust._data.ranks.calls import collective, own_part, refuse_sharded
from xclust._data.reading import open_rows
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._data.sources.checks import check_matrix_shape
from xclust._data.sources.streams import Stream
from xclust._data.validation import as_numbers, check_column_names, check_column_order, column_names
from xclust._engines.choice import Job
from xclust._engines.few_rows import label_few_rows
from xclust._engines.interface import Centers
from xclust._runtime.errors import NotFittedError
from xclust._runtime.progress import progress_bar
from xclust.kmeans import _pickling
from xclust.kmeans._base.sklearn import Estimator, sklearn_class
from xclust.kmeans._codebook import Codebook, Neighbors
from xclust.kmeans._lloyd.objective import measure
from xclust.kmeans._lloyd.units import (
    as_stored,
    check_centers,
    export_centers,
    export_labels,
    import_centers,
    inertia,
    read_centers,
    round_centers,
)
from xclust.kmeans._pickling import Step

_DRAWN_STARTS = 10  # by default, as in scikit-learn, where a start is no better than chance
_USUAL_PASSES = 30  # of a fit that is not cut short
_CENTER_COPIES = 8  # in float64, that a fit holds at once: centres, sums, the halves of splits and working copies


class Settings(NamedTuple):
    """The parameters that the estimators share, checked."""

    k: int
    init: str | None  # None for given centres
    n_init: int
    max_iter: int
    tol: float
    metric: str
    refine: bool
    given: Callable[[], Any]  # the user's centres for a start, if `init` is None
    verbose: bool

    @property
    def searches(self) -> bool:
        """Whether the start comes from a search on samples, and is not just the given centres or random rows."""
        return self.refine or self.init == "k-means++"

    @property
    def job(self) -> Job:
        return Job(n_centers=self.k * self.n_init * min(self.max_iter, _USUAL_PASSES))


class Fit(NamedTuple):
    """The outcome of clustering some rows, in their coordinates."""

    centers: Array
    labels: Shards | None  # for the centres as they will be stored; None if the user wants none
    error: float  # of those
    n_iter: int
    converged: bool
    history: list[Step] | None = None


class Model(Estimator, ABC):
    __slots__ = ("_last_codebook",)  # a cache, which copies and pickles must not see

    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    tol: float
    metric: str
    refine: bool | str
    random_state: Any
    verbose: int

    cluster_centers_: Array
    inertia_: float
    n_iter_: int
    converged_: bool
    history_: list[Any] | None
    n_features_in_: int
    _metric: str  # of the fit, which a later `set_params` does not change

    @property
    def labels_(self) -> Array:
        """The cluster of each row of the fit."""
        if "labels_" not in vars(self):
            raise AttributeError(
                f"This {type(self).__name__} has no labels_, since it has labelled no rows. Call predict."
            )
        return _pickling.readable(vars(self)["labels_"], "labels_")

    @labels_.setter
    def labels_(self, labels: Array) -> None:
        vars(self)["labels_"] = labels

    @labels_.deleter
    def labels_(self) -> None:
        del vars(self)["labels_"]

    @classmethod
    def from_centers(cls, centers: Any, *, metric: str = "euclidean") -> Self:
        """A fitted model with the given centres, such as those of another library or of a stored codebook.

        Parameters
        ----------
        centers : array or DataFrame of shape (n_clusters, n_features)
            Copied, in their own library, as float32 if they are floats no wider than that and otherwise as float64.
        metric : {"euclidean", "cosine", "correlation"}

        Returns
        -------
        model
            It has seen no rows, and so has no `labels_` or `inertia_`. Its `init` is these centres, so `fit` and
            `partial_fit` start from them.

        Examples
        --------
        >>> import xclust
        >>> xclust.KMeans.from_centers([[0], [10]]).predict([[4], [7]]).tolist()
        [0, 1]
        """
        values = as_numbers(centers, "centers")
        check_matrix_shape(values.shape, "centers")
        values = copy_centers(in_memory(values))
        model = cls()
        model.set_params(n_clusters=int(values.shape[0]), init=copy_centers(values), metric=metric)
        model._metric = check_metric(metric, CENTROID_METRICS)
        place = Place.of(runnable(values))
        with place.active():
            check_centers(read_centers(values, model._metric, place), model._metric, "centers")
        model.cluster_centers_ = values
        model.n_features_in_ = int(values.shape[1])
        model.n_iter_ = 0
        model.converged_ = False
        model.history_ = None
        model._store_names(centers)
        return model

    @collective
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, each counted with its `sample_weight`. `y` is ignored."""
        settings = self._settings()
        with open_rows(X, settings.metric, settings.job, sample_weight=sample_weight, for_nearest=True) as rows:
            self._fit_rows(X, rows)
        return self

    def _fit_rows(self, X: Any, rows: Rows) -> None:
        """Fit to the rows of X, which are open already."""
        settings = self._settings()
        rng = rows.layout.generator(self.random_state)
        check_enough_rows(rows, settings.k)
        check_column_order(X, self.init, "init")
        rows = self._narrowed(rows, settings)
        with progress_bar(type(self).__name__):
            fit = self._cluster(rows, self._bind_init(X, settings, rng), rng)
        _check_resolution(rows, fit)
        self._store(X, rows, fit)

    @abstractmethod
    def _cluster(self, rows: Rows, settings: Settings, rng: np.random.Generator) -> Fit: ...

    @collective
    def predict(self, X: Any) -> Array:
        """The nearest centre of each row, as int64. X may come from any library or device."""
        self._check_fitted()
        labels = label_few_rows(X, self.cluster_centers_, self._metric)
        return self._codebook(X).predict(X) if labels is None else labels

    @collective
    def nearest(self, X: Any, n: int = 1) -> Neighbors:
        """The `n` nearest centres of each row, found exactly and without a table of all distances.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        n : int
            From 1 to `n_clusters`.

        Returns
        -------
        distances, labels : arrays of shape (n_samples, n)
            A named tuple. The nearest centre comes first, and in a tie the lowest label. Distances are in the units
            of `transform`.
        """
        return self._codebook(X).nearest(X, n)

    @collective
    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre, of shape (n_samples, n_clusters): 1 - cosine under cosine."""
        return self._as_output(self._codebook(X).transform(X), own_part(X), self.get_feature_names_out)

    @collective
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X, so that higher is better."""
        return -self._codebook(X).inertia(X, sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    @collective
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `transform(X)`. A row of weight 0 that has no place, such as one with NaN, gets NaN."""
        self.fit(X, sample_weight=sample_weight)
        distances = self._codebook(X).transform(X, skips_invalid=sample_weight is not None)
        return self._as_output(distances, own_part(X), self.get_feature_names_out)

    def _settings(self) -> Settings:
        init = check_choice("init", self.init, ("k-means++", "random")) if isinstance(self.init, str) else None
        if self.refine not in ("auto", True, False):
            raise ValueError(f"refine must be 'auto', True or False, got {self.refine!r}.")
        is_drawn = init == "random" or callable(self.init)
        n_init = _DRAWN_STARTS if is_drawn else 1
        if self.n_init != "auto":
            n_init = check_count("n_init", self.n_init)
        return Settings(
            k=check_count("n_clusters", self.n_clusters),
            init=init,
            n_init=n_init if init or is_drawn else 1,
            max_iter=check_count("max_iter", self.max_iter),
            tol=check_number("tol", self.tol, 0, sys.float_info.max),
            metric=check_metric(self.metric, CENTROID_METRICS),
            refine=init == "k-means++" if self.refine == "auto" else bool(self.refine),
            given=partial(_itself, self.init),
            verbose=check_number("verbose", self.verbose, 0) > 0,
        )

    def _narrowed(self, rows: Rows, settings: Settings) -> Rows:
        """Sparse rows in the columns that they or the given centres use, if so many centres fit in memory."""
        if not rows.is_sparse:
            return rows
        if settings.init:
            rows = narrowed(rows)
        elif not callable(self.init) and (given := self._init_values()).shape[1:] == (rows.n_features,):
            rows = narrowed(rows, given)
        _check_memory(rows, settings.k)
        return rows

    def _bind_init(self, X: Any, settings: Settings, rng: np.random.Generator) -> Settings:
        """As in scikit-learn, a callable `init` gets a frame or a list as an array, and a RandomState."""
        if not callable(self.init):
            return settings
        refuse_sharded("A function as init", X)
        is_table = isinstance(X, list | tuple) or (column_names(X) is not None and not isinstance(X, Stream))
        values = as_numbers(X, "X") if is_table else X
        return settings._replace(
            given=partial(self.init, values, settings.k, random_state=np.random.RandomState(rng.integers(2**32)))
        )

    def _init_values(self) -> Array:
        if callable(self.init):
            raise TypeError(
                f"{type(self).__name__}'s init cannot be a function. Call it, and pass the centres that it returns."
            )
        return in_memory(as_numbers(self.init, "init"))

    def _given_centers(self, rows: Rows, settings: Settings) -> Centers:
        k = settings.k
        centers = in_memory(as_numbers(settings.given(), "init"))
        if tuple(centers.shape) != (k, rows.full_width):
            raise ValueError(
                f"init must have the shape (n_clusters, n_features) = {(k, rows.full_width)}, "
                f"got {tuple(centers.shape)}."
            )
        return import_centers(rows, centers, "init")

    def _check_fitted(self) -> None:
        if not hasattr(self, "cluster_centers_"):
            error = sklearn_class("NotFittedError", NotFittedError)
            raise error(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _codebook(self, X: Any) -> Codebook:
        """The fitted centres, if they can be applied to X."""
        self._check_fitted()
        check_column_names(X, self._known_names())
        check_column_order(X, self.cluster_centers_, "cluster_centers_")
        codebook = getattr(self, "_last_codebook", None)
        if codebook is None or not codebook.holds(self.cluster_centers_, self._metric):
            centers = in_memory(as_numbers(self.cluster_centers_, "cluster_centers_"))
            check_matrix_shape(centers.shape, "cluster_centers_")
            codebook = self._last_codebook = Codebook(centers, self._metric, type(self).__name__)
        return codebook

    def _store(self, X: Any, rows: Rows, fit: Fit) -> None:
        self._store_fit(rows, round_centers(rows, fit.centers), fit)
        self._store_names(X)

    def _store_fit(self, rows: Rows, shown: Array, fit: Fit) -> None:
        """`shown` are the fit's centres as the user will see them."""
        self.cluster_centers_ = export_centers(rows, shown)
        vars(self).pop("labels_", None)
        if fit.labels is not None:
            self.labels_ = export_labels(rows, fit.labels, lambda: as_stored(rows, fit.centers))
        self.inertia_ = inertia(rows, fit.error)
        self.n_iter_ = fit.n_iter
        self.converged_ = fit.converged
        self.history_ = fit.history
        self.n_features_in_ = rows.full_width
        self._metric = rows.metric

    def _store_names(self, X: Any) -> None:
        """As in scikit-learn, only names that are all strings are public. Others are kept as text, for checking."""
        for attribute in ("feature_names_in_", "_other_names"):
            vars(self).pop(attribute, None)
        if (names := column_names(X)) is None:
            return
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = names
        else:
            self._other_names = list(map(str, names))

    def _known_names(self) -> Any:
        return getattr(self, "feature_names_in_", getattr(self, "_other_names", None))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of `transform`, such as "kmeans0". Any `input_features` must be those of the fit."""
        self._check_fitted()
        if input_features is not None:
            given = list(input_features)
            if given != list(getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(given) != (expected := self.n_features_in_):
                raise ValueError(
                    f"input_features should have length equal to number of features ({expected}), got {len(given)}."
                )
        prefix = type(self).__name__.lower()
        k = np.shape(self.cluster_centers_)[-2]
        return np.array([f"{prefix}{j}" for j in range(k)], object)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, a copy keeps its arrays on their device."""
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return _pickling.pack(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(self._default_params() | _pickling.unpack(state))  # an older release had fewer


def _itself(value: Any) -> Any:
    return value


def copy_centers(values: Array) -> Array:
    """The user's centres as a new array, of the type that a fit to such rows would give them."""
    home = Place.of(values)
    values = runnable(values)
    xp = namespace(values)
    with on_its_device(values):
        return home.adopt(xp.astype(values, xp.float32 if is_low_precision(values) else xp.float64, copy=True))


def _check_memory(rows: Rows, k: int) -> None:
    """Sparse rows can be small though their centres, which are dense, are not."""
    center_bytes = np.dtype(rows.result_dtype).itemsize * rows.full_width + 8 * _CENTER_COPIES * rows.n_features
    if k * center_bytes > (memory := host_memory()):
        raise ValueError(
            f"{k:,} dense centres of {rows.full_width:,} columns need {k * center_bytes / 2**30:,.1f} GiB, and this "
            f"machine has {memory / 2**30:,.1f}. At most {memory // center_bytes:,} clusters would fit. Or use "
            "fewer columns, by a vectorizer's max_features, min_df or n_features."
        )


def _check_resolution(rows: Rows, fit: Fit) -> None:
    """Refuse integers so large that rounding the centres to float64 more than doubles the error, as no floats can."""
    if rows.origin is None or rows.result_dtype != rows.xp.float64:
        return
    is_large = float(rows.xp.max(rows.xp.abs(rows.origin))) > EXACT_INTEGERS
    if is_large and fit.error > 2 * measure(rows, Centers(fit.centers)).error:
        raise ValueError(
            "X has integers beyond 2^53, and centres in float64 would lose digits that tell its rows apart. "
            "Subtract a fixed number, such as each column's minimum."
        )


def check_enough_rows(rows: Rows, k: int) -> None:
    if (count := rows.weights.n_positive) < k:
        note = "" if count == (rows.whole or rows.layout).n_rows else ", counting only rows with a positive weight"
        raise ValueError(f"n_samples={count} should be >= n_clusters={k}{note}.")
