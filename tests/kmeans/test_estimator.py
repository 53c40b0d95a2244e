"""The conventions of scikit-learn, and fitted models that travel between libraries and releases."""

import inspect
import io
import pickle
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import ClusterMixin, clone, is_clusterer
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import estimator_checks_generator

import xclust
from tests import published, reference
from tests.backends import BACKENDS
from tests.datasets import make
from xclust import KMeans

X, _ = make("blobs", 90, 3, 3)
EXCUSED = {
    "check_sample_weight_equivalence_on_dense_data": "Weighted and repeated rows draw different seeds, as in its own.",
    "check_sample_weight_equivalence_on_sparse_data": "The same.",
}


class Checked(KMeans, ClusterMixin):
    """scikit-learn keeps its clustering checks for the subclasses of its mixin."""


class CheckedMiniBatch(xclust.MiniBatchKMeans, ClusterMixin):
    pass


class CheckedBalanced(xclust.BalancedKMeans, ClusterMixin):
    pass


with pytest.warns(UserWarning, match="does not inherit from"):
    CHECKS = [
        case
        for kind in (Checked, CheckedMiniBatch, CheckedBalanced)
        for case in estimator_checks_generator(kind(3, random_state=0))
    ]
CHECKS = [(model, check) for model, check in CHECKS if check.func.__name__ not in EXCUSED]


@pytest.mark.filterwarnings("ignore:Only . of the . clusters")
@pytest.mark.parametrize(("model", "check"), CHECKS, ids=lambda value: getattr(value, "func", type(value)).__name__)
def test_scikit_learns_checks(model, check):
    check(model)


def test_the_clustering_checks_are_among_them():
    assert is_clusterer(KMeans())
    assert "check_clustering" in {check.func.__name__ for _, check in CHECKS}


@pytest.mark.parametrize("kind", [KMeans, xclust.MiniBatchKMeans, xclust.BalancedKMeans])
def test_a_callable_start_is_called_for_each_run(backend, kind):
    rows, draws = backend.array(X), []

    def init(given, k, random_state):
        assert given is rows
        draws.append(tuple(random_state.choice(len(X), k, replace=False)))
        return X[list(draws[-1])]

    first, second = (kind(3, init=init, n_init=4, random_state=0).fit(rows).inertia_ for _ in range(2))
    assert (len(set(draws)), draws[:4], first) == (4, draws[4:], second)


def test_verbose_prints_each_iteration_and_changes_nothing(capsys):
    quiet = KMeans(3, init=X[:3], keep_history=True).fit(X)
    assert not capsys.readouterr().out
    loud = KMeans(3, init=X[:3], verbose=True, algorithm="elkan", copy_x=False).fit(X)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Iteration")]
    assert lines == [f"Iteration {i}, inertia {step.inertia}." for i, step in enumerate(quiet.history_)]
    assert (loud.inertia_, loud.history_) == (quiet.inertia_, None)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (KMeans, "algorithm", "full"),
        (KMeans, "copy_x", "no"),
        (KMeans, "verbose", -1),
        (xclust.MiniBatchKMeans, "compute_labels", None),
        (xclust.MiniBatchKMeans, "init_size", 0),
        (xclust.MiniBatchKMeans, "max_no_improvement", -1),
        (xclust.MiniBatchKMeans, "reassignment_ratio", -0.1),
    ],
)
def test_scikit_learns_keywords_are_checked(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(3, **{name: value}).fit(X)


def test_too_few_distinct_rows_give_scikit_learns_warning():
    with pytest.warns(sklearn.exceptions.ConvergenceWarning, match="Only 2 of the 3") as caught:
        KMeans(3).fit([[0], [0], [1]])
    assert caught[0].filename == __file__


def test_weights_act_as_repeats_from_a_given_start(backend):
    weights = np.arange(90) % 4
    weighted = KMeans(3, init=X[1:4]).fit(backend.array(X), sample_weight=weights)
    repeated = KMeans(3, init=X[1:4]).fit(backend.array(X.repeat(weights, axis=0)))
    assert (weighted.inertia_, weighted.n_iter_) == (pytest.approx(repeated.inertia_), repeated.n_iter_)


def test_clone_and_parameters(backend):
    model = KMeans(3, init=backend.array(X[:3]), tol=0).fit(backend.array(X))
    copy = clone(model)
    assert not hasattr(copy, "labels_")
    assert repr(copy) == "KMeans(n_clusters=3, init=<array of shape (3, 3)>, tol=0)"
    assert copy.fit(backend.array(X)).inertia_ == model.inertia_
    with pytest.raises(ValueError, match="'k'"):
        model.set_params(k=2)


def test_new_parameters_wait_for_the_next_fit():
    model = KMeans(3, random_state=0).fit(X)
    np.testing.assert_array_equal(model.set_params(metric="cosine", n_clusters=2).predict(X), model.labels_)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(3, random_state=0))
    expected = KMeans(3, random_state=0).fit_predict(StandardScaler().fit_transform(X))
    np.testing.assert_array_equal(pipeline.fit_predict(X), expected)
    assert pipeline.get_feature_names_out().tolist() == ["kmeans0", "kmeans1", "kmeans2"]
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 4]}, cv=2, error_score="raise").fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 4}


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_misuse(method):
    frame = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(NotFittedError):
        getattr(KMeans(), method)(X)
    use = getattr(KMeans(2, random_state=0).fit(frame), method)
    with pytest.raises(ValueError, match="2 features"):
        use(X[:, :2])
    with pytest.raises(ValueError, match="feature names"):
        use(frame[list("cba")])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("other", ["numpy", "strict", "torch"])
def test_the_centres_go_to_the_data(backend, other, metric):
    if backend.fused_kernels == "always" and other == "strict":
        pytest.skip("no kernel takes array-api-strict's arrays")
    for fitted_on, used_on in [(backend, BACKENDS[other]), (BACKENDS[other], backend)]:
        model = KMeans(3, init=X[:3], metric=metric).fit(fitted_on.array(X))
        for dtype in ("float32", "float64"):
            labels = used_on.host(model.predict(used_on.array(X, dtype)))
            np.testing.assert_array_equal(labels, fitted_on.host(model.labels_))
        assert used_on.host(model.transform(used_on.array(X[:1]))).shape == (1, 3)
        assert model.score(used_on.array(X)) == pytest.approx(-model.inertia_)


def test_rows_far_from_the_centres(backend):
    model, far = KMeans(3, init=X[:3]).fit(X), np.r_[X[:5], 1e6 + X]
    squares = reference.squares_to(far, model.cluster_centers_)
    reference.assert_nearest(backend.host(model.predict(backend.array(far))), squares)
    np.testing.assert_allclose(backend.host(model.transform(backend.array(far))), np.sqrt(squares), rtol=1e-5)


def test_centres_beyond_the_range_of_the_rows(backend):
    model = KMeans(2, init=[[-3e30], [1e30]]).fit([[-3e30], [1e30]])
    assert backend.host(model.predict(backend.column([-1, 1], "float32"))).tolist() == [1, 1]


# Pickles hold these names, so the classes must stay there.
STORED_NAMES = [("xclust", "KMeans"), ("xclust.kmeans.estimator", "KMeans")]


def test_the_source_can_be_read():
    assert inspect.getsource(KMeans).startswith("class KMeans(")


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) in STORED_NAMES or module in ("numpy", "numpy._core.multiarray")
        return super().find_class(module, name)


def reopened(model):
    return PlainUnpickler(io.BytesIO(pickle.dumps(model, 4))).load()


@pytest.mark.parametrize("init", ["array", "list of rows", "frame"])
def test_pickles_hold_builtins_and_numpy_alone(backend, init):
    start = {"array": backend.array(X[:3]), "frame": pd.DataFrame(X[:3])}
    start["list of rows"] = list(BACKENDS["torch"].array(X[:3]))
    model = KMeans(np.int64(3), init=start[init], metric="cosine", keep_history=True).fit(backend.array(X))
    copy = reopened(model)
    assert vars(copy).keys() == vars(model).keys()
    np.testing.assert_array_equal(copy.cluster_centers_, backend.host(model.cluster_centers_))
    np.testing.assert_array_equal(copy.history_[-1].labels, backend.host(model.history_[-1].labels))
    np.testing.assert_array_equal(copy.predict(X), backend.host(model.labels_))
    assert copy.fit(X).inertia_ == pytest.approx(model.inertia_)


@pytest.mark.parametrize(
    "generator",
    [np.random.default_rng, np.random.RandomState, lambda seed: np.random.Generator(np.random.Philox(seed))],
)
def test_a_pickled_generator_goes_on_where_it_was(generator):
    model = KMeans(12, refine=False, random_state=generator(5)).fit(X)
    np.testing.assert_array_equal(reopened(model).fit(X).cluster_centers_, model.fit(X).cluster_centers_)


def test_format_1_keeps_opening():
    """The file holds this model, fitted to the rows 0, 2, 10 and 12. It must never be written again."""
    model = PlainUnpickler(io.BytesIO((published.DATA / "kmeans_format_1.pickle").read_bytes())).load()
    assert model.get_params()["init"] == [[0], [9]]
    assert (model.cluster_centers_.tolist(), model.inertia_, model.n_iter_) == ([[1], [11]], 4, 2)
    assert model.history_[0].labels.tolist() == [0, 0, 1, 1]
    assert model.predict([[4], [7]]).tolist() == [0, 1]
    assert model.random_state.random() == np.random.default_rng(0).random()
    assert model.fit([[0], [4], [10]]).inertia_ == 8


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="newer xclust"):
        xclust.KMeans().__setstate__(KMeans().__getstate__() | {"format": 99})


def test_a_copy_stays_on_its_device(backend):
    model = KMeans(2, init=[[0], [9]]).fit(backend.column([0, 2, 10, 12]))
    assert backend.host(deepcopy(model).cluster_centers_).tolist() == [[1], [11]]


def test_the_stored_mini_batch_model_goes_on_learning():
    model = pickle.loads((Path(__file__).parents[1] / "data" / "minibatch_format_1.pickle").read_bytes())
    assert model.partial_fit([[4], [14]]).cluster_centers_.tolist() == [[2], [12]]
    with pytest.raises(ValueError, match="has changed"):
        model.set_params(n_clusters=3).partial_fit([[4]])


@pytest.mark.parametrize(("given", "kept"), [("float32", "float32"), ("float64", "float64"), ("int32", "float64")])
def test_from_centers_copies_them(backend, given, kept):
    centers = backend.column([0, 10], given)
    model = KMeans.from_centers(centers)
    centers[0, 0] = 100
    assert backend.host(model.cluster_centers_).dtype == kept
    assert reopened(model).predict([[4], [7]]).tolist() == model.predict([[4], [7]]).tolist() == [0, 1]


def test_from_centers_takes_names_and_goes_on_learning():
    model = xclust.MiniBatchKMeans.from_centers(pd.DataFrame({"a": [0, 10]}))
    assert model.feature_names_in_.tolist() == ["a"]
    assert model.partial_fit([[1], [3]]).cluster_centers_.tolist() == [[2], [10]]


@pytest.mark.parametrize(
    ("centers", "metric", "cause"),
    [
        ([1, 2], "euclidean", "centers must have the shape"),
        ([[1], [np.nan]], "euclidean", "Row 1 of centers"),
        ([[0], [1]], "cosine", "Row 0 of centers has zero length"),
        ([[1]], "manhattan", "metric"),
    ],
)
def test_bad_centers_name_their_cause(centers, metric, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans.from_centers(centers, metric=metric)


def test_a_stored_mini_batch_model_follows_reordered_centres():
    model = pickle.loads((published.DATA / "minibatch_format_1.pickle").read_bytes())
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert model.partial_fit([[4], [14]]).cluster_centers_.tolist() == [[12], [2]]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("copy", [clone, reopened])
def test_routed_weights_arrive(copy):
    model = copy(KMeans(1).set_fit_request(sample_weight="mass").set_score_request(sample_weight=True))
    rows, mass = np.array([[0.0], [10]] * 2), np.array([9, 1] * 2)
    search = GridSearchCV(make_pipeline(FunctionTransformer(), model), {"kmeans__tol": [0]}, cv=2, error_score="raise")
    search.fit(rows, mass=mass, sample_weight=2 * mass)
    assert search.best_estimator_[-1].cluster_centers_.item() == pytest.approx(1)
    assert search.best_score_ == pytest.approx(-180)


@pytest.mark.usefixtures("routing")
def test_routing_without_requests():
    pipeline = make_pipeline(FunctionTransformer(), KMeans(random_state=0))
    assert GridSearchCV(pipeline, {"kmeans__n_clusters": [2]}, cv=2, error_score="raise").fit(X).best_score_ < 0
    with pytest.raises(UnsetMetadataPassedError):
        pipeline.fit(X, sample_weight=np.ones(90))
    model = xclust.MiniBatchKMeans().set_partial_fit_request(sample_weight=True).set_partial_fit_request()
    assert model.get_metadata_routing().consumes("partial_fit", ["sample_weight"]) == {"sample_weight"}


def test_a_request_needs_routing():
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        KMeans().set_fit_request(sample_weight=True)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("copy", [clone, reopened])
def test_set_output(backend, library, copy):
    kind, model = pytest.importorskip(library).DataFrame, KMeans(3, init=X[:3])
    expected = model.fit_transform(X)
    with sklearn.config_context(transform_output=library):
        assert type(model.transform(X)) is kind
        assert type(model.set_output(transform="default").transform(X)) is np.ndarray
    table = copy(model.set_output(transform=library).set_output()).fit_transform(backend.array(X))
    assert (type(table), list(table.columns)) == (kind, ["kmeans0", "kmeans1", "kmeans2"])
    np.testing.assert_allclose(table.to_numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_scikit_learns_checks_of_names_and_frames(check):
    check("KMeans", KMeans(3))


def test_labels_that_went_with_their_client_say_so():
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    with distributed.Client(processes=False, dashboard_address=None):
        model = KMeans(3, init=X[:3], max_iter=1, keep_history=True).fit(da.from_array(X))
    for kept in (model, reopened(model)):
        np.testing.assert_array_equal(kept.predict(X), KMeans(3, init=X[:3], max_iter=1).fit_predict(X))
        with pytest.raises(AttributeError, match="client that has closed"):
            _ = kept.labels_
        with pytest.raises(AttributeError, match="client that has closed"):
            _ = kept.history_[0].labels
